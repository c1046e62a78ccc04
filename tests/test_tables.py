"""Every line of a table is accounted for, and a table whose meaning is in doubt is refused."""

import csv
import io
import re
import tracemalloc

import numpy as np
import pytest

import desc3d
from desc3d import Cloud, InputError
from desc3d_plugins.formats import _lines

NORTH_FIRST = "5200.5,410.25,31.5\n5203.5,412.75,32.5\n"


@pytest.fixture
def read(tmp_path):
    def run(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return desc3d.read(tmp_path / name, **options)

    return run


@pytest.fixture(params=[40, 2**19], ids=["many blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(_lines, "_BLOCK_CHARACTERS", request.param)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hash.csv", [1.5, 2.5, 3.5, 4.5]),
        ("first-row.csv", [1500, 2500, 3500, 4500]),
        ("blanks.csv", [1.5, 4.5, 7.5]),
        ("north-first.csv", [410.25, 412.75, 415.5]),
        ("mixed-units.csv", [1.5, 2.5]),
        ("windows-1252.csv", [1]),
        ("open-quote.csv", "line 3 opens a quote"),
        ("ditto.csv", "line 3 opens a quote"),
        ("thousands.csv", "`1,815`.*thousands"),
        ("time-first.csv", "times.*--columns"),
    ],
)
def test_the_tables_that_were_misread(outside_data, name, expected):
    path = outside_data / "data" / "faults" / name
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            desc3d.read(path)
    else:
        assert desc3d.read(path).points[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Szer;Dlug;Wys\n" + NORTH_FIRST.replace(",", ";"), "`Szer;Dlug;Wys` in line 1 has no x or y or z.*--columns"),
        ("Szer Dlug Wys\n" + NORTH_FIRST.replace(",", " "), "has no x or y or z"),
        ("# Szer [m] Dlug [m] Wys [m]\n" + NORTH_FIRST.replace(",", " "), "has no x or y or z"),
        ("Distance to north,Distance to east,Top of rail\n" + NORTH_FIRST, "has no x or y or z"),
        ('"Szer\n(m)","Dlug\n(m)","Wys\n(m)"\n' + NORTH_FIRST, "has no x or y or z"),
        ("Szer,Dlug,Wys\n" + NORTH_FIRST.replace("\n", ",7,8\n"), "has no x or y or z"),
        ("X (North),Y (East),Z\n" + NORTH_FIRST, "mirror"),
        (("Nord,Ost,H\xf6he\n" + NORTH_FIRST).encode("cp1252"), "has no z.*not UTF-8"),
        ("x (m),y (ft),z (m)\n" + NORTH_FIRST, "one unit"),
        ("x\ty\tz\n1,815\t2,657\t1,972\n", "thousands"),
        ("x;y;z\n1.815;657;1.972\n950;2.100;12\n", "thousands"),
        ('x,y,z\n"1,815.5",2,3\n', "line 2.*thousands"),
        ("".join(f"{t} 1.5 2.5 3.5\n" for t in (301234.5, 301233.25, 301236.5)), "times"),
        ("".join(f"{n / 10},1.5,{n % 2}.5,3.5,20\n" for n in range(6)), "only rises"),
        ("name,x,y,z\nkerb,1,2,3\n#4,4,5,6\n", "line 3 may be a comment"),
        ("1.5 2.5 3.5\n" + "1.5 2.5 3.5 kerb\n" * 3, "line 1 has 3 values"),
        ("x,y,z,d\n1,2,3,BM,old\n" + "1,2,3,\n" * 3, "line 2 has 5 values"),
        ('x,y,z,d\n1,2,3,a\n4,5,6,"b\n', "line 3 opens a quote"),
        ("x,y,z\n" + "1,2,3\n" * 300 + "y,x,z\n4,5,6\n", "line 302 has `y`"),
        ("x,y,z\n" + "1,2,3\n" * 300 + "7\n", "line 302 has 1 values"),
        ("x,y,z\n1,2,3\n#####,2,3\n", "line 3 has `#####`"),
        ("A title\n" * 300 + "1,2,3\n", "no row with three numbers"),
        ("id,x,y,z\n1,10.5,2,3\n2,11,5,6\n3,12,1,1\nTotal,33.5,8,10\n", "last row holds the totals"),
        ("1,2,3\n" * 300 + "7" * 2**20, "longer than"),
    ],
    ids=range(24),
)
def test_doubt_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_the_user_names_the_columns(read, tmp_path, caplog):
    for head in "", "Szer,Dlug,Wys\n", "X,Y,Z\n":
        for columns in "y,x,z", "y x z", ["Northing", "Easting", "Elevation"]:
            assert read(head + NORTH_FIRST, columns=columns).points[0].tolist() == [410.25, 5200.5, 31.5]
    assert caplog.text.count("overrule") == 3
    cloud = read("x,u,v,w,Code\n7,1,2,3,kerb\n", columns="_,x,y,z")
    assert cloud.points.tolist() == [[1, 2, 3]] and list(cloud.fields) == ["file_x", "Code"]
    np.save(tmp_path / "a.npy", [[9, 1, 2, 3]] * 3)
    assert desc3d.read(tmp_path / "a.npy", "time,x,y,z").points[0].tolist() == [1, 2, 3]
    for columns, cause in ("x,y", "must name x, y and z"), ("x,x,y,z", "twice"), ("id,x,y,z", "4 columns were named"):
        with pytest.raises(InputError, match=cause):
            read(NORTH_FIRST, columns=columns)


def test_the_commands_take_columns(desc, tmp_path, room):
    (tmp_path / "scans").mkdir()
    for name, points in zip("ab", room, strict=False):
        np.savetxt(f"scans/{name}.csv", points[::2, [1, 0, 2]], "%.5f", ",", header="Szer,Dlug,Wys", comments="")
    np.savetxt("b.xyz", room[1][::2])
    assert "--columns" in desc("register", "scans/a.csv", "b.xyz").stderr
    pair = desc("register", "scans/a.csv", "b.xyz", "--columns", "y,x,z", "--columns", "auto")
    np.testing.assert_allclose(np.loadtxt(io.StringIO(pair.stdout)), room[2], atol=0.05)
    assert desc("register", "scans", "--columns", "y,x,z", "--out", "all.npz", "--report", "a.html").returncode == 0
    np.testing.assert_allclose(desc3d.read("all.npz").points[:9], room[0][::2][:9], atol=1e-5)
    assert desc("describe", "scans", "--columns", "y,x,z", "--keypoints", 5).returncode == 0
    features = desc3d.Features.load("scans-features/a.npz")
    np.testing.assert_allclose(features.keypoints, room[0][::2][features.indices], atol=1e-5)


@pytest.mark.parametrize(
    ("head", "unit", "z"),
    [
        ("x (m),y (m),z (mm)", 1, 3.5),
        ("E [ft],N [ft],H [in]", 0.3048, 3500 / 12),
        ("x_mm,y_mm,z_mm", 0.001, 3500),
        ("X,Y,Z\nm,m,cm", 1, 35),
        ("Easting (US ft),Northing (US ft),Elevation", 1200 / 3937, 3500),
        ("x,y,z", None, 3500),
    ],
)
def test_a_headers_units_are_used(read, head, unit, z):
    cloud = read(f"{head}\n1.5,2.5,3500\n")
    assert cloud.header.unit == unit and cloud.points[0].tolist() == pytest.approx([1.5, 2.5, z])


NOTES = ["kerb", "Pole #1", "", '12" pipe', "a, b; c", "two\nlines", "007", "=1+1", "Böschung", "50%", "1,5 m", "-"]


def saved_table(rng):
    """As a spreadsheet or a program would save it: the text, its points and its notes."""
    count, separator = int(rng.integers(2, 40)), str(rng.choice([",", ";", "\t", "|", " "]))
    points = rng.normal(0, 10.0 ** rng.integers(0, 7), (count, 3)).round(rng.choice([2, 4, 9]))
    notes, order = ["tree", *rng.choice(NOTES[: 2 if separator == " " else None], count - 1)], rng.permutation(4)
    mark = "," if separator in ";\t" and rng.random() < 0.5 else "."
    rows = [[*(str(value).replace(".", mark) for value in row), note] for row, note in zip(points, notes, strict=True)]
    file = io.StringIO()
    file.write(str(rng.choice(["", "Survey of 3 May 2024\n\n", "# by the scanner\n"])))
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=int(rng.choice([0, 0, 1])))
    for row in [["X", "Y", "Z", "note"], *rows]:
        writer.writerow([row[place] for place in order])
        file.write(str(rng.choice(["", "\n", "# a remark\n", separator * 3 + "\n"], p=[0.85, 0.05, 0.05, 0.05])))
    return file.getvalue(), points, notes


def test_any_well_formed_table_reads_whole(read, any_blocks):
    for seed in range(120):
        text, points, notes = saved_table(rng := np.random.default_rng(seed))
        cloud = read(text.replace("\n", str(rng.choice(["\n", "\r\n", "\r"]))))
        assert cloud.points.tolist() == points.tolist() and cloud.fields["note"].tolist() == notes, seed


def test_a_damaged_line_is_named_or_counted_and_takes_no_other_with_it(read, any_blocks):
    refused = 0
    for seed in range(250):
        rng = np.random.default_rng(seed)
        separator, named = str(rng.choice([",", ";", "\t", " "])), bool(rng.integers(2))
        rows = [[f"{number}.5", "2.25", f"{rng.random():.4f}", "kerb"] for number in rng.permutation(12)]
        lines, damaged = [separator.join(row) for row in rows], rng.choice(12, rng.integers(1, 3), replace=False)
        for line in damaged:
            cells = list(rows[line])
            cells[rng.integers(4)] = str(rng.choice(['"', '"old', "", "n/a", "?", "Pole #2", "1,5", "7 8", 'a"b']))
            lines[line] = separator.join(cells)
        try:
            cloud = read("\n".join([separator.join(["x", "y", "z", "note"])] * named + lines))
        except InputError as error:
            refused += 1
            assert int(re.search(r"line (\d+)", str(error))[1]) - 1 - named in damaged, (seed, error)
        else:
            whole = {float(row[0]) for line, row in enumerate(rows) if line not in damaged}
            assert len(cloud) + cloud.dropped == 12 and whole <= set(cloud.points[:, 0]), seed
    assert 50 < refused < 230


@pytest.mark.parametrize("late", ["007", "kerb", "12345678901234567890123"])
def test_a_late_identifier_makes_its_whole_column_text(read, any_blocks, late):
    cloud = read("x,y,z,id,red,green,blue\n" + "1,2,3,1.50,007,010,255\n" * 300 + f"4,5,6,{late},1,2,3\n")
    assert cloud.fields["id"].tolist() == ["1.50"] * 300 + [late] and cloud.fields["red"][0] == 7


@pytest.mark.parametrize("suffix", [".csv", ".xyz"])
def test_text_stays_text(tmp_path, suffix):
    texts = [*NOTES, "+49 30", "@A1", "-2+3", "'=kept", "0x10", "B\udcf6schung"]
    cloud = Cloud(np.random.default_rng(0).random((len(texts), 3)), fields={"=note": np.array(texts)})
    desc3d.write(path := tmp_path / f"a{suffix}", cloud)
    back = desc3d.read(path)
    assert back.fields["=note"].tolist() == texts and np.array_equal(back.points, cloud.points)
    assert b"B\xf6schung" in path.read_bytes()
    with path.open(encoding="latin-1", newline="") as file:
        cells = [row[-1] for row in csv.reader(file, delimiter="," if suffix == ".csv" else " ")]
    assert "007" in cells and not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_a_table_in_a_windows_encoding_is_written_back_as_it_was(read, tmp_path):
    desc3d.write(tmp_path / "b.csv", read(b"x;y;z;kind;id;=note\n1;2;3;B\xf6schung;007;=1+1\n"))
    assert (tmp_path / "b.csv").read_bytes() == b'x,y,z,kind,id,\'=note\n1,2,3,"B\xf6schung","007","\'=1+1"\n'


def test_a_sorted_cloud_with_an_unnamed_field_reads_back(tmp_path):
    rows = np.sort(np.random.default_rng(0).random((9, 4)), 0)
    desc3d.write(tmp_path / "a.xyz", Cloud(rows[:, :3], fields={"column_4": rows[:, 3]}))
    assert np.array_equal(desc3d.read(tmp_path / "a.xyz").points, rows[:, :3])


def test_one_long_note_costs_no_more_than_its_length(read, tmp_path):
    text = "x,y,z,note\n" + "1.5,2.5,3.5,a\n" * 200_000 + f"1,2,3,{'n' * 2000}\n"
    read(text[:109])  # its imports
    tracemalloc.start()
    try:
        desc3d.write(tmp_path / "b.csv", cloud := read(text))
        assert tracemalloc.get_traced_memory()[1] < 40e6 and cloud.fields["note"][-1] == "n" * 2000
    finally:
        tracemalloc.stop()
    for suffix in ".npy", ".npz":
        desc3d.write(tmp_path / f"b{suffix}", cloud.subset(np.arange(-9, 0)))
        assert desc3d.read(tmp_path / f"b{suffix}").fields["note"].tolist() == ["a"] * 8 + ["n" * 2000]


def test_a_scan_in_utf_16_is_named_and_fails_its_folder(desc, tmp_path, tour):
    for number in range(3):
        np.savetxt(f"{number}.txt", tour[0][number][::2], "%.4f", encoding="utf-16" if number == 2 else "utf-8")
    result = desc("register", ".")
    assert result.returncode == 1 and re.search(r"2\.txt: .*UTF-16", result.stderr)


def test_large_text_meshes_read_as_small_ones(read, any_blocks, monkeypatch):
    monkeypatch.setattr("desc3d_plugins.formats.ply._LEAST_FOR_ARROW", 0)
    rng = np.random.default_rng(0)
    points = rng.random((30, 3)).round(3)
    for sizes in [3] * 20, [4] * 20, rng.integers(3, 6, 20):
        polygons = [rng.choice(30, size, replace=False).tolist() for size in sizes]
        fans = [[own[0], own[k], own[k + 1]] for own in polygons for k in range(1, len(own) - 1)]
        vertices = [f" {x}  {y}\t{z} \n" for x, y, z in points]
        listed = "".join(vertices) + "\n" + "".join(f"{len(own)} {' '.join(map(str, own))}\n" for own in polygons)
        axes = "".join(f"property float {axis}\n" for axis in "xyz")
        texts = {
            "a.off": f"OFF\n30 20 0\n{listed}",
            "a.ply": f"ply\nformat ascii 1.0\nelement vertex 30\n{axes}element face 20\n"
            f"property list uchar int vertex_indices\nend_header\n{listed}",
        }
        for name, (form, shift) in enumerate([("{0}", 1), ("{0}/1/{0}", 1), ("{0}//{0}", 1), ("{0}", -30)]):
            faces = "".join(f"f {' '.join(form.format(row + shift) for row in own)}\n" for own in polygons)
            texts[f"{name}.obj"] = "".join(f"v{line}" for line in vertices) + faces
        for name, text in texts.items():
            mesh = read(text, name)
            assert np.array_equal(mesh.points, points) and mesh.faces.tolist() == fans, name
