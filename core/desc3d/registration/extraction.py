"""Describing both scans at one level's keypoints."""

import torch

from desc3d.features import infer_features
from desc3d.geometry import Points, Scan
from desc3d.interfaces import FeaturePair, Level, ScanFeatures
from desc3d.pipelines import Pipeline
from desc3d.threads import parallel_map

# Up to this many keypoints, the two scans are described in parallel, and compared on the CPU. With more, one scan keeps
# all threads busy, and a GPU repays the transfers.
_FEW = 1024


def extract(pipeline: Pipeline, source: Scan, target: Scan, level: Level) -> FeaturePair:
    if level.flipped:
        source = source.derived(Scan.with_flipped_normals, Scan.with_flipped_normals)
    sides = [(source, level.source), (target, level.target)]

    def describe(side: tuple[Scan, Points]) -> ScanFeatures:
        return scan_features(pipeline, *side, level.scale)

    are_few = max(len(level.source), len(level.target)) <= _FEW
    ours, theirs = parallel_map(describe, sides) if are_few and source is not target else map(describe, sides)
    return feature_pair(pipeline, ours, theirs)


def feature_pair(pipeline: Pipeline, source: ScanFeatures, target: ScanFeatures) -> FeaturePair:
    if len(source.positions) * len(target.positions) <= _FEW**2:
        return FeaturePair(source, target, torch.device("cpu"))
    return FeaturePair(source, target, pipeline.device, pipeline.kernel_device)


def scan_features(pipeline: Pipeline, scan: Scan, positions: Points, scale: float = 1.0) -> ScanFeatures:
    """At (K, 3) positions. The scan keeps them."""

    def describe(scan: Scan) -> ScanFeatures:
        rescaled = scan if scale == 1 else Scan(scan.cloud, scale * scan.radius, pipeline.spec.voxel)
        descriptors, frames, valid = infer_features(pipeline, rescaled, positions / scale)
        return ScanFeatures(positions[valid], descriptors[valid], frames[valid])

    return scan.derived((id(pipeline), scale, positions.tobytes()), describe)
