"""The files of a review folder. Nothing here ever replaces a file that a person has changed."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from bcare import paths, versioned
from bcare.errors import UserError
from bcare.files import tables
from bcare.files.labels import LabelSet
from bcare.review import design, drawing, log, sheets
from bcare.review.outcome import DESIGN

FORMAT = 2
MANIFEST, ROWS, LOG = "review.json", "rows.parquet", "decisions.jsonl"
CARRIED, EARLIER = "carried.json", "earlier"
# What a manifest of format 1 does not say.
_SINCE = {"by": "", "minimum": 0, "reviewers": [], "overlap": 0, "continues": False, "ranker": ""}
# Two reviews are the same if these agree.
_DEFINING = {
    "ranked": "ranked file",
    "labels": "label set",
    "budget": "budget",
    "audited": "audit size",
    "seed": "seed",
    "shown": "choice of columns to show",
    "by": "grouping",
    "minimum": "minimum per group",
    "reviewers": "set of reviewers",
    "overlap": "overlap",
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
    found = _SINCE | versioned.loads(path.read_bytes(), FORMAT, dict, folder, damaged)
    if not {*_DEFINING, "meanings", "codes", "files"} <= set(found):
        raise UserError(damaged)
    return found


def labels(found: Manifest) -> LabelSet:
    """A manifest's label set."""
    return LabelSet(tuple(found["labels"]), found["meanings"], found["codes"])


def rows(folder: Path, queued: bool = False) -> pd.DataFrame:
    """The frame of `design.rows`, or only the rows in the queue."""
    try:
        found = pd.read_parquet(folder / ROWS, filters=[("item", ">", 0)] if queued else None)
    except (OSError, ValueError):
        raise UserError(
            f"{folder / ROWS} is missing or damaged: run the same `bcare queue` again, which "
            "restores it and keeps the decisions."
        ) from None
    if "key" not in found:  # format 1, which kept the texts of the queue's rows only
        key = drawing.keys(found).where(found["item"] > 0, "")
        found = found.assign(place=found["item"], is_extra=False, key=key)
    return found


def carried(folder: Path) -> dict[str, str]:
    """The decisions that were taken over from earlier reviews, by their rows' key."""
    if not (path := folder / CARRIED).exists():
        return {}
    damaged = f"{path} is damaged: delete it, and run `bcare queue --carry` again."
    return versioned.loads(path.read_bytes(), FORMAT, lambda x: dict(x["decisions"]), path, damaged)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_sheets(folder: Path, found: Manifest) -> list[Path]:
    """The copies of the queue that people have saved in a folder."""
    there = filter(sheets.is_sheet, sorted(folder.iterdir()))
    return [path for path in there if _checksum(path) != found["files"].get(path.name)]


def saved_by_people(folder: Path, found: Manifest) -> list[Path]:
    """Every file in a folder that is not as bcare wrote it, whatever its name."""
    own = (MANIFEST, ROWS, LOG, CARRIED, "design.csv")
    there = (x for x in sorted(folder.iterdir()) if x.is_file() and x.name[0] not in ".~")
    return [x for x in there if x.name not in own and _checksum(x) != found["files"].get(x.name)]


def save(folder: Path, new: Manifest, stored: pd.DataFrame, since: float = math.inf) -> None:
    """Write a review, or complete it if it is there already.

    One that nobody has begun makes way, and is kept in `EARLIER`, since a sheet of it may be on its
    way back. It does not if it was drawn after the time `since`, by a command beside this one.
    """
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
        if (folder / MANIFEST).exists() and _difference(old := manifest(folder), new):
            _make_way(folder, old, since)
        # The manifest goes first, so that running again after a crash completes the folder.
        _write_manifest(folder, {**new, "files": files})
        for name in (ROWS, *written):
            (drafts / name).replace(folder / name)


def _make_way(folder: Path, old: Manifest, since: float) -> None:
    if (folder / MANIFEST).stat().st_mtime > since:
        raise UserError(f"Another command has just drawn a review into {folder}: choose another.")
    if opened := [*folder.glob("~$*"), *folder.glob(".~lock.*")]:
        raise UserError(
            f"A sheet of the review in {folder} is open ({opened[0].name}), and may hold "
            "decisions: save and close it, or choose another folder."
        )
    home = folder / EARLIER / old["review"]
    home.mkdir(parents=True, exist_ok=True)
    for name in (*old["files"], ROWS, LOG, CARRIED, MANIFEST):
        if (folder / name).exists():
            (folder / name).replace(home / name)


def _sheet_writers(queue: pd.DataFrame, found: Manifest) -> dict[str, Callable[[Path], None]]:
    parts, names = {"queue": queue}, found["reviewers"]
    if names:
        turns = drawing.dealt(queue["item"], len(names), found["overlap"])[["first", "second"]]
        parts = {
            f"queue-{x}": queue[(turns == i).any(axis=1).to_numpy()] for i, x in enumerate(names)
        }
    writers: dict[str, Callable[[Path], None]] = {}
    for name, part in parts.items():
        writers[f"{name}.csv"] = functools.partial(sheets.write_csv, part)
        writers[f"{name}.xlsx"] = functools.partial(
            sheets.write_workbook, part, labels=labels(found)
        )
    return writers


def add_sheet(folder: Path, found: Manifest, stem: str, rows: pd.DataFrame) -> Path:
    """Write a workbook under a name that no person has saved. The caller holds the lock."""
    taken = {path.name for path in saved_by_people(folder, found)}
    names = (f"{stem}{f'-{n}' * (n > 1)}.xlsx" for n in itertools.count(1))
    path = folder / next(name for name in names if name not in taken)
    sheets.write_workbook(rows, path, labels(found))
    found["files"][path.name] = _checksum(path)
    _write_manifest(folder, found)
    return path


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
    paths.replace(folder / MANIFEST, versioned.dumps(found.get("format", FORMAT), found))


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
        return {x: y for x, y in old["files"].items() if (folder / x).exists()}
    begun = [folder / LOG] * bool(log.read(folder / LOG, old["review"]))
    begun += saved_by_people(folder, old)
    begun += [folder / name for name, first in there.items() if _checksum(folder / name) != first]
    if begun:
        raise UserError(
            f"{folder} holds a review with another {difference}, and there is work in "
            f"{begun[0].name}: choose another folder, or repeat the first review's options "
            f"(--budget {old['budget']} --audit {old['audited']} --seed {old['seed']})."
        )
    return {}
