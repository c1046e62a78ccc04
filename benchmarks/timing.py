"""What the benchmarks share. Run them on an idle machine; each exits with 1 if it misses a target."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

_missed = []


def seconds(work, repeats=5, warm_up=1):
    """The median time of a call."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times[warm_up:])


def desc(*arguments, **options):
    command = [Path(sys.executable).with_name("desc"), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def dense(points, count, noise):
    """The same surfaces, in this many points."""
    rng = np.random.default_rng(0)
    return points[rng.integers(len(points), size=count)] + rng.normal(0, noise, (count, 3))


def peak_memory(whose=resource.RUSAGE_SELF):
    """Of this process so far, or of the largest of its children, in GB."""
    return resource.getrusage(whose).ru_maxrss * 1024 / 1e9


def baseline_factor():
    """Stated baselines are for a core whose float32 `mm` runs at 100 GFLOP/s. This scales them to the present one."""
    square = torch.rand(2048, 2048)
    return seconds(lambda: square @ square) / (2 * 2048**3 / 100e9)


def report(what, value, unit, at_least=None, under=None):
    outcome = ""
    if at_least is not None or under is not None:
        met = value >= at_least if under is None else value < under
        target = f"at least {at_least}" if under is None else f"under {under}"
        outcome = f"  target {target}: {'met' if met else 'MISSED'}"
        _missed.append(not met)
    print(f"{what:<58}{value:>9.3g} {unit}{outcome}", flush=True)


def finish():
    sys.exit(any(_missed))
