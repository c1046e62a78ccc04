"""Objects before a depth camera: two views of one, or its closed model against a view of it, alone or among others."""

from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from pydantic import Field
from scipy.ndimage import gaussian_filter

from desc3d.geometry import Points, inverse, make_pose, random_rotation
from desc3d_plugins.datasets.simulated.depth_camera import look_at
from desc3d_plugins.datasets.simulated.models import any_model, machined
from desc3d_plugins.datasets.simulated.solids import BOX, CYLINDER, Solids, about
from desc3d_plugins.datasets.simulated.views import SimulatedPairs, View, Views, waves

Kind = Literal["noisy", "model", "clutter", "machined", "bin"]
_KINDS: Any = (*get_args(Kind), "clutter", "clutter")

# The camera's distance, in the objects' widths.
_DISTANCE = 6.0
# An instance counts once this share of it is in sight.
_LEAST_SEEN = 0.25


def _view(solids: Solids, eye: Points, width: float, rng: np.random.Generator, rough: float) -> tuple[View, Points]:
    """A view of this `width` about the origin, and the solid of each point. At a `rough` of 1 it is a Kinect's."""
    camera = look_at(_DISTANCE * eye / np.linalg.norm(eye), np.zeros(3))
    step = rng.uniform(0.009, 0.018) * (1 + rough) / _DISTANCE
    rays = np.arange(-width / 2 / _DISTANCE, width / 2 / _DISTANCE, step)
    depth, solid = solids.cast(camera, rays, rays)
    depth = np.minimum(depth, 3 * _DISTANCE)
    slope = np.hypot(*np.gradient(depth, step)) / depth
    kept = (depth < 1.35 * _DISTANCE) & (slope < rng.uniform(2.5, 8))
    # Such cameras round edges off, and their noise comes in blotches and steps.
    weights = gaussian_filter(kept.astype(float), 1.2 * rough) + 1e-9
    smooth = gaussian_filter(depth * kept, 1.2 * rough) / weights
    depth = np.where(abs(smooth - depth) < 0.1, smooth, depth)
    blotches = gaussian_filter(rng.standard_normal(depth.shape), 3) * 10
    depth += (0.001 + 0.008 * rough) * (blotches + rng.uniform(0.2, 1) * rng.standard_normal(depth.shape))
    level = 1e-4 + rng.uniform(0, 0.02) * rough
    directions = np.stack(np.broadcast_arrays(rays, rays[:, None], 1.0), -1)
    return (directions[kept] * (np.round(depth[kept] / level) * level)[:, None], camera), solid[kept]


def _closed(model: Solids, pose: Points, rng: np.random.Generator) -> View:
    """A model is never quite the thing that was made."""
    points = model.sample(int(rng.integers(3000, 12_000)), rng)
    return points + waves(rng, 0.3, 2, rng.uniform(0, 0.022))(points), pose


def _noisy(rng: np.random.Generator) -> Views:
    model, eye, rough = any_model(rng), rng.normal(size=3), rng.uniform(0.5, 1.5)
    eyes = eye, eye / np.linalg.norm(eye) + rng.normal(0, 0.5, 3)
    return Views([_view(model, each, 2.2, rng, rough)[0] for each in eyes], waves(rng, 0.6, 2.5, rng.uniform(0, 0.05)))


def _alone(rng: np.random.Generator, thin: bool) -> Views:
    model = machined(rng) if thin else any_model(rng)
    views = _view(model, rng.normal(size=3), 2.2, rng, rng.random() ** 2)[0], _closed(model, np.eye(4), rng)
    return Views(views, waves(rng, 0.6, 2.5, 0 if thin else rng.uniform(0, 0.05)), from_one_place=False)


def _among_others(rng: np.random.Generator, alike: bool) -> Views:
    """On a table among other things or, if they are `alike`, in a bin of its own kind."""
    model, scene, width = any_model(rng), Solids(), 2.2 + 4.5 * rng.random() ** 2
    poses, ends = [], [0]
    for number, place in enumerate(_spread(rng, width, 0.7 if alike else 0.85)):
        upright = about(2, rng.uniform(0, 2 * np.pi)) @ about(0, float(rng.choice([0, 0, np.pi / 2])))
        poses.append(make_pose(random_rotation(rng) if alike else upright, place))
        scene.include(model if alike or not number else _distractor(rng), poses[-1])
        ends.append(len(scene.kinds))
    scene.add(BOX, np.eye(4), (0, 0, -0.55), (2 * width, 2 * width, 0.1))
    for side in range(4 * alike):
        scene.add(BOX, make_pose(about(2, side * np.pi / 2)), (0.5 * width, 0, 0), (0.05, width, 1.2))
    eye = np.append(rng.normal(size=2), rng.uniform(1.5, 5) if alike else rng.uniform(0.5, 2))
    view, solid = _view(scene, eye, width, rng, rng.uniform(0.1, 1.2))
    seen = np.histogram(solid, np.array(ends) - 0.5)[0][: len(poses) if alike else 1]
    first, *rest = (poses[row] for row in np.argsort(-seen) if seen[row] >= _LEAST_SEEN * seen.max())
    copies = [pose @ inverse(first) for pose in rest]
    return Views([view, _closed(model, first, rng)], copies=copies, from_one_place=False)


def _spread(rng: np.random.Generator, width: float, gap: float) -> list[Points]:
    places = [rng.normal(0, [0.12 * width, 0.12 * width, 0.05])]
    for place in rng.uniform(-1, 1, (rng.integers(4, int(5 * width)), 3)) * [0.4 * width, 0.4 * width, 0.2]:
        if np.linalg.norm(np.subtract(places, place), axis=1).min() > gap:
            places.append(place)
    return places


def _distractor(rng: np.random.Generator) -> Solids:
    if rng.random() < 0.6:
        return any_model(rng)
    plain = Solids()
    plain.add(int(rng.choice([BOX, CYLINDER])), np.eye(4), (0, 0, 0), rng.uniform([0.3, 0.3, 0.5], [0.9, 0.7, 1.2]))
    return plain


class Parts(SimulatedPairs):
    """Each scene is two noisy views of a small object, or a closed model and one view that shows it.

    The models are figures, household things and thin machined parts. A bin has a pair for each instance in sight.
    """

    makers = {
        "noisy": _noisy,
        "model": partial(_alone, thin=False),
        "machined": partial(_alone, thin=True),
        "clutter": partial(_among_others, alike=False),
        "bin": partial(_among_others, alike=True),
    }
    stream, fewest_points = 3, 600

    class Config(SimulatedPairs.Config):
        kinds: tuple[Kind, ...] = Field(_KINDS, min_length=1, description="taken in turn")
