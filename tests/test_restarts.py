"""Multi-start ICP around the leading poses, on a corrugated sheet, which has a local minimum at every ridge."""

import numpy as np
import pytest

import desc3d
from desc3d.geometry import coarse_icp, make_pose
from desc3d.interfaces import NO_PRIOR, Guess, Prior
from desc3d.registration.registrar import Registrar
from desc3d_plugins.verifiers.learned.restarts import better_minima

PITCH = 0.7


@pytest.fixture(scope="module")
def sheet():
    x, y = np.random.default_rng(0).uniform(-3, 3, (2, 40_000))
    points = np.c_[x, y, 0.08 * np.cos(2 * np.pi * x / PITCH) + 0.5 * np.cos(2 * y)]
    return desc3d.compose("default").scan(desc3d.Cloud(points), 1.0)


def shifted(ridges):
    return make_pose(np.eye(3), [ridges * PITCH, 0, 0])


def restarted(sheet, ridges, odds, prior=NO_PRIOR, weight=3.0):
    """In ridges, the shifts that are found from those given, if a smaller shift scores higher."""
    problem = Registrar(desc3d.compose("default")).problem(sheet, sheet, prior)
    stuck = coarse_icp(sheet, sheet, np.array([shifted(each) for each in ridges]), 700, 15)
    assert stuck.poses[:, 0, 3] / PITCH == pytest.approx(ridges, abs=0.05)

    def log_odds(poses):
        return -weight * np.linalg.norm(poses - np.eye(4), axis=(1, 2))

    return (better_minima(problem, stuck, np.array(odds), log_odds).poses[:, 0, 3] / PITCH).tolist()


@pytest.mark.parametrize("ridges", [-1, 1])
def test_a_pose_leaves_its_local_minimum_for_one_that_scores_higher(sheet, ridges):
    assert restarted(sheet, [ridges], [0.0]) == pytest.approx([0], abs=0.05)


def test_nothing_is_found_near_the_best_minimum_or_for_a_slight_gain(sheet):
    assert restarted(sheet, [0], [0.0]) == restarted(sheet, [1], [0.0], weight=0.3) == []


def test_only_poses_that_are_close_behind_the_best_are_restarted(sheet):
    assert restarted(sheet, [3, -3, 1], [-1.0, 0.0, -5.0]) == pytest.approx([-2, 2], abs=0.05)


def test_no_restart_leaves_the_limits_of_a_guess(sheet):
    guess = Guess(shifted(1), 0.1, 0.3, np.zeros((1, 3)))
    assert restarted(sheet, [1], [0.0], Prior(guess=guess)) == []
