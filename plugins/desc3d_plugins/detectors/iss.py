"""Intrinsic shape signatures (Zhong 2009)."""

import numpy as np
from pydantic import Field

from desc3d.geometry import Floats, Points, Scan
from desc3d.interfaces import Scorer
from desc3d_plugins._shared.moments import moments


class Iss(Scorer):
    """The neighbourhood's least variance, where its three variances differ enough to give it axes; elsewhere 0."""

    class Config(Scorer.Config):
        reach: float = Field(0.35, gt=0, le=4, description="of the neighbourhood, in support radii")
        ratio: float = Field(0.975, gt=0, le=1, description="the most that a variance may be of the next larger")

    config: Config

    def score(self, scan: Scan, positions: Floats) -> Points:
        variances = np.linalg.eigvalsh(moments(scan, positions, self.config.reach, device=self.kernel_device)[1])
        return np.where((variances[:, :2] < self.config.ratio * variances[:, 1:]).all(1), variances[:, 0], 0)
