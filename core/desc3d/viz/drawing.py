"""Pictures of what a pipeline makes of a cloud."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from desc3d.errors import InputError, nearest_names
from desc3d.features import describe
from desc3d.features.detection import detect
from desc3d.files import as_cloud, check_output, usable, write_atomically
from desc3d.geometry import Cloud, Patches, Points, Scan
from desc3d.geometry.voxels import capped
from desc3d.interfaces import Batch, Layout, Representation
from desc3d.pipelines import Device, Pipeline, Source, ready
from desc3d.pipelines.arguments import check_count, choose_radius, seeded
from desc3d.threads import own_threads
from desc3d.viz.charts import GREY, png, scatter
from desc3d.viz.layers import principal_axes

_POINTS, _MOST_ROWS, _MOST_VIEWS = 30_000, 16, 8
_TILT, _OBLIQUE = (Rotation.from_euler("zx", turn, degrees=True).as_matrix() for turn in ((20, -50), (25, -65)))
_RED = np.array([0.85, 0.15, 0.1])


@own_threads()
def draw(
    kind: str,
    cloud: Any,
    path: str | os.PathLike[str],
    pipeline: Source | None = None,
    count: int | None = None,
    radius: float | str | None = None,
    device: Device = None,
    seed: int = 0,
    replace: bool = False,
) -> None:
    """Write a picture of what a pipeline makes of a cloud.

    Args:
        kind: "keypoints", "descriptors", "views" or "reconstruction".
        cloud: A path, an (N, 3) array or tensor, an Open3D or trimesh object, or a `Cloud`.
        path: The `.png` to write.
        pipeline: By default, the preset that suits the kind.
        count: How many keypoints to show.
        radius: As for `describe`, and so are `device` and `seed`.
        replace: Whether an existing file may be replaced.

    Example:
        desc3d.draw("keypoints", "source.ply", "keypoints.png", count=50)
    """
    if kind not in KINDS:
        raise InputError(f"Cannot draw '{kind}'. {nearest_names(kind, KINDS)}")
    check_output(Path(path), replace, suffixes=(".png",))
    make, usual_pipeline, usual_count = KINDS[kind]
    options = {"pipeline": pipeline or usual_pipeline, "radius": radius, "device": device, "seed": seed}
    figure = make(capped(usable(as_cloud(cloud))), usual_count if count is None else check_count(count), **options)
    write_atomically(Path(path), png(figure), replace)


def _keypoints(cloud: Cloud, count: int, **options: Any) -> Figure:
    found, points = detect(cloud, count, **options), _some(cloud.points)
    figure, axes = _from_two_sides(points)
    for panel, view in zip(figure.axes, axes, strict=True):
        scatter(panel, points, view, GREY)
        xs, ys = view[:2] @ (found.points - np.median(points, axis=0)).T
        panel.scatter(xs, ys, color=_RED, s=40, edgecolors="white")
    figure.suptitle(f"{len(found)} keypoints")
    return figure


def _descriptors(cloud: Cloud, count: int, **options: Any) -> Figure:
    found = describe(cloud, count, **options)
    if found.valid.sum() < 4:
        raise InputError(f"Too few keypoints are valid: radius {found.radius:g} does not suit {cloud.name}.")
    points, descriptors = found.keypoints[found.valid], torch.from_numpy(found.descriptors[found.valid])
    descriptors -= descriptors.mean(0)
    leading = descriptors @ torch.linalg.svd(descriptors[:2000], full_matrices=False).Vh[:3].T
    colours = np.resize((leading.argsort(0).argsort(0) / len(points)).numpy().T, (3, len(points))).T
    figure, axes = _from_two_sides(points)
    for panel, view in zip(figure.axes, axes, strict=True):
        scatter(panel, points, view, colours, shaded=False)
    figure.suptitle("Descriptors: their three leading components as red, green and blue")
    return figure


def _views(cloud: Cloud, count: int, pipeline: Source, radius: Any, device: Device, seed: int) -> Figure:
    model = ready(pipeline, device)
    if model.plan.flow.ports["signal"].layout != Layout.IMAGES:
        raise InputError(f"{model.name} renders no views. Name a pipeline that does, such as multiview.")
    batch = _run(model, _scan(model, cloud, radius), min(count, _MOST_ROWS), seed, ["signal"])
    (patches,), images = batch.patches, batch["signal"][:, :, 0].cpu().numpy()
    stage = next(stage for stage in model.components() if isinstance(stage, Representation))
    eyes = stage.viewpoints(patches)
    shown = min(images.shape[1] if eyes is None else eyes.shape[1], _MOST_VIEWS)
    figure = Figure(figsize=(2 * (shown + 1), 2 * len(patches)), layout="constrained")
    tints = colormaps["tab10"](np.arange(shown))
    for row, (scene, *panels) in enumerate(figure.subplots(len(patches), shown + 1, squeeze=False)):
        frame = np.eye(3) if patches.frames is None else patches.frames[row]
        near = (patches.scan.points - patches.centres[row]) @ frame
        positions = np.zeros((0, 3)) if eyes is None else (eyes[row, :shown] - patches.centres[row]) @ frame
        extent = np.linalg.norm(positions, axis=1).max(initial=1)
        scatter(scene, _some(near[np.linalg.norm(near, axis=1) < extent]), _OBLIQUE, GREY, np.zeros(3), 1.1 * extent)
        for (x, y), tint in zip(positions @ _OBLIQUE[:2].T, tints, strict=False):
            scene.plot([0, x], [0, y], color=tint, marker="o", markevery=[1], linewidth=1)
        for panel, image, tint in zip(panels, images[row], tints, strict=False):
            panel.imshow(image, "gray")
            panel.set(xticks=[], yticks=[])
            panel.spines[:].set(color=tint, linewidth=3)
    figure.suptitle("Each row: a keypoint with its viewpoints, and what they see")
    return figure


def _reconstruction(cloud: Cloud, count: int, pipeline: Source, radius: Any, device: Device, seed: int) -> Figure:
    model = ready(pipeline, device)
    if "decoded" not in model.plan.flow.ports:
        raise InputError(f"{model.name} has no decoder. Name a pipeline that has, such as equivariant or ukpgan.")
    count = model.spec.train.points if "summary" in model.plan.flow.ports else min(count, _MOST_ROWS)
    batch = _run(model, _scan(model, cloud, radius), count, seed, ["decoded", "target"])
    seen, rebuilt = (batch[name][..., :3].double().cpu().numpy() for name in ("target", "decoded"))
    figure = Figure(figsize=(max(2.4 * len(seen), 3.6), 5 if len(seen) > 1 else 7), layout="constrained")
    for panels, target, decoded in zip(figure.subplots(2, len(seen), squeeze=False).T, seen, rebuilt, strict=True):
        view, extent = _TILT @ principal_axes(target), 1.1 * np.linalg.norm(target, axis=1).max()
        for panel, points, title, colour in zip(
            panels, (target, decoded), ("seen", "rebuilt"), (GREY, _RED), strict=True
        ):
            scatter(panel, points, view, colour, np.zeros(3), extent)
            panel.set_title(title)
    return figure


def _scan(model: Pipeline, cloud: Cloud, radius: float | str | None) -> Scan:
    return Scan(cloud, choose_radius(model.spec.radius if radius is None else radius, [cloud]), model.spec.voxel)


@torch.no_grad()
def _run(model: Pipeline, scan: Scan, count: int, seed: int, fields: list[str]) -> Batch:
    centres = seeded(seed).permutation(scan.points)[:count].astype(np.float32)
    batch: Batch = model.eval()(Batch([Patches(scan, centres)], model.device), fields)
    if not batch.valid.any():
        raise InputError(f"No keypoint is valid: radius {scan.radius:g} does not suit {scan.cloud.name}.")
    return batch


def _some(points: Points) -> Points:
    return np.random.default_rng(0).permutation(points)[:_POINTS]


def _from_two_sides(points: Points) -> tuple[Figure, list[Points]]:
    figure, axes = Figure(figsize=(11, 5), layout="constrained"), principal_axes(points)
    figure.subplots(1, 2)
    return figure, [axes, _TILT @ axes]


KINDS: dict[str, tuple[Callable[..., Figure], str, int]] = {
    "keypoints": (_keypoints, "ukpgan", 30),
    "descriptors": (_descriptors, "default", 20_000),
    "views": (_views, "multiview", 4),
    "reconstruction": (_reconstruction, "equivariant", 5),
}
