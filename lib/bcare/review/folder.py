"""A review: a queue drawn in advance from a ranked file, and the decisions made on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bcare.errors import UserError
from bcare.files import tables
from bcare.files.prediction_file import Predictions
from bcare.review import decisions, design, log, sheets, storage
from bcare.review.decisions import Decision
from bcare.review.design import EVIDENCE, FILE, Amount
from bcare.review.outcome import DESIGN, ROLES, Outcome
from bcare.review.report import Report
from bcare.review.sheets import Item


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
    ) -> "Review":
        """Draw a review of `ranked`, from `reopening.read`, or reopen the same one.

        `budget` is a share of the rows or a count, by default the number marked `review`. `audit`
        is a share of the budget or a count. `show` names further columns for the sheets.
        """
        if "priority" not in ranked.tidy:
            raise UserError("A review needs a ranked file: read one with `reopening.read`.")
        size = design.budget_size(ranked, budget)
        audited = design.audit_size(size, audit)
        rows = design.rows(ranked, size - audited, audited, seed)
        manifest = {
            "review": design.fingerprint(design.queue(rows, ())),
            "ranked": design.fingerprint(ranked.tidy[["id", "target", "text", "prediction"]]),
            "rows": len(rows),
            "budget": size,
            "audited": audited,
            "seed": int(seed),
            "labels": list(ranked.labels.names),
            "meanings": dict(ranked.labels.meanings),
            "codes": dict(ranked.labels.codes),
            "shown": design.shown_columns(ranked, show),
        }
        storage.save(Path(folder).expanduser(), manifest, rows)
        return cls.open(folder)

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
        )

    @cached_property
    def items(self) -> dict[int, Item]:
        """The queue, by item number from 1."""
        rows = self._stored(queued=True).sort_values("item").to_dict("records")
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
            raise UserError(f"There is no item {item!r}: this review has 1 to {self.budget:,}.")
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
        """Take over the decisions of another review of the same file; return how many apply."""
        if any(earlier._manifest[name] != self._manifest[name] for name in ("ranked", "labels")):
            raise UserError(
                f"{earlier.folder} reviews another ranked file or label set: give the same ones."
            )
        items = self._stored()["item"].to_numpy()
        decided = earlier.outcome().decided["decision"].to_numpy()
        applies = (items > 0) & (decided != "")
        carried = dict(zip(items[applies].tolist(), decided[applies].tolist(), strict=True))
        with storage.lock(self._home):
            own = self.decisions()
            self._append({item: label for item, label in carried.items() if item not in own})
            storage.shorten_sheets(self._home, self._current(), self.logged())
        return len(carried)

    def logged(self) -> dict[int, str]:
        """The decisions in the log, by item, oldest first."""
        return log.read(self._home / storage.LOG, self._manifest["review"])

    def sheets(self) -> list[Path]:
        """The files besides the log that may hold decisions."""
        saved = storage.changed_sheets(self._home, self._current())
        return list(dict.fromkeys([*saved, *(path.resolve() for path in self._others)]))

    def written(self) -> list[Decision]:
        """The decisions in `sheets`, before merging."""
        found = []
        for path in self.sheets():
            if path.is_file() and log.is_log(path):
                logged = log.read(path, self._manifest["review"])
                found += [Decision(*each, f"the log {path}") for each in logged.items()]
            else:
                found += sheets.read(path, self.items, self.labels, self._encoding)
        return found

    def decisions(self) -> dict[int, str]:
        """Each decided item's label or "?", from the log and the sheets together."""
        logged = [Decision(*each, "the log") for each in self.logged().items()]
        return decisions.merge([*logged, *self.written()])

    def outcome(self) -> Outcome:
        """The rows with their decisions as they are now."""
        stored = self._stored()
        cells = stored[[name for name in stored if name.startswith(FILE)]]
        decision = stored["item"].map(self.decisions()).astype(str).fillna("")
        return Outcome(
            cells.rename(columns=lambda name: name.removeprefix(FILE)),
            stored[[*ROLES, *DESIGN]].assign(decision=decision),
            self.labels,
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
        own = (storage.ROWS, storage.LOG, *self._manifest["files"])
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
