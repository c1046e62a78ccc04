"""Points that stand out from their neighbourhood."""

import numpy as np
from pydantic import Field

from desc3d.geometry import Floats, Points, Scan
from desc3d.interfaces import Scorer
from desc3d_plugins._shared.moments import moments


class Centroid(Scorer):
    """A point's distance from the centroid of its neighbours. It is large at tips, corners and a scan's border."""

    class Config(Scorer.Config):
        reach: float = Field(0.6, gt=0, le=4, description="of the neighbourhood, in support radii")

    config: Config

    def score(self, scan: Scan, positions: Floats) -> Points:
        return np.asarray(
            np.linalg.norm(moments(scan, positions, self.config.reach, device=self.kernel_device)[0], axis=1)
        )
