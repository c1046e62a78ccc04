"""The first step of registering a pair."""

from desc3d.geometry import Cloud, Scan, pair_radius
from desc3d.pipelines import Pipeline
from desc3d.pipelines.arguments import choose_radius
from desc3d.threads import parallel_map


def downsample(pipeline: Pipeline, source: Cloud, target: Cloud, radius: float | str | None = None) -> list[Scan]:
    """Both clouds as scans of one support radius."""
    support = pair_radius(source, target) if radius in (None, "auto") else choose_radius(radius, ())
    return parallel_map(lambda cloud: pipeline.scan(cloud, support), [source, target])
