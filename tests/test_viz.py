"""The pictures show something."""

import numpy as np
import pytest
from matplotlib.image import imread

import desc3d
from conftest import write_ply, write_scene


@pytest.mark.parametrize(
    "options", ["keypoints", "descriptors --count 500", "views", "reconstruction", "reconstruction --pipeline ukpgan"]
)
def test_each_picture_is_drawn(desc, tmp_path, room, options):
    kind, *rest = options.split()
    assert desc("draw", kind, write_ply(tmp_path / "scan.ply", room[0][::6]), *rest).stdout == f"scan-{kind}.png\n"
    pixels = imread(tmp_path / f"scan-{kind}.png")[..., :3]
    assert (np.ptp(pixels, axis=2) > 0.2).sum() > 500  # in colour: the keypoints, viewpoints or rebuilt points


@pytest.mark.parametrize(
    ("kind", "cause"), [("views", "renders no"), ("reconstruction", "no decoder"), ("key", "Choose")]
)
def test_a_picture_that_cannot_be_drawn_says_why(tmp_path, room, kind, cause):
    with pytest.raises(desc3d.InputError, match=cause):
        desc3d.draw(kind, room[0], tmp_path / "a.png", "default")


def test_recall_curves_are_drawn_beside_the_times(desc, tmp_path, room):
    scene = write_scene(tmp_path / "room", [room[0][::4], room[1][::4]], {(1, 0): room[2]})
    options = ["evaluate", "default", "--data", scene, "--keypoints", 300, "--no-poses", "--cache", tmp_path / "cache"]
    assert (
        not desc(*options, "--plot", "a.png").returncode and not desc(*options, "--plot", "b.png", "--curve").returncode
    )
    plain, both = ((np.ptp(imread(tmp_path / name)[..., :3], axis=2) > 0.2).sum() for name in ("a.png", "b.png"))
    assert both > plain + 500
