"""Training: one loop for every pipeline."""

from desc3d.training.loop import train, with_settings

__all__ = ["train", "with_settings"]
