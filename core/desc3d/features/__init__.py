"""Detecting, describing and matching keypoints."""

from desc3d.features.description import Features, describe, describe_scan, infer_features, match
from desc3d.features.detection import DetectorSource, Keypoints, detect, open_detector
from desc3d.features.folders import describe_folder

__all__ = [
    "DetectorSource",
    "Features",
    "Keypoints",
    "describe",
    "describe_folder",
    "describe_scan",
    "detect",
    "infer_features",
    "match",
    "open_detector",
]
