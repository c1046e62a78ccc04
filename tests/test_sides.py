"""Which side of a surface was seen: from a file's normals, its viewpoint, or the scan itself."""

from dataclasses import replace

import numpy as np
import pytest

import desc3d
from desc3d.geometry import Cloud, Scan, make_pose, random_rotation

POSE = make_pose(random_rotation(np.random.default_rng(0)), np.array([5e5, -4e6, 80]))


def wall(side):
    """A bumpy wall, which looks alike from both sides, with its normals and a viewpoint on one of them."""
    x, y = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 12_000))
    points = np.stack([x, y, 0.05 * np.sin(4 * x) * np.cos(3 * y)], 1)
    normals = np.tile([0.0, 0, side], (len(x), 1))
    return Cloud(points, normals=normals, viewpoint=np.array([0.2, 0.1, 9.0 * side])).moved(POSE)


def share_facing(cloud, side, voxel=0.0):
    return np.mean(Scan(cloud, 0.3, voxel).normals @ POSE[:3, 2] * side > 0)


def write(path, cloud):
    has_normals = cloud.normals is not None
    rows = np.hstack([cloud.points, cloud.normals]) if has_normals else cloud.points
    eye = " ".join(map(str, np.zeros(3) if cloud.viewpoint is None else cloud.viewpoint))
    size, count = rows.shape[1], len(rows)
    names = ["x", "y", "z", "nx", "ny", "nz"][:size]
    if path.suffix == ".npy":
        np.save(path, np.rec.fromarrays(rows.T, names=names))
    elif path.suffix == ".ply":
        vertex, camera = (
            "".join(f"property double {name}\n" for name in own) for own in (names, ("view_px", "view_py", "view_pz"))
        )
        header = f"ply\nformat ascii 1.0\nelement vertex {count}\n{vertex}element camera 1\n{camera}end_header"
        np.savetxt(path, rows, header=header, footer=eye, comments="")
    else:
        header = (
            f"VERSION 0.7\nFIELDS {' '.join(names).replace('n', 'normal_')}\nSIZE{' 8' * size}\nTYPE{' F' * size}\n"
            f"COUNT{' 1' * size}\nWIDTH {count}\nHEIGHT 1\nVIEWPOINT {eye} 1 0 0 0\nPOINTS {count}\nDATA ascii"
        )
        np.savetxt(path, rows, header=header, comments="")
    return desc3d.read(path)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("suffix", "missing"),
    [("ply", "normals"), ("ply", "viewpoint"), ("pcd", "normals"), ("pcd", "viewpoint"), ("npy", "viewpoint")],
)
def test_a_file_says_which_side_was_seen(tmp_path, suffix, missing, side):
    cloud = write(tmp_path / f"wall.{suffix}", replace(wall(side), **{missing: None}))
    assert getattr(cloud, missing) is None
    assert share_facing(cloud, side) > 0.99 and share_facing(cloud, side, voxel=0.3) > 0.99


@pytest.mark.parametrize("fault", ["seams", "zeros", "nan"])
def test_normals_that_say_nothing_are_passed_over(fault):
    cloud = wall(1)
    factors = {"seams": np.sign(np.sin(12 * cloud.points[:, :1])), "zeros": 0, "nan": np.nan}[fault]
    assert share_facing(replace(cloud, normals=cloud.normals * factors), 1) > 0.99


def test_a_viewpoint_that_was_left_behind_is_passed_over(room):
    scan = Scan(Cloud(room[0] + [900, 0, 0], viewpoint=np.array([0.0, 0, 0.1])), 0.3, voxel=0)
    towards = scan.to_local(np.array([900.0, 0, 0])) - scan.points
    assert np.mean((scan.normals * towards).sum(1) > 0) > 0.9


def test_describing_uses_the_normals_of_the_finite_rows():
    cloud = replace(wall(-1), viewpoint=None)
    cloud.points[0] = np.nan
    for side in (1, -1):
        frames = desc3d.describe(replace(cloud, normals=-side * cloud.normals), 50, "equivariant", "auto").frames
        assert (frames[..., 2] @ POSE[:3, 2] * side > 0).all()


@pytest.mark.parametrize(
    ("fields", "message"), [({"normals": np.ones((2, 3))}, "2 normals"), ({"viewpoint": [0, 1]}, "viewpoint must be")]
)
def test_bad_sides_are_named(room, fields, message):
    with pytest.raises(desc3d.InputError, match=message):
        desc3d.describe(Cloud(room[0], **fields), 5)


def test_an_object_keeps_its_sensor():
    directions = np.random.default_rng(0).normal(size=(8000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    centre = np.array([0, 0, 1.2])
    scan = Scan(0.4 * directions[directions[:, 2] < -0.55] + centre, 0.2, voxel=0)  # sensors miss the rim
    assert np.mean((scan.normals * (scan.points - scan.to_local(centre))).sum(1) > 0) > 0.99


@pytest.mark.parametrize("scene", ["train/tum-fr1-rpy", "train/tum-fr3-cabinet", "validation/hololens-000"])
def test_real_scans_keep_their_side_where_they_are_and_mostly_when_moved(outside_data, scene):
    shares = []
    for path in sorted((outside_data / "data/scans" / scene).glob("*.ply"))[::4]:
        for pose in (np.eye(4), POSE):
            scan = Scan(desc3d.read(path).moved(pose), 0.5, voxel=0.09)
            shares.append(np.mean((scan.normals * (scan.to_local(pose[:3, 3]) - scan.points)).sum(1) > 0))
    assert min(shares[::2]) > 0.99 and np.median(shares[1::2]) > 0.8


def test_multiview_describes_a_wall_alike_whichever_side_its_sensor_was_on():
    front, back = (desc3d.describe(wall(side), np.arange(40), "multiview") for side in (1, -1))
    assert front.valid.all() and np.array_equal(front.descriptors, back.descriptors)


def test_features_of_the_released_multiview_are_named_and_can_be_matched_again(room, tmp_path):
    desc3d.write(tmp_path / "scan.ply", room[0])
    done = desc3d.describe_folder(tmp_path, tmp_path / "features", 10, "multiview-0.1")
    stored = desc3d.Features.load(*done.files.values())
    assert stored.model == "af294570bc414067f181bc750d2150a802c06255287b7fc32f26930ac97143d9"  # as 0.1.0 wrote it
    with pytest.raises(desc3d.InputError, match=r"'multiview-0\.1'.*'multiview'"):
        desc3d.match(stored, desc3d.describe(room[0], 10, "multiview"))
    with pytest.raises(desc3d.InputError, match=r"by the preset 'multiview-0\.1'"):
        desc3d.describe_folder(tmp_path, tmp_path / "features", 10, "multiview")
    assert len(desc3d.match(stored, desc3d.describe(room[0], stored.indices, "multiview-0.1"))) == 10


def test_a_scan_that_was_moved_far_still_matches(room):
    moved = desc3d.describe(Cloud(room[0]).moved(POSE), 1000, "multiview")
    fixed = desc3d.describe(room[1], 1000, "multiview")
    ours, theirs = desc3d.match(moved, fixed).T
    gaps = Cloud(room[0][moved.indices[ours]]).moved(room[2]).points - fixed.keypoints[theirs]
    assert np.mean(np.linalg.norm(gaps, axis=1) < 0.1) > 0.2
