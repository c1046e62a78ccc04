"""What speaks for and against an instance of a model in a scene, as the numbers that its network reads.

Stored models hold networks that were fitted to the leading columns, so new ones go at the end and none may change.
"""

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry import (
    COARSE_VOXEL,
    Grid,
    Indices,
    Mask,
    Points,
    Refinement,
    Scan,
    SceneSurface,
    Surface,
    add,
    add_products,
    azimuth_of,
    background_of,
    central_moments,
    coarse_surface,
    count_in_view,
    cross,
    diameter_of,
    dot,
    extreme_axis,
    is_above,
    is_supported,
    model_surface,
    nearest,
    rotated,
    row_of,
    scaled,
    scene_surface,
    surface_errors,
    tangent,
    transformed,
)

# Whether each column speaks for an instance (1) or against it (-1), or only tells the circumstances (0).
INSTANCE_SIGNS = np.repeat([1, -1, 0], [13, 17, 5])

_PROBES, _POSES_AT_ONCE = 1200, 256
# The scene's points around a pose: those on the model; the sum of the shares of their segments that are so too; those
# inside the model; and those just outside it. Last, how far it pierces a plane.
_EXPLAINED, _PURITY, _INSIDE, _BESIDE, _PIERCING = range(5)
# A plane cannot be pierced if it is so many of the model's radii wide, and is seen around it in these shares of so many
# directions: not at all from the first, and surely from the second.
_WIDE, _AROUND, _DIRECTIONS = 1.3, (0.3, 0.55), 24
# In diameters: the mean distance to the true surface below which a pose is right, and above which it is wrong.
_RIGHT, _WRONG = 0.025, 0.045


def instance_features(model: Scan, scene: Scan, candidates: Refinement) -> Points:
    """(H, len(INSTANCE_SIGNS)), mostly logs of shares."""
    counts = count_in_view(model, scene, candidates.poses, _PROBES)
    explained, purity, inside, beside, piercing = _count_around(model, scene, candidates.poses).T
    has_sensor, area = float(scene.cloud.viewpoint is not None), len(model_surface(model).points)
    in_view, supported = counts.in_view + 1, counts.supported + 1
    judged = in_view - counts.occluded - counts.missing
    edges = counts.step_down + counts.crease + counts.unseen
    contour, met = counts.contour + 3, edges + counts.continuing + counts.step_up + 5
    spread = np.linalg.eigvalsh(counts.scatter / supported[:, None, None]).clip(0)
    noise, squares = counts.variation / supported + 0.003, counts.squares / supported + 0.005
    speaking_for = [
        has_sensor * supported / in_view,
        -has_sensor * np.log(1.03 - (supported / judged).clip(max=1)),
        counts.tight / supported,
        np.log(explained + 10),
        np.log((explained + 10) / area),
        purity / (explained + 5),
        *np.log(spread[:, :2].T + 0.01),
        *np.log(candidates.eigenvalues[:, :3].T + 0.002),
        counts.step_down / contour,
        edges / contour,
    ]
    speaking_against = [
        np.log(counts.ghosting / supported + 0.01),
        counts.background / supported,
        *(has_sensor * np.log(each / supported / 0.01 + 1) for each in (counts.violating, counts.deeply_violating)),
        has_sensor * np.log((counts.occluded - counts.far_occluded) / supported / 0.02 + 1),
        counts.missing / in_view,
        counts.missing / in_view * (1 - counts.surrounded**3),  # beyond the frame, and not in a hole
        np.log(squares),
        np.log(squares / noise),
        np.log(counts.misalignment / supported + 0.003),
        np.log(counts.continuing / met / 0.03 + 1),
        counts.step_up / met,
        counts.buried / in_view,
        np.log1p(piercing),
        np.tanh(piercing / 3) ** 2,
        *np.log(np.array([inside, beside]) / (explained + 10) + 0.01),
    ]
    circumstances = has_sensor, np.log(area), np.log(diameter_of(model)), np.mean(coarse_surface(model).variation)
    return np.stack(np.broadcast_arrays(*speaking_for, *speaking_against, np.log(noise), *circumstances), 1)


def instance_labels(model: Scan, poses: Points, truths: Points) -> tuple[Mask, Mask]:
    """Which poses are right, up to the model's symmetry; and which are either right or clearly wrong."""
    errors = surface_errors(coarse_surface(model).points, poses, truths).min(1, initial=np.inf) / diameter_of(model)
    return errors < _RIGHT, (errors < _RIGHT) | (errors > _WRONG)


def _count_around(model: Scan, scene: Scan, poses: Points) -> Points:
    ours, theirs, counts = model_surface(model), scene_surface(scene), np.zeros((len(poses), 5))
    centre = (ours.points.min(0) + ours.points.max(0)) / 2
    radius = float(np.linalg.norm(ours.points - centre, axis=1).max()) + ours.radius
    grid = scene.derived(_count_around, lambda _: Grid(theirs.surface.points, 1.0))
    background = background_of(scene, model)
    for start in range(0, len(poses), _POSES_AT_ONCE):
        own = poses[start : start + _POSES_AT_ONCE]
        near = grid.within((own[:, :3] @ np.append(centre, 1)).astype(np.float32), radius)
        neighbours = grid.order, near.index, near.starts, near.counts
        launch(
            _count,
            len(own),
            ours,
            theirs,
            background,
            _WIDE * radius,
            *neighbours,
            np.linalg.inv(own),
            counts[start:],
            grain=2,
        )
    return counts


@kernel
def _count(
    first: int,
    last: int,
    model: Surface,
    scene: SceneSurface,
    background: Mask,
    wide: float,
    order: Indices,
    index: Indices,
    starts: Indices,
    sizes: Indices,
    inverses: Points,
    counts: Points,
) -> None:
    explained = np.zeros(len(scene.sizes))
    planes, touching = scene.planes, np.zeros(len(scene.planes.extents))
    for h in range(first, last):
        pose, tally, rows = inverses[h], counts[h], order[index[starts[h] : starts[h] + sizes[h]]]
        for row in rows:
            position = transformed(pose, row_of(scene.surface.points, row))
            i = nearest(model, position, model.radius)
            if i < 0:
                continue
            touching[planes.numbers[row]] += planes.extents[planes.numbers[row]] > wide
            normal, offset = row_of(model.normals, i), add(position, row_of(model.points, i), -1.0)
            height, cosine = dot(offset, normal), dot(rotated(pose, row_of(scene.surface.normals, row)), normal)
            # The nearest point of a thin wall may be on its other face.
            if is_supported(offset, normal, abs(cosine)):
                tally[_EXPLAINED] += 1
                explained[scene.segments[row]] += 1
            elif is_above(height, dot(offset, offset)):
                tally[_INSIDE] += height < -COARSE_VOXEL
                tally[_BESIDE] += (height > COARSE_VOXEL) * (cosine > 0.8) * (not background[row])
        for segment in scene.segments[rows]:
            tally[_PURITY] += explained[segment] ** 2 / scene.sizes[segment]
            explained[segment] = 0
        for plane in planes.numbers[rows]:
            if touching[plane] > 3:
                around = scene.surface.points[rows[planes.numbers[rows] == plane]]
                tally[_PIERCING] = max(tally[_PIERCING], _piercing(model.points, around, pose))
            touching[plane] = 0


@kernel
def _piercing(points: Points, around: Points, pose: Points) -> float:
    """In voxels, how far the model's points reach on the side of a plane where they reach less far.

    The pose brings the plane's points, `around`, into the model's frame. A plane that ends beside it does not count.
    """
    sums, products = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for row in range(len(around)):  # a wide plane may be bent, so it is fitted just here
        position = transformed(pose, row_of(around, row))
        sums, products = add(sums, position, 1.0), add_products(products, position, 1.0)
    centre = scaled(sums, 1 / len(around))
    normal = extreme_axis(central_moments(float(len(around)), sums, products), False)
    lowest, highest, crossing, count = 0.0, 0.0, (0.0, 0.0, 0.0), 0
    for i in range(0, len(points), 2):
        height = dot(add(row_of(points, i), centre, -1.0), normal)
        lowest, highest = min(lowest, height), max(highest, height)
        if abs(height) < COARSE_VOXEL:
            crossing, count = add(crossing, row_of(points, i), 1.0), count + 1
    x, seen = tangent(normal, (1.0, 0.0, 0.0)), np.zeros(_DIRECTIONS + 1, np.bool_)
    for row in range(len(around)):
        offset = add(transformed(pose, row_of(around, row)), crossing, -1 / max(count, 1))
        seen[int(azimuth_of(dot(offset, cross(normal, x)), dot(offset, x)) * _DIRECTIONS)] = True
    weight = (seen.sum() / _DIRECTIONS - _AROUND[0]) / (_AROUND[1] - _AROUND[0])
    return float(min(-lowest, highest) / COARSE_VOXEL * min(max(weight, 0.0), 1.0))
