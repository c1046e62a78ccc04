"""A pipeline's own scores as a detector."""

from functools import cached_property

import numpy as np
from pydantic import Field

import desc3d
from desc3d.geometry import Floats, Points, Scan
from desc3d.interfaces import InputError, Scorer

_PRESET = "ukpgan"


class Salient(Scorer):
    """The logits of any pipeline that gives scores. A point counts as a keypoint where its logit is above 0."""

    threshold = 0.0

    class Config(Scorer.Config):
        pipeline: str | None = Field(
            None, description=f"a preset or model file; by default this pipeline, or {_PRESET} if it gives no scores"
        )

    config: Config

    @cached_property
    def model(self) -> "desc3d.Pipeline":
        own = self.config.pipeline is None and self.host is not None and self.host.gives_scores
        model: desc3d.Pipeline = self.host if own else desc3d.compose(self.config.pipeline or _PRESET, self.place)
        if not model.gives_scores:
            raise InputError(f"{model.name} gives no scores, so it cannot detect keypoints. Add a head that does.")
        return model

    @property
    def voxel(self) -> float:
        return self.model.spec.voxel

    @property
    def own_radius(self) -> float | str | None:
        return self.model.spec.radius

    def fingerprint(self) -> str:
        return super().fingerprint() + self.model.fingerprint()

    def score(self, scan: Scan, positions: Floats) -> Points:
        found = self.model.checked().infer(scan, positions, ["scores"])
        scores = found["scores"][:, 0].astype(np.float64)
        # What the network makes of a nearly empty patch means nothing, so those points come last.
        usable = found["valid"] & np.isfinite(scores)
        return np.asarray(np.where(usable, scores, scores[usable].min(initial=0) - 1))
