"""A merge invents nothing."""

import warnings

import laspy
import numpy as np
import pytest

import desc3d
from desc3d import Cloud, LossWarning
from desc3d.files.merging import merge
from sample_files import key_records, wkt_record, write_las

POINTS = np.eye(3)


def test_every_value_is_its_scans_own_or_nan():
    kinds = {"label": "i4", "range": "f4", "time": "f8", "ring": "u1", "wet": "?", "note": "U3"}
    for seed in range(40):
        rng, clouds = np.random.default_rng(seed), []
        for count in rng.integers(1, 6, rng.integers(2, 5)):
            fields = {
                name: rng.integers(1, 99, count).astype(kind) for name, kind in kinds.items() if rng.random() < 0.7
            }
            clouds.append(
                Cloud(
                    rng.random((count, 3)),
                    normals=rng.random((count, 3)) if rng.random() < 0.5 else None,
                    fields=fields,
                )
            )
        with warnings.catch_warnings(record=True, action="always") as caught:
            merged = merge(dict(enumerate(clouds)))
        for number, cloud in enumerate(clouds):
            part = merged.subset(merged.fields["desc3d_scan"] == number)
            assert np.array_equal(part.points, cloud.points)
            for name in merged.fields.keys() - {"desc3d_scan"}:
                np.testing.assert_array_equal(
                    part.fields[name], cloud.fields.get(name, "" if name == "note" else np.nan)
                )
                assert name in cloud.fields or name in str(caught[0].message)
            if merged.normals is not None:
                np.testing.assert_array_equal(part.normals, np.nan if cloud.normals is None else cloud.normals)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (np.array([0, 900, 60000], np.uint16), [0, 32768, 58982]),
        (np.array([0.0, 17, 250]), [0, 128, 230]),
        (np.array([-2000.0, 0, 2000]), [-2048, 0, 1638]),
        (np.array([0, 0.25, 1]), [0, 0.5, 0.9]),
    ],
)
def test_intensities_take_one_scale(other, expected):
    fractions = Cloud(POINTS, fields={"intensity": np.array([0, 0.5, 0.9])})
    merged = merge({0: fractions, 1: Cloud(POINTS, fields={"intensity": other})})
    assert merged.fields["intensity"].tolist() == [*expected, *other]


def test_a_scan_without_colour_leaves_the_others_colour_alone(tmp_path):
    painted = Cloud(POINTS, fields=dict.fromkeys(("red", "green", "blue"), np.array([0, 1, 200], np.uint8)))
    with pytest.warns(LossWarning, match="red, green, blue"):
        merged = merge({0: painted, 1: Cloud(POINTS)})
    for suffix, expected in (".ply", [0, 1, 200]), (".las", [0, 257, 51400]), (".csv", [0, 1, 200]):
        desc3d.write(tmp_path / f"a{suffix}", merged)
        assert desc3d.read(tmp_path / f"a{suffix}").fields["red"][:3].tolist() == expected


def test_las_1_2_and_1_4_merge_into_the_version_that_holds_both(tmp_path):
    keys = key_records({1024: 1, 3072: 26910})
    old = write_las(tmp_path / "a.las", POINTS, 1, keys, scan_angle_rank=-30, classification=2, gps_time=4e5)
    fields = {"scan_angle": 1234, "classification": 64, "return_number": 9, "number_of_returns": 12, "gps_time": 3e8}
    new = write_las(tmp_path / "b.las", POINTS, 6, [wkt_record("EPSG:26910")], True, **fields)
    with pytest.warns(LossWarning, match="gps_week_time"):
        desc3d.write(tmp_path / "c.las", merge({0: desc3d.read(old), 1: desc3d.read(new)}))
    both = laspy.read(tmp_path / "c.las")
    assert (both.header.version.minor, both.point_format.id, both.header.parse_crs().to_epsg()) == (4, 6, 26910)
    expected = {
        "scan_angle": -5000,
        "classification": 2,
        "return_number": 0,
        "number_of_returns": 0,
        "gps_time": np.nan,
    }
    for name, value in fields.items():
        np.testing.assert_array_equal(np.array(both[name])[[0, 3]], [expected[name], value], name)
    assert both.gps_week_time[0] == 4e5 and both.header.global_encoding.gps_time_type == 1
    assert both.header.number_of_points_by_return[8] == 3
