"""A review: a queue drawn in advance from a ranked file, and the decisions made on it."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import paths, versioned
from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Predictions
from bcare.review import decisions, design, drawing, label_studio, log, returns, sheets, storage
from bcare.review.decisions import Decision
from bcare.review.design import EVIDENCE, FILE, Amount
from bcare.review.outcome import DESIGN, ROLES, Outcome
from bcare.review.report import UNSURE, Report
from bcare.review.sheets import Item
from bcare.review.wording import Origin


def _check_team(reviewers: Sequence[str], overlap: float) -> None:
    is_plain = all(re.fullmatch(r"\w[\w-]*", name) for name in reviewers)
    if not is_plain or len({name.casefold() for name in reviewers}) < len(reviewers):
        raise UserError("Give each reviewer a name of their own, of letters and digits, as in A,B.")
    if not 0 <= overlap <= 1 or (overlap and len(reviewers) < 2):
        raise UserError("--overlap is a share from 0 to 1, such as 0.2, and needs two --reviewers.")


def _known(reviews: Sequence["Review"], labels: LabelSet) -> dict[str, str]:
    """All that these reviews know, by key. A later one has the last word."""
    known: dict[str, str] = {}
    for review in reviews:
        if sorted(review.labels.names) != sorted(labels.names):
            raise UserError(f"{review.folder} has the labels {review.labels}: give the same ones.")
        decided = review.outcome().decided["decision"]
        own = dict(zip(review._stored()["key"][decided != ""], decided[decided != ""], strict=True))
        known |= storage.carried(review._home) | own
    return known


class Review:
    """A review folder. Decisions are read from disk each time that they are asked for."""

    def __init__(self, folder: Path, others: Sequence[Path], encoding: str) -> None:
        self.folder, self._others, self._encoding = folder, others, encoding
        self._manifest = storage.manifest(folder)
        self.labels = storage.labels(self._manifest)
        self.size: int = self._manifest["rows"]
        self.budget: int = self._manifest["budget"]
        self.audited: int = self._manifest["audited"]
        # A notebook may change its working folder while a review is open.
        self._home = folder.resolve()

    @classmethod
    def create(
        cls,
        folder: Path | str,
        ranked: Predictions,
        budget: Amount = None,
        audit: Amount = None,
        seed: int = 0,
        show: Sequence[str] = (),
        *,
        by: str = "",
        minimum: int | None = None,
        reviewers: Sequence[str] = (),
        overlap: float = 0.0,
        carry: Sequence["Review"] = (),
        since: float = math.inf,
    ) -> "Review":
        """Draw a review of `ranked`, from `reopening.read`, or reopen the same one.

        `budget` is a share of the rows or a count, by default the number marked `review`. `audit`
        is a share of the budget or a count. `show` names further columns for the sheets. `by` names
        a column whose groups each get a `minimum` of audited rows. The `reviewers` get a sheet
        each, and the share `overlap` of the items goes to two. What the reviews to `carry` decided
        costs nothing, and one of this file with the same threshold is continued.
        """
        if "priority" not in ranked.tidy:
            raise UserError("A review needs a ranked file: read one with `reopening.read`.")
        size = design.budget_size(ranked, budget)
        audited = design.audit_size(size, audit)
        folder = Path(folder).expanduser()
        options: dict[str, Any] = {}
        _check_team(reviewers, overlap)
        known = _known(carry, ranked.labels)
        fingerprint = design.fingerprint(ranked.tidy[["id", "target", "text", "prediction"]])
        if by:
            by = by if by in ROLES[:3] else columns.named(list(ranked.table), by, "groups")
            groups = (ranked.tidy if by in ROLES else ranked.table)[by].str.strip()
            minimum = min(30, 3 * audited // (4 * groups.nunique())) if minimum is None else minimum
            options |= {"groups": groups, "minimum": minimum}
        elif minimum is not None:
            raise UserError("--minimum needs --by, the column whose groups it is for.")
        for each in carry:
            same = (each._manifest["ranked"], each.budget - each.audited, each._manifest["by"], by)
            if same == (fingerprint, size - audited, "", ""):
                options["earlier"] = each._stored()
        there = storage.manifest(folder) if (folder / storage.MANIFEST).is_file() else {}
        # The same command must reopen a review of format 1, in which each copy had its own item.
        is_old = there.get("format") == 1 and there["ranked"] == fingerprint
        is_old = is_old and [there[x] for x in ("budget", "audited", "seed")] == [
            size,
            audited,
            seed,
        ]
        options = {"merges_copies": False} if is_old else options | {"known": known}
        rows = design.rows(ranked, size - audited, audited, seed, **options)
        manifest = {
            "review": design.fingerprint(design.queue(rows, ())),
            "ranked": fingerprint,
            "rows": len(rows),
            "budget": size,
            "audited": audited,
            "seed": int(seed),
            "labels": list(ranked.labels.names),
            "meanings": dict(ranked.labels.meanings),
            "codes": dict(ranked.labels.codes),
            "shown": design.shown_columns(ranked, show),
            "by": by,
            "minimum": minimum or 0,
            "reviewers": list(reviewers),
            "overlap": overlap,
            "continues": "earlier" in options,
            "ranker": design.ranker(ranked),
        }
        storage.save(folder, manifest | ({"format": 1} if is_old else {}), rows, since)
        review = cls.open(folder)
        if carry:
            review._take_over(known)
        return review

    @classmethod
    def open(
        cls, folder: Path | str, decisions: Iterable[Path | str] = (), encoding: str = "utf-8"
    ) -> "Review":
        """An existing review. `decisions` are further sheets or logs, from outside its folder."""
        named = [decisions] if isinstance(decisions, str | Path) else decisions
        return cls(Path(folder).expanduser(), [Path(each).expanduser() for each in named], encoding)

    def __repr__(self) -> str:
        return (
            f"A review of {self.budget:,} of {self.size:,} rows: the "
            f"{self.budget - self.audited:,} riskiest, and an audit of {self.audited:,} drawn at "
            "random from the rest."
            + f" With copies and earlier decisions counted once, the queue has {len(self.items):,} "
            "items." * (len(self.items) != self.budget)
        )

    @cached_property
    def items(self) -> dict[int, Item]:
        """The queue, by item number from 1."""
        rows = (
            self._stored(queued=True).drop_duplicates("item").sort_values("item").to_dict("records")
        )
        return {
            row["item"]: Item(
                row["target"],
                row["text"],
                row["prediction"],
                {
                    name: row[EVIDENCE + name]
                    for name in self.labels.names
                    if not math.isnan(row[EVIDENCE + name])
                },
            )
            for row in rows
        }

    def decide(self, item: int, label: str, *, replacing: str | None = None) -> str:
        """Log a label, "?" for unsure or "" to withdraw, and return it as it was logged.

        With `replacing`, the log must still hold that decision for the item ("" for none).
        """
        if item not in self.items:
            raise UserError(f"There is no item {item!r}: this review has 1 to {len(self.items):,}.")
        if (decision := decisions.meaning(str(label), self.labels)) is None:
            raise UserError(f"{label!r} is no decision: {decisions.cure(self.labels)}.")
        with storage.lock(self._home):
            if replacing is not None:
                logged = self.logged().get(item, "")
                if logged not in (replacing, decision):
                    raise UserError(f"Another window has made item {item} {logged}, which stands.")
            self._append({int(item): decision})
        return decision

    def carry(self, earlier: "Review") -> int:
        """Take over another review's decisions on the same texts; return `carried_rows`."""
        self._take_over(storage.carried(self._home) | _known([earlier], self.labels))
        return self.carried_rows()

    def carried_rows(self) -> int:
        """How many rows have a decision from an earlier review, in the queue or outside it."""
        return int(self._stored()["key"].isin(list(storage.carried(self._home))).sum())

    def carried(self) -> dict[int, str]:
        """The items that an earlier review decided. A decision made here takes their place."""
        rows, known = self._stored(queued=True), storage.carried(self._home)
        return {
            item: known[key]
            for item, key in zip(rows["item"], rows["key"], strict=True)
            if key in known
        }

    def _take_over(self, known: Mapping[str, str]) -> None:
        with storage.lock(self._home):
            paths.replace(
                self._home / storage.CARRIED, versioned.dumps(storage.FORMAT, {"decisions": known})
            )
            storage.shorten_sheets(self._home, self._current(), [*self.carried(), *self.logged()])

    def logged(self) -> dict[int, str]:
        """The decisions in the log, by item, oldest first."""
        return log.read(self._home / storage.LOG, self._manifest["review"])

    def sheets(self) -> list[Path]:
        """The files besides the log that may hold decisions."""
        saved = storage.changed_sheets(self._home, self._current())
        return list(dict.fromkeys([*saved, *(path.resolve() for path in self._others)]))

    def returned(self) -> returns.Returns:
        """What people have written outside the log, with what was read and what was left."""
        named = [path.resolve() for path in self._others]
        return returns.gather(
            self._home, self._current(), named, self.items, self.labels, self._encoding
        )

    def written(self) -> list[Decision]:
        """The decisions outside the log, before merging."""
        return self.returned().decisions

    def _said(self) -> tuple[list[Decision], dict[int, str]]:
        """The reviewers' decisions, and those that settle their disputes."""
        every = [
            Decision(*each, "the log", "the log") for each in self.logged().items()
        ] + self.written()
        settling = [each for each in every if sheets.DISPUTED in each.source]
        rulings = {item: x for item, x in decisions.settle(settling).items() if x != UNSURE}
        return [each for each in every if each not in settling], rulings

    def decisions(self) -> dict[int, str]:
        """Each decided item's label or "?", from everywhere. An item in dispute has "?"."""
        said, rulings = self._said()
        return self.carried() | decisions.settle(said) | rulings

    def disputed(self) -> pd.DataFrame:
        """The items that have two labels and no ruling, as a sheet that shows who `said` what."""
        said, rulings = self._said()
        told = {
            item: "; ".join(f"{each.decision} in {each.source or each.place}" for each in own)
            for item, own in decisions.opinions(said).items()
            if len({each.decision for each in own}) > 1 and item not in rulings
        }
        queue = design.queue(self._stored(queued=True), ())
        return queue.assign(said=queue["item"].map(told)).dropna(subset="said")

    def write_disputed(self) -> Path | None:
        """Write the sheet in which disputes are settled, if there are any."""
        with storage.lock(self._home):
            rows = self.disputed()
            return (
                storage.add_sheet(self._home, self._current(), sheets.DISPUTED, rows)
                if len(rows)
                else None
            )

    def for_label_studio(self) -> Path:
        """Write the undecided items as Label Studio's tasks, and return their folder."""
        decided, folder = self.decisions(), self.folder / label_studio.FOLDER
        waiting = {number: item for number, item in self.items.items() if number not in decided}
        label_studio.write(folder, self._manifest["review"], waiting, self.labels)
        return folder

    def outcome(self) -> Outcome:
        """The rows with their decisions as they are now. A decision holds for a text's copies."""
        stored, (said, rulings), known = self._stored(), self._said(), storage.carried(self._home)
        cells = stored[[name for name in stored if name.startswith(FILE)]]
        own = stored["item"].map(decisions.settle(said) | rulings).astype(str)
        of_copy = (
            own.groupby(stored["key"])
            .transform("first")
            .where((stored["item"] == 0) & (stored["key"] != ""))
        )
        decision = own.fillna(of_copy).fillna(stored["key"].map(known).astype(str)).fillna("")
        return Outcome(
            cells.rename(columns=lambda name: name.removeprefix(FILE)),
            stored[[*ROLES, *DESIGN, "is_extra"]].assign(
                decision=decision, reached=self._reached(stored, said)
            ),
            self.labels,
            self._manifest["by"],
            Origin(
                self._manifest["ranker"],
                self._manifest["seed"],
                decisions.agreement(said),
                len(self.disputed()),
            ),
        )

    def _reached(self, stored: pd.DataFrame, said: Sequence[Decision]) -> np.ndarray:
        names, carried = self._manifest["reviewers"], set(self.carried())
        turns = drawing.dealt(self.items, max(1, len(names)), self._manifest["overlap"]).set_index(
            "item"
        )
        # An item's second reviewer does not tell how far its first has got.
        second = turns["second"].map(lambda i: f"queue-{names[i]}." if i >= 0 else "\0")
        seen = {each.item for each in said if second[each.item] not in each.source}
        continues = self._manifest["continues"]
        return drawing.reached(
            stored,
            seen | carried if continues else seen,
            () if continues else carried,
            max(1, len(names)),
        )

    def rows(self) -> pd.DataFrame:
        """Every row, riskiest first: the frame that `report.make` takes, and the file's columns."""
        return self.outcome().rows()

    def report(self, **options: Any) -> Report:
        """What the review found and left. The options are those of `report.make`."""
        return self.outcome().report(**options)

    def corrected(self) -> pd.DataFrame:
        """The ranked file's columns, then the design, `decision` and `corrected`."""
        return self.outcome().corrected()

    def check_destination(self, path: Path | str) -> Path:
        """A file for results, once it is clear that it is no part of the review."""
        path = tables.check_destination(path, self._others)
        own = (storage.CARRIED, storage.ROWS, storage.LOG, *self._manifest["files"])
        real = path.resolve()
        if real.parent == self._home and (real.name.lower() in own or sheets.is_sheet(real)):
            raise UserError(f"{path} is a name that the review uses: choose another.")
        return path

    def _current(self) -> storage.Manifest:
        found = storage.manifest(self._home)
        if any(found[name] != self._manifest[name] for name in ("review", "labels", "audited")):
            raise UserError(f"{self.folder} now holds another review: open it again.")
        return found

    def _stored(self, queued: bool = False) -> pd.DataFrame:
        self._current()
        return storage.rows(self._home, queued)

    def _append(self, decided: Mapping[int, str]) -> None:
        log.append(self._home / storage.LOG, self._current()["review"], decided)
