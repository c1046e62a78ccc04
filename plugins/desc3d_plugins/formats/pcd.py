"""PCD, through pypcd4."""

import io
import re
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from desc3d.errors import FormatError
from desc3d.files import (
    COLOUR,
    colour_bytes,
    colours,
    columns_of,
    fits,
    from_columns,
    records,
    single_is_enough,
)
from desc3d.geometry import Cloud
from desc3d.interfaces import Format
from desc3d_plugins.formats._common import MOST_COLUMNS, by_name, check_count, load_rows

_PADDING = "#$%&~~"  # how pypcd4 begins the name of a field called _
_BEST_COMPRESSION = 100  # LZF cannot reach it
_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_HEADER_BYTES = 2**20


class Pcd(Format):
    """Text, binary or compressed."""

    holds = ("normals", "colour", "numbers", "64-bit integers", "viewpoint")
    requires = ("pypcd4",)

    def read(self, path: Path) -> Cloud:
        from pypcd4.pypcd4 import PointCloud

        content = path.read_bytes()
        if not (end := re.search(rb"(?<=[\r\n])DATA [^\r\n]*(\r?\n|\r)?", content[:_HEADER_BYTES])):
            raise FormatError("truncated, or not a PCD file: its header has no DATA line")
        metadata, body = _parse_header(content[: end.end()].decode("utf-8-sig", "replace")), content[end.end() :]
        declared = metadata.build_dtype()
        if metadata.data == "ascii":  # pypcd4 wants single spaces, and would round to the declared type
            rows = load_rows(
                io.TextIOWrapper(io.BytesIO(body), "ascii"),
                dtype=[(name, "f8") for name in declared.names or ()],
                ndmin=1,
            )
            columns = {
                name: own.astype(declared[name]) if fits(own, declared[name]) else own
                for name, own in by_name(rows).items()
            }
        else:
            _check_size(metadata, declared.itemsize, body)
            rows = PointCloud.from_fileobj(cast(Any, io.BytesIO(metadata.compose_header().encode() + body))).pc_data
            columns = by_name(rows)
        check_count(metadata.points, len(rows))
        for name in {"rgb", "rgba"} & columns.keys():
            packed = _bits(columns.pop(name), metadata.data == "ascii")
            columns = {own: (packed >> _SHIFTS[own]).astype(np.uint8) for own in list(_SHIFTS)[: len(name)]} | columns
        return from_columns(
            {name: own for name, own in columns.items() if not name.startswith(_PADDING)}, metadata.viewpoint[:3]
        )

    def write(self, path: Path, cloud: Cloud) -> None:
        from pypcd4.pypcd4 import NUMPY_TYPE_TO_PCD_TYPE, MetaData, PointCloud

        normal = ("normal_x", "normal_y", "normal_z")
        columns, colour = columns_of(cloud, normal), colours(cloud.fields)
        # PCL's point types take only float32.
        narrow = (*normal, *("xyz" if single_is_enough(cloud.points) else ""))
        columns |= {name: columns[name].astype(np.float32) for name in narrow if name in columns}
        if colour:
            channels = dict(zip(COLOUR, colour_bytes(colour), strict=True))
            if "alpha" in columns and fits(columns["alpha"], np.uint8):
                channels["alpha"] = columns.pop("alpha")
            packed = np.bitwise_or.reduce([own.astype(np.uint32) << _SHIFTS[name] for name, own in channels.items()])
            # Deeper colours also stay as they are.
            columns = {
                name: own for name, own in columns.items() if name not in colour or colour[name].dtype != np.uint8
            }
            columns |= {"rgba": packed} if "alpha" in channels else {"rgb": packed.view(np.float32)}
        rows = records(
            {name: own.astype(np.float32) if own.dtype == np.float16 else own for name, own in columns.items()}
        )
        names = rows.dtype.names or ()
        kinds, sizes = zip(*(NUMPY_TYPE_TO_PCD_TYPE[rows.dtype[name]] for name in names), strict=True)
        x, y, z = np.zeros(3) if cloud.viewpoint is None else cloud.viewpoint
        layout = {"fields": names, "size": sizes, "type": kinds, "count": [1] * len(names)}
        header = layout | {"points": len(rows), "width": len(rows), "viewpoint": (x, y, z, 1, 0, 0, 0)}
        PointCloud(MetaData.model_validate(header), rows).save(path)


def _parse_header(text: str) -> Any:
    from pypcd4.pypcd4 import MetaData

    # pypcd4 takes only version 0.7. The earlier ones differ just in having no viewpoint. A comment could end its scan.
    lines = {words[0]: words[1:] for line in text.splitlines() if (words := line.split()) and words[0] != "VERSION"}
    lines.setdefault("COUNT", ["1"] * len(lines.get("FIELDS", ())))
    try:
        metadata = MetaData.parse_header([" ".join([key, *values]).replace("+", "") for key, values in lines.items()])
    except ValidationError as error:
        raise FormatError(f"its header has no usable {str(error.errors()[0]['loc'][0]).upper()}") from error
    if sum(metadata.count) > MOST_COLUMNS:
        raise FormatError(
            f"its header promises {sum(metadata.count)} values for each point, and {MOST_COLUMNS} is the limit"
        )
    return metadata


def _check_size(metadata: Any, row: int, body: bytes) -> None:
    size = len(body)
    if metadata.data != "binary" and metadata.points:
        packed, size = (int.from_bytes(body[start : start + 4], "little") for start in (0, 4))
        check_count(packed, min(packed, max(len(body) - 8, 0)), "compressed bytes")
        size = size if size <= _BEST_COMPRESSION * packed else packed
    check_count(metadata.points, min(metadata.points, size // row))


def _bits(packed: NDArray[Any], is_text: bool) -> NDArray[np.uint32]:
    """A colour is the bits of a float. In text, it is that float or the bits as a whole number."""
    packed = np.nan_to_num(packed) if is_text else packed
    whole = packed.dtype.kind != "f" or (packed.max(initial=0) < 2**32 and fits(packed, np.uint32))
    return packed.astype(np.uint32) if whole else packed.astype(np.float32).view(np.uint32)
