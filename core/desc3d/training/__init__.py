"""Training: one loop for every pipeline, and its batches for a loop of one's own."""

from desc3d.training.loop import train, with_settings
from desc3d.training.sampling import batches

__all__ = ["batches", "train", "with_settings"]
