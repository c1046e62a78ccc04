"""Descriptors and outcomes kept between runs, under a digest of everything that they depend on."""

import json
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from desc3d.errors import InputError
from desc3d.evaluation.metrics import Outcome
from desc3d.features import Features

# The descriptors of three pipelines on all of 3DMatch fit.
MOST_FEATURE_BYTES, MOST_OUTCOME_BYTES = 10**10, 2 * 10**8


class Store:
    """Past its limits, it drops the features that were used longest ago, and the oldest outcomes."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or user_cache_path("desc3d") / "evaluate"
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._outcomes = sqlite3.connect(self.folder / "outcomes.sqlite", timeout=60, isolation_level=None)
            self._outcomes.execute("CREATE TABLE IF NOT EXISTS outcomes (key TEXT PRIMARY KEY, outcome TEXT)")
            self._outcomes.execute("CREATE TABLE IF NOT EXISTS times (key TEXT PRIMARY KEY, seconds REAL)")
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot use the cache in {self.folder} ({error}). It is safe to delete.") from error
        self._room = self._prune_features()

    def close(self) -> None:
        with closing(self._outcomes), suppress(sqlite3.OperationalError):  # another process may hold it
            self._outcomes.execute(
                "DELETE FROM outcomes WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, SUM(LENGTH(outcome) + 100)"
                " OVER (ORDER BY rowid DESC) AS size FROM outcomes) WHERE size > ?)",
                [MOST_OUTCOME_BYTES],
            )

    def _prune_features(self) -> int:
        """Returns the bytes that may still be added. The folder may be the user's, so only recorded files count."""
        files = []
        for (key,) in self._outcomes.execute("SELECT key FROM times").fetchall():
            with suppress(OSError):
                found = (self.folder / f"{key}.npz").stat()
                files.append((found.st_mtime_ns, found.st_size, key))
        size = sum(own for _, own, _ in files)
        limit = 0.9 * MOST_FEATURE_BYTES if size > MOST_FEATURE_BYTES else size  # so as not to prune for each new file
        for _, own, key in sorted(files):
            if size > limit:
                (self.folder / f"{key}.npz").unlink(missing_ok=True)
                self._outcomes.execute("DELETE FROM times WHERE key = ?", [key])
                size -= own
        return MOST_FEATURE_BYTES - size

    def features(self, key: str, make: Callable[[], Features]) -> tuple[Features, float]:
        """The features, and the seconds that it took to make them."""
        path = self.folder / f"{key}.npz"
        if row := self._outcomes.execute("SELECT seconds FROM times WHERE key = ?", [key]).fetchone():
            with suppress(InputError, OSError):
                os.utime(path)
                return Features.load(path), row[0]
        start = time.perf_counter()
        features, seconds = make(), time.perf_counter() - start
        features.save(path, replace=True)
        self._outcomes.execute("REPLACE INTO times VALUES (?, ?)", [key, seconds])
        with suppress(FileNotFoundError):  # another process may have pruned it
            self._room -= path.stat().st_size
        if self._room < 0:
            self._room = self._prune_features()
        return features, seconds

    def outcome(self, key: str, make: Callable[[], Outcome]) -> Outcome:
        return Outcome(**self.kept(key, lambda: asdict(make())))

    def kept(self, key: str, make: Callable[[], Any]) -> Any:
        """What `make` gives, as it comes back from JSON. Arrays become lists."""
        if not (row := self._outcomes.execute("SELECT outcome FROM outcomes WHERE key = ?", [key]).fetchone()):
            row = [json.dumps(make(), default=np.ndarray.tolist)]
            self._outcomes.execute("REPLACE INTO outcomes VALUES (?, ?)", [key, *row])
        return json.loads(row[0])
