"""Harris corners on surface normals, as in the Point Cloud Library."""

import numpy as np
import torch
from pydantic import Field

from desc3d.geometry import Floats, Points, Scan
from desc3d.interfaces import Scorer
from desc3d_plugins._shared.moments import moments


class Harris(Scorer):
    """The determinant of the nearby normals' second moments. Their trace is 1, so Harris's other term is constant."""

    class Config(Scorer.Config):
        reach: float = Field(0.25, gt=0, le=4, description="of the neighbourhood, in support radii")

    config: Config

    def score(self, scan: Scan, positions: Floats) -> Points:
        return harris_response(scan, positions, self.config.reach, self.kernel_device)


def harris_response(scan: Scan, positions: Floats, radius: float, device: torch.device | None) -> Points:
    return np.asarray(abs(np.linalg.det(moments(scan, positions, radius, scan.normals, device)[1])))
