"""The tuning database: an SQLite file of measured schedules, by target and kernel key."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tensorkiln.errors import OptionError, StorageError

VERSION = 1
_APPLICATION = 0x6B696C6E
_PATIENCE_SECONDS = 60
_TABLE = """
CREATE TABLE trials (
    target TEXT NOT NULL,
    key TEXT NOT NULL,
    schedule TEXT NOT NULL,
    ratio REAL,
    accepted INTEGER NOT NULL,
    problem TEXT,
    cpu TEXT NOT NULL,
    threads INTEGER NOT NULL,
    PRIMARY KEY (target, key, schedule)
)"""


class Trial(NamedTuple):
    schedule: Mapping[str, int]
    ratio: float | None = None
    """Its time over that of the default."""
    accepted: bool = False
    """Whether it was faster beyond noise, twice."""
    problem: str | None = None


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    @staticmethod
    @contextmanager
    def open(path: str | os.PathLike[str], create: bool = False) -> Iterator["Database"]:
        if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
            raise OptionError(f"a tuning database is given by its path, not as {path!r}.")
        address = f"{Path(path).absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        try:
            connection = sqlite3.connect(address, _PATIENCE_SECONDS, isolation_level=None, uri=True)
            with closing(connection):
                _prepare(connection, path, create)
                yield Database(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise StorageError(
                f"cannot use the tuning database {path}: {error}. Check the path, or tune into a "
                "new file."
            ) from error

    def trials(self, target: str, key: str) -> list[Trial]:
        query = "SELECT schedule, ratio, accepted, problem FROM trials WHERE target = ? AND key = ?"
        return [_trial(*row) for row in self._connection.execute(query, (target, key)).fetchall()]

    def schedules(self, target: str) -> dict[str, Mapping[str, int]]:
        """The best for each workload that has a record. It is empty where the default won."""
        query = "SELECT DISTINCT key FROM trials WHERE target = ?"
        keys = [key for (key,) in self._connection.execute(query, (target,)).fetchall()]
        return {key: best(self.trials(target, key)).schedule for key in keys}

    def add(self, target: str, key: str, trial: Trial, cpu: str, threads: int) -> None:
        """It is on the disk when this returns."""
        row = (
            target,
            key,
            json.dumps(dict(trial.schedule), sort_keys=True),
            *trial[1:],
            cpu,
            threads,
        )
        self._connection.execute("INSERT OR REPLACE INTO trials VALUES (?,?,?,?,?,?,?,?)", row)


def best(trials: list[Trial]) -> Trial:
    accepted = (each for each in trials if each.accepted)
    return min(accepted, key=lambda each: each.ratio or 1, default=Trial({}, 1.0))


def _prepare(connection: sqlite3.Connection, path: object, create: bool) -> None:
    """The write lock keeps two tuners from both finding the file empty."""
    connection.execute("BEGIN IMMEDIATE" if create else "BEGIN")
    queries = "PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master"
    application, version, tables = (connection.execute(x).fetchone()[0] for x in queries)
    if create and not (application or version or tables):
        connection.execute(_TABLE)
        connection.execute(f"PRAGMA application_id = {_APPLICATION}")
        connection.execute(f"PRAGMA user_version = {VERSION}")
    elif application != _APPLICATION:
        raise StorageError(f"{path} is not a tuning database. Choose another path.")
    elif version != VERSION:
        raise StorageError(
            f"{path} has format version {version}, and this tensorkiln reads version {VERSION}. "
            "Upgrade tensorkiln."
        )
    elif connection.execute("PRAGMA quick_check").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("it is damaged")
    connection.execute("COMMIT")


def _trial(text: Any, ratio: Any, accepted: Any, problem: Any) -> Trial:
    try:
        schedule = {name: int(value) for name, value in json.loads(text).items()}
        return Trial(schedule, ratio and float(ratio), bool(accepted), problem)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise sqlite3.DatabaseError("a record is damaged") from error
