"""The files of a review folder. Nothing here ever replaces a file that a person has changed.

The manifest has the checksum of each file as bcare wrote it, so a folder needs nothing outside it.
"""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from bcare import paths, versioned
from bcare.errors import UserError
from bcare.files.prediction_file import Predictions
from bcare.review import sheets
from bcare.review.decisions import Decision
from bcare.review.drawing import ROLES

FORMAT = 3
MANIFEST, ROWS, PLAN = "review.json", "rows.parquet", "plan.parquet"
LOG, CARRIED, EARLIER = "decisions.jsonl", "carried.json", "earlier"
RECORDS = (ROWS, PLAN, LOG, CARRIED, MANIFEST)
# In the stored rows, these go before a header of the file's and before a label.
FILE, EVIDENCE, PROBABILITY = "file:", "evidence:", "probability:"
OPTIONS = {"seed": 0, "shown": [], "by": "", "minimum": 0, "reviewers": [], "overlap": 0.0}
# What is true of a review whose manifest does not say, as one of format 1 or 2 may not.
_UNSAID = OPTIONS | {"continues": False, "shuffled": True, "learns": False, "replanned": 0}
_UNSAID |= {"ranker": "", "meanings": {}, "files": {}, "listed": {}, "seen": {}}
_NEEDED = {"review", "ranked", "rows", "budget", "audited", "labels", "codes"}
_IDENTITY = ["id", "target", "text", "prediction"]
Manifest = dict[str, Any]
Carried = Mapping[str, list[Decision]]


class Store:
    """One review's folder. Whoever writes to it holds its `lock`."""

    def __init__(self, folder: Path | str) -> None:
        self.folder, self.review = Path(folder).expanduser(), ""
        self.home = self.folder.resolve()  # a notebook may change its working folder meanwhile
        self.lock = FileLock(self.home / ".lock", timeout=60)

    def manifest(self) -> Manifest:
        """The manifest as it is now, which must be of the review that was here at first."""
        path = self.home / MANIFEST
        if not path.is_file():
            raise UserError(f"{self.folder} is not a review folder: make one with `bcare queue`.")
        damaged = f"{path} is damaged: restore it from a copy."
        with versioned.reading(path.read_bytes(), FORMAT, self.folder, damaged) as found:
            if _NEEDED - set(found):
                raise UserError(damaged)
        self.review = self.review or found["review"]
        if found["review"] != self.review:
            raise UserError(f"{self.folder} now holds another review: open it again.")
        return _UNSAID | found

    def update(self, **fields: Any) -> None:
        """Change some of the manifest's fields."""
        paths.replace(self.home / MANIFEST, versioned.dumps(FORMAT, self.manifest() | fields))

    def has(self, name: str) -> bool:
        """Whether a file is there."""
        return (self.home / name).exists()

    def begin(self, manifest: Manifest, plan: pd.DataFrame) -> None:
        """Write a new review. One that was here moves into `EARLIER`: a sheet may be on its way."""
        if self.home.is_file():
            raise UserError(f"{self.folder} is a file: name a folder for the review.")
        self.home.mkdir(parents=True, exist_ok=True)
        with self.lock:
            older = (*self.manifest()["files"], *RECORDS) if self.review else ()
            for name in filter(self.has, older):
                os.renames(self.home / name, self.home / EARLIER / self.review / name)
            if taken := next(filter(self.has, RECORDS), ""):
                raise UserError(f"{self.folder / taken} is in the way: choose another folder.")
            # The manifest goes first, so that running again after a crash completes the folder.
            paths.replace(self.home / MANIFEST, versioned.dumps(FORMAT, manifest))
            self.review = manifest["review"]
            self.save(PLAN, plan)

    def save(self, name: str, frame: pd.DataFrame) -> None:
        """Write the rows or the plan."""
        with paths.drafting(self.home / name) as draft:
            frame.to_parquet(draft, index=False)

    def _frame(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.home / name).reset_index(drop=True)
        except (OSError, ValueError):
            raise UserError(
                f"{self.folder / name} is missing or damaged: restore it from a copy, or run the "
                "same `bcare queue` again that drew it, which keeps the decisions."
            ) from None

    def keep(self, rows: pd.DataFrame) -> None:
        """Write the rows. Those of format 1 or 2 keep their keys, and the plan that is in them."""
        if self.manifest()["format"] < FORMAT:
            rows = rows.assign(**self.rows()[["key", "stratum", "item", "place", "is_extra"]])
        self.save(ROWS, rows)

    def rows(self) -> pd.DataFrame:
        """All that is kept of each row, riskiest first. Copies share a `key`, unless it is ""."""
        rows = self._frame(ROWS)
        if "item" not in rows:
            return rows
        if "key" not in rows:  # format 1
            key = exact_keys(rows).where(rows["item"] > 0, "")
            rows = rows.assign(key=key, place=rows["item"], is_extra=False)
        # Formats 1 and 2 kept only the queue's texts, and took all blank ones for copies.
        blank = rows["key"][(rows["item"] > 0) & (rows["text"].str.strip() == "")]
        return rows.assign(key=rows["key"].mask(rows["key"].isin(blank), ""))

    def plan(self) -> pd.DataFrame:
        """The plan that `drawing` describes."""
        manifest = self.manifest()
        return self._frame(PLAN) if manifest["format"] == FORMAT else _plan(self.rows(), manifest)

    def carried(self) -> Carried:
        """The decisions that were taken over from other reviews, by their rows' key."""
        if not (path := self.home / CARRIED).exists():
            return {}
        damaged = f"{path} is damaged: delete it, and run `bcare queue --carry` again."
        with versioned.reading(path.read_bytes(), FORMAT, path, damaged) as saved:
            found = saved["decisions"].items()
            if saved["format"] < 3:
                found = [(key, [[label, "", False, 0]]) for key, label in found]
            return {key: [Decision._make([0, *x, CARRIED]) for x in own] for key, own in found}

    def carry(self, known: Carried) -> None:
        """Replace the decisions that were taken over."""
        kept = {key: [each[1:5] for each in own] for key, own in known.items()}
        paths.replace(self.home / CARRIED, versioned.dumps(FORMAT, {"decisions": kept}))

    def saved_by_people(self) -> Iterator[tuple[Path, str]]:
        """Each file in or under the folder that is not as bcare wrote it, with its checksum."""
        own = set(self.manifest()["files"].values())
        for top, folders, names in os.walk(self.home):
            folders[:] = sorted(x for x in folders if self._is_searched(Path(top, x)))
            for path in (Path(top, name) for name in sorted(names) if name[0] not in ".~"):
                is_record = path.name in RECORDS and (path.name != LOG or path.parent == self.home)
                if not is_record and path.is_file() and (found := paths.checksum(path)) not in own:
                    yield path, found

    def first_seen(self, files: Mapping[Path, str]) -> dict[str, float]:
        """The time of each of these files, by checksum. It is recorded, since copying resets it."""
        seen = self.manifest()["seen"]
        # The oldest of several copies comes last, so its time stands.
        by_age = sorted(files, key=os.path.getmtime, reverse=True)
        found = {files[path]: path.stat().st_mtime for path in by_age} | seen
        if found != seen:
            with contextlib.suppress(OSError), self.lock:  # the folder may be read-only
                self.update(seen=found | self.manifest()["seen"])
        return found

    def _is_searched(self, folder: Path) -> bool:
        if (folder / MANIFEST).is_file():  # a copy of this review's folder, or another review
            return self.review.encode() in (folder / MANIFEST).read_bytes()
        return folder.name[0] != "."

    def put(self, name: str, table: pd.DataFrame) -> Path:
        """Write a table for people under its name, or the next that nobody has changed or opened.

        A file that holds that table already is left alone.
        """
        manifest, content = self.manifest(), fingerprint(table)
        stem, suffix = name.split(".")
        for number in itertools.count(2):
            path = self.home / name
            is_ours = path.is_file() and paths.checksum(path) == manifest["files"].get(name)
            if is_ours and manifest["listed"].get(name) == content:
                return self.folder / name
            if not path.exists() or (is_ours and not _is_open(path)):
                break
            name = f"{stem}.{number}.{suffix}"
        with paths.draft_folder(path.parent) as drafts:
            sheets.write(table, manifest["labels"], manifest["meanings"], drafts / path.name)
            (drafts / path.name).replace(path)
        self.update(
            files=manifest["files"] | {name: paths.checksum(path)},
            listed=manifest["listed"] | {name: content},
        )
        return self.folder / name

    def is_joined(self, asked: Manifest, origin: Manifest, since: float) -> bool:
        """Whether this review is the one to go on with. If not, it must be free to make way."""
        there = self.manifest()
        changed = [name for name, value in origin.items() if there.get(name, value) != value]
        differs = [name for name in asked if there[name] != asked[name]]
        if not changed and not differs:
            return True
        work = [LOG] if self.has(LOG) else [path.name for path, _ in self.saved_by_people()]
        work += [name for name in there["files"] if _is_open(self.home / name)]
        if there["reviewers"] and "reviewers" not in asked:
            work.append("the sheets that were dealt")
        if (self.home / MANIFEST).stat().st_mtime > since:
            work.append("another command, which has just drawn it")
        # The same rows may have been ranked again, in another order or for another budget.
        harmless = {"marked", "sources", "ranked"} if "content" in there else {"marked", "sources"}
        differs += ["ranked file" for name in changed if name not in harmless]
        if work and differs:
            raise UserError(
                f"{self.folder} holds a review that differs in {differs[0]!r}, and there may be "
                f"work in {work[0]}: choose another folder, or join that review by giving its "
                "ranked file and no option."
            )
        return bool(work)


def stored(ranked: Predictions) -> pd.DataFrame:
    """All that a review keeps of each row."""
    if "text" not in ranked.headers:
        raise UserError("There is no 'text' column to review: name it with --column text=NAME.")
    tidy, names = ranked.tidy.reset_index(drop=True), list(ranked.labels.names)
    # A blank text is nobody's copy, and is known again only in the same file.
    blank = fingerprint(tidy[_IDENTITY]) + tidy.index.astype(str)
    copies = ranked.copies().set_axis(tidy.index).mask(tidy["text"].str.strip() == "", blank)
    parts = [
        tidy[[*ROLES, "text"]].assign(key=_hashed(copies), rated_by=ranked.verifiers),
        pd.DataFrame(ranked.evidence, tidy.index, names, float).add_prefix(EVIDENCE),
        pd.DataFrame(ranked.probabilities, tidy.index, names, float).add_prefix(PROBABILITY),
        ranked.table.set_axis(tidy.index).add_prefix(FILE),
    ]
    return pd.concat(parts, axis=1)


def part(rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """The stored columns that have a prefix, without it."""
    return rows.filter(regex=f"^{prefix}").rename(columns=lambda name: name.removeprefix(prefix))


def origin(ranked: Predictions, sources: Sequence[str]) -> Manifest:
    """What a review is drawn from: these rows in this order, and the reviews that it carries."""
    rows = ranked.tidy[_IDENTITY]
    found: Manifest = {"labels": list(ranked.labels.names)}
    found |= {"ranked": fingerprint(rows), "content": fingerprint(rows.sort_values(_IDENTITY))}
    found |= {"marked": int(ranked.tidy["review"].sum())}
    return found | {"sources": list(sources)} if sources else found


def matched(rows: pd.DataFrame, ranked: Predictions) -> np.ndarray:
    """The position of each stored row in `ranked`, which has the same rows in any order."""
    here, there = (x.reset_index(drop=True).sort_values(_IDENTITY) for x in (rows, ranked.tidy))
    return np.asarray(there.index[here.index.argsort()])


def _is_open(path: Path) -> bool:
    """Whether Excel or LibreOffice has a file open."""
    return any(path.with_name(x).exists() for x in (f"~${path.name}", f".~lock.{path.name}#"))


def fingerprint(frame: pd.DataFrame, salt: str = "") -> str:
    """A short hash of a frame's cells in their order, whatever the file's line ends."""
    found = hashlib.sha256(salt.encode())
    for _, cells in frame.items():
        for start in range(0, len(cells), 10**5):
            text = "\0".join(cells.iloc[start : start + 10**5].astype(str).tolist()) + "\0"
            found.update(text.replace("\r", "").encode())
    return found.hexdigest()[:16]


def _hashed(texts: pd.Series) -> pd.Series:
    return pd.util.hash_pandas_object(texts, index=False).astype(str)


def exact_keys(rows: pd.DataFrame) -> pd.Series:
    """The keys of formats 1 and 2, in which copies differed by their spacing alone."""
    target, text = (rows[name].str.split().str.join(" ") for name in ("target", "text"))
    return _hashed(target + "\n" + text)


def _plan(rows: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    """The plan of format 1 or 2, in which each row in the queue had a `place` in a shuffle."""
    item, place, team = rows["item"], rows["place"], max(1, len(manifest["reviewers"]))
    is_alone = (rows["key"] == "") | (manifest["format"] == 1)
    copies = rows["key"].mask(is_alone, "row " + rows.index.astype(str)).factorize()[0]
    is_first = (item > 0) & (place == place.groupby(item).transform("min"))
    opens = item.where(is_first, 0).groupby(copies).transform("max")
    # An item's turn was its number. A later copy's is the next of the reviewer whose place it had.
    before = np.searchsorted(np.sort(place[is_first]), place)
    turn = item.where(is_first, before + 1 + (place - 1 - before) % team)
    is_pick, is_audited = (rows["stratum"] == name for name in ("riskiest", "audit"))
    return rows[["is_extra"]].assign(
        number=opens.mask(opens == 0, item.max() + 1 + copies),
        pick=turn.where(is_pick, 0),
        is_fixed=False,
        audit=turn.where(is_audited, 0),
        is_audited=is_audited,
        opens=opens,
    )
