"""The keypoints of a map's tiles, and of the scans that are located in it."""

from collections.abc import Iterator

import numpy as np

from desc3d.geometry import Points, Scan
from desc3d.pipelines import Pipeline

# Where the solver has no levels: a keypoint for each voxel of these sizes, in support radii.
_VOXELS = 0.6, 0.3, 0.15
# A query passes over levels with fewer keypoints than this. Of the next two it takes at most so many.
_FEWEST, _MOST = 160, (690, 1500)


def keypoint_levels(pipeline: Pipeline, scan: Scan) -> Iterator[Points]:
    """(K, 3) positions, coarse to fine, all for the one radius of a map."""
    if levels := pipeline.solver.levels(scan, scan):
        return (level.source for level in levels if level.scale == 1)
    rng, counts = np.random.default_rng(0), (len(scan.downsampled(voxel)) for voxel in _VOXELS)
    return (scan.points[pipeline.detector.select(scan.points, count, 1.0, rng)] for count in counts)


def query_levels(pipeline: Pipeline, scan: Scan) -> Iterator[Points]:
    """Two of those, or for a small scan only the finest, so that a query's time is bounded."""
    levels, keypoints = keypoint_levels(pipeline, scan), np.empty((0, 3))
    for most in _MOST:
        before = keypoints
        for keypoints in levels:
            if len(keypoints) >= _FEWEST:
                break
        if keypoints is not before:
            count = min(len(keypoints), most)
            yield keypoints[np.arange(count) * len(keypoints) // count]
