"""The decision log: one JSON object a line, only ever added to."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from bcare.errors import UserError


def append(path: Path, review: str, decisions: Mapping[int, str]) -> None:
    """Put decisions on disk before returning. "" withdraws one. The caller holds the lock."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    lines = "".join(
        json.dumps({"review": review, "item": item, "decision": decision, "time": time}) + "\n"
        for item, decision in decisions.items()
    )
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        # A writer that was killed may have left half a line, which must not swallow this one.
        opening = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write((opening + lines).encode())
        file.flush()
        os.fsync(file.fileno())


def read(path: Path, review: str) -> dict[int, str]:
    """The decisions that stand, by item, oldest first. A later line replaces an earlier one."""
    standing: dict[int, str] = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        if b"}" not in line:  # cut short, so never reported as saved
            continue
        try:
            entry = json.loads(line)
            owner, item, decision = entry["review"], int(entry["item"]), entry["decision"]
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"Line {number} of {path} is damaged: delete that line, and decide its item again."
            ) from None
        if owner != review:
            raise UserError(f"{path} belongs to another review: use it with that review's folder.")
        standing.pop(item, None)
        if decision:
            standing[item] = decision
    return standing


def is_log(path: Path) -> bool:
    """Whether a file is a log, as opposed to a table of decisions."""
    with path.open("rb") as file:
        return file.read(10) == b'{"review":'
