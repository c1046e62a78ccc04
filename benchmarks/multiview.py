"""The paper-sized multi-view pipeline on one thread, for a scan in metres: python benchmarks/multiview.py SCAN MODEL

MODEL comes from `desc import`. The authors' modules need a CUDA compiler, so their time is a stated baseline.
"""

import sys

import numpy as np
import torch

import desc3d
from desc3d.geometry import Patches, Scan
from desc3d.threads import parallel_map
from timing import baseline_factor, finish, report, seconds

BASELINE = 32e-3  # seconds a keypoint

points, imported = desc3d.read(sys.argv[1]).points, desc3d.compose(sys.argv[2])


def rendering(cloud):
    """Milliseconds a keypoint, for 8 views and their quarter turns."""
    scan = Scan(cloud, 0.3, imported.spec.voxel)
    centres = scan.to_local(points[np.random.default_rng(0).choice(len(points), 512)]).astype(np.float32)
    orient, render = imported.stages["normal_0"].from_patches, imported.stages["renders_0"]
    chunks = [Patches(scan, own, orient(Patches(scan, own))[0].numpy()) for own in np.split(centres, 64)]
    return (
        1e3 * seconds(lambda: parallel_map(torch.no_grad()(lambda chunk: render(chunk).shape), chunks)) / len(centres)
    )


print(f"{len(points):,} points")
alone = rendering(points)
report(f"rendering, {torch.get_num_threads()} threads", alone, "ms a keypoint", under=0.5)
far_copies = [points + 20 * np.array([x, y, 0]) for x in range(-3, 4) for y in range(-3, 4)]
report("  in a map 49 times as large", rendering(np.vstack(far_copies)) / alone, "x the time", under=1.2)

torch.set_num_threads(1)
report("rendering, one thread", rendering(points), "ms a keypoint")
theirs = BASELINE * baseline_factor()
report("describing, the authors' stated baseline", 1e3 * theirs, "ms a keypoint")
for precision, target in ("float32", 2), ("bfloat16", 3):
    model = desc3d.compose(imported.spec.model_dump() | {"precision": precision})
    model.load_state_dict(imported.state_dict())
    model.ready = True
    ours = seconds(lambda model=model: desc3d.describe(points, 500, model), repeats=1) / 500
    report(f"describing, {precision}", 1e3 * ours, "ms a keypoint")
    report("  speed-up", theirs / ours, "x", at_least=target)
finish()
