"""Several clouds as one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from desc3d.files.columns import stacked
from desc3d.files.fields import NORMAL, colours, columns_of, widened
from desc3d.geometry import Cloud

# Its name also tells a merged cloud from a scan.
SCAN = "desc3d_scan"


def merge(numbered: Mapping[int, Cloud]) -> Cloud:
    """Clouds of one frame as one, with the first's header. The field `SCAN` holds the number of each point's cloud."""
    clouds = list(numbered.values())
    colour = [colours(cloud.fields) for cloud in clouds]
    # LAS has 16 bits, which some programs fill only up to 255.
    deep = [
        bool(own) and cloud.fields["red"].dtype == np.uint16 and max(cloud.fields[name].max() for name in own) > 255
        for cloud, own in zip(clouds, colour, strict=True)
    ]
    if any(deep) or any(own["red"].dtype == np.uint16 for own in colour if own) or clouds[0].header.las:
        colour = [{} if is_deep else widened(own) for own, is_deep in zip(colour, deep, strict=True)]
    columns = stacked(
        [
            columns_of(cloud) | own | {SCAN: np.full(len(cloud), number, np.uint16)}
            for cloud, own, number in zip(clouds, colour, numbered, strict=True)
        ]
    )
    points = np.stack([columns.pop(axis) for axis in "xyz"], 1)
    has_normals = any(cloud.normals is not None for cloud in clouds)
    normals = np.stack([columns.pop(name) for name in NORMAL], 1) if has_normals else None
    starts = np.cumsum([0, *map(len, clouds)])
    faces = [cloud.faces + start for cloud, start in zip(clouds, starts, strict=False) if cloud.faces is not None]
    header = replace(
        clouds[0].header,
        paths=tuple(path for cloud in clouds for path in cloud.header.paths),
        unread=tuple(dict.fromkeys(part for cloud in clouds for part in cloud.header.unread)),
    )
    dropped = sum(cloud.dropped for cloud in clouds)
    return Cloud(
        points, "the merged cloud", dropped, normals, None, columns, np.concatenate(faces) if faces else None, header
    )
