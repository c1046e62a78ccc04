"""What aligning many scans gives."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from desc3d.files.merging import merge
from desc3d.geometry import Cloud, Points, make_pose
from desc3d.registration.listing import loaded


@dataclass(frozen=True, eq=False)
class Placement:
    """One scan. `transform` is (4, 4), into the reference's frame, or None with the `reason` why it was left out.

    Scans that connect to each other share a `group`, which is 0 for the reference's. `in_group` moves a scan into the
    frame of its group's reference.
    """

    name: str
    transform: Points | None = None
    confidence: float = 0.0
    reason: str = ""
    group: int | None = None
    in_group: Points | None = None
    dropped: int = 0  # its points that are not finite
    uncertainty: float | None = None  # the RMS error to expect of its points, beside its group's reference


@dataclass(frozen=True, eq=False)
class Connection:
    """An edge of the pose graph, between two places in `Assembly.scans`. One that is not `used` was a false loop."""

    source: int
    target: int
    used: bool
    confidence: float | None  # of the pair's own alignment; None if only the other scans brought them together
    overlap: float  # the share of the smaller scan that lies on the other
    misfit: float | None  # how far the joint poses put that part from where the pair alone does
    # As in a `Registration` of the pair, in the reference's unit. None if it is not used.
    rmse: float | None = None
    transform: Points | None = field(default=None, repr=False)
    information: Points | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Assembly:
    """What `register_many` returns.

    Args:
        scans: For each, in the order given: its `name`, its (4, 4) `transform` into the reference's frame, its
            `confidence` and its `uncertainty`; or None, and the `reason` why it was left out.
        connections: The pose graph's edges.
        reference: The place in `scans` of the one that stays where it is: the largest group's first georeferenced
            scan, or else its first.
        radius: The support radius that was used.
        given: The clouds or files. Files are read again when they are needed.
        unit: The unit of the reference and of all lengths here, such as "metre". None if no scan states one. The
            transform of a scan that states another includes the conversion.
        note: A warning about the whole result, such as that no scan moved. Usually empty.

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
    note: str = ""

    @property
    def transforms(self) -> list[Points | None]:
        return [scan.transform for scan in self.scans]

    @property
    def success(self) -> bool:
        """Whether every scan was read and aligned."""
        return all(scan.transform is not None for scan in self.scans)

    def clouds(self) -> Iterator[tuple[int, Cloud]]:
        """Each scan that could be read, with its place in `scans`, as it was given."""
        return loaded({number: self.given[number] for number, own in enumerate(self.scans) if own.group is not None})

    def merged(self) -> Cloud:
        """All points of the aligned scans, with their fields. `desc3d_scan` is each one's place in `scans`.

        Where a scan lacks a field that another has, it is NaN, and a `LossWarning` says so.
        """
        poses = {number: pose for number, pose in enumerate(self.transforms) if pose is not None}
        order, moved = sorted(poses, key=lambda number: number != self.reference), dict[int, Cloud]()
        for number, cloud in loaded({number: self.given[number] for number in order}):
            if len(cloud.header.stations) != 1:
                cloud = replace(cloud, header=replace(cloud.header, stations={0: make_pose(None, cloud.viewpoint)}))
            moved[number] = cloud.moved(poses[number], moved.get(self.reference, cloud))
        return merge(dict(sorted(moved.items())))
