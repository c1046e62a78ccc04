"""The pairs of `breadth.py`, each with a test of whether a pose is right. Scans are rotated at random."""

import csv
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.metrics import pose_is_right
from desc3d.geometry import inverse, make_pose, move, pick_radius, pose_error, random_rotation, scale_of
from machined_cases import CHIRAL, KEYED, OTHER_CHIRAL, OTHER_SYMMETRIC, SYMMETRIC, scans_of
from periodic_cases import stretches, wheels

MIRROR = np.diag([-1.0, 1, 1, 1])


@dataclass
class Case:
    """`expect` is "success", "among" (or declined with the right pose listed), "declined", or a status."""

    name: str
    source: desc3d.Cloud
    target: desc3d.Cloud
    is_right: object = lambda pose: False
    expect: str = "success"
    truth: np.ndarray | None = None

    def rotated(self, rng):
        one, other = (make_pose(random_rotation(rng)) for _ in range(2))
        source, target = (
            replace(cloud, normals=None, viewpoint=None).moved(pose)
            for cloud, pose in ((self.source, one), (self.target, other))
        )
        return Case(self.name, source, target, lambda pose: self.is_right(inverse(other) @ pose @ one), self.expect)


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def near(truth, points, degrees, distance, pose):
    gaps = move(points[::10], pose) - move(points[::10], truth)
    rigid = [make_pose(each[:3, :3] / scale_of(each)) for each in (pose, truth)]
    return pose_error(*rigid, points[0])[0] < degrees and np.sqrt(np.square(gaps).sum(1).mean()) < distance


def labelled(dataset, low=0.0, high=1.0, every=1):
    """Right is as for `desc evaluate`."""
    for scene in (dataset[index] for index in range(len(dataset))):
        for pair in [pair for pair in scene.pairs if low <= (pair.overlap or 0) < high][::every]:
            source, target = scene.cloud(pair.source), scene.cloud(pair.target)
            test = partial(pose_is_right, pair=pair, source=source.points)
            yield Case(f"{scene.name} {pair.source} {pair.target}", source, target, test, truth=pair.pose)


def generated(name, count):
    """Scenes whose number ends in 9, which the stages are not trained on."""
    dataset = open_dataset(name)
    for scene in (dataset[9 + 10 * number] for number in range(count)):
        source, target = scene.cloud(1), scene.cloud(0)
        radius = min(pick_radius([source]), pick_radius([target]))
        tests = [partial(near, pair.pose, source.points, 5, radius) for pair in scene.pairs]
        yield Case(scene.name, source, target, lambda pose, tests=tests: any(test(pose) for test in tests))


def unrelated(count):
    rooms = open_dataset("simulated")
    for number in range(count):
        yield Case(f"rooms {number}", *(rooms[first + 20 * number].cloud(0) for first in (9, 19)), expect="declined")


def disjoint(dataset, share=1.0):
    """Tiles that lie apart, one cut to this share. Those of one survey are cut alike, so their edges match."""
    scene = dataset[0]
    linked = {(pair.source, pair.target) for pair in scene.pairs}
    edges = np.array(list(linked)).T
    places = connected_components(coo_array((np.ones(len(linked)), edges), (max(scene.scans) + 1,) * 2))[1]
    for one, other in product(np.unique(edges[0]), np.unique(edges[1])):
        if places[one] != places[other] and (one + other) % 2:
            source, target = (each - each.mean(0) for each in (scene.cloud(n).points for n in (one, other)))
            ranges = np.linalg.norm(source[:, :2], axis=1)
            clouds = desc3d.Cloud(source[ranges <= np.quantile(ranges, share)]), desc3d.Cloud(target)
            yield Case(f"{scene.name} {one} {other}", *clouds, expect="declined")


def altered(cases, changes, expect):
    for number, case in enumerate(cases):
        change = changes[number % len(changes)]
        source = desc3d.Cloud(move(case.source.points, change))
        yield Case(f"{case.name} x{change[0, 0]:g}", source, case.target, expect=expect)


def in_place(pairs, expect):
    """Of named pairs whose truth is the identity."""
    for name, source, target in pairs:
        size = np.ptp(source.points, axis=0).max()
        yield Case(name, source, target, partial(near, np.eye(4), source.points, 2, size / 100), expect)


def objects(folder):
    """Each model in each scene that holds it. Any instance is right, and a symmetric model in any equivalent pose."""

    def fits(points, rows, pose):
        for row in rows:
            truth, size = np.array(list(row.values())[5:], float).reshape(3, 4), float(row["diameter"])
            there, here = move(points, truth), move(points[::10], pose)
            if np.linalg.norm(here - there[::10], axis=1).mean() < size / 10:
                return True
            if row["symmetric"] == "1" and KDTree(there).query(here)[0].mean() < size / 20:
                return True
        return False

    for own in sorted(path.parent for path in folder.glob("*/truth.tsv")):
        instances = defaultdict(list)
        for row in table(own / "truth.tsv"):
            instances[row["model"], row["scene"]].append(row)
        for (model, scene), rows in instances.items():
            source, target = desc3d.read(own / "models" / f"{model}.ply"), desc3d.read(own / "scenes" / f"{scene}.ply")
            expect = "among" if len(rows) > 1 or rows[0]["symmetric"] == "1" else "success"
            yield Case(f"{model} in {scene}", source, target, partial(fits, source.points, rows), expect)


def reported(folder):
    """The rows that need no option. Planar scans are left out."""
    for row in table(folder / "cases.tsv"):
        if not row["given"] and not row["case"].startswith("planar"):
            case = Case(row["case"], *(desc3d.read(folder / row[side]) for side in ("source", "target")))
            if row["expect"] in ("success", "among"):
                limits = float(row["degrees"]), float(row["distance"])
                case.is_right = partial(near, np.loadtxt(folder / row["truth"]), case.source.points, *limits)
            yield replace(case, expect=row["expect"])


def sets(data):
    """By name, a function that yields the cases."""
    validation = partial(labelled, open_dataset(data / "scans" / "validation"))
    scalings = [np.diag([factor] * 3 + [1]) for factor in (0.95, 1.05, 0.9, 1.25, 0.7, 1000, 1 / 25.4, 3.28)]
    return {
        "validation-high": partial(validation, 0.3, 1.1),
        "validation-low": partial(validation, 0, 0.3),
        "terrain": partial(labelled, open_dataset(data / "airborne" / "als-terrain")),
        "forest": partial(labelled, open_dataset(data / "airborne" / "als-forest")),
        "objects": partial(objects, data / "objects"),
        "cases": partial(reported, data / "cases"),
        "mirrored": lambda: altered(validation(0.3, 1.1), [MIRROR], "mirrored"),
        "mirrored-low": lambda: altered(validation(0, 0.3), [MIRROR], "declined"),
        "scaled": lambda: altered(validation(0.3, 1.1, 3), scalings, "scale"),
        "scaled-5%": lambda: altered(validation(0, 1.1), scalings[:2], "scale"),
        "unrelated": partial(unrelated, 200),
        "unrelated-forest": partial(disjoint, open_dataset(data / "airborne" / "als-forest")),
        "unrelated-plots": partial(disjoint, open_dataset(data / "airborne" / "als-forest"), 0.1),
        "symmetric": lambda: in_place(wheels([0]), "ambiguous"),
        "repeating": lambda: in_place(stretches(0), "ambiguous"),
        "one-bump": lambda: in_place(stretches(0.04), "success"),
        "one-boss": lambda: in_place(wheels([0.08, 0.12, 0.2]), "success"),
        "scaled-symmetric": lambda: altered(in_place(wheels([0]), "scale"), scalings, "scale"),
        "one-feature": lambda: in_place(scans_of(CHIRAL | KEYED), "success"),
        "symmetric-machined": lambda: in_place(scans_of(SYMMETRIC), "ambiguous"),
        "mirrored-machined": lambda: altered(in_place(scans_of(CHIRAL), "mirrored"), [MIRROR], "mirrored"),
        "other-one-feature": lambda: in_place(scans_of(OTHER_CHIRAL, rough=True), "success"),
        "other-symmetric": lambda: in_place(scans_of(OTHER_SYMMETRIC, rough=True), "ambiguous"),
        "other-mirrored": lambda: altered(
            in_place(scans_of(OTHER_CHIRAL, rough=True), "mirrored"), [MIRROR], "mirrored"
        ),
        "sites": partial(generated, "sites", 66),
        "parts": partial(generated, "parts", 63),
    }
