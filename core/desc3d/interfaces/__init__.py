"""The classes that a plugin builds on."""

from desc3d.errors import FormatError, InputError, MismatchError
from desc3d.interfaces.batch import Batch, Needs
from desc3d.interfaces.component import Component, Group, Settings, Stage
from desc3d.interfaces.datasets import Dataset, Importer, Pair, Scene
from desc3d.interfaces.detectors import Detector, Ranking, Scorer
from desc3d.interfaces.formats import Format
from desc3d.interfaces.looks import (
    AMBIGUOUS,
    NO_OVERLAP,
    NO_POSE,
    SLIDING,
    TOLERANCE,
    Described,
    Look,
    Matches,
    Pass,
    Verdict,
)
from desc3d.interfaces.orienter import Orienter
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring
from desc3d.interfaces.solvers import LearnedSolver, Solver
from desc3d.interfaces.stages import Decoder, Encoder, Head, Loss, Pooler, Representation

__all__ = [
    "AMBIGUOUS",
    "NO_OVERLAP",
    "NO_POSE",
    "SLIDING",
    "TOLERANCE",
    "Batch",
    "Component",
    "Dataset",
    "Decoder",
    "Described",
    "Detector",
    "Encoder",
    "Flow",
    "Format",
    "FormatError",
    "Group",
    "Head",
    "Importer",
    "InputError",
    "Layout",
    "LearnedSolver",
    "Look",
    "Loss",
    "Matches",
    "MismatchError",
    "Needs",
    "Orienter",
    "Pair",
    "Pass",
    "Pooler",
    "Port",
    "Ranking",
    "Representation",
    "Scene",
    "Scorer",
    "Settings",
    "Solver",
    "Stage",
    "Verdict",
    "Wiring",
]
