"""What `register` gains from `initial`, `up`, `scale` and `budget`, and how it does on 2D scans.

python benchmarks/priors.py DATA [SECTION ...] [--every N] [--verbose]

DATA holds scans/validation, airborne and cases. --every N takes each Nth pair. Times are the process's own.
"""

import argparse
import time
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import desc3d
from breadth_cases import labelled, near, table, unrelated
from desc3d.datasets import open_dataset
from desc3d.geometry import inverse, make_pose, move, random_rotation, scale_of
from exact_cases import planar_pairs, spacing
from timing import finish, report


def timed(source, target, clock=time.process_time, **arguments):
    start = clock()
    result = desc3d.register(source, target, model, **arguments)
    return result, clock() - start


def pairs(low, high, dataset="scans/validation"):
    for case in labelled(open_dataset(options.data / dataset), low, high, options.every):
        yield case, np.random.default_rng(zlib.crc32(case.name.encode()))


def outcome(case, result, seconds, right=None):
    right = bool(case.is_right(result.transform) if right is None else right)
    if options.verbose and not (right and result.success):
        print(f"  {case.name}: right {right}, {result.status} {result.confidence:.2f}, {seconds:.2f} s", flush=True)
    return right, result.success, seconds


def summary(name, rows):
    right, claimed, seconds = map(np.array, zip(*rows, strict=True))
    print(
        f"{name}: {len(rows)} pairs, {right.sum()} right, {(right & claimed).sum()} of those claimed,"
        f" {(claimed & ~right).sum()} wrong claims; median {np.median(seconds):.2f} s, mean {seconds.mean():.2f} s"
    )
    return right & claimed, seconds


def perturbed(case, degrees, distance, rng):
    """The true pose, rotated about the source's centroid and shifted, by exactly so much."""
    centre, axis, way = case.source.points.mean(0), random_rotation(rng)[0], random_rotation(rng)[0]
    rotation = Rotation.from_rotvec(np.radians(degrees) * axis).as_matrix()
    return case.truth @ make_pose(rotation, centre - rotation @ centre + distance * way)


def cases():
    passed = []
    for row in table(options.data / "cases" / "cases.tsv"):
        if row["given"] or row["case"].startswith("planar"):
            source, target = (desc3d.read(options.data / "cases" / row[side]) for side in ("source", "target"))
            given = {"initial": {"initial": np.eye(4)}, "scale": {"scale": True}, "": {}}[row["given"]]
            result, truth = timed(source, target, **given)[0], np.loadtxt(options.data / "cases" / row["truth"])
            limits = float(row["degrees"]), float(row["distance"])
            passed.append(result.success and near(truth, source.points, *limits, result.transform))
            print(f"  {row['case']}: {result.status}, {'passed' if passed[-1] else 'FAILED'}")
    report("rows that give an option, or are planar", sum(passed), "", at_least=len(passed))


def guess():
    rows = []
    for case, rng in pairs(0, 0.3):
        initial = perturbed(case, 10, 10 * spacing(case.target.points), rng)
        rows.append(outcome(case, *timed(case.source, case.target, initial=initial)))
    report("  right and claimed", 100 * summary("10 degrees and 10 spacings off", rows)[0].mean(), "%", at_least=97)


def good_guess():
    rows, ratios = [], []
    for case, rng in pairs(0.3, 1.1):
        initial = perturbed(case, 2, 2 * spacing(case.target.points), rng)
        rows.append(outcome(case, *timed(case.source, case.target, initial=initial)))
        ratios.append(timed(case.source, case.target)[1] / rows[-1][2])
    summary("2 degrees and 2 spacings off", rows)
    report("  median speed, beside no guess", np.median(ratios), "x", at_least=2)


def wrong_guess():
    rows = []
    for case, rng in [*pairs(0, 0.3), *pairs(0.3, 1.1)]:
        # A turn about a principal axis keeps floors on floors, as a wrong heading does.
        points = case.source.points
        axis, centre = np.linalg.eigh(np.cov(points.T))[1][:, 0], points.mean(0)
        rotation = Rotation.from_rotvec(rng.uniform(1, 2 * np.pi - 1) * axis).as_matrix()
        initial = case.truth @ make_pose(rotation, centre - rotation @ centre)
        result, seconds = timed(case.source, case.target, initial=initial)
        rows.append((False, result.success, seconds))
        if options.verbose and result.success:
            print(f"  {case.name}: claimed at {result.confidence:.2f}, held {result.held}, {seconds:.2f} s", flush=True)
    summary("over 57 degrees off", rows)


def up():
    rows = {"without up": [], "with up": []}
    for case, rng in [*pairs(0, 1.1), *pairs(0, 1.1, "airborne/als-terrain"), *pairs(0, 1.1, "airborne/als-forest")]:
        # The scene's up is the target's flattest axis. Each scan is then tilted by 2 degrees, at any heading.
        level = make_pose(np.linalg.eigh(np.cov(case.target.points.T))[1].T[[1, 2, 0]])
        level[0] *= np.linalg.det(level)
        one, other = (
            make_pose(Rotation.from_euler("zxz", rng.uniform([0, 2, 0], [360, 2, 360]), degrees=True).as_matrix()) @ own
            for own in (level @ case.truth, level)
        )
        source, target = move(case.source.points, one), move(case.target.points, other)
        for name, axis in zip(rows, (None, "z"), strict=True):
            result, seconds = timed(source, target, up=axis)
            right = case.is_right(inverse(other) @ result.transform @ one)
            rows[name].append(outcome(replace(case, name=f"{case.name} {name}"), result, seconds, right))
    (before, slow), (after, quick) = (summary(*each) for each in rows.items())
    report("  failures that are gone", 100 * (1 - (~after).sum() / (~before).sum()), "%", at_least=50)
    report("  mean time, beside none", quick.mean() / slow.mean(), "x", under=1)


def scaled_pairs(name, chosen, cut=False):
    rows, easy = [], []
    for case, rng in chosen:
        points, factor = case.source.points, 10 ** rng.uniform(-3, 3)
        if cut:
            points = tenth(case, rng)
        change = make_pose(random_rotation(rng) / factor)
        result, seconds = timed(move(points, change), case.target, scale=True)
        pose = result.transform @ change
        rigid = make_pose(pose[:3, :3] / scale_of(pose))
        rigid[:3, 3] = move(points.mean(0), pose) - move(points.mean(0), rigid)
        right = abs(result.scale / factor - 1) < (0.03 if cut else 0.01) and case.is_right(rigid)
        rows.append(outcome(replace(case, name=f"{case.name} x{result.scale / factor:.3f}"), result, seconds, right))
        if len(easy) < 30:
            easy.append(timed(case.source, case.target)[1])
    passed, seconds = summary(name, rows)
    return 100 * passed.mean(), np.median(seconds) / np.median(easy)


def tenth(case, rng):
    """Around a shared point, the part of the source that has a tenth of the target's area."""
    points, size = case.source.points, 4 * spacing(case.target.points)
    shared = points[KDTree(case.target.points).query(move(points, case.truth))[0] < size]
    order = np.argsort(np.linalg.norm(points - shared[rng.integers(len(shared))], axis=1))
    firsts = np.sort(np.unique(points[order] // size, axis=0, return_index=True)[1])
    return points[order[: firsts[min(len(np.unique(case.target.points // size, axis=0)) // 10, len(firsts) - 1)]]]


def scale():
    share, times = scaled_pairs("any scale", pairs(0.3, 1.1))
    report("  right, claimed and within 1%", share, "%", at_least=95)
    report("  median time, in easy pairs", times, "x", under=5)


def scale_of_a_part():
    share, times = scaled_pairs("any scale, a tenth of the area", pairs(0.3, 1.1), cut=True)
    report("  right, claimed and within 3%", share, "%")
    report("  median time, in easy pairs", times, "x")


def scale_of_strangers():
    rows = [outcome(case, *timed(case.source, case.target, scale=True)) for case in unrelated(40 // options.every)]
    summary("unrelated rooms at any scale", rows)


def budget():
    chosen = [case for case, _ in [*pairs(0, 0.3), *pairs(0.3, 1.1)]]
    for seconds in 0.1, 0.25, 1.0:
        run = partial(timed, clock=time.perf_counter, budget=seconds)
        times = summary(f"in {seconds} s", [outcome(case, *run(case.source, case.target)) for case in chosen])[1]
        report("  the longest, beside the budget", times.max() / seconds, "x", under=1.2)


def planar():
    rows = []
    for case in planar_pairs(200 // options.every):
        result, seconds = timed(case.source[:, :2], case.target[:, :2])
        rows.append(outcome(case, result, seconds, case.error(result.transform) < 0.1))
    report("  right and claimed", 100 * summary("2D scans above 50% overlap", rows)[0].mean(), "%", at_least=90)


SECTIONS = cases, guess, good_guess, wrong_guess, up, scale, scale_of_a_part, scale_of_strangers, budget, planar
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("sections", nargs="*", choices=[section.__name__ for section in SECTIONS])
parser.add_argument("--every", type=int, default=1)
parser.add_argument("--verbose", action="store_true")
options, model = parser.parse_args(), desc3d.compose("default")
warm = open_dataset(None)[19]
timed(warm.cloud(0), warm.cloud(1).subset(np.arange(3000)))
for section in SECTIONS:
    if section.__name__ in options.sections or not options.sections:
        section()
finish()
