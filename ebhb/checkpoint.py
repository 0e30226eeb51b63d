"""A file of finished replications, which survives the death of the process that writes it."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import DataError
from .files import FilePath
from .hierarchy.operations import Array

_SIGNATURE = int.from_bytes(b"ebhb")
_TABLES = f"""
BEGIN;
PRAGMA application_id = {_SIGNATURE};
CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS outcomes (number INTEGER PRIMARY KEY, numbers BLOB, failures TEXT);
COMMIT;
"""


class Outcome(NamedTuple):
    """What one replication gives: a flat array, and the reason for each part that failed."""

    values: Array
    failures: Mapping[str, str]


class Checkpoint:
    """An SQLite database of outcomes by number. It holds numbers and text, and never code."""

    def __init__(self, path: FilePath):
        self.path = Path(path).expanduser()
        if not self.path.parent.is_dir() or self.path.is_dir():
            raise DataError(f"checkpoint={str(path)!r} must name a file in a folder that exists.")
        try:
            self._database = sqlite3.connect(self.path, timeout=1)
            try:
                self._open()
            except BaseException:
                self.close()
                raise
        except sqlite3.Error as error:
            busy = error.sqlite_errorname == "SQLITE_BUSY"
            problem = "another study is using it" if busy else error
            raise DataError(
                f"Cannot use {self.path} as a checkpoint: {problem}. Choose another path."
            ) from error

    def _open(self) -> None:
        run = self._database.execute
        run("PRAGMA locking_mode = EXCLUSIVE")
        ours = run("PRAGMA application_id").fetchone()[0] == _SIGNATURE
        if not ours and self.path.stat().st_size:
            raise DataError(f"{self.path} exists and is not a checkpoint. Choose another path.")
        # With a write-ahead log, a commit is safe from a crash without waiting for the disk.
        self._database.executescript(_TABLES)
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")

    def setting(self, name: str) -> Any:
        """Return a setting of the study that wrote the file, or None if it is new."""
        row = self._database.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def claim(self, settings: Mapping[str, Any], first: Outcome) -> None:
        """Raise unless the file is new, or has these settings and the same first replication."""
        if 0 in self.numbers():
            for name, value in settings.items():
                if self.setting(name) != json.loads(json.dumps(value)):
                    raise self._foreign(name)
            old, new = self[0].values, first.values
            if old.shape != new.shape or not np.allclose(old, new, 1e-4, 0, equal_nan=True):
                raise self._foreign("model")
            return
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._database.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)
        self.add([(0, first)])

    def numbers(self) -> set[int]:
        """Return the numbers of the finished replications."""
        return {number for (number,) in self._database.execute("SELECT number FROM outcomes")}

    def add(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        """Record finished replications."""
        rows = [(n, x.values.astype("<f8").tobytes(), json.dumps(x.failures)) for n, x in outcomes]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", rows)

    def __getitem__(self, number: int) -> Outcome:
        query = "SELECT numbers, failures FROM outcomes WHERE number = ?"
        values, failures = self._database.execute(query, [number]).fetchone()
        return Outcome(np.frombuffer(values, "<f8"), json.loads(failures))

    def close(self) -> None:
        """Release the file."""
        self._database.close()

    def _foreign(self, what: str) -> DataError:
        return DataError(
            f"The checkpoint {self.path} is from a study that differs in its {what}. Repeat that "
            "study's call to resume it, or choose another path."
        )
