import numpy as np
from pydantic import Field

from desc3d.geometry import Floats, Points, Scan
from desc3d.interfaces import Scorer


class Template(Scorer):
    """Prefers places with many points around them. To choose rows directly, subclass `Detector`."""

    class Config(Scorer.Config):
        radius: float = Field(1.0, gt=0, le=4, description="in support radii")

    def score(self, scan: Scan, positions: Floats) -> Points:
        """(C,) scores, higher is better, for (C, 3) positions."""
        return np.array(scan.grid.within(positions, self.config.radius).counts, float)
