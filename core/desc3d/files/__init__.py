"""Reading and writing, and the tools that formats share."""

from desc3d.files.atomic import check_output, write_atomically
from desc3d.files.clouds import as_cloud, rows_in, usable
from desc3d.files.columns import POINT_ARRAYS, from_columns, split_columns, stacked
from desc3d.files.crs import WKT
from desc3d.files.fields import (
    COLOUR,
    NORMAL,
    colour_bytes,
    colours,
    columns_of,
    distinct_names,
    fits,
    has_names,
    is_text,
    named_by_content,
    records,
    single_is_enough,
    squashed,
    usual_names,
    widened,
)
from desc3d.files.formats import cloud_suffixes, format_to_write
from desc3d.files.reading import read, scans_among, scans_in
from desc3d.files.writing import write
from desc3d.geometry.cloud import Fields, Header

__all__ = [
    "COLOUR",
    "NORMAL",
    "POINT_ARRAYS",
    "WKT",
    "Fields",
    "Header",
    "as_cloud",
    "check_output",
    "cloud_suffixes",
    "colour_bytes",
    "colours",
    "columns_of",
    "distinct_names",
    "fits",
    "format_to_write",
    "from_columns",
    "has_names",
    "is_text",
    "named_by_content",
    "read",
    "records",
    "rows_in",
    "scans_among",
    "scans_in",
    "single_is_enough",
    "split_columns",
    "squashed",
    "stacked",
    "usable",
    "usual_names",
    "widened",
    "write",
    "write_atomically",
]
