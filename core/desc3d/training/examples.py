"""Training examples: one or two scans, rotated and scaled at random, and the places to draw keypoints from."""

from dataclasses import dataclass, replace

import numpy as np

from desc3d.files import usable
from desc3d.geometry import Cloud, Floats, Points, Scan, make_pose, move, pick_radius, random_rotation
from desc3d.interfaces import Needs, Scene
from desc3d.pipelines import Spec

# In support radii: how far a partner is moved, as another scan's nearest keypoint would be, and how near
# the other surface it must then lie.
_JITTER = 0.07
_ON_SURFACE = 0.15
_SCALES = (0.6, 1.4)
_PLACES = 4096
_LEAST_KEPT = 0.15


@dataclass(frozen=True)
class Example:
    """Scans with (P, 3) `positions` in each. In a pair, row i is the same place in both."""

    scans: tuple[Scan, ...]
    positions: tuple[Floats, ...]


def clouds_of(scene: Scene, paired: bool, rng: np.random.Generator) -> tuple[list[Cloud], Points]:
    """A pair's source and target with the pose between them, if one is wanted and known. Otherwise one scan."""
    if paired and scene.pairs:
        pair = scene.pairs[int(rng.integers(len(scene.pairs)))]
        return [usable(scene.cloud(pair.source)), usable(scene.cloud(pair.target))], pair.pose
    return [usable(scene.cloud(list(scene.scans)[rng.integers(len(scene.scans))]))], np.eye(4)


def make_example(scene: Scene, spec: Spec, needs: Needs, rng: np.random.Generator) -> Example:
    clouds, pose = clouds_of(scene, needs == Needs.PAIRS, rng)
    radius = spec.radius if isinstance(spec.radius, float) else pick_radius(clouds)
    if needs == Needs.SHAPES:  # shapes keep their pose, which a loss may rely on
        scan = Scan(clouds[0], radius, spec.voxel)
        rows = np.resize(rng.permutation(len(clouds[0])), spec.train.points)
        return Example((scan,), (scan.to_local(clouds[0].points[rows]).astype(np.float32),))

    radius *= float(np.exp(rng.uniform(*np.log(_SCALES))))
    if needs == Needs.PAIRS and not scene.pairs:
        clouds = two_views(clouds[0], radius, rng)
    if needs == Needs.PAIRS and spec.train.crop:
        clouds = [cropped(cloud, rng) if rng.random() < spec.train.crop else cloud for cloud in clouds]
    mirror = rng.choice([-1.0, 1.0])
    rotations = [make_pose(mirror * random_rotation(rng)) for _ in clouds]
    radii = radius, radius * (float(np.exp(rng.normal(0, spec.train.scale_jitter))) if spec.train.scale_jitter else 1)
    scans = [Scan(cloud.moved(rotations[side]), radii[side], spec.voxel) for side, cloud in enumerate(clouds)]
    positions = scans[0].points[rng.permutation(len(scans[0].points))[:_PLACES]]
    if needs == Needs.PATCHES:
        return Example((scans[0],), (positions.astype(np.float32),))

    source, target = scans
    there = target.to_local(move(source.to_cloud(positions), rotations[1] @ pose @ rotations[0].T))
    there += rng.normal(0, _JITTER, there.shape)
    distances, nearest = target.tree.query(there, distance_upper_bound=_ON_SURFACE)
    seen = np.isfinite(distances)
    partners = target.points[nearest[seen]]
    return Example((source, target), (positions[seen].astype(np.float32), partners.astype(np.float32)))


def cropped(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """What lies to one side of a random plane. Patches at the cut lack context, as where scans barely overlap."""
    height = cloud.points @ rng.normal(size=3)
    return cloud.subset(height <= np.quantile(height, rng.uniform(_LEAST_KEPT, 1)))


def two_views(cloud: Cloud, radius: float, rng: np.random.Generator) -> list[Cloud]:
    """Stand-ins for two scans of one place: other points, other noise, and each with a side cut off."""

    def view() -> Cloud:
        height = cloud.points @ rng.normal(size=3)
        rows = (height <= np.quantile(height, rng.uniform(0.6, 1))) & (rng.random(len(cloud)) < 0.7)
        kept = cloud.subset(rows) if rows.any() else cloud
        return replace(kept, points=kept.points + rng.normal(0, 0.01 * radius, kept.points.shape))

    return [view(), view()]
