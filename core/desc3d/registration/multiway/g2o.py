"""A pose graph in g2o's text format."""

import numpy as np
from scipy.spatial.transform import Rotation

from desc3d.geometry import Points
from desc3d.registration.multiway.assembly import Assembly

# g2o puts the translation first, and measures a rotation by its quaternion's vector part, which is half the angle.
_ORDER, _FACTORS = [3, 4, 5, 0, 1, 2], np.array([1, 1, 1, 2, 2, 2])


def as_g2o(result: Assembly) -> str:
    """A vertex for each aligned scan, numbered by its place, and the edges that are used. The reference is fixed."""
    poses = {number: pose for number, pose in enumerate(result.transforms) if pose is not None}
    lines = [f"VERTEX_SE3:QUAT {number} {_numbers(_as_vector(pose))}" for number, pose in poses.items()]
    for edge in result.connections:
        if edge.source in poses and edge.transform is not None and edge.information is not None:
            information = edge.information[np.ix_(_ORDER, _ORDER)] * np.outer(_FACTORS, _FACTORS)
            values = np.r_[_as_vector(edge.transform), information[np.triu_indices(6)]]
            lines.append(f"EDGE_SE3:QUAT {edge.target} {edge.source} {_numbers(values)}")
    return "\n".join([*lines, f"FIX {result.reference}", ""])


def _as_vector(pose: Points) -> Points:
    """A conversion of units is left out, so a vertex takes its scan in the reference's unit."""
    rotation = pose[:3, :3] / np.linalg.norm(pose[:3, :3], axis=0)
    return np.asarray(np.r_[pose[:3, 3], Rotation.from_matrix(rotation).as_quat()])


def _numbers(values: Points) -> str:
    return " ".join(map(repr, values.tolist()))
