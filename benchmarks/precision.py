"""The precision of `register` beside small_gicp's GICP, whether `uncertainty` covers its error, and colour.

python benchmarks/precision.py DATA [gicp] [uncertainty] [colour] [large]

DATA holds cases and scans/validation. GICP starts from our result, on all points, with as many threads.
"""

import argparse
import time
from itertools import chain
from pathlib import Path

import numpy as np
import torch

import desc3d
import exact_cases as cases
from timing import finish, report, seconds


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def with_gicp(case, start):
    import small_gicp

    threads, spacing = torch.get_num_threads(), cases.spacing(case.target)
    target, source = small_gicp.PointCloud(case.target), small_gicp.PointCloud(case.source)
    tree = small_gicp.KdTree(target, num_threads=threads)
    small_gicp.estimate_covariances(target, tree, num_threads=threads)
    small_gicp.estimate_covariances(source, num_threads=threads)
    limits = {
        "max_correspondence_distance": 3 * spacing,
        "translation_epsilon": spacing / 1000,
        "rotation_epsilon": 1e-6,
    }
    return small_gicp.align(target, source, tree, start, num_threads=threads, **limits).T_target_source


def gicp():
    sets = {"real halves": cases.real_halves(options.data), "simulated halves": cases.simulated_halves(100)}
    for name, chosen in (sets | {"simulated stations": cases.simulated_stations(100)}).items():
        rows = []
        for case in chosen:
            result, ours = timed(lambda case=case: desc3d.register(case.source, case.target, model))
            pose, theirs = timed(lambda case=case, result=result: with_gicp(case, result.transform))
            errors = np.array([case.error(result.transform), case.error(pose)]) / cases.spacing(case.target)
            print(f"  {case.name}: {len(case.source)} points; {errors.round(4)} spacings; {ours:.2f}, {theirs:.2f} s")
            rows.append((errors[0] / errors[1], theirs / ours))
        ratios = np.exp(np.log(rows).mean(0))
        report(f"{name}: error beside GICP's, geometric mean", ratios[0], "x", under=1.0)
        report(f"{name}: the whole call, beside GICP alone", ratios[1], "x", at_least=2)


def uncertainty():
    views = (case for name in ("worlds", "sites") for case in cases.sparse_views(name, 70, 100))
    sets = {
        "sparse halves": cases.sparse_halves(options.data, 1),
        "dense halves and stations": chain(cases.real_halves(options.data), cases.simulated_stations(200)),
        # Simulated rooms and objects are warped, as fused scans are, so no rigid pose of theirs is exact.
        "sparse views": (case for case in views if case.name.split()[0] not in ("room", "map", "moved", "object")),
    }
    everything = []
    for name, chosen in sets.items():
        results = ((case, desc3d.register(case.source, case.target, model, initial=case.truth)) for case in chosen)
        ratios = [case.error(result.transform) / result.uncertainty for case, result in results if result.success]
        print(f"  {name}: {len(ratios)} pairs, {np.sum(np.array(ratios) < 3)} within 3, median {np.median(ratios):.2f}")
        everything += ratios
    report("errors within 3 uncertainties", 100 * np.mean(np.array(everything) < 3), "%", at_least=95)
    report("the median error, in uncertainties", np.median(everything), "x", at_least=0.333)


def with_open3d(source, target):
    """Its tutorial's schedule."""
    import open3d

    steps, pose = open3d.pipelines.registration, np.eye(4)
    for voxel, iterations in (0.04, 50), (0.02, 30), (0.01, 14):
        clouds = [cloud.voxel_down_sample(voxel) for cloud in (source, target)]
        for cloud in clouds:
            cloud.estimate_normals(open3d.geometry.KDTreeSearchParamHybrid(2 * voxel, 30))
        estimation, criteria = (
            steps.TransformationEstimationForColoredICP(),
            steps.ICPConvergenceCriteria(1e-6, 1e-6, iterations),
        )
        pose = steps.registration_colored_icp(*clouds, voxel, pose, estimation, criteria).transformation
    return pose


def colour():
    import open3d

    folder = options.data / "cases" / "wall"
    for name, truth in ("main", "clean"), ("noise-5mm", "noisy"):
        paths = [folder / f"{name}-{side}.ply" for side in ("source", "target")]
        ours, theirs = list(map(desc3d.read, paths)), list(map(open3d.io.read_point_cloud, paths))
        case = cases.Exact(name, ours[0].points, ours[1].points, np.loadtxt(folder / f"{truth}.truth.txt"))
        calls = (
            lambda ours=ours: desc3d.register(*ours, model, initial=np.eye(4)).transform,
            lambda theirs=theirs: with_open3d(*theirs),
        )
        report(f"wall, {truth}: error", 1e3 * case.error(calls[0]()), "mm", under=1)
        report("  Open3D's coloured ICP", 1e3 * case.error(calls[1]()), "mm")
        report("  speed beside it", seconds(calls[1]) / seconds(calls[0]), "x", at_least=2)


def large():
    (source, one), (target, other) = cases.stations(300, 1.06e7, 0.001)
    case = cases.Exact("large", source, target, np.linalg.inv(other) @ one)
    with Path("/proc/self/clear_refs").open("w") as file:  # simulating took more memory than registering does
        file.write("5")
    result, duration = timed(lambda: desc3d.register(source, target, model))
    report(f"{len(source):,} and {len(target):,} points", duration, "s", under=10)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    report("  peak memory", int(peak.split()[1]) * 1024 / 1e9, "GB", under=3)
    report("  error", 1e6 * case.error(result.transform), "micrometres")


SECTIONS = gicp, uncertainty, colour, large
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("sections", nargs="*", choices=[section.__name__ for section in SECTIONS])
options, model = parser.parse_args(), desc3d.compose("default")
warm = next(cases.real_halves(options.data))
desc3d.register(warm.source, warm.target, model)
for section in SECTIONS:
    if section.__name__ in options.sections or not options.sections:
        section()
finish()
