"""A loss that draws saliency to tips and corners."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cosine_similarity

from desc3d.compute import kernel, lane_sum, lanes, launch, zeros
from desc3d.geometry import Floats, Indices, Patches, fibonacci_directions, row_of
from desc3d.interfaces import Batch, Loss, Needs
from desc3d_plugins.detectors.harris import harris_response

_DIRECTIONS = fibonacci_directions(64).astype(np.float32)
_HARRIS_REACH, _JOINT_REACH = 0.3, 0.2
# A tip counts for no more than this, or the stray strips of a scan, which look like tips, would outrank its corners.
_BOX_CORNER = 1 / 8
_PEAK = 0.08


class Corners(Loss):
    """Scores should correlate with a measure of corners, taken from the points themselves.

    On a whole shape, that is the share of directions in which nothing nearby lies further out: 1/8 at a box's
    corner, and near 0 along an edge. A scan, which is a cloud with a viewpoint, also ends where its view did.
    There the measure is Harris's, which a border does not raise.
    """

    brings = ("saliency",)
    needs = Needs.SHAPES
    reads = ("scores",)

    class Config(Loss.Config):
        reach: float = Field(1.5, gt=0, le=4, description="how far it looks on a shape, in support radii")
        margin: float = Field(0.05, ge=0, description="how much further out a point must be to count, in support radii")
        spread: float = Field(
            0.0, ge=0, description="above 0, only a shape's corners count, blurred by this many radii"
        )
        joints: float = Field(0.0, ge=0, description="on a shape, the weight of Harris's measure, which marks joints")

    config: Config

    @classmethod
    def role(cls) -> str:
        """It says where saliency belongs, and so goes beside a loss that makes it sparse."""
        return "placing"

    def forward(self, batch: Batch) -> Tensor:
        measures = batch.join([self.measure(patches) for patches in batch.patches])
        # The root keeps the few strongest from drowning the rest.
        target, scores = (x.view(len(batch.patches), -1) for x in (measures.sqrt(), batch["scores"]))
        return 1 - cosine_similarity(scores - scores.mean(1, True), target - target.mean(1, True)).mean()

    def measure(self, patches: Patches) -> Tensor:
        scan, device = patches.scan, patches.device
        if scan.cloud.viewpoint is not None:
            return torch.from_numpy(harris_response(scan, patches.centres, _HARRIS_REACH, device)).float()
        near, shares = (
            scan.grid.within(patches.centres, self.config.reach, device),
            zeros((len(patches),), device=device),
        )
        margin = np.float32(self.config.margin)
        launch(
            _exposure,
            len(patches),
            near.offsets,
            near.starts,
            near.counts,
            _DIRECTIONS,
            margin,
            shares,
            device=device,
            warp=True,
        )
        positions, capped = torch.from_numpy(patches.centres), torch.as_tensor(shares).cpu().clamp(max=_BOX_CORNER)
        if self.config.spread:
            peaks = capped >= min(_PEAK, float(capped.max()))
            gaps = torch.cdist(positions, positions[peaks]) / self.config.spread
            capped = (capped[peaks] * (-gaps.square() / 2).exp()).amax(1)
        if not self.config.joints:
            return capped
        harris = torch.from_numpy(harris_response(scan, patches.centres, _JOINT_REACH, device)).float()
        tips, joints = (root / (root.std() + 1e-12) for root in (capped.sqrt(), harris.sqrt()))
        return (tips + self.config.joints * joints).square()


@kernel
def _exposure(
    first: int,
    last: int,
    offsets: Floats,
    starts: Indices,
    counts: Indices,
    directions: Floats,
    margin: float,
    shares: Floats,
) -> None:
    for k in range(first, last):
        own = slice(starts[k], starts[k] + counts[k])
        xs, ys, zs = offsets[0, own], offsets[1, own], offsets[2, own]
        exposed = 0
        for direction in range(len(directions)):
            x, y, z = row_of(directions, direction)
            beyond = 0
            for i in lanes(len(xs)):
                beyond += xs[i] * x + ys[i] * y + zs[i] * z > margin
            exposed += lane_sum(beyond) == 0
        shares[k] = exposed / len(directions)
