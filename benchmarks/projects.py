"""Whether many scans are ever folded, how precise their joint poses are, and how the time grows.

python benchmarks/projects.py DATA [reported] [guessed] [simulated] [precision] [growth] [thousand] [--count 100]

DATA holds cases and scans.
"""

import argparse
import time
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

import desc3d
import project_cases as cases
from desc3d.geometry import inverse, move, pose_error
from timing import finish, peak_memory, report


def run(project):
    start = time.perf_counter()
    result = desc3d.register_many(project.scans, model)
    seconds, sizes = time.perf_counter() - start, np.bincount([scan.group for scan in result.scans]).tolist()
    print(f"  {project.name}: groups {sizes}, {project.misplaced(result)} misplaced, {seconds:.0f} s", flush=True)
    return result, seconds


def reported():
    scans = options.data / "scans"
    rooms = [cases.of_scene(next(scans.glob(f"3dmatch/*{name}*")))[:6] for name in ("kitchen", "studyroom")]
    projects = cases.street(options.data), rooms[0] + rooms[1], cases.of_scene(scans / "train" / "tum-fr3-cabinet")
    report("misplaced scans", sum(project.misplaced(run(project)[0]) for project in projects), "", under=1)


def guessed():
    files, truths = cases.lion(options.data)
    result = desc3d.register_many(files, model, initial="stored")
    report("the lion's scans that are aligned", sum(pose is not None for pose in result.transforms), "", at_least=6)
    for (source, target), given in sorted(truths.items()) if result.success else ():
        joint = inverse(result.transforms[target]) @ result.transforms[source]
        report(
            f"scans {source} and {target}, beside their given pose", pose_error(joint, given, np.zeros(3))[0], "degrees"
        )
    loop = truths[3, 0] @ inverse(truths[3, 1])
    report("the given poses round the loop 0, 1, 3", pose_error(loop, truths[1, 0], np.zeros(3))[0], "degrees")


def simulated():
    projects = map(cases.simulated, range(options.first, options.first + options.count))
    report("misplaced scans", sum(project.misplaced(run(project)[0]) for project in projects), "", under=1)


def errors(project, poses):
    """Of each scan but the first, as the RMS over its points."""
    truths = [inverse(project.poses[0]) @ pose for pose in project.poses]
    sides = list(zip(project.scans, poses, truths, strict=True))[1:]
    return np.array([np.sqrt(np.square(move(own, a) - move(own, b)).sum(1).mean()) for own, a, b in sides])


def precision():
    covered = []
    kinds = {
        "rings": [cases.tour(seed, 12, 0.5) for seed in range(500, 503)],
        "thin parts": [cases.turntable(seed, 0.25) for seed in range(3)],
        "corridors": [cases.corridor(seed, 10) for seed in range(3)],
        "strips of terrain": [cases.road(seed, 15) for seed in range(3)],
    }
    for name, projects in kinds.items():
        ratios = []
        for project in projects:
            result = run(project)[0]
            links = [desc3d.register(source, target, model) for target, source in pairwise(project.scans)]
            if result.success and all(link.success for link in links):
                chain = list(accumulate((link.transform for link in links), np.matmul, initial=np.eye(4)))
                joint, paired = errors(project, result.transforms), errors(project, chain)
                ratios.append([joint.max() / paired.max(), np.median(joint) / np.median(paired)])
                covered += list(joint / [scan.uncertainty for scan in result.scans[1:]])
        for what, ratio in zip(("worst", "median"), np.exp(np.log(ratios).mean(0)) if ratios else (), strict=False):
            report(f"{name}, {len(ratios)} projects: {what} error beside a chain's", ratio, "x", under=0.5)
    report("scans within 3 uncertainties", 100 * np.mean(np.array(covered) < 3), "%")
    report("the median error, in uncertainties", np.median(covered), "x")


def growth():
    street = cases.street(options.data)
    report("ten times the scans", run(street)[1] / run(street[:20])[1], "x", under=12)
    seeds = range(600, 608, 2)
    one = sum(run(cases.tour(seed, 12, 0.5))[1] for seed in seeds)
    two = sum(run(cases.tour(seed, 6, 0.5) + cases.tour(seed + 1, 6, 0.5))[1] for seed in seeds)
    report("two unconnected groups, beside one", two / one, "x", under=2)


def thousand():
    report("1000 scans", run(cases.road(0, 1000))[1], "s", under=600)
    report("peak memory", peak_memory(), "GB", under=4)


SECTIONS = reported, guessed, simulated, precision, growth, thousand
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("sections", nargs="*", choices=[section.__name__ for section in SECTIONS])
parser.add_argument("--count", type=int, default=100)
parser.add_argument("--first", type=int, default=400)
options, model = parser.parse_args(), desc3d.compose("default")
desc3d.register_many(cases.road(0, 3).scans, model)
for section in SECTIONS:
    if section.__name__ in options.sections or not options.sections:
        section()
finish()
