"""What one would write with KISS-Matcher: python benchmarks/kiss_script.py PAIRS.npz VOXEL OUT.npy

The arrays of PAIRS are a source and its target in turn. A row of the result is the seconds, then the pose's 16 numbers.
"""

import sys
import time

import kiss_matcher
import numpy as np

clouds, rows = list(np.load(sys.argv[1]).values()), []
pairs = list(zip(clouds[::2], clouds[1::2], strict=True))
for source, target in pairs[:1] + pairs:  # the first call warms up
    start, pose = time.perf_counter(), np.eye(4)
    matcher = kiss_matcher.KISSMatcher(kiss_matcher.KISSMatcherConfig(float(sys.argv[2])))
    solution = matcher.estimate(source.astype(np.float32), target.astype(np.float32))
    pose[:3, :3], pose[:3, 3] = solution.rotation, solution.translation
    rows.append([time.perf_counter() - start, *pose.ravel()])
np.save(sys.argv[3], rows[1:])
