"""The suffixes that can be written, and LAS files that are made without the code under test."""

import laspy
import numpy as np
import pyproj

from desc3d import registry

_WRITERS = [entry for entry, own in registry.loadable("format") if own.writes() and not own.absent()]
WRITABLE = [suffix for entry in _WRITERS for suffix in entry.suffixes]
US_FOOT = 1200 / 3937
ORIGIN = np.array([494_116.0, 4_877_428.0, 120.0])
# A Lambert projection in feet that has no EPSG code.
OWN_KEYS = {1024: 1, 2048: 4269, 3072: 32767, 3074: 32767, 3075: 8, 3076: 9002}
OWN_KEYS |= {3078: 43.0, 3079: 45.5, 3084: -120.5, 3085: 41.75, 3086: 1312335.958, 3087: 0.0}


def wkt_record(code):
    return laspy.VLR("LASF_Projection", 2112, "", pyproj.CRS(code).to_wkt("WKT1_GDAL").encode() + b"\0")


def key_records(keys, padding=b""):
    doubles = [value for value in keys.values() if isinstance(value, float)]
    places = iter(range(len(doubles)))
    rows = [(key, 34736, 1, next(places)) if isinstance(own, float) else (key, 0, 1, own) for key, own in keys.items()]
    directory = np.array([(1, 1, 0, len(rows)), *rows], "<u2").tobytes() + padding
    contents = {34735: directory, 34736: np.array(doubles, "<f8").tobytes()}
    return [laspy.VLR("LASF_Projection", number, "", content) for number, content in contents.items() if content]


def write_las(path, points, layout=6, records=(), standard_time=False, **fields):
    header = laspy.LasHeader(version="1.4" if layout > 5 else "1.2", point_format=layout)
    header.scales, header.offsets = [1e-4] * 3, points.mean(0).round()
    header.global_encoding.wkt, header.global_encoding.gps_time_type = layout > 5, int(standard_time)
    header.vlrs.extend(records)
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    for name, values in fields.items():
        data[name] = np.resize(values, len(points))
    data.write(path, laz_backend=laspy.LazBackend.Lazrs)
    return path
