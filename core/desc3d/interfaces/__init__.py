"""The classes that a plugin builds on."""

from desc3d.errors import FormatError, InputError, MismatchError
from desc3d.interfaces.batch import Batch, Needs
from desc3d.interfaces.component import Component, Group, Settings, Stage
from desc3d.interfaces.correspondences import TOLERANCE, FeaturePair, Level, Matches, ScanFeatures
from desc3d.interfaces.datasets import Dataset, Importer, Pair, Scene
from desc3d.interfaces.detectors import Detector, Ranking, Scorer
from desc3d.interfaces.formats import Format
from desc3d.interfaces.orienter import Orienter
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring
from desc3d.interfaces.prior import MOST_TILT, NO_PRIOR, Guess, Prior
from desc3d.interfaces.problem import SAME_POSE, SUCCESS, Problem, Status, Verification
from desc3d.interfaces.refiners import Refiner
from desc3d.interfaces.solvers import Solver
from desc3d.interfaces.stages import Decoder, Encoder, Head, Loss, Pooler, Representation
from desc3d.interfaces.verifiers import LearnedVerifier, TrainingSample, Verifier

__all__ = [
    "MOST_TILT",
    "NO_PRIOR",
    "SAME_POSE",
    "SUCCESS",
    "TOLERANCE",
    "Batch",
    "Component",
    "Dataset",
    "Decoder",
    "Detector",
    "Encoder",
    "FeaturePair",
    "Flow",
    "Format",
    "FormatError",
    "Group",
    "Guess",
    "Head",
    "Importer",
    "InputError",
    "Layout",
    "LearnedVerifier",
    "Level",
    "Loss",
    "Matches",
    "MismatchError",
    "Needs",
    "Orienter",
    "Pair",
    "Pooler",
    "Port",
    "Prior",
    "Problem",
    "Ranking",
    "Refiner",
    "Representation",
    "ScanFeatures",
    "Scene",
    "Scorer",
    "Settings",
    "Solver",
    "Stage",
    "Status",
    "TrainingSample",
    "Verification",
    "Verifier",
    "Wiring",
]
