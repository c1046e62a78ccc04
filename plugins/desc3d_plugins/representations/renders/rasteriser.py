"""Depth images of discs: a hard z-buffer forward, and the gradient of a soft image backward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from desc3d.compute import Array, Operation, Scratch, accumulate, empty, fill, kernel, lanes, launch, sync_lanes, zeros
from desc3d.geometry import Floats, Indices, Points
from desc3d_plugins.representations.renders.culling import LEAF, TAN_HALF_VIEW, Discs, leaves_in_view, project
from desc3d_plugins.representations.renders.runs import RUN, draw_run

# The soft image: the width of a disc's edge as a share of the image, and how much nearer discs are favoured.
_SIGMA = 1 / 64
_GAMMA = 5.0
_BACKGROUND_WEIGHT = 1e-8


class Lens(NamedTuple):
    """With `quirks`, gradients are those of the authors' code: coverage peaks on a disc's rim, with no cross terms."""

    side: int
    near: float
    far: float
    quirks: bool
    device: torch.device | None = None  # of the kernels


class Rasterise(Operation):
    """(V, 4, 3) cameras on the CPU -> (V, side, side) depths on the lens's `device`, 0 where nothing is seen."""

    @staticmethod
    def forward(ctx: Any, cameras: Tensor, discs: Discs, lens: Lens) -> Tensor:
        ctx.scene, device = (discs, cameras.detach().contiguous().numpy(), lens), lens.device
        images = empty((len(cameras), lens.side, lens.side), device=device)
        # Rows are drawn a fixed number of pixels at a time, with no branch, and so need room to overrun.
        scratch = *_culling(discs), Scratch((lens.side * (lens.side + RUN),))
        launch(
            _draw,
            len(cameras),
            discs.resident,
            ctx.scene[1],
            *lens[:3],
            images,
            *scratch,
            grain=16,
            device=device,
            warp=True,
        )
        return torch.as_tensor(images)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        discs, cameras, lens = ctx.scene
        gradient = gradient.contiguous()
        _, slopes = soften(discs, cameras, lens, gradient if lens.device else gradient.numpy())
        return torch.as_tensor(slopes).float().cpu(), None, None


def soften(discs: Discs, cameras: Floats, lens: Lens, gradient: Array) -> tuple[Array, Array]:
    """The soft images, and the gradient of their product with `gradient` with respect to the cameras."""
    device = lens.device
    images, slopes = zeros(gradient.shape, np.float64, device), zeros(cameras.shape, np.float64, device)
    scratch = *_culling(discs), Scratch((lens.side, lens.side), np.float64)
    launch(
        _soften,
        len(cameras),
        discs.resident,
        cameras,
        *lens[:4],
        gradient,
        images,
        slopes,
        *scratch,
        grain=4,
        device=device,
        warp=True,
    )
    return images, slopes


def _culling(discs: Discs) -> tuple[Scratch, ...]:
    """For a view's planes, the leaves inside them, and one leaf's projected discs."""
    return Scratch((6, 4)), Scratch((len(discs.boxes) // 2,), np.int32), Scratch((4, LEAF))


@kernel
def _pixels(centre: float, radius: float, side: int) -> tuple[int, int]:
    """The range of rows, or of columns, within `radius` of `centre`."""
    return max(int(math.ceil(centre - radius)), 0), min(int(math.floor(centre + radius)) + 1, side)  # noqa: RUF046 (CUDA)


@kernel
def _draw(
    first: int,
    last: int,
    scene: tuple[Floats, Floats],
    cameras: Floats,
    side: int,
    near: float,
    far: float,
    images: Floats,
    planes: Floats,
    leaves: Indices,
    discs: Floats,
    depths: Floats,
) -> None:
    (points, boxes), stride, unseen = scene, side + RUN, np.float32(1e30)
    for view in range(first, last):
        fill(depths, unseen)
        camera = cameras[view]
        for leaf in leaves[: leaves_in_view(boxes, camera, near, far, planes, leaves)]:
            project(points, leaf, camera, near, far, side, discs)
            for i in lanes(LEAF):
                x, y, depth, radius = discs[0, i], discs[1, i], discs[2, i], discs[3, i]
                if radius == 0:
                    continue
                top, (left, right) = _pixels(y, radius, side)[0], _pixels(x, radius, side)
                bottom = min(top + int(radius + radius) + 1, side)  # maybe a row too many, but predictably so
                for column in range(left, max(right, left + 1), RUN):
                    offset = np.float32(column) - x
                    for row in range(top, bottom):
                        room = radius * radius - (np.float32(row) - y) * (np.float32(row) - y)
                        draw_run(depths, row * stride + column, offset, room, depth)
        sync_lanes()
        for row in range(side):
            for column in lanes(side):
                depth = depths[row * stride + column]
                images[view, row, column] = depth if depth < unseen else 0


@kernel
def _soften(
    first: int,
    last: int,
    scene: tuple[Floats, Floats],
    cameras: Floats,
    side: int,
    near: float,
    far: float,
    quirks: bool,
    gradient: Floats,
    images: Points,
    slopes: Points,
    planes: Floats,
    leaves: Indices,
    discs: Floats,
    totals: Points,
) -> None:
    (points, boxes), sharpness = scene, 1 / (_SIGMA * (side - 1)) ** 2
    for view in range(first, last):
        camera, image = cameras[view], images[view]
        count = leaves_in_view(boxes, camera, near, far, planes, leaves)
        for row in range(side):
            fill(totals[row], _BACKGROUND_WEIGHT)
        for blending in (True, False):  # first the image, then each disc's share of its gradient
            for leaf in leaves[:count]:
                project(points, leaf, camera, near, far, side, discs)
                for i in lanes(LEAF):
                    x, y, depth, radius = float(discs[0, i]), float(discs[1, i]), float(discs[2, i]), float(discs[3, i])
                    if radius == 0:
                        continue
                    nearness = math.exp(-_GAMMA * far * (depth - near) / (depth * (far - near)))
                    fading = -_GAMMA * far * near / (depth**2 * (far - near))
                    # Past this, coverage is under 1e-13, which even the background outweighs.
                    cutoff = min(3 * radius, math.sqrt(radius**2 + 30 / sharpness))
                    by_x = by_y = by_depth = 0.0
                    (top, bottom), (left, right) = _pixels(y, cutoff, side), _pixels(x, cutoff, side)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            square = (column - x) ** 2 + (row - y) ** 2
                            if square > cutoff**2:
                                continue
                            slope = -sharpness if quirks and square < radius**2 else sharpness
                            coverage = 1 / (1 + math.exp(slope * (square - radius**2)))
                            weight = coverage * nearness
                            if blending:
                                accumulate(totals, (row, column), weight)
                                accumulate(image, (row, column), weight * depth)
                                continue
                            total = totals[row, column]
                            share = gradient[view, row, column] * weight / total
                            lead = depth * (total - weight) / total if quirks else depth - image[row, column]
                            by_edge = 2 * share * lead * (1 - coverage) * slope
                            by_x += by_edge * (column - x)
                            by_y += by_edge * (row - y)
                            by_depth += share * (1 + lead * fading) - by_edge * radius**2 / depth
                    if not blending:
                        _to_camera(
                            points[:3, leaf * LEAF + i],
                            camera,
                            side,
                            (x, y, depth),
                            (by_x, by_y, by_depth),
                            slopes[view],
                        )
            sync_lanes()
            for row in range(side if blending else 0):
                for column in lanes(side):
                    image[row, column] /= totals[row, column]
            sync_lanes()


@kernel
def _to_camera(
    point: Floats,
    camera: Floats,
    side: int,
    disc: tuple[float, float, float],
    by: tuple[float, float, float],
    slope: Points,
) -> None:
    """Add a disc's gradient `by` its column, row and depth to the camera's."""
    (x, y, depth), (by_x, by_y, by_depth) = disc, by
    half, scale = (side - 1) / 2, (side - 1) / (2 * TAN_HALF_VIEW * depth)
    by_axis = by_x * scale, -by_y * scale, (by_x * (x - half) + by_y * (y - half)) / depth - by_depth
    for axis in range(3):
        for coordinate in range(3):
            accumulate(slope, (axis, coordinate), by_axis[axis] * (point[coordinate] - camera[3, coordinate]))
            accumulate(slope, (3, coordinate), -by_axis[axis] * camera[axis, coordinate])
