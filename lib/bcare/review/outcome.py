"""A ranked file's rows with their decisions: what a report and the corrected file are made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bcare.files import columns
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Predictions
from bcare.review import decisions, report, wording
from bcare.review.report import Report

ROLES = ("id", "target", "prediction", "priority", "suggested")
DESIGN = ("stratum", "inclusion_probability", "item")


@dataclass(frozen=True)
class Outcome:
    """The file's own `cells` and, row for row, `ROLES`, `DESIGN` and `decision` in `decided`.

    A review's also has `reached` and `is_extra` there, and the column by which it is `stratified`.
    """

    cells: pd.DataFrame
    decided: pd.DataFrame
    labels: LabelSet
    stratified: str = ""
    origin: wording.Origin = field(default_factory=wording.Origin)

    @classmethod
    def of_file(cls, ranked: Predictions) -> "Outcome":
        """From a ranked file with a `decision` column. None of its rows was drawn at random."""
        decided = decisions.column(ranked.table, ranked.labels)
        rows = ranked.tidy[list(ROLES)].assign(stratum="rest", item=0, decision=decided)
        return cls(ranked.table.drop(columns=decided.name), rows, ranked.labels)

    def rows(self) -> pd.DataFrame:
        """The frame that `report.make` takes, then the file's other columns."""
        others = self.cells.drop(columns=list(ROLES), errors="ignore")
        return pd.concat([self.decided, columns.beside(others, list(self.decided))], axis=1)

    def report(self, by: Sequence[str] = (), **options: Any) -> Report:
        """The result of `report.make`. `by` names columns of the file, in any case or spacing."""
        rows = self.rows()
        # A group that depends on the draw or the decisions would have no valid interval.
        offered = [
            name for name in rows if name not in (*DESIGN, "decision", "reached", "is_extra")
        ]
        named = [by] if isinstance(by, str) else by or [self.stratified] * bool(self.stratified)
        groups = [columns.named(offered, name, "groups") for name in named]
        rows = rows.assign(**{name: rows[name].str.strip() for name in groups if name not in ROLES})
        raters = sorted(set(self.cells.get(columns.RATED_BY, ())) - {""})
        options |= {"stratified": self.stratified, "origin": replace(self.origin, verifiers=raters)}
        made = report.make(rows, self.labels.names, by=groups, **options)
        if self._has_queue():
            return made
        return _without_queue(made, options.get("bound") or options.get("method") == "ppi")

    def corrected(self) -> pd.DataFrame:
        """The file's columns, the design, `decision`, and the best known label as `corrected`."""
        decision = self.decided["decision"]
        added = self.decided[[*DESIGN * self._has_queue(), "decision"]].assign(
            corrected=decision.where(decision.isin(self.labels.names), self.decided["prediction"])
        )
        cells = self.cells
        if (
            self._has_queue() and "review" in cells
        ):  # the queue, audit and all, is what was reviewed
            cells = cells.assign(review=(self.decided["item"] > 0).astype(str))
        return pd.concat([columns.beside(cells, list(added)), added], axis=1)

    def _has_queue(self) -> bool:
        return bool(self.decided["item"].any())


def _without_queue(made: Report, wants_audit: bool) -> Report:
    """A report whose words claim no threshold, sample or random order."""
    total = made.errors.iloc[0]
    methods = (
        "We ranked the predictions by risk of error and reviewed them without a random audit. "
        f"{wording.outcome(total, made.level)} "
        "All figures take the review's labels as correct and describe these rows only."
    )
    note = (
        "The reviewed rows were not drawn at random, so they say nothing about the others, and "
        "the limits are the worst case. `bcare queue` draws an audit that does."
    )
    unmet = "A certified bound and prediction-powered intervals need an audit, so neither is given."
    warnings = [note] * (total["method"] != "counted") + [unmet] * bool(wants_audit)
    return replace(made, bound=None, methods=methods, warnings=warnings)
