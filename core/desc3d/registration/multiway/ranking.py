"""Which scans look alike, and so which pairs are worth trying."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from desc3d.geometry import Floats, Points

_WORDS, _SAMPLE, _ROUNDS = 32, 5000, 5


def similarity(descriptors: Sequence[Floats]) -> Points:
    """(scans, scans) cosines between VLAD vectors (Jégou et al. 2010), whose words come from these scans alone."""
    sets = [torch.from_numpy(each) for each in descriptors]
    sample = torch.cat([each[:: len(each) * len(sets) // _SAMPLE + 1] for each in sets])
    if not len(sample):
        return np.zeros((len(sets), len(sets)))
    words = sample[:: len(sample) // _WORDS + 1].clone()
    for _ in range(_ROUNDS):
        residuals, counts = _residuals(sample, words)
        words += residuals / counts.clamp(min=1)[:, None]
    vectors = normalize(torch.stack([normalize(_residuals(each, words)[0]).flatten() for each in sets]))
    return (vectors @ vectors.T).double().numpy()


def _residuals(descriptors: torch.Tensor, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each word, the sum of the offsets of the descriptors nearest to it, and their number."""
    nearest = torch.cdist(descriptors, words).argmin(1)
    sums = torch.zeros_like(words).index_add(0, nearest, descriptors - words[nearest])
    return sums, nearest.bincount(minlength=len(words))
