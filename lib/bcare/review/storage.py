"""The files of a review folder. Nothing here ever replaces a file that a person has changed."""

import hashlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from bcare import paths, versioned
from bcare.errors import UserError
from bcare.files import tables
from bcare.files.labels import LabelSet
from bcare.review import design, log, sheets
from bcare.review.outcome import DESIGN

FORMAT = 1
MANIFEST, ROWS, LOG = "review.json", "rows.parquet", "decisions.jsonl"
# Two reviews are the same if these agree.
_DEFINING = {
    "ranked": "ranked file",
    "labels": "label set",
    "budget": "budget",
    "audited": "audit size",
    "seed": "seed",
    "shown": "choice of columns to show",
    "review": "draw",
}
Manifest = dict[str, Any]


def lock(folder: Path) -> FileLock:
    """What every writer holds, so that windows and commands may share a folder."""
    return FileLock(folder / ".lock", timeout=60)


def manifest(folder: Path) -> Manifest:
    """A folder's manifest."""
    path = folder / MANIFEST
    if not path.is_file():
        raise UserError(f"{folder} is not a review folder: make one with `bcare queue`.")
    damaged = f"{path} is damaged: restore it from a copy."
    found = versioned.loads(path.read_bytes(), FORMAT, dict, folder, damaged)
    if not {*_DEFINING, "meanings", "codes", "files"} <= set(found):
        raise UserError(damaged)
    return found


def labels(found: Manifest) -> LabelSet:
    """A manifest's label set."""
    return LabelSet(tuple(found["labels"]), found["meanings"], found["codes"])


def rows(folder: Path, queued: bool = False) -> pd.DataFrame:
    """The frame of `design.rows`, or only the rows in the queue."""
    try:
        return pd.read_parquet(folder / ROWS, filters=[("item", ">", 0)] if queued else None)
    except (OSError, ValueError):
        raise UserError(
            f"{folder / ROWS} is missing or damaged: run the same `bcare queue` again, which "
            "restores it and keeps the decisions."
        ) from None


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_sheets(folder: Path, found: Manifest) -> list[Path]:
    """The copies of the queue that people have saved in a folder."""
    there = filter(sheets.is_sheet, sorted(folder.iterdir()))
    return [path for path in there if _checksum(path) != found["files"].get(path.name)]


def save(folder: Path, new: Manifest, stored: pd.DataFrame) -> None:
    """Write a review, or complete it if it is there already. One not yet begun makes way."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file: name a folder for the review.")
    queue = design.queue(stored, new["shown"])
    exported = stored[["id", "target", *DESIGN]].assign(rank=range(1, len(stored) + 1))
    writers: dict[str, Callable[[Path], None]] = {
        "design.csv": lambda path: tables.write(exported[["rank", "id", "target", *DESIGN]], path),
        **_sheet_writers(queue, new),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with lock(folder), paths.draft_folder(folder) as drafts:
        kept = _kept(folder, new, list(writers))
        written = [name for name in writers if name not in kept]
        for name in written:
            writers[name](drafts / name)
        stored.to_parquet(drafts / ROWS, index=True)
        files = kept | {name: _checksum(drafts / name) for name in written}
        if (folder / MANIFEST).exists() and _difference(manifest(folder), new):
            for name in (*writers, ROWS, LOG):
                (folder / name).unlink(missing_ok=True)
        # The manifest goes first, so that running again after a crash completes the folder.
        _write_manifest(folder, {**new, "files": files})
        for name in (ROWS, *written):
            (drafts / name).replace(folder / name)


def _sheet_writers(queue: pd.DataFrame, found: Manifest) -> dict[str, Callable[[Path], None]]:
    return {
        "queue.csv": lambda path: sheets.write_csv(queue, path),
        "queue.xlsx": lambda path: sheets.write_workbook(queue, path, labels(found)),
    }


def shorten_sheets(folder: Path, found: Manifest, decided: Collection[int]) -> None:
    """Take decided items off the sheets that nobody has saved yet. The caller holds the lock."""
    queue, changed = (
        design.queue(rows(folder, queued=True), found["shown"]),
        changed_sheets(folder, found),
    )
    queue = queue[~queue["item"].isin(list(decided))]
    for name, write in _sheet_writers(queue, found).items():
        if len(queue) and folder / name not in changed:
            write(folder / name)
            found["files"][name] = _checksum(folder / name)
    _write_manifest(folder, found)


def _write_manifest(folder: Path, found: Manifest) -> None:
    paths.replace(folder / MANIFEST, versioned.dumps(FORMAT, found))


def _difference(old: Manifest, new: Manifest) -> str:
    return next((words for name, words in _DEFINING.items() if old[name] != new[name]), "")


def _kept(folder: Path, new: Manifest, names: list[str]) -> dict[str, str]:
    """The first checksums of the files that stay, once it is clear that no work will be lost."""
    if not (folder / MANIFEST).exists():
        for path in sorted(folder.iterdir()):
            if path.name in (*names, ROWS, LOG) or sheets.is_sheet(path):
                raise UserError(f"{path} is in the way of a new review: choose another folder.")
        return {}
    old = manifest(folder)
    there = {name: old["files"][name] for name in names if (folder / name).exists()}
    if not (difference := _difference(old, new)):
        return there
    begun = [folder / LOG] * bool(log.read(folder / LOG, old["review"]))
    begun += changed_sheets(folder, old)
    begun += [folder / name for name, first in there.items() if _checksum(folder / name) != first]
    if begun:
        raise UserError(
            f"{folder} holds a review with another {difference}, and there is work in "
            f"{begun[0].name}: choose another folder, or repeat the first review's options "
            f"(--budget {old['budget']} --audit {old['audited']} --seed {old['seed']})."
        )
    return {}
