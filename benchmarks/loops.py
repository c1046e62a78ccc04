"""Loop closures beside MapClosures and Scan Context: python benchmarks/loops.py SEQUENCE [PYTHON]

SEQUENCE is a folder of keyframes with a poses.txt. PYTHON has `pip install map-closures`, and is by default this one.
Each keyframe is looked up among those well behind it, as in `desc evaluate`. desc3d's claims count as they are, while
a peer gets the threshold that leaves it no false one. MapClosures is allowed three times the error, since it ends
without ICP. Scan Context gives no pose, so its place need only be within twice the distance of a revisit.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import desc3d
from desc3d.datasets import open_dataset
from desc3d.evaluation.loops import mean_error, protocol, queries
from desc3d.geometry import inverse, move
from timing import finish, report

scene, python = open_dataset(sys.argv[1])[0], sys.argv[2] if len(sys.argv) > 2 else sys.executable
clouds, poses = [scene.cloud(number).points for number in scene.poses], list(scene.poses.values())
behind, revisits, allowed = protocol(scene)


def map_closures(window):
    """Its recall and seconds a keyframe, on local maps of so many keyframes, joined by their true poses."""
    local = [
        np.concatenate(
            [move(clouds[n], inverse(poses[row]) @ poses[n]) for n in range(max(row - window + 1, 0), row + 1)]
        )
        for row in range(len(clouds))
    ]
    with TemporaryDirectory() as folder:
        np.savez(given := Path(folder, "maps.npz"), *local)
        script, out = Path(__file__).with_name("map_closures_script.py"), Path(folder, "closures.npz")
        subprocess.run([python, "-I", script, given, out], check=True)
        with np.load(out) as file:
            closures, seconds = file["closures"], float(file["seconds"])
    best = {}
    for earlier, row, inliers, *pose in closures[np.argsort(closures[:, 2])]:
        if (earlier := int(earlier)) < behind[row := int(row)]:
            located = poses[earlier] @ inverse(np.reshape(pose, (4, 4)))
            best[row] = inliers, mean_error(clouds[row], located, poses[row]) < 3 * allowed
    return recall_of(best), seconds


def scan_context():
    """Kim and Kim 2018, in NumPy: the greatest height in 20 rings by 60 sectors, and 10 candidates by the ring key."""
    images, best, start = [], {}, time.perf_counter()
    shifts = (np.arange(60) + np.arange(60)[:, None]) % 60
    for row, (x, y, z) in enumerate(cloud.T for cloud in clouds):
        image = np.zeros((20, 60))
        cells = np.minimum(np.hypot(x, y) / 4, 19).astype(int), (np.arctan2(y, x) / np.pi * 30 % 60).astype(int) % 60
        np.maximum.at(image, cells, z + 2)
        images.append((image.mean(1), image / np.linalg.norm(image, axis=0).clip(1e-9)))
        keys = np.array([key for key, _ in images[: behind[row]]]).reshape(-1, 20)
        for earlier in np.argsort(np.linalg.norm(keys - images[row][0], axis=1))[:10]:
            cosines = (images[row][1].T @ images[earlier][1])[np.arange(60), shifts]
            is_near = np.linalg.norm((poses[row] - poses[earlier])[:3, 3]) < 15 * allowed
            best[row] = max(best.get(row, (0,)), ((cosines.sum(1) / (cosines > 0).sum(1).clip(1)).max(), is_near))
    return recall_of(best), (time.perf_counter() - start) / len(clouds)


def recall_of(best):
    """Of each keyframe's best score, and whether it is right."""
    least = max((score for score, is_right in best.values() if not is_right), default=0)
    return 100 * sum(score > least and revisits[row] for row, (score, _) in best.items()) / revisits.sum()


pipeline = desc3d.compose("default")
desc3d.register(clouds[1], desc3d.Map(clouds[:1], poses[:1]))
start = time.perf_counter()
done = list(queries(pipeline, scene, None, None))
each = (time.perf_counter() - start) / len(done)
recall = 100 * sum(own.is_revisit and own.is_claimed and own.is_right for own in done) / revisits.sum()
print(f"{len(done)} keyframes, {revisits.sum()} revisits")
peers = {f"MapClosures on {n} keyframes": map_closures(n) for n in (1, 10, 25)} | {"Scan Context": scan_context()}
for name, (own, seconds) in peers.items():
    report(f"{name}: recall", own, "%")
    report("  a keyframe", seconds, "s")
best, seconds = max(peers.values())
report("desc3d: false closures", sum(own.is_claimed and not own.is_right for own in done), "", under=1)
report("  recall", recall, "%", at_least=round(best + 0.1, 1))
report("  a keyframe, added and looked up", each, "s")
report("  speed-up on the peer with the best recall", seconds / each, "x", at_least=2)
finish()
