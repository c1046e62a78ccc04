"""Gaussian splats look the same from a camera that moves with them."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import desc3d
from desc3d import Cloud, LossWarning
from desc3d.geometry import make_pose, random_rotation


def splats(degree):
    rng = np.random.default_rng(degree)
    counts = {"f_dc": 3, "f_rest": 3 * degree * (degree + 2), "scale": 3, "rot": 4}
    names = [f"{name}_{place}" for name, count in counts.items() for place in range(count)]
    return Cloud(rng.random((20, 3)), fields={name: rng.normal(size=20).astype(np.float32) for name in names})


def table(cloud, name):
    return np.array([own for key, own in cloud.fields.items() if key.startswith(name)]).T


def covariances(cloud):
    axes = (
        Rotation.from_quat(table(cloud, "rot"), scalar_first=True).as_matrix() * np.exp(table(cloud, "scale"))[:, None]
    )
    return axes @ axes.mT


def colours(cloud, direction):
    """With the polynomials that renderers use."""
    x, y, z = direction
    basis = [-0.4886025 * y, 0.4886025 * z, -0.4886025 * x]
    basis += [1.0925484 * x * y, -1.0925484 * y * z, 0.3153916 * (3 * z * z - 1), -1.0925484 * x * z]
    basis += [0.5462742 * (x * x - y * y), -0.5900436 * y * (3 * x * x - y * y), 2.8906114 * x * y * z]
    basis += [-0.4570458 * y * (5 * z * z - 1), 0.3731763 * z * (5 * z * z - 3), -0.4570458 * x * (5 * z * z - 1)]
    basis += [1.4453057 * z * (x * x - y * y), -0.5900436 * x * (x * x - 3 * y * y)]
    rest = table(cloud, "f_rest").reshape(len(cloud), 3, -1)
    return table(cloud, "f_dc") + rest @ basis[: rest.shape[2]]


@pytest.mark.parametrize(("degree", "scale"), [(0, 1), (1, 1), (2, 0.3), (3, 2.5), (3, -1)])
def test_shapes_and_colours_follow_the_pose(tmp_path, degree, scale):
    rng, before = np.random.default_rng(1), splats(degree)
    linear = scale * random_rotation(rng)
    desc3d.write(tmp_path / "a.ply", before.moved(make_pose(linear, np.ones(3))))
    after = desc3d.read(tmp_path / "a.ply")
    assert b"double" not in (tmp_path / "a.ply").read_bytes() and list(after.fields) == list(before.fields)
    np.testing.assert_allclose(covariances(after), linear @ covariances(before) @ linear.T, 1e-4, 1e-4)
    for direction in random_rotation(rng):
        np.testing.assert_allclose(colours(after, linear @ direction / abs(scale)), colours(before, direction), 0, 1e-4)


def test_splats_at_map_coordinates_are_warned_of(tmp_path):
    with pytest.warns(LossWarning, match="viewers of Gaussian splats"):
        desc3d.write(tmp_path / "a.ply", splats(0).moved(make_pose(None, np.full(3, 5e6))))


def test_real_splats_come_out_rotated(outside_data, tmp_path):
    folder = outside_data / "data" / "cases" / "splats"
    before, pose = desc3d.read(folder / "source.ply"), np.loadtxt(folder / "halves.truth.txt")
    desc3d.write(tmp_path / "a.ply", before.moved(pose))
    after = desc3d.read(tmp_path / "a.ply")
    assert (tmp_path / "a.ply").stat().st_size == (folder / "source.ply").stat().st_size
    expected = pose[:3, :3] @ covariances(before) @ pose[:3, :3].T
    assert np.all(abs(covariances(after) - expected).max((1, 2)) < 1e-4 * abs(expected).max((1, 2)))
