"""Reading and writing, and the tools that formats share."""

from desc3d.files.atomic import check_output, write_atomically
from desc3d.files.clouds import as_cloud, rows_in, usable
from desc3d.files.columns import POINT_ARRAYS, empty_columns, from_columns, split_columns, stacked
from desc3d.files.crs import GEO_KEYS, GEOTIFF, PROJJSON, WKT, WKT2, as_wkt, georeferenced
from desc3d.files.fields import (
    COLOUR,
    NORMAL,
    PTS_INTENSITY,
    QUALIFIER,
    SCAN_ANGLE_STEP,
    blocks,
    bounds,
    colour_bytes,
    colours,
    columns_of,
    distinct_names,
    fits,
    has_names,
    is_text,
    named_by_content,
    single_is_enough,
    squashed,
    unnamed,
    usual_names,
    widened,
)
from desc3d.files.formats import cloud_suffixes, format_to_write
from desc3d.files.poses import POSES_OF_FOLDER, read_poses
from desc3d.files.reading import read, scans_among, scans_in
from desc3d.files.stations import SEPARATE_POSES, station_rows
from desc3d.files.units import in_unit, parse_unit, unit_scaling
from desc3d.files.writing import check_writable, write
from desc3d.geometry.cloud import Fields, Header
from desc3d.geometry.splats import is_splat

__all__ = [
    "COLOUR",
    "GEOTIFF",
    "GEO_KEYS",
    "NORMAL",
    "POINT_ARRAYS",
    "POSES_OF_FOLDER",
    "PROJJSON",
    "PTS_INTENSITY",
    "QUALIFIER",
    "SCAN_ANGLE_STEP",
    "SEPARATE_POSES",
    "WKT",
    "WKT2",
    "Fields",
    "Header",
    "as_cloud",
    "as_wkt",
    "blocks",
    "bounds",
    "check_output",
    "check_writable",
    "cloud_suffixes",
    "colour_bytes",
    "colours",
    "columns_of",
    "distinct_names",
    "empty_columns",
    "fits",
    "format_to_write",
    "from_columns",
    "georeferenced",
    "has_names",
    "in_unit",
    "is_splat",
    "is_text",
    "named_by_content",
    "parse_unit",
    "read",
    "read_poses",
    "rows_in",
    "scans_among",
    "scans_in",
    "single_is_enough",
    "split_columns",
    "squashed",
    "stacked",
    "station_rows",
    "unit_scaling",
    "unnamed",
    "usable",
    "usual_names",
    "widened",
    "write",
    "write_atomically",
]
