"""Outputs replace nothing by accident, fail cleanly, and leave nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

import desc3d
from conftest import write_ply
from desc3d import Cloud, Features, InputError
from desc3d.evaluation import store
from desc3d.files.atomic import atomically
from sample_files import WRITABLE

POINTS = np.random.default_rng(0).random((30_000, 3))


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    (real := tmp_path / "kept" / "scan.dat").parent.mkdir()
    real.write_text("old")
    real.chmod(0o600)
    (link := tmp_path / "a.ply").symlink_to(real)
    desc3d.write(link, np.eye(3), replace=True)
    assert link.is_symlink() and real.read_bytes().startswith(b"ply") and real.stat().st_mode & 0o777 == 0o600
    desc3d.write(tmp_path / "new.ply", np.eye(3))
    (tmp_path / "plain").touch()
    assert (tmp_path / "new.ply").stat().st_mode == (tmp_path / "plain").stat().st_mode
    os.mkfifo(tmp_path / "pipe.ply")
    for name, cause in ("pipe.ply", "device or pipe"), ("n" * 300 + ".ply", "too long"):
        with pytest.raises(InputError, match=cause):
            desc3d.write(tmp_path / name, np.eye(3), replace=True)


KILLED = """
import os, pathlib, runpy, signal, sys
with runpy.run_path(sys.argv[1])["atomically"](pathlib.Path("a.ply")) as draft:
    draft.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_write_removes_a_killed_ones_draft_but_no_running_ones(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, desc3d.files.atomic.__file__], cwd=tmp_path)
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    with atomically(tmp_path / "b.txt") as draft:
        draft.write_text("whole")
        desc3d.write(tmp_path / "c.ply", np.eye(3))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.txt", "c.ply"]


@contextmanager
def file_size_limit(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.filterwarnings("ignore::desc3d.LossWarning")
@pytest.mark.parametrize("suffix", WRITABLE)
def test_a_failed_write_names_the_file_and_the_cause(tmp_path, suffix):
    mesh = Cloud(POINTS, fields={"intensity": POINTS[:, 0]}, faces=np.arange(30_000).reshape(-1, 3))
    desc3d.write(path := tmp_path / f"a{suffix}", mesh)
    whole = path.read_bytes()
    with pytest.raises(InputError, match=f"Cannot write .*a{suffix}: File too large"), file_size_limit(100_000):
        desc3d.write(path, mesh, replace=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == whole


def test_large_laz_files_go_through_a_worker_alike(tmp_path, monkeypatch):
    points = np.random.default_rng(0).random((230_000, 3))
    desc3d.write(tmp_path / "alone.laz", points)
    alone, started = desc3d.read(tmp_path / "alone.laz"), []
    monkeypatch.setattr("desc3d_plugins.formats.las.compression._FEWEST_FOR_A_WORKER", 1)
    monkeypatch.setattr("desc3d_plugins.formats.las.compression.thread_count", lambda: 2)
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *given, **options: started.append(1) or start(*given, **options))
    desc3d.write(tmp_path / "a.laz", points)
    assert (tmp_path / "a.laz").read_bytes() == (tmp_path / "alone.laz").read_bytes()
    assert np.array_equal(desc3d.read(tmp_path / "a.laz").points, alone.points) and len(started) == 2
    with pytest.raises(InputError, match=r"b\.laz: File too large"), file_size_limit(100_000):
        desc3d.write(tmp_path / "b.laz", points)


def test_the_command_exits_with_2_if_a_write_fails_or_memory_runs_out(desc, tmp_path, room, monkeypatch):
    write_ply(tmp_path / "a.ply", room[0][::2])
    assert desc("register", "a.ply", "a.ply", "--out", "b.laz").returncode == 0
    with file_size_limit(20_000):
        result = desc("register", "a.ply", "a.ply", "--out", "c.laz")
    assert result.returncode == 2 and "Cannot write c.laz: File too large" in result.stderr
    for place in "desc3d.register", "desc3d_plugins.formats.ply.from_columns":
        monkeypatch.setattr(place, lambda *_, **__: np.empty(2**58, np.uint8))
        result = desc("register", "a.ply", "a.ply")
        assert result.returncode == 2 and "not enough memory" in result.stderr and "truncated" not in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("a.ply b.ply --pose p --out p/a.ply.txt --force", "the same file"),
        ("a.ply b.ply c.ply --pose p --pose p/c.ply.txt --force", "the same file"),
        ("a.ply b.ply --pose new --pose new", "the same file"),
        ("a.ply b.ply --pose link.txt --out real.txt --force", "the same file"),
        ("a.ply b.ply --pose taken --force", "not a folder"),
        ("a.ply b.ply c.ply --out all.stl", "only triangles"),
        ("wide.npy b.ply --out a.las", "341 fields"),
        ("a.ply b.ply --correspondences m.txt --pose m.txt --force", "is an input"),
        ("a.ply b.ply c.ply --correspondences m.txt", "for a pair"),
        ("a.ply b.ply --correspondences m.txt", "line 2 has 3 values"),
        ("a.ply b.ply --correspondences wide.npy", "two columns"),
    ],
)
def test_outputs_and_options_are_checked_before_the_work(desc, tmp_path, monkeypatch, options, cause):
    for call in "register", "register_many":
        monkeypatch.setattr(desc3d, call, None, raising=False)
    for name in "abc":
        write_ply(tmp_path / f"{name}.ply", np.eye(3))
    Path("p").mkdir(), Path("taken").touch(), Path("link.txt").symlink_to("real.txt")
    Path("m.txt").write_text("0 1\n1 2 3\n")
    np.save("wide.npy", POINTS[:2000].reshape(5, -1)[:, :400])
    result = desc("register", *options.split())
    assert result.returncode == 2 and cause in result.stderr


def test_correspondences_come_from_a_file(desc, tmp_path, room):
    points = room[0][::4]
    write_ply(tmp_path / "a.ply", np.vstack([np.full(3, np.nan), points]))
    moved = desc3d.read(write_ply(tmp_path / "b.ply", Cloud(points[::-1]).moved(room[2]).points)).points
    rows = np.c_[np.arange(0, len(points), 50), len(points) - 1 - np.arange(0, len(points), 50)]
    np.savetxt("rows.csv", rows, "%d", ",", header="source,target", comments="")
    np.savetxt("ends.txt", np.c_[points[rows[:, 0]], moved[rows[:, 1]]])
    np.save("rows.npy", rows)
    for name in "rows.csv", "ends.txt", "rows.npy":
        result = desc("register", "a.ply", "b.ply", "--correspondences", name)
        assert f"{len(rows)} of {len(rows)} matches" in result.stderr
        assert ("not to count the dropped" in result.stderr) == name.startswith("rows")
        np.testing.assert_allclose(np.loadtxt(result.stdout.splitlines()), room[2], atol=0.01)


@pytest.fixture
def days(tmp_path, tour):
    """Two folders whose scans agree in names, sizes and times."""
    for day in 1, 2:
        os.utime(write_ply(tmp_path / f"day{day}" / "scans" / "a.ply", tour[0][day][:9000]), (1e9, 1e9))
    return tmp_path / "scans-features" / "a.npz"


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_scan_is_known_by_its_content(desc, days, has_digests):
    options = "--keypoints", 5
    assert desc("describe", "day1/scans", *options).returncode == 0
    if not has_digests:  # as version 0.1.0 left it
        Features.load(days).save(days, replace=True)
        os.utime(days, (1e9, 1e9))
        record = days.with_name("settings.json")
        record.write_text(record.read_text().replace('{"model"', '{"folder": "scans", "model"'))
    first = days.read_bytes(), days.stat().st_ino
    refused = desc("describe", "day2/scans", *options)
    assert refused.returncode == 2 and "another scan" in refused.stderr
    shutil.move("day1", "renamed")
    assert desc("describe", "renamed/scans", *options).returncode == 0
    assert (days.read_bytes(), days.stat().st_ino) == first
    assert desc("describe", "day2/scans", *options, "--force").returncode == 0
    features = Features.load(days)
    assert np.array_equal(features.keypoints, desc3d.read("day2/scans/a.ply").points[features.indices])


def some_features(count=20):
    frames = np.zeros((count, 3, 3), np.float32)
    return Features(POINTS[:count], frames[:, 0], frames, np.ones(count, bool), np.arange(count), 1.0, "model")


def test_any_damage_to_features_is_an_input_error(tmp_path):
    some_features(2).save(path := tmp_path / "a.npz")
    content, refused = path.read_bytes(), 0
    for place in range(0, len(content), 2):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x61]) + content[place + 1 :])
        try:
            assert np.array_equal(Features.load(path).keypoints, POINTS[:2])
        except InputError:
            refused += 1
    assert refused > len(content) / 4


def test_the_evaluation_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    (mine := tmp_path / "mine.npz").write_bytes(bytes(50_000))
    some_features().save(tmp_path / "size.npz")
    monkeypatch.setattr(store, "MOST_FEATURE_BYTES", 3.5 * (tmp_path / "size.npz").stat().st_size)
    monkeypatch.setattr(store, "MOST_OUTCOME_BYTES", 1000)
    with closing(store.Store(tmp_path)) as cache:
        for time, key in enumerate("abc"):
            cache.features(key, some_features)
            os.utime(tmp_path / f"{key}.npz", (time, time))
        cache.features("a", None), cache.features("d", some_features)
        for number in range(50):
            cache.kept(str(number), lambda: "old")
    assert mine.exists() and [path.stem for path in sorted(tmp_path.glob("?.npz"))] == ["a", "c", "d"]
    with closing(store.Store(tmp_path)) as cache:
        assert [cache.kept(key, lambda: "new") for key in ("0", "49")] == ["new", "old"]
