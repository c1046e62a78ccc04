"""What aligning many scans gives."""

from dataclasses import dataclass, field
from typing import Any

from desc3d.files import as_cloud
from desc3d.files.merging import merge
from desc3d.geometry import Cloud, Points


@dataclass(frozen=True, eq=False)
class Placement:
    """One scan. `transform` is (4, 4), into the reference's frame, or None with the `reason` why it was left out.

    Scans that connect to each other share a `group`, which is 0 for the reference's. `in_group` moves a scan into the
    frame of its group's first.
    """

    name: str
    transform: Points | None = None
    confidence: float = 0.0
    reason: str = ""
    group: int | None = None
    in_group: Points | None = None
    dropped: int = 0  # its points that are not finite


@dataclass(frozen=True, eq=False)
class Connection:
    """An edge of the pose graph, between two places in `Assembly.scans`. One that is not `used` was a false loop."""

    source: int
    target: int
    used: bool
    confidence: float | None  # of the pair's own alignment; None if only the other scans brought them together
    overlap: float  # the share of the smaller scan that lies on the other
    misfit: float | None  # how far the joint poses put that part from where the pair alone does


@dataclass(frozen=True, eq=False)
class Assembly:
    """What `register_many` returns.

    Args:
        scans: For each, in the order given: its `name`, its (4, 4) `transform` into the reference's frame and its
            `confidence`; or None, and the `reason` why it was left out.
        connections: The pose graph's edges.
        reference: The place in `scans` of the first of the largest group, which stays where it is.
        radius: The support radius that was used.
        given: The clouds or files. Files are read again when they are needed.
        unit: The unit of the reference and of all lengths here, such as "metre". None if no scan states one. The
            transform of a scan that states another includes the conversion.

    Example:
        result = desc3d.register_many("scans/")
        if result.success:
            desc3d.write("all.ply", result.merged())
    """

    scans: list[Placement]
    connections: list[Connection]
    reference: int
    radius: float
    given: list[Any] = field(repr=False)
    unit: str | None = None

    @property
    def transforms(self) -> list[Points | None]:
        return [scan.transform for scan in self.scans]

    @property
    def success(self) -> bool:
        """Whether every scan was read and aligned."""
        return all(scan.transform is not None for scan in self.scans)

    def merged(self) -> Cloud:
        """All points of the aligned scans, with their fields. `desc3d_scan` is each one's place in `scans`.

        Where a scan lacks a field that another has, it is NaN, and a `LossWarning` says so.
        """
        poses = {number: pose for number, pose in enumerate(self.transforms) if pose is not None}
        reference = as_cloud(self.given[self.reference])
        return merge({number: as_cloud(self.given[number]).moved(pose, reference) for number, pose in poses.items()})
