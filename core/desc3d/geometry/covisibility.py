"""Keeping the two faces of a thin part apart, by culling what faces away from the other scan's sensor."""

import numpy as np

from desc3d.geometry.arrays import Floats, Points
from desc3d.geometry.free_space import hidden_share, range_image
from desc3d.geometry.overlap import overlapping
from desc3d.geometry.poses import inverse, move
from desc3d.geometry.scan import Scan

# A surface faces away if its normal's cosine with the way to the sensor is below minus this.
_GRAZING = 0.15
# A scan that hides more of itself than this from its likeliest viewpoint had several.
_MOST_HIDDEN = 0.15
# Culling pays if this share of the overlap is opposed. Beyond the second, a flat scan's sensor was put behind it.
_OPPOSED = 0.03, 0.9
_FEWEST_POINTS = 100


def covisible(source: Scan, target: Scan, pose: Points) -> tuple[Scan, Scan]:
    """Both scans, in the same units, without their back faces under the pose. If none would be paired, they stay."""
    own, other = _sensor(source), _sensor(target)
    if own is not None and other is not None and not _OPPOSED[0] < opposed_share(source, target, pose) < _OPPOSED[1]:
        return source, target
    return _culled(source, own, other, inverse(pose)), _culled(target, other, own, pose)


def opposed_share(source: Scan, target: Scan, pose: Points) -> float:
    """Of the overlap, the share that the two sensors saw from opposite sides. 0 if either has no one place."""
    own, other = _sensor(source), _sensor(target)
    if own is None or other is None:
        return 0.0
    positions, _, normals = overlapping(source, target, pose)
    cosines = np.array([_cosines(normals, sensor - positions) for sensor in (move(own, pose), other)])
    return float(np.sum((cosines.prod(0) < 0) & (abs(cosines).min(0) > _GRAZING)) / max(len(positions), 1))


def _culled(scan: Scan, own: Points | None, other: Points | None, pose: Points) -> Scan:
    """The pose brings the `other` sensor into the scan's frame. Without its `own`, a scan needs its file's normals."""
    if other is None or (own is None and scan.cloud.normals is None):
        return scan
    cosines = _cosines(scan.normals, move(other, pose) - scan.points)
    if own is not None:
        cosines *= np.sign(_cosines(scan.normals, own - scan.points))
    kept = cosines > -_GRAZING
    return scan.subset(kept) if kept.sum() >= _FEWEST_POINTS else scan


def _sensor(scan: Scan) -> Points | None:
    sensor = range_image(scan).sensor
    is_stated = scan.cloud.viewpoint is not None and np.array_equal(sensor, scan.origin)
    return sensor if is_stated or hidden_share(scan) < _MOST_HIDDEN else None


def _cosines(normals: Points | Floats, rays: Points) -> Points:
    return np.asarray(np.einsum("ij,ij->i", normals, rays) / (np.linalg.norm(rays, axis=1) + 1e-30))
