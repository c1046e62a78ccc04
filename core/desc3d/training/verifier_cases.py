"""The pairs that a verifier is fitted on: as hard as users' are, and some with no right pose."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from desc3d.geometry import Cloud, Points, inverse, make_pose, move, pick_radius, random_rotation
from desc3d.interfaces import Dataset, Scene
from desc3d.training.artefacts import corrupted, drifted
from desc3d.training.examples import clouds_of, cropped, two_views

# The shares of cases with no right pose: of other scenes, and of other parts of one scene. Mirrored and scaled scans
# are diagnosed apart: they fit so nearly that, as negatives, they would cost many right poses their confidence.
_NEGATIVES = {"unrelated": 0.18, "disjoint": 0.04}
_STRANGERS = 2
# The shares of cases that are cut down to a small overlap: if each scan has a viewpoint, and otherwise.
_NARROWED = 0.65, 0.2
_OVERLAPS, _LEAST_KEPT, _CUTS = (0.08, 0.35), 0.4, 12
# The share of scans with a side cut off anywhere, after which their free space is no longer all free.
_CROPPED = 0.05
# The share of scans that drift, and of cases that are corrupted.
_DRIFTED, _CORRUPTED = 0.3, 0.5
# The share of cases with only a few hundred points.
_SPARSE, _FEWEST_POINTS = 0.05, 300


def make_case(dataset: Dataset, rng: np.random.Generator) -> tuple[Cloud, Cloud, Points]:
    """A source, a target, and the (T, 4, 4) right poses between them: none, one, or one for each instance."""
    index = int(rng.integers(len(dataset)))
    scene = dataset[index]
    clouds, pose = clouds_of(scene, True, rng)
    if len(clouds) == 1:
        clouds = two_views(clouds[0], pick_radius(clouds), rng)
    kind = rng.choice([*_NEGATIVES, "right"], p=[*_NEGATIVES.values(), 1 - sum(_NEGATIVES.values())])
    truths, negative = _instances(scene, pose), _negative(str(kind), clouds, pose, dataset, index, rng)
    if negative:
        clouds, truths = negative, truths[:0]
    elif rng.random() < _NARROWED[clouds[0].viewpoint is None and dataset.generated]:
        wanted = rng.uniform(*_OVERLAPS)
        clouds[0] = _narrowed(clouds[0], clouds[1].moved(inverse(pose)), 1.5 * wanted, rng)
        clouds[1] = _narrowed(clouds[1], clouds[0].moved(pose), wanted, rng)
    if rng.random() < _CORRUPTED:
        clouds = [corrupted(cloud, rng) for cloud in clouds]
    rotations, sparse = [], rng.random() < _SPARSE
    for side, cloud in enumerate(clouds):
        if rng.random() < _CROPPED and len(part := cropped(cloud, rng)) >= _FEWEST_POINTS:
            cloud = part
        if sparse:
            cloud = cloud.subset(rng.permutation(len(cloud))[: rng.integers(_FEWEST_POINTS // 2, 4 * _FEWEST_POINTS)])
        if rng.random() < _DRIFTED:
            cloud = drifted(cloud, rng)
        rotations.append(make_pose(random_rotation(rng)))
        clouds[side] = replace(cloud, normals=None, viewpoint=None).moved(rotations[-1])
    return clouds[0], clouds[1], rotations[1] @ truths @ inverse(rotations[0])


def _instances(scene: Scene, pose: Points) -> Points:
    """All the poses that the scene lists between the same two scans."""
    ends = [(pair.source, pair.target) for pair in scene.pairs if pair.pose is pose]
    return np.array([pair.pose for pair in scene.pairs if (pair.source, pair.target) in ends] or [pose])


def _negative(
    kind: str, clouds: list[Cloud], pose: Points, dataset: Dataset, index: int, rng: np.random.Generator
) -> list[Cloud] | None:
    """The pair changed so that no rigid pose is right, if it can be."""
    source, target = clouds
    if kind == "disjoint":
        direction = (target.points[rng.integers(len(target))] - target.points.mean(0)) + 1e-9
        ours, theirs = move(source.points, pose) @ direction, target.points @ direction
        low, high = np.quantile(ours, [0.48, 0.52])
        halves = [source.subset(ours < low), target.subset(theirs > high)]
        return halves if min(map(len, halves)) >= 4 * _FEWEST_POINTS else None
    others = [other for other in rng.integers(len(dataset), size=_STRANGERS) if other != index]
    if kind == "unrelated" and others:
        # The one most alike in size, and then brought to that size, or telling them apart would be easy.
        strangers = [clouds_of(dataset[int(other)], True, rng)[0][-1] for other in others]
        factors = np.array([pick_radius([target]) / pick_radius([stranger]) for stranger in strangers])
        likest = int(abs(np.log(factors)).argmin())
        return [source, Cloud(strangers[likest].points * factors[likest])]
    return None


def _narrowed(cloud: Cloud, other: Cloud, overlap: float, rng: np.random.Generator) -> Cloud:
    """Of a few narrower fields of view, the one in which the share that lies on the other scan is nearest `overlap`."""
    rays = cloud.points - (0 if cloud.viewpoint is None else cloud.viewpoint)
    probes = rng.integers(len(cloud), size=1000)
    shared = KDTree(other.points[::3], balanced_tree=False).query(cloud.points[probes])[0] < 0.15 * pick_radius([cloud])
    sides = rays @ rng.normal(size=(3, _CUTS)) / (np.linalg.norm(rays, axis=1, keepdims=True) + 1e-30)
    kept = sides <= [np.quantile(side, rng.uniform(_LEAST_KEPT, 1)) for side in sides[probes].T]
    best = kept[:, np.abs(shared @ kept[probes].astype(float) / kept[probes].sum(0) - overlap).argmin()]
    return cloud.subset(best) if shared.mean() > overlap and best.sum() >= _FEWEST_POINTS else cloud
