"""Model replies on disk, keyed on the whole request, in an SQLite file that processes may share."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from bcare import paths
from bcare.errors import UserError, too_new

FORMAT = 1


def digest(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    path = paths.work() / "calls.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)  # replies can quote texts, so only its owner may read it
    with suppress(OSError):  # it is another user's, or on a read-only disk
        path.chmod(0o600)
    try:
        with closing(sqlite3.connect(path, timeout=120)) as database, database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise too_new(path)
            if found == 0:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)"
                )
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"The cache {path} cannot be used ({error}): make room on its disk, name another "
            "folder in BCARE_WORK or, if it is damaged, delete it to make its calls again."
        ) from error


def get(keys: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The stored replies among these keys, without any that is damaged."""
    query = """SELECT key, CAST(reply AS BLOB) FROM replies
        WHERE key IN (SELECT value FROM json_each(?))"""
    found = {}
    with _transaction() as database:
        rows = database.execute(query, [json.dumps(list(keys))]).fetchall()
    for key, reply in rows:
        with suppress(ValueError, TypeError):
            found[key] = dict(json.loads(reply))
    return found


def put(replies: Mapping[str, Mapping[str, Any]]) -> None:
    """Store all of these replies but the failures, or none."""
    rows = [(key, json.dumps(reply)) for key, reply in replies.items() if "failure" not in reply]
    with _transaction() as database:
        database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)
