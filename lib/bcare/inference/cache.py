"""Model replies on disk, keyed on the whole request."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, Self

from bcare import paths
from bcare.errors import too_new

FORMAT = 1


def digest(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Cache:
    """An SQLite file in the work folder. Each `put` is one transaction; processes may share it."""

    def __init__(self) -> None:
        path = paths.work() / "calls.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, timeout=120)
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            self._db.close()
            raise too_new(path)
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
        """The stored replies among these keys."""
        query = "SELECT key, reply FROM replies WHERE key IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(query, [json.dumps(list(keys))])
        return {key: json.loads(reply) for key, reply in rows}

    def put(self, replies: Mapping[str, Mapping[str, Any]]) -> None:
        """Store all of these replies, or none."""
        rows = [(key, json.dumps(reply)) for key, reply in replies.items()]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
