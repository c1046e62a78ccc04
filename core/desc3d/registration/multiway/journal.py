"""The pairs that a run has aligned so far, kept so that an interrupted one resumes."""

import json
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from desc3d.interfaces import Status
from desc3d.registration.estimate import Estimate

# The source, the target, how many levels were tried, and whether the result was diagnosed.
Key = tuple[int, int, int | None, bool]

# The journal of a run that was never taken up again is deleted after this many seconds.
_KEPT = 30 * 24 * 3600


class Journal:
    """A line for each pair, in the user's cache. Without a `name`, or if that cannot be written, nothing is kept."""

    def __init__(self, name: str | None = None, rank: int = 0) -> None:
        self.known: dict[Key, Estimate] = {}
        self._folder, self._name, self._lock = user_cache_path("desc3d") / "register", name, threading.Lock()
        self._file = self._folder / f"{name}-{rank}.jsonl"
        with suppress(OSError):
            for path in self._folder.glob("*.jsonl") if name else ():
                if path.name.startswith(f"{name}-"):
                    self._read(path)
                elif path.stat().st_mtime < time.time() - _KEPT:
                    path.unlink()

    def add(self, key: Key, estimate: Estimate) -> None:
        pose = None if estimate.pose is None else estimate.pose.tolist()
        with self._lock, suppress(OSError):
            if self._name:
                self._folder.mkdir(parents=True, exist_ok=True)
                with self._file.open("a") as file:  # a line that was cut short must not spoil the next
                    file.write("\n" + json.dumps([key, pose, estimate.confidence, estimate.status]))

    def delete(self) -> None:
        with suppress(OSError):
            for path in self._folder.glob(f"{self._name}-*.jsonl"):
                path.unlink()

    def _read(self, path: Path) -> None:
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                key, pose, confidence, status = json.loads(line)
                self.known[tuple(key)] = Estimate(pose and np.array(pose), confidence, Status(status), "", None)
