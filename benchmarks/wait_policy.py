"""What parking a second set of OpenMP threads gains in training, idle and beside a busy process. It needs two cores.

python benchmarks/wait_policy.py
"""

import subprocess
import sys
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from unittest.mock import patch

import desc3d
from desc3d.training import wait_policy
from timing import finish, report, seconds


def train():
    with TemporaryDirectory() as folder:
        desc3d.train("spherical+s2cnn+folding", f"{folder}/model.safetensors", steps=40, device="cpu")


def gain():
    with patch.object(wait_policy, "_parked", nullcontext):
        without = seconds(train, 3, 0)
    return without / seconds(train, 3, 0)


train()
report("training with parked threads, idle", gain(), "x")
with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
    try:
        report("beside a busy process", gain(), "x", at_least=1.1)
    finally:
        busy.kill()
finish()
