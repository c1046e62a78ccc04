"""How often `register` claims success on scans of different simulated rooms: python benchmarks/unrelated.py"""

import desc3d
from desc3d.datasets import open_dataset

PAIRS = 44

rooms = open_dataset("simulated")
# Training holds out every scene whose number ends in 9.
results = [desc3d.register(*(rooms[first + 20 * i].cloud(0).points for first in (9, 19))) for i in range(PAIRS)]
claimed = sorted(round(result.confidence, 2) for result in results if result.success)
print(f"{len(claimed)} of {PAIRS} pairs are wrongly a success, at confidences {claimed}")
