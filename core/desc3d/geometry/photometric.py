"""Aligning the brightness of two scans along their surfaces. Lengths are in support radii."""

from dataclasses import dataclass

import numpy as np

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Points
from desc3d.geometry.attributes import Attribute, has_attribute, voxel_means
from desc3d.geometry.cells import cell_keys, slot_of, sorted_cells
from desc3d.geometry.motions import Motions, gram
from desc3d.geometry.poses import make_pose, move
from desc3d.geometry.residuals import Residuals
from desc3d.geometry.scan import Scan
from desc3d.geometry.scan_surfaces import fine_radius
from desc3d.geometry.surface import Surface, block_of, make_surface
from desc3d.geometry.vectors import add, add_products, central_moments, cross, dot, extreme_axis, row_of, scaled

# The radii over which brightness is smoothed, coarse to fine. The last is at least what the points' spacing allows.
BLURS = 0.8, 0.35, 0.0
_PROBES = 600, 1500, 6000
# Brightness is compared after its mean in cells of this size is taken out, and so is lighting that varies slowly.
_LIGHTING = 2.0
_FEWEST_NEIGHBOURS, _FEWEST_POINTS = 5, 20
_CHANNELS: tuple[Attribute, ...] = ("colour", "intensity")


@dataclass(frozen=True)
class Texture:
    """One scan's brightness `values` on a `surface`; and some `probes` of it, with their `sample`."""

    surface: Surface
    values: Points
    probes: Points
    at_probes: Points

    def sample(self, places: Points) -> Points:
        """(P, 7) at (P, 3) places: the smoothed brightness, its gradient, and the normal. NaN off the surface."""
        return _sample(self.surface, self.values, places)


@dataclass(frozen=True)
class Comparison:
    """At M of the source's `points`: the target's brightness less the source's, and both (M, 3) gradients.

    Each scan's brightness has unit variance there. The gradients are in the target's frame.
    """

    points: Points
    positions: Points
    differences: Points
    own: Points
    other: Points
    correlation: float

    def residuals(self) -> Residuals:
        gradients = (self.own + self.other) / 2
        offsets = np.einsum("ij,ij->i", self.positions, gradients) - self.differences
        return Residuals(self.points, gradients, offsets, np.ones(len(offsets)))


def has_brightness(source: Scan, target: Scan) -> bool:
    return any(has_attribute(source.cloud, name) and has_attribute(target.cloud, name) for name in _CHANNELS)


def shared_channel(source: Scan, target: Scan) -> Attribute | None:
    """Colour, or else intensity, if it varies in both."""
    both = (name for name in _CHANNELS if has_attribute(source.cloud, name) and has_attribute(target.cloud, name))
    return next((name for name in both if all(np.ptp(_brightness(scan, name)) for scan in (source, target))), None)


def texture(scan: Scan, channel: Attribute, level: int) -> Texture:
    def make(scan: Scan) -> Texture:
        points, values, radius = scan.points, _brightness(scan, channel), max(BLURS[level], fine_radius(scan))
        if BLURS[level]:
            voxels = sorted_cells(scan.voxel_keys(points, radius / 2.5))[1]
            points, values = voxel_means(points, voxels, False), voxel_means(values, voxels, False)
        surface = make_surface(points, radius)
        values, probes = values[surface.rows], np.ascontiguousarray(points[:: len(points) // _PROBES[level] + 1])
        return Texture(surface, values, probes, _sample(surface, values, probes))

    return scan.derived((texture, channel, level), make)


def compare(source: Scan, target: Scan, channel: Attribute, level: int, pose: Points) -> Comparison:
    ours = texture(source, channel, level)
    positions = move(ours.probes, pose)
    theirs = texture(target, channel, level).sample(positions)
    shared = np.isfinite(ours.at_probes[:, 0] + theirs[:, 0])
    points, sides = ours.probes[shared], (ours.at_probes[shared], theirs[shared])
    cells = sorted_cells(cell_keys(points, _LIGHTING))[1]

    def varying(values: Points) -> Points:
        return np.asarray(values - (np.bincount(cells, values) / np.bincount(cells))[cells])

    values = [varying(side[:, 0]) for side in sides]
    spreads = [np.sqrt(np.square(own).sum() / max(len(own), 1)) + 1e-9 for own in values]
    differences = values[1] / spreads[1] - values[0] / spreads[0]
    correlation = 1 - np.square(differences).mean() / 2 if len(points) > _FEWEST_POINTS else 0.0
    # Two sensors' response curves differ, so what a cubic in the brightness explains is no misalignment.
    powers = np.stack([varying((sides[0][:, 0] + sides[1][:, 0] - 1) ** n) for n in (1, 2, 3)], 1)
    curve = np.linalg.lstsq(gram(powers, powers), gram(powers, differences[:, None])[:, 0], 1e-9)[0]
    differences -= np.einsum("ij,j->i", powers, curve)
    own, other = move(sides[0][:, 1:4], make_pose(pose[:3, :3])) / spreads[0], sides[1][:, 1:4] / spreads[1]
    return Comparison(points, positions[shared], differences, own, other, float(correlation))


def photometric_icp(
    source: Scan, target: Scan, channel: Attribute, level: int, pose: Points, motions: Motions, iterations: int
) -> Points:
    """The pose after steps among the `motions` that bring the brightness at one level of `BLURS` together."""
    radius = texture(target, channel, level).surface.radius
    for _ in range(iterations):
        step = compare(source, target, channel, level, pose).residuals().step(pose, motions)
        length = float(np.linalg.norm(step))
        pose = motions.pose(step * min(1, radius / (length + 1e-30))) @ pose
        if length < (0.01 if BLURS[level] else 0.002) * radius:
            break
    return pose


def _brightness(scan: Scan, channel: Attribute) -> Points:
    """As ranks in [0, 1], so that neither the sensor's scale, its gamma nor a few glints matter."""

    def make(scan: Scan) -> Points:
        values = np.asarray(scan.attribute(channel), np.float64).reshape(len(scan.points), -1).mean(1)
        levels, counts = np.unique(values[:: len(values) // 2000 + 1], return_counts=True)
        return np.asarray(np.interp(values, levels, (counts.cumsum() - counts / 2) / counts.sum()))

    return scan.derived((_brightness, channel), make)


def _sample(surface: Surface, values: Points, places: Points) -> Points:
    sampled = np.full((len(places), 7), np.nan)
    launch(_fit_brightness, len(places), surface, values, places, sampled, grain=1024)
    return sampled


@kernel
def _fit_brightness(first: int, last: int, surface: Surface, values: Points, places: Points, sampled: Points) -> None:
    """A linear function in the tangent plane, by weighted least squares."""
    points, table, firsts, limit = surface.points, surface.table, surface.firsts, surface.radius**2
    for i in range(first, last):
        place = row_of(places, i)
        key, steps, gaps = block_of(place, surface.cell)
        count, total, mean = 0, 0.0, 0.0
        sums, mixed, products = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        for corner in range(8):
            a, b, c = corner >> 2, (corner >> 1) & 1, corner & 1
            cell = table[slot_of(table, key + a * steps[0] + b * steps[1] + c * steps[2]), 1]
            if cell < 0 or a * gaps[0] + b * gaps[1] + c * gaps[2] >= limit:
                continue
            for row in range(firsts[cell], firsts[cell + 1]):
                offset = add(row_of(points, row), place, -1.0)
                weight = 1 - dot(offset, offset) / limit
                if weight > 0:
                    count, total, mean = count + 1, total + weight, mean + weight * values[row]
                    sums, products = add(sums, offset, weight), add_products(products, offset, weight)
                    mixed = add(mixed, offset, weight * values[row])
        if count < _FEWEST_NEIGHBOURS:
            continue
        centroid, mean = scaled(sums, 1 / total), mean / total
        xx, xy, xz, yy, yz, zz = scatter = central_moments(total, scaled(sums, 1.0), products)
        normal, u = extreme_axis(scatter, False), extreme_axis(scatter, True)
        v, mixed, gradient = cross(normal, u), add(mixed, sums, -mean), (0.0, 0.0, 0.0)
        if dot(centroid, u) ** 2 + dot(centroid, v) ** 2 > 0.1 * limit:  # beyond the rim
            continue
        for axis in (u, v):
            spread = dot(axis, (dot(axis, (xx, xy, xz)), dot(axis, (xy, yy, yz)), dot(axis, (xz, yz, zz))))
            gradient = add(gradient, axis, dot(mixed, axis) / (spread + 1e-3 * total * limit))
        sampled[i, 0] = mean - dot(gradient, centroid)
        sampled[i, 1], sampled[i, 2], sampled[i, 3] = gradient
        sampled[i, 4], sampled[i, 5], sampled[i, 6] = normal
