"""Chapters that run side by side take turns at computing.

The builder names a lock file in `BCARE_TURN`. A process takes it before its first model call or
new table, and keeps it until it exits, since it keeps its models that long.
"""

import os

from filelock import FileLock

VARIABLE = "BCARE_TURN"
_held: list[object] = []


def take() -> None:
    """Wait until no other chapter of this build is computing. Outside a build, do nothing."""
    if path := os.environ.get(VARIABLE):
        _held.append(FileLock(path, thread_local=False).acquire())
        del os.environ[VARIABLE]  # neither this process nor a child of it may wait again
