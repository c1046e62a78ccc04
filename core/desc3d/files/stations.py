"""The stations of a file that holds several scans, such as E57 or PTX."""

from dataclasses import replace

import numpy as np

from desc3d.geometry import Cloud, Indices

# What a format that does not hold "stations" loses.
SEPARATE_POSES = "the separate scans' poses"


def station_rows(cloud: Cloud) -> dict[int, Indices]:
    """The rows of each station that has any. Empty unless every point belongs to one of several."""
    stations, column = cloud.header.stations, cloud.fields.get(cloud.header.station_field)
    if column is None or len(stations) < 2 or column.dtype.kind not in "iu":
        return {}
    order = np.argsort(column, kind="stable")
    starts = np.flatnonzero(np.diff(column[order])) + 1
    rows = {int(column[own[0]]): own for own in np.split(order, starts) if len(own)}
    return rows if rows.keys() <= stations.keys() else {}


def station_of(cloud: Cloud, number: int, rows: Indices) -> Cloud:
    """As a scan of its own, in the same frame."""
    header, pose = cloud.header, cloud.header.stations[number]
    unread = tuple(part for part in header.unread if part != SEPARATE_POSES)
    own = replace(
        cloud, fields={name: x for name, x in cloud.fields.items() if name != header.station_field}, dropped=0
    )
    header = replace(header, stations={0: pose}, station_field="", unread=unread)
    return replace(own.subset(rows), name=f"{cloud.name} station {number}", viewpoint=pose[:3, 3], header=header)
