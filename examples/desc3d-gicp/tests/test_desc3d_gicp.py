import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.geometry import pose_error
from desc3d.testing import check


def test_it_does_what_it_declares():
    check("gicp")


def test_it_serves_pairs_and_many_scans():
    scene = open_dataset(None)[19]
    source, target, truth = scene.cloud(1), scene.cloud(0), scene.pairs[0].pose
    pair = desc3d.register(source, target, "default+gicp")
    many = desc3d.register_many([target, source], "default+gicp")
    assert pair.success and many.success
    for pose in pair.transform, many.transforms[1]:
        assert pose_error(pose, truth, source.points.mean(0))[0] < 1
    assert not np.allclose(pair.transform, desc3d.register(source, target).transform)
    assert not np.allclose(many.transforms[1], desc3d.register_many([target, source]).transforms[1])
