"""`describe`, `match`, and the files that they read and write."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import desc3d
from conftest import write_ply
from desc3d import InputError
from desc3d.geometry import Patches, Scan
from desc3d.interfaces import Batch


@pytest.mark.parametrize(
    ("device", "cause"), [("gpu", "Name cpu, cuda"), ("cuda:99", "Cannot use"), ("xla", "Cannot use")]
)
def test_a_device_that_cannot_be_used_gets_a_short_error(room, device, cause):
    with pytest.raises(desc3d.InputError, match=cause) as caught:
        desc3d.describe(room[0], 10, device=device)
    assert len(str(caught.value)) < 200


def test_one_row_for_each_keypoint_in_the_order_given(room):
    rows = [900, 3, 900, -1]
    few, many = desc3d.describe(room[0], rows), desc3d.describe(room[0], np.arange(len(room[0]))[::3][::-1])
    np.testing.assert_array_equal(few.keypoints, room[0][rows])
    np.testing.assert_allclose(few.descriptors[:3], many.descriptors[::-1][[300, 1, 300]], atol=1e-5)
    assert len(desc3d.describe(room[0], [])) == 0
    assert len(desc3d.describe(room[0][:70], 5000)) == 70


def test_every_kind_of_cloud_gives_the_same(room, tmp_path):
    points = room[0][::4]
    np.save(tmp_path / "a.npy", np.hstack([points, points]))
    np.save(tmp_path / "b.npy", np.rec.fromarrays(points.T[::-1], names="Z,Y,X"))
    np.savetxt(tmp_path / "c.xyz", points, newline="\r\n", encoding="utf-8-sig")
    paths = [write_ply(tmp_path / "d.ply", points), *sorted(tmp_path.glob("[abc].*"))]
    tensor = torch.tensor(points, requires_grad=True)
    others = [tensor, np.asfortranarray(points), points.tolist(), SimpleNamespace(points=points), desc3d.read(paths[0])]
    for cloud in [*paths, str(paths[0]), *others]:
        np.testing.assert_array_equal(desc3d.describe(cloud, 9).descriptors, desc3d.describe(points, 9).descriptors)


def test_rows_that_are_not_finite_keep_the_others_numbers(room, tmp_path):
    holed = np.insert(room[0], [0, 5], np.nan, axis=0)
    features = desc3d.describe(holed, 50)
    np.testing.assert_array_equal(holed[features.indices], features.keypoints)
    np.testing.assert_array_equal(features.descriptors, desc3d.describe(room[0], 50).descriptors)
    assert desc3d.read(write_ply(tmp_path / "a.ply", holed)).dropped == 2
    with pytest.raises(InputError, match="not finite"):
        desc3d.describe(holed, [0])


@pytest.mark.parametrize("pipeline", ["equivariant", "equivariant+self", "equivariant+shot", "multiview"])
@pytest.mark.parametrize("shape", ["point", "line", "plane"])
def test_degenerate_clouds_give_finite_rows(pipeline, shape):
    grid = np.array(list(np.ndindex({"point": (1, 1, 1), "line": (80, 1, 1), "plane": (81, 81, 1)}[shape]))) * 0.02
    features = desc3d.describe(np.vstack([grid, [[9.0, 9, 9]]]), [0, len(grid) // 2, -1], pipeline)
    assert np.isfinite(features.descriptors).all()
    np.testing.assert_allclose(np.linalg.det(features.frames), 1, atol=1e-4)
    assert features.valid.tolist() == [shape != "point"] * 2 + [False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cloud": np.zeros((3, 50))}, r"shape is \(3, 50\)"),
        ({"cloud": np.zeros((0, 3))}, "no points"),
        ({"cloud": np.ones((9, 3))}, "at one place"),
        ({"cloud": None}, "not a path or"),
        ({"keypoints": 0}, "from 1 up"),
        ({"keypoints": [10**7]}, "outside"),
        ({"keypoints": [0.5]}, "whole numbers"),
        ({"seed": -1}, "from 0 up"),
        ({"radius": -1}, "positive number"),
        ({"device": "cuda:99"}, "Cannot use device"),
        ({"device": "gpu"}, "Cannot use device"),
    ],
)
def test_bad_arguments_are_named(room, arguments, message):
    with pytest.raises(InputError, match=message):
        desc3d.describe(**{"cloud": room[0]} | arguments)


ASCII_PLY = (
    "ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("short.ply", ASCII_PLY + "1 2 3\n4 5 6\n"),
        ("cut.ply", ASCII_PLY + "1 2 3\n" * 4 + "4 5"),
        ("huge.ply", ASCII_PLY.replace("ascii", "binary_little_endian").replace("5", "99999999999")),
        ("text.ply", "hello"),
        ("text.npy", "hello"),
        ("commas.xyz", "1,5 2,5 3,5"),
        ("notes.doc", ""),
    ],
)
def test_a_bad_file_is_named(desc, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    result = desc("describe", name)
    assert result.returncode == 2 and name in result.stderr


def test_describe_command(desc, room, tmp_path):
    scan = write_ply(tmp_path / "scan.ply", room[0])
    assert desc("describe", scan, "--keypoints", 30, "--pipeline", "equivariant").stdout == "scan.npz\n"
    stored, direct = desc3d.Features.load(tmp_path / "scan.npz"), desc3d.describe(scan, 30, "equivariant")
    np.testing.assert_equal(vars(stored), vars(direct))
    assert "already exists" in desc("describe", scan).stderr
    assert "is an input" in desc("describe", scan, "--out", scan, "--force").stderr
    assert desc("describe", scan, "--out", "none.npz", "--radius", 1e-5).returncode == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scan.npz", "scan.ply"]


def test_match_against_brute_force(room):
    ours, theirs = (desc3d.describe(cloud, 2000, "equivariant") for cloud in room[:2])
    table = cdist(ours.descriptors, theirs.descriptors)
    table[~ours.valid], table[:, ~theirs.valid] = np.inf, np.inf
    expected = {(i, j) for i, j in enumerate(table.argmin(1)) if table[:, j].argmin() == i and ours.valid[i]}
    found = desc3d.match(ours, theirs)
    assert len(expected ^ set(map(tuple, found))) <= 2  # ties within float32 rounding
    assert (np.diff(table[tuple(found.T)]) > -1e-6).all()

    flat = replace(ours, descriptors=np.ones_like(ours.descriptors))
    assert len(desc3d.match(flat, flat)) == 1


def test_features_that_cannot_be_compared_are_refused(room):
    ours = desc3d.describe(room[0], 5, radius=0.3)
    with pytest.raises(InputError, match="different radii"):
        desc3d.match(ours, desc3d.describe(room[0], 5, radius=0.4))
    with pytest.raises(InputError, match=r"different models.* source's is the preset 'default'. Describe"):
        desc3d.match(ours, desc3d.describe(room[0], 5, "equivariant+self", 0.3))


@pytest.mark.parametrize("preset", ["equivariant", "multiview", "ukpgan"])
def test_the_number_of_threads_changes_nothing(room, preset, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    found = []
    for threads in 1, 2:
        torch.set_num_threads(threads)
        found.append(desc3d.describe(room[0], np.arange(0, 6000, 10), preset).descriptors)
    np.testing.assert_allclose(*found, atol=0.01 * abs(found[0]).max())


def test_calls_from_several_threads_agree(room):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: desc3d.describe(room[0], 400).descriptors, range(3)))
    np.testing.assert_allclose(results[1:], results[:-1], atol=1e-6)


@pytest.mark.parametrize("spec", ["equivariant", "equivariant+self", "equivariant-paper", "ukpgan"])
def test_no_tensor_is_left_on_the_cpu(room, spec):
    """torch's meta device refuses to mix with CPU tensors, as a GPU does. It has no values to place cameras by."""
    pipeline, scan = desc3d.compose(spec).to("meta").train(), Scan(room[0], 0.3, voxel=0)
    patches = [Patches(scan, scan.points[:4].astype(np.float32))] * 2
    terms = pipeline.objective(Batch(patches, pipeline.device, apart=torch.ones(4, 4, dtype=bool)))
    sum(terms.values()).backward()
    assert all(parameter.grad.is_meta for parameter in pipeline.parameters())


def test_repeated_points_take_one_keypoint(room):
    features = desc3d.describe(np.vstack([room[0], np.zeros((50_000, 3))]), 200)
    assert len(np.unique(features.keypoints, axis=0)) == 200


PCD = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n"
PCD += "DATA ascii\n1.5 2 3\n4 5 6\n"


@pytest.mark.parametrize(
    "change", [("", ""), ("\n", " \r\n"), ("VERSION .7", "\ufeffVERSION .5"), ("4 5 6", "\n4\t5  6")]
)
def test_a_pcd_reads_however_it_was_saved(tmp_path, change):
    (tmp_path / "a.pcd").write_bytes(PCD.replace(*change).encode())
    assert desc3d.read(tmp_path / "a.pcd").points.tolist() == [[1.5, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(("lost", "message"), [("4 5 6", "promises 2"), ("SIZE 4 4 4", "SIZE"), ("DATA ascii", "DATA")])
def test_a_damaged_pcd_is_named(tmp_path, lost, message):
    (tmp_path / "a.pcd").write_text(PCD.replace(lost, ""))
    with pytest.raises(InputError, match=f"a.pcd.*{message}"):
        desc3d.read(tmp_path / "a.pcd")
