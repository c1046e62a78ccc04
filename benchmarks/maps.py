"""Locating scans in maps: python benchmarks/maps.py DATA [trips] [growth]

DATA holds `sequences`, `cases/campus` and `scans/validation`. `trips` locates the sweeps of a return trip, whole and
cropped, and foreign ones. `growth` prepares 1 km and 10 km of simulated streets.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.loops import mean_error
from desc3d.geometry import move, voxel_centroids
from desc3d_plugins.datasets.simulated.towns import Towns
from timing import finish, peak_memory, report, seconds

data, sections = Path(sys.argv[1]), sys.argv[2:] or ["growth", "trips"]
RETURN, RIGHT, FOREIGN = 123, 1.5, 40  # the first keyframe of the way back; metres; foreign sweeps for each map


def easy_pair():
    scene = open_dataset(None)[19]
    clouds = [scene.cloud(number).points for number in (1, 0)]
    return seconds(lambda: desc3d.register(*clouds), 15)


def cropped(points, rng):
    """To 70 degrees about one of its points."""
    azimuths = np.arctan2(points[:, 1], points[:, 0])
    return points[np.cos(azimuths - rng.choice(azimuths)) > np.cos(np.radians(35))]


def located(area, sweeps):
    """For each: whether it is claimed, whether it is right, and the seconds."""
    rows = []
    for points, truth in sweeps:
        start = time.perf_counter()
        result = desc3d.register(points, area)
        elapsed = time.perf_counter() - start
        rows.append(
            (result.success, truth is not None and mean_error(points, result.transform, truth) < RIGHT, elapsed)
        )
    return np.array(rows)


def merged(views, voxel=0.2):
    return voxel_centroids(np.concatenate([move(*view) for view in views]), voxel)[0]


def both_kinds(name, first, later, foreign):
    yield f"{name}, keyframes", desc3d.Map(*map(list, zip(*first, strict=True))), later, foreign
    yield f"{name}, merged", desc3d.Map(merged(first)), later, foreign


def cases():
    scene = open_dataset(next((data / "sequences").iterdir()))[0]
    views = [(scene.cloud(number).points, pose) for number, pose in scene.poses.items()]
    positions = np.array([pose[:3, 3] for _, pose in views])
    gaps = np.linalg.norm(positions[:, None] - positions[:RETURN], axis=2).min(1)
    later = [views[n] for n in range(RETURN, len(views)) if gaps[n] < 10]
    yield from both_kinds("NCLT", views[:RETURN], later, [views[n][0] for n in np.flatnonzero(gaps > 100)])
    towns = Towns(Towns.Config())
    elsewhere = [points for street in (10, 11) for points, _ in towns.sweeps(0, street, True)]
    first, later = ([view for n in range(4) for view in towns.sweeps(0, n, own)] for own in (False, True))
    yield from both_kinds("town", first, later[::3], elsewhere)
    folder = data / "cases" / "campus"
    names = [path.name.split(".")[0] for path in sorted(folder.glob("*.truth.txt"))]
    sweeps = [(desc3d.read(folder / f"campus-{x}.ply").points, np.loadtxt(folder / f"{x}.truth.txt")) for x in names]
    others = [desc3d.read(path).points for path in sorted(data.glob("scans/validation/*kitti*/*.ply"))]
    yield "campus", desc3d.Map(folder / "campus-map.laz"), 4 * sweeps, [*others, *elsewhere][:FOREIGN]


def trips():
    easy, rng, tables = easy_pair(), np.random.default_rng(0), []
    report("an easy pair", easy, "s")
    for name, area, later, foreign in cases():
        foreign = [(foreign[n], None) for n in np.linspace(0, len(foreign) - 1, FOREIGN).astype(int)]
        own = [located(area, each) for each in (later, [(cropped(x, rng), pose) for x, pose in later], foreign)]
        whole, part = (f"{(each[:, 0] * each[:, 1]).sum():.0f} of {len(each)}" for each in own[:2])
        times = np.median(own[0][:, 2]) / easy, np.median(own[2][:, 2]) / easy
        print(f"{name}: {whole} whole, {part} cropped, {own[2][:, 0].sum():.0f} foreign; time {np.round(times, 1)}")
        tables.append(own)
    whole, part, foreign = (np.concatenate(each) for each in zip(*tables, strict=True))
    report("sweeps right and claimed", 100 * (whole[:, 0] * whole[:, 1]).mean(), "%", at_least=98)
    report("cropped sweeps right and claimed", 100 * (part[:, 0] * part[:, 1]).mean(), "%", at_least=85)
    report("wrong claims among those", sum((each[:, 0] > each[:, 1]).sum() for each in (whole, part)), "")
    report(f"foreign sweeps claimed, of {len(foreign)}", foreign[:, 0].sum(), "", under=1)
    report("a query, median", np.median(whole[:, 2]) / easy, "easy pairs", under=1.5)
    report("a refusal, median", np.median(foreign[:, 2]) / easy, "easy pairs", under=10)
    report("  and the slowest", foreign[:, 2].max() / easy, "easy pairs")


def growth():
    towns, times = Towns(Towns.Config(spacing=10)), []
    streets = [list(towns.sweeps(1, street, False)) for street in range(67)]
    later = [view for street in (1, 3, 5) for view in towns.sweeps(1, street, True)]
    for kind in "merged", "keyframes":
        for count in 7, 67:
            views = [view for street in streets[:count] for view in street]
            given = (
                [np.concatenate([merged(x) for x in streets[:count]])] if kind == "merged" else zip(*views, strict=True)
            )
            start = time.perf_counter()
            area = desc3d.Map(*given)
            name = f"{0.15 * count:.0f} km, {kind}"
            report(f"{name}: preparing", time.perf_counter() - start, "s", under=300)
            with TemporaryDirectory() as folder:
                area.save(path := Path(folder, "town.map"))
                del area, given
                report("  file", path.stat().st_size / 1e6, "MB")
                report("  opening", seconds(lambda path=path: desc3d.Map.load(path), 3), "s", under=1)
                rows = located(desc3d.Map.load(path), later)
            report("  sweeps right and claimed", 100 * (rows[:, 0] * rows[:, 1]).mean(), "%", at_least=98)
            report("  a query, median", np.median(rows[:, 2]), "s")
            times.append(np.median(rows[:, 2]))
        report("a query in the larger map, beside the smaller", times[-1] / times[-2], "x", under=2)
    report("peak memory, with the sweeps", peak_memory(), "GB", under=3)


if __name__ == "__main__":
    for section in sections:
        {"trips": trips, "growth": growth}[section]()
    finish()
