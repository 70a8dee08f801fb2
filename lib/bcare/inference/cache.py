"""Model replies on disk, keyed on the whole request."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from bcare import paths
from bcare.errors import UserError, too_new

FORMAT = 1


def digest(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        is_damaged = error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        cure = (
            "delete it, and its calls will be made again" if is_damaged else "make room on its disk"
        )
        raise UserError(
            f"The cache {path} cannot be used ({error}): {cure}, or name another folder in "
            "BCARE_WORK."
        ) from error


class Cache:
    """An SQLite file in the work folder. Each `put` is one transaction; processes may share it.

    Replies can quote texts, so only its owner may read it.
    """

    def __init__(self) -> None:
        self._path = paths.work() / "calls.sqlite"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(0o600)
        with suppress(OSError):  # it is another user's, or on a read-only disk
            self._path.chmod(0o600)
        with _explained(self._path):
            self._db = sqlite3.connect(self._path, timeout=120)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                self._db.close()
                raise too_new(self._path)
            if found == 0:
                self._db.execute(
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)"
                )
                self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()

    def get(self, keys: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The stored replies among these keys, without any that is damaged."""
        query = """SELECT key, CAST(reply AS BLOB) FROM replies
            WHERE key IN (SELECT value FROM json_each(?))"""
        with _explained(self._path):
            rows = self._db.execute(query, [json.dumps(list(keys))]).fetchall()
        found = {}
        for key, reply in rows:
            with suppress(ValueError, TypeError):
                found[key] = dict(json.loads(reply))
        return found

    def put(self, replies: Mapping[str, Mapping[str, Any]]) -> None:
        """Store all of these replies, or none."""
        rows = [(key, json.dumps(reply)) for key, reply in replies.items()]
        with _explained(self._path), self._db:
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
