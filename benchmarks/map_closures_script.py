"""What one would write with MapClosures: python benchmarks/map_closures_script.py MAPS.npz OUT.npz

A row of the result is the earlier map, the later one, the inliers, and the 16 numbers of the pose between them.
"""

import sys
import time

import numpy as np
from map_closures.map_closures import MapClosures

detector, rows, maps = MapClosures(), [], list(np.load(sys.argv[1]).values())
start = time.perf_counter()
for number, points in enumerate(maps):
    for found in detector.get_closures(number, points):
        rows.append([found.source_id, found.target_id, found.number_of_inliers, *np.ravel(found.pose)])
np.savez(sys.argv[2], closures=np.reshape(rows, (-1, 19)), seconds=(time.perf_counter() - start) / len(maps))
