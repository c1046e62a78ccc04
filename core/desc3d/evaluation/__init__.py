"""The standard benchmarks."""

from desc3d.evaluation.benchmark import evaluate
from desc3d.evaluation.instances import evaluate_find
from desc3d.evaluation.keypoints import evaluate_keypoints
from desc3d.evaluation.loops import evaluate_map
from desc3d.evaluation.metrics import Outcome, Report

__all__ = ["Outcome", "Report", "evaluate", "evaluate_find", "evaluate_keypoints", "evaluate_map"]
