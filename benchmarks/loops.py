"""Loop closures beside MapClosures: python benchmarks/loops.py SEQUENCE [PYTHON]

SEQUENCE is a folder of keyframes with a poses.txt. PYTHON has `pip install map-closures`, and is by default this one.
Each keyframe is looked up among those well behind it, as in `desc evaluate`. desc3d's claims count as they are, while
the peer gets the threshold that leaves it no false one, and three times the error, since it ends without ICP.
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


def peer(window):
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
    least = max((inliers for inliers, is_right in best.values() if not is_right), default=0)
    return 100 * sum(inliers > least and revisits[row] for row, (inliers, _) in best.items()) / revisits.sum(), seconds


pipeline = desc3d.compose("default")
desc3d.register(clouds[1], desc3d.Map(clouds[:1], poses[:1]))
start = time.perf_counter()
done = list(queries(pipeline, scene, None, None))
each = (time.perf_counter() - start) / len(done)
recall = 100 * sum(own.is_revisit and own.is_claimed and own.is_right for own in done) / revisits.sum()
print(f"{len(done)} keyframes, {revisits.sum()} revisits")
peers = {window: peer(window) for window in (1, 10, 25)}
for window, (own, seconds) in peers.items():
    report(f"MapClosures on {window} keyframes: recall", own, "%")
    report("  a keyframe", seconds, "s")
best, seconds = max(peers.values())
report("desc3d: false closures", sum(own.is_claimed and not own.is_right for own in done), "", under=1)
report("  recall", recall, "%", at_least=round(best + 0.1, 1))
report("  a keyframe, added and looked up", each, "s")
report("  speed-up on the peer's best setting", seconds / each, "x", at_least=2)
finish()
