"""Point-to-plane ICP, for one pose or for many at once."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d.compute import kernel, launch
from desc3d.geometry.arrays import Indices, Points
from desc3d.geometry.scan import Scan
from desc3d.geometry.surface import Surface, fit_normal, make_surface, nearest, with_normals
from desc3d.geometry.vectors import add, cross, dot, row_of, scaled, transformed

# In support radii: the voxel of a scan's outline, and the reach of its normals and searches.
COARSE_VOXEL, _COARSE_RADIUS = 0.125, 0.3
# The least reach among all of a scan's points, and how near a point must be to lie on a scan.
_FINE_RADIUS, _TOUCHING = 0.14, 0.1
_SAMPLE = 2000
# Residuals this many times the typical one weigh a quarter.
_SPREAD = 4.0


class Fit(NamedTuple):
    """Of H poses: the (H, 4, 4) `poses`, the (H,) `noise` along the normals, and their (H, 6) `stiffness`.

    That is how firmly the shared surfaces resist each of six motions, the easiest first: about 0 if they can slide
    or spin, and for the first at most 1/3.
    """

    poses: Points
    noise: Points
    stiffness: Points

    def rows(self, rows: Indices) -> "Fit":
        return Fit(self.poses[rows], self.noise[rows], self.stiffness[rows])


def _icp(
    points: Points,
    surface: Surface,
    poses: Points,
    sample: int,
    iterations: int,
    settled: float,
    damping: float,
    quietest: float,
) -> Fit:
    """Move `sample` of the (N, 3) points that are near the surface onto it, from each of the (H, 4, 4) poses.

    The worse a point fits its plane, the less it weighs. A pose stops once its step is shorter than `settled`.
    Motions less stiff than `damping` are held back, and the noise is taken to be at least `quietest`.
    """
    poses, count = poses.copy(), len(poses)
    rows, frames = np.full((count, sample), -1, np.int64), np.zeros((count, 4))
    launch(_near_rows, count, points, surface, poses, rows, frames, grain=2)
    noise, hessians, moving = np.full(count, surface.reach / 2 / _SPREAD), np.zeros((count, 6, 6)), np.arange(count)
    for _ in range(iterations):
        sums = np.zeros((len(moving), 7, 7))
        launch(_normal_equations, len(moving), moving, points, surface, poses, rows, frames, noise, sums, grain=2)
        hessians[moving] = sums[:, :6, :6]
        noise[moving] = np.clip(np.sqrt(sums[:, 6, 6]), np.maximum(noise[moving] / 3, quietest), noise[moving])
        steps = np.linalg.solve(sums[:, :6, :6] + damping * np.eye(6), sums[:, :6, 6:])[..., 0]
        centres, change = frames[moving, :3], np.tile(np.eye(4), (len(moving), 1, 1))
        change[:, :3, :3] = Rotation.from_rotvec(steps[:, :3] / frames[moving, 3:]).as_matrix()
        change[:, :3, 3] = centres + steps[:, 3:] - np.einsum("hij,hj->hi", change[:, :3, :3], centres)
        poses[moving] = change @ poses[moving]
        if not len(moving := moving[np.linalg.norm(steps, axis=1) > settled]):
            break
    return Fit(poses, noise, np.linalg.eigvalsh(hessians).clip(0))


def coarse_surface(scan: Scan) -> Surface:
    """The scan thinned to a few thousand points, with all normals."""
    return scan.derived(
        "outline", lambda own: with_normals(make_surface(own.downsampled(COARSE_VOXEL), _COARSE_RADIUS))
    )


def settle(source: Scan, target: Scan, poses: Points, sample: int = 300, iterations: int = 6) -> Fit:
    """(H, 4, 4) rough poses between two scans' own units, after ICP on their outlines."""
    grips = source.derived("grips", _grips)
    return _icp(grips, coarse_surface(target), poses, sample, iterations, settled=0.005, damping=0.002, quietest=0.02)


def _grips(scan: Scan) -> Points:
    """The outline's points, with the most bent ones four times over. Planes alone would not hold a pose."""
    surface = coarse_surface(scan)
    return np.repeat(
        surface.points, np.where(surface.variation > np.sort(surface.variation)[-len(surface.variation) // 4], 4, 1), 0
    )


def polish(source: Scan, target: Scan, pose: Points) -> tuple[Points, float]:
    """A settled pose after ICP at the scans' full density, down to their noise, and its least stiffness."""
    points = _spread(source, 8 * _SAMPLE)
    # With less damping, a pose creeps along nearly bare planes.
    fit = _icp(points, _fine(target), pose[None], _SAMPLE, 12, settled=5e-4, damping=3e-3, quietest=0.002)
    return fit.poses[0], float(fit.stiffness[0, 0])


def refine(source: Scan, target: Scan, pose: Points) -> tuple[Points, float]:
    """A rough pose between two scans' own units, settled and polished."""
    return polish(source, target, settle(source, target, pose[None], 800, 20).poses[0])


def overlap_of(source: Scan, target: Scan, pose: Points) -> float:
    """The share of the source that the pose puts on the target."""
    return float(np.isfinite(distances_to(target, _spread(source, _SAMPLE // 2), pose)).mean())


def distances_to(target: Scan, points: Points, pose: Points) -> Points:
    """(N,): how far the pose puts each point off the target's surface. NaN if it does not lie on the target."""
    return _gaps(points, _fine(target), pose, _TOUCHING)


def share_among_threads(scan: Scan) -> None:
    """Fit the normals that ICP would otherwise fit as it meets them."""
    with_normals(_fine(scan))


def _fine(scan: Scan) -> Surface:
    def make(own: Scan) -> Surface:  # a normal needs as many neighbours as in the outline
        reach = _COARSE_RADIUS * math.sqrt(len(coarse_surface(own).points) / len(own.points))
        return make_surface(own.points, max(reach, _FINE_RADIUS))

    return scan.derived("fine", make)


def _spread(scan: Scan, most: int) -> Points:
    return np.ascontiguousarray(scan.points[:: -(-len(scan.points) // most)])


@kernel
def _gaps(points: Points, surface: Surface, pose: Points, reach: float) -> Points:
    gaps = np.full(len(points), np.nan)
    for i in range(len(points)):
        place = transformed(pose, row_of(points, i))
        partner = nearest(surface, place, reach)
        if partner >= 0:
            if surface.variation[partner] < 0:
                fit_normal(surface, partner)
            gaps[i] = abs(dot(add(row_of(surface.points, partner), place, -1.0), row_of(surface.normals, partner)))
    return gaps


@kernel
def _near_rows(
    first: int, last: int, points: Points, surface: Surface, poses: Points, rows: Indices, frames: Points
) -> None:
    """For each pose, points that land near the surface, and their centroid and extent there.

    About that centroid and in units of that extent, turning and shifting are comparable.
    """
    count, golden = len(points), int(0.618 * len(points)) + 1
    while math.gcd(golden, count) > 1:
        golden += 1
    for h in range(first, last):
        pose, found, sums, squares = poses[h], 0, (0.0, 0.0, 0.0), 0.0
        for step in range(count):
            i = step * golden % count  # spread evenly, wherever it stops
            place = transformed(pose, row_of(points, i))
            if nearest(surface, place, surface.reach) >= 0:
                rows[h, found], sums, squares = i, add(sums, place, 1.0), squares + dot(place, place)
                found += 1
                if found == rows.shape[1]:
                    break
        centre = scaled(sums, 1 / max(found, 1))
        frames[h, 0], frames[h, 1], frames[h, 2] = centre
        frames[h, 3] = math.sqrt(max(squares / max(found, 1) - dot(centre, centre), surface.reach**2))


@kernel
def _normal_equations(
    first: int,
    last: int,
    moving: Indices,
    points: Points,
    surface: Surface,
    poses: Points,
    rows: Indices,
    frames: Points,
    noise: Points,
    sums: Points,
) -> None:
    """The weighted mean of v v^T, where v is a point's Jacobian followed by its residual."""
    terms = np.empty((7, rows.shape[1]))
    for k in range(first, last):
        h = moving[k]
        pose, centre, extent, used, total = poses[h], row_of(frames, h), frames[h, 3], 0, 0.0
        for i in rows[h]:
            if i < 0:
                break
            place = transformed(pose, row_of(points, i))
            partner = nearest(surface, place, surface.reach)
            if partner < 0:
                continue
            if surface.variation[partner] < 0:
                fit_normal(surface, partner)
            normal, offset = row_of(surface.normals, partner), add(row_of(surface.points, partner), place, -1.0)
            residual = dot(offset, normal)
            # Beyond a scan's rim the partner lies to one side, and its plane says little.
            root = (1 - dot(offset, offset) / surface.reach**2) / (1 + (residual / (_SPREAD * noise[h])) ** 2)
            lever = scaled(cross(add(place, centre, -1.0), normal), root / extent)
            terms[0, used], terms[1, used], terms[2, used] = lever
            terms[3, used], terms[4, used], terms[5, used] = scaled(normal, root)
            terms[6, used], total, used = root * residual, total + root * root * dot(normal, normal), used + 1
        for a in range(7 if used >= 6 and total > 0 else 0):
            for b in range(a + 1):
                product = 0.0
                for i in range(np.uint64(used)):
                    product += terms[a, i] * terms[b, i]
                sums[k, a, b] = sums[k, b, a] = product / total
