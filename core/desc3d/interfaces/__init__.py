"""The classes that a plugin builds on."""

from desc3d.errors import InputError, MismatchError
from desc3d.interfaces.around import Dataset, Importer, Matches, Pair, Scene, Solver
from desc3d.interfaces.batch import Batch, Needs
from desc3d.interfaces.component import Component, Group, Stage
from desc3d.interfaces.detectors import Detector, Ranking, Scorer
from desc3d.interfaces.orienter import Orienter
from desc3d.interfaces.ports import Flow, Layout, Port, Wiring
from desc3d.interfaces.stages import Decoder, Encoder, Head, Loss, Pooler, Representation

__all__ = [
    "Batch",
    "Component",
    "Dataset",
    "Decoder",
    "Detector",
    "Encoder",
    "Flow",
    "Group",
    "Head",
    "Importer",
    "InputError",
    "Layout",
    "Loss",
    "Matches",
    "MismatchError",
    "Needs",
    "Orienter",
    "Pair",
    "Pooler",
    "Port",
    "Ranking",
    "Representation",
    "Scene",
    "Scorer",
    "Solver",
    "Stage",
    "Wiring",
]
