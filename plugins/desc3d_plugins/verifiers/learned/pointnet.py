"""A PointNet that gives a pose its odds from the `point_features` of both scans."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from desc3d.geometry import Points
from desc3d.interfaces import TrainingSample
from desc3d_plugins.verifiers.learned.network import listwise_loss
from desc3d_plugins.verifiers.learned.point_features import CHANNELS, HAS_PARTNER, PointFeatures

# Several networks are averaged, which evens out their luck.
_NETWORKS, _HIDDEN, _POOLED = 3, 32, 16
# The inputs and outputs of each layer: three for every point, and two for the pooled features.
_LAYERS = (CHANNELS, _HIDDEN), (_HIDDEN, _HIDDEN), (_HIDDEN, _POOLED), (4 * _POOLED + 1, _HIDDEN), (_HIDDEN, 1)
_EPOCHS, _SAMPLES_A_STEP, _LEARNING_RATE, _WEIGHT_DECAY, _WARM_UP = 12, 32, 0.01, 0.05, 50
# A step sees one point in so many.
_THINNING = 2
# Training samples hold the features as bytes, multiplied by this.
_QUANTISATION = 24


class PointNet(nn.Module):
    """Its weights are buffers, since no loss of the pipeline moves them. A layer's last row is its bias."""

    def __init__(self) -> None:
        super().__init__()
        for depth, (inputs, outputs) in enumerate(_LAYERS):
            self.register_buffer(f"layer{depth}", torch.zeros(_NETWORKS, inputs + 1, outputs))

    @property
    def fitted(self) -> bool:
        return bool(self.get_buffer("layer0").any())

    def log_odds(self, features: PointFeatures) -> Points:
        """(H,), against there being no right pose among the candidates."""
        values, weights = (torch.from_numpy(each).contiguous() for each in features)
        networks = zip(*(buffer.cpu().float() for buffer in self.buffers()), strict=True)
        return torch.stack([_forward(values, weights, layers) for layers in networks]).mean(0).double().numpy()

    def fit(self, samples: Sequence[TrainingSample], seed: int) -> None:
        """On those of `point_sample`, as `Network.fit` does."""
        for number in range(_NETWORKS):
            for buffer, layer in zip(self.buffers(), _fitted(samples, [seed, number]), strict=True):
                buffer[number] = layer


def point_sample(features: PointFeatures, right: np.ndarray) -> TrainingSample:
    """Of H candidates, and (H,) whether each is right."""
    values = np.rint(_QUANTISATION * features.values).clip(-127, 127).astype(np.int8, order="C")
    return {"point_values": values, "point_weights": np.ascontiguousarray(features.weights), "point_right": right}


def _forward(values: Tensor, weights: Tensor, layers: Sequence[Tensor]) -> Tensor:
    """(H,) log odds. Neither scan has a special role."""

    def linear(depth: int, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, layers[depth][:-1].T, layers[depth][-1])

    codes = linear(2, linear(1, linear(0, values).relu_()).relu_()).sigmoid()
    # Means over each scan, and over its overlap. Their logs let a few points count, as violations must.
    regions = torch.stack([weights, weights * values[..., HAS_PARTNER]], 2)
    sizes = regions.sum(3, keepdim=True) + torch.tensor([[1e-3], [10]])
    means = (regions @ codes / sizes + 0.003).log().flatten(2) + 3
    pooled = torch.cat([means.amax(1), means.amin(1), sizes[:, :, 1].mean(1).log() - 6], 1)
    return 3 * linear(4, gelu(linear(3, pooled)))[:, 0]


@torch.enable_grad()
def _fitted(samples: Sequence[TrainingSample], seed: list[int]) -> list[Tensor]:
    rng = np.random.default_rng(seed)
    layers = [torch.from_numpy(rng.uniform(-1, 1, (ins + 1, outs)) / math.sqrt(ins)).float() for ins, outs in _LAYERS]
    layers[2][-1] -= 3  # so that the codes start sparse
    adam = torch.optim.AdamW([layer.requires_grad_() for layer in layers], weight_decay=_WEIGHT_DECAY)
    steps = math.ceil(_EPOCHS * len(samples) / _SAMPLES_A_STEP)
    for step in range(steps):
        adam.param_groups[0]["lr"] = _LEARNING_RATE * min(1 - step / steps, (step + 1) / _WARM_UP)
        batch = [samples[row] for row in rng.integers(len(samples), size=_SAMPLES_A_STEP)]
        points = slice(int(rng.integers(_THINNING)), None, _THINNING)
        values, weights = (
            torch.from_numpy(np.concatenate([each[name][:, :, points] for each in batch]))
            for name in ("point_values", "point_weights")
        )
        odds = _forward(values / _QUANTISATION, _THINNING * weights, layers)
        adam.zero_grad()
        listwise_loss(odds[None], [each["point_right"] for each in batch]).backward()
        nn.utils.clip_grad_norm_(layers, 2)
        adam.step()
    return [layer.detach() for layer in layers]
