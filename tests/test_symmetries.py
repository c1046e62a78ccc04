"""Parts with many symmetries and scenes that repeat, with and without something that breaks the pattern."""

import numpy as np
import pytest

import desc3d
from desc3d.geometry import make_pose, move, random_rotation
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, Solids


def sampled(solids, seed, noise):
    built, rng = Solids(), np.random.default_rng(seed)
    for kind, centre, size in solids:
        built.add(kind, np.eye(4), centre, size)
    return rng.normal(built.sample(40_000, rng), noise)


def between(points, low, high):
    return points[(points[:, 0] > low) & (points[:, 0] < high) & (points[:, 2] > 0)]


def registered(source, target, seed=0):
    """The result after a random rotation, and the mean error of its pose and of each alternative."""
    rotated = move(source, make_pose(random_rotation(np.random.default_rng(seed))))
    result = desc3d.register(rotated, target)
    poses = [each.transform for each in (result, *result.alternatives)]
    return result, [np.linalg.norm(move(rotated, pose) - source, axis=1).mean() for pose in poses]


def gear(seed, teeth, boss=0.0):
    """Its face and its flank, from above."""
    rng = np.random.default_rng(seed)
    angles, along = rng.uniform(0, 2 * np.pi, 30_000), rng.uniform(0, 2, 30_000)
    radii = np.sqrt(0.1 + 0.9 * along.clip(max=1)) * (1 + 0.1 * np.tanh(3 * np.cos(teeth * angles)))
    x, y = radii * np.cos(angles), radii * np.sin(angles)
    z = boss * np.exp(-((x - 0.6) ** 2 + y**2) / 0.01) - 0.3 * (along - 1).clip(0)
    return rng.normal(np.c_[x, y, z], 0.001)


def spiral_stairs(seed, first, last):
    rng = np.random.default_rng(seed)
    (step, part), radii = np.divmod(rng.uniform(first, last, 30_000), 1), np.sqrt(rng.uniform(0.1, 1.7, 30_000))
    angles, heights = 0.35 * (step + (1.5 * part).clip(0, 1)), 0.18 * (step + (3 * part - 2).clip(0))
    return rng.normal(np.c_[radii * np.cos(angles), radii * np.sin(angles), heights], 0.001)


@pytest.mark.parametrize(("teeth", "seed"), [(31, 0), (31, 1), (48, 0), (48, 1), (48, 2)])
def test_one_boss_decides_a_fine_gear_to_the_tooth(teeth, seed):
    result, errors = registered(gear(2 * seed, teeth, 0.15), gear(2 * seed + 1, teeth, 0.15), seed)
    assert result.success and errors[0] < 0.02


def test_a_gear_lists_each_of_its_symmetries_once():
    result, errors = registered(gear(0, 7), gear(1, 7))
    assert result.status == "ambiguous" and len(errors) == 7 and sum(error < 0.02 for error in errors) == 1


@pytest.mark.parametrize(("factor", "named"), [(1.06, "0.94"), (25.4, "millimetres")])
def test_a_symmetric_part_at_another_scale_is_named_as_such(factor, named):
    result = desc3d.register(factor * gear(0, 7), gear(1, 7))
    assert result.status == "scale" and named in result.reason


def test_stairs_are_ambiguous_though_two_scans_that_are_cut_alike_coincide():
    assert registered(spiral_stairs(0, 0, 10), spiral_stairs(1, 4, 14))[0].status == "ambiguous"


@pytest.mark.parametrize("seed", [0, 1])
def test_one_crate_decides_among_columns(seed):
    hall = [(BOX, (20, 0, 0), (40, 12, 0.1))]
    hall += [(CYLINDER, (x, y, 1.5), (0.7, 0.7, 3)) for x in range(2, 40, 4) for y in (-3, 3)]

    def outcome(solids):
        source, target = (sampled(solids, 2 * seed + side, 0.01) for side in (0, 1))
        return registered(between(source, 0, 25), between(target, 9, 36), seed)

    assert outcome(hall)[0].status == "ambiguous"
    result, errors = outcome([*hall, (BOX, (17, -1, 0.5), (1.2, 0.8, 1))])
    assert result.success and errors[0] < 0.1


def test_a_track_that_is_its_own_mirror_image_aligns_by_a_box_beside_it():
    track = [(BOX, (15, 0, 0), (30, 4, 0.04)), (BOX, (8, 1.5, 0.25), (0.5, 0.4, 0.5))]
    track += [(BOX, (15, y, 0.2), (30, 0.08, 0.16)) for y in (-0.72, 0.72)]
    track += [(BOX, (x, 0, 0.06), (0.25, 2.5, 0.12)) for x in np.arange(0.3, 30, 0.6)]
    result, errors = registered(between(sampled(track, 2, 0.004), 0, 12), between(sampled(track, 3, 0.004), 5, 17), 1)
    assert result.success and errors[0] < 0.05
