"""The components around a pipeline: where training data and others' weights come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from desc3d.files import read
from desc3d.geometry import Cloud, Indices, Points
from desc3d.interfaces.component import Component


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans of a scene. `pose` moves `source` into `target`'s frame. `information` is 3DMatch's (6, 6).

    If the source is `symmetric`, any pose that puts its surface in the same place is as right.
    """

    target: int
    source: int
    pose: Points
    information: Points | None = None
    overlap: float | None = None
    symmetric: bool = False


@dataclass(frozen=True)
class Scene:
    """Numbered scans, as clouds or files, and the pairs among them whose poses are known.

    `keypoints` holds, for the scans that have one, a text file of the rows that a benchmark describes.
    `labels` holds, for labelled shapes, the rows that people marked as keypoints.
    `models` are the numbers of the scans that are objects to find in the others. Each instance of one is a pair.
    `poses` take the keyframes of a sequence, in their order, into one frame.
    """

    name: str
    scans: Mapping[int, Cloud | Path]
    pairs: Sequence[Pair] = ()
    keypoints: Mapping[int, Path] = field(default_factory=dict)
    labels: Mapping[int, Indices] = field(default_factory=dict)
    models: Sequence[int] = ()
    poses: Mapping[int, Points] = field(default_factory=dict)

    def cloud(self, number: int) -> Cloud:
        scan = self.scans[number]
        return scan if isinstance(scan, Cloud) else read(scan)


class Dataset(Component):
    """A sequence of scenes. One that reads files `recognises` its layout; a `generated` one has no path."""

    kind = "dataset"
    required: ClassVar[tuple[str, ...]] = ("__len__", "__getitem__")
    generated: ClassVar[bool] = False
    # Of the datasets that recognise a path, the one with the highest priority opens it.
    priority: ClassVar[int] = 0
    # Whether several threads may ask for scenes at once. Training then prepares them in parallel.
    thread_safe: bool = False

    def __init__(self, config: Any, path: Path | None = None) -> None:
        self.config = config
        self.path = path

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return False

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Scene:
        """The same scene for the same index, every time."""
        raise NotImplementedError


class Importer(Component):
    """Reads another program's checkpoint as the weights of the preset named in `pipeline`."""

    kind = "importer"
    required: ClassVar[tuple[str, ...]] = ("recognises", "weights")
    pipeline: ClassVar[str]

    @classmethod
    def recognises(cls, files: Sequence[Path]) -> bool:
        raise NotImplementedError

    def weights(self, files: Sequence[Path]) -> dict[str, Tensor]:
        """The tensors, keyed as in the state dict of `Pipeline.stages`. Never runs pickled code."""
        raise NotImplementedError
