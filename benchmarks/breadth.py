"""Whether `register`'s verdict can be trusted on many kinds of scan, with no option.

    python benchmarks/breadth.py DATA [SET ...] [--pipeline default] [--log FILE]

DATA holds scans/validation, airborne, objects and cases. With --log, outcomes are appended to that file, and those that
it holds are not run again, so several processes can share the sets.
"""

import argparse
import json
import time
import zlib
from pathlib import Path

import numpy as np

import desc3d
from breadth_cases import sets
from timing import finish, report

# For each set: the least recall, and the least share of right poses that are claimed, in percent.
TARGETS = {"validation-high": (98, None), "validation-low": (90, 92)}
RIGHT_AND_CLAIMED = {"terrain": 11, "forest": 7}
BINS = (0, 0.1, 0.3, 0.5, 0.8, 0.95, 1.001)


def run(name, case, pipeline):
    case = case.rotated(np.random.default_rng(zlib.crc32(case.name.encode())))
    start = time.process_time()
    result = desc3d.register(case.source, case.target, pipeline)
    seconds, right = time.process_time() - start, bool(case.is_right(result.transform))
    listed = right or any(case.is_right(each.transform) for each in result.alternatives)
    passed = {
        "success": right and result.success,
        "among": right if result.success else listed,
        "declined": not result.success,
    }.get(case.expect, result.status == case.expect)
    own = {"set": name, "case": case.name, "right": right, "passed": passed, "seconds": seconds}
    return own | {"claimed": result.success, "confidence": result.confidence, "status": result.status}


def summarise(name, rows):
    right, claimed, passed = (np.array([row[key] for row in rows]) for key in ("right", "claimed", "passed"))
    seconds, wrong = [row["seconds"] for row in rows], int((claimed & ~right).sum())
    print(
        f"{name}: {len(rows)} pairs, {right.sum()} right, {(right & claimed).sum()} of those claimed, {wrong} wrong"
        f" claims, {passed.sum()} as expected; median {np.median(seconds):.2f} s, mean {np.mean(seconds):.2f} s"
    )
    if name in TARGETS:
        report("  recall", 100 * right.mean(), "%", at_least=TARGETS[name][0])
        report("  right poses claimed", 100 * claimed[right].mean(), "%", at_least=TARGETS[name][1])
    if name in RIGHT_AND_CLAIMED:
        report("  right and claimed", (right & claimed).sum(), "", at_least=RIGHT_AND_CLAIMED[name])
    if name == "cases":
        report("  as expected", passed.sum(), "", at_least=20)
    if name.startswith(("cases", "unrelated", "mirrored", "scaled", "symmetric", "repeating", "one-", "other-")):
        report("  wrong claims", wrong, "", under=1)


def reliability(name, rows):
    """For each bin of confidence, the right poses among all."""
    bins, right = np.digitize([row["confidence"] for row in rows], BINS) - 1, np.array([row["right"] for row in rows])
    print(
        f"{name:<16}" + "".join(f"{f'{right[bins == n].sum()}/{(bins == n).sum()}':>10}" for n in range(len(BINS) - 1))
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("names", nargs="*", metavar="SET")
parser.add_argument("--pipeline", default="default")
parser.add_argument("--log", type=Path)
options = parser.parse_args()
model, cases = desc3d.compose(options.pipeline), sets(options.data)
logged = map(json.loads, options.log.read_text().splitlines()) if options.log and options.log.exists() else ()
known, outcomes = {(row["set"], row["case"]): row for row in logged}, {}
for name in options.names or cases:
    outcomes[name] = []
    for case in cases[name]():
        outcomes[name].append(known.get((name, case.name)) or run(name, case, model))
        if options.log and (name, case.name) not in known:
            with options.log.open("a") as log:
                print(json.dumps(outcomes[name][-1]), file=log)
    summarise(name, outcomes[name])
print(f"{'confidence from':<16}" + "".join(f"{low:>10}" for low in BINS[:-1]))
for name, rows in outcomes.items():
    reliability(name, rows)
finish()
