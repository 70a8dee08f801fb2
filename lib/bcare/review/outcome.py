"""A ranked file's rows with their decisions: what a report and the table of results are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bcare import estimates
from bcare.errors import UserError
from bcare.files import columns
from bcare.files.labels import LabelSet
from bcare.label_model import LabelModel
from bcare.scores import Floats

UNSURE = "?"
ROLES = ("id", "target", "prediction", "priority", "suggested")
DESIGN = ("stratum", "inclusion_probability", "item")


@dataclass(frozen=True)
class Origin:
    """How a review's rows were ranked and drawn, and who decided them.

    `reviewers` counts the named people. `agreement` has the `items` that two of them labelled, the
    `share` on which they agree, and `kappa`. Their disputes are `settled`, or still `disputed`.
    `replanned` counts the times that the picks were chosen again, `rated` the rows that the
    `verifiers` read, and `carried` those that were selected because another review decided them.
    """

    ranker: str = ""
    seed: int | None = None
    agreement: Any = None
    disputed: int = 0
    verifiers: Sequence[str] = ()
    reviewers: int = 0
    settled: int = 0
    replanned: int = 0
    rated: int = 0
    carried: int = 0


@dataclass(frozen=True)
class Outcome:
    """The user's own `cells` and, by position, `ROLES`, `DESIGN` and `decision` in `decided`.

    A review's `decided` also has the columns that `sampling` describes. `stratified` names the
    column whose groups each got a minimum of audited rows. `notes` say what was read. A row
    `is_copy` if it shares its decision with one above it.
    """

    cells: pd.DataFrame
    decided: pd.DataFrame
    labels: LabelSet
    stratified: str = ""
    origin: Origin = field(default_factory=Origin)
    model: LabelModel | None = None
    notes: Sequence[str] = ()
    is_copy: pd.Series | bool = False

    def rows(self) -> pd.DataFrame:
        """The frame that `report.make` takes, then the file's other columns."""
        decided = sampling(self.decided)
        others = self.cells.rename(columns=str).drop(columns=list(ROLES), errors="ignore")
        others = columns.beside(others, list(decided)).set_axis(decided.index)
        return pd.concat([decided, others], axis=1)

    @property
    def truth(self) -> np.ndarray:
        """The class index that a model may learn from each row, or -1. A decision counts once."""
        return np.where(self.is_copy, -1, self.labels.indices(self.decided["decision"]))

    @cached_property
    def chances(self) -> Floats | None:
        """Each row's probabilities of the true label, shape (rows, labels).

        The model learns from the picked rows and from no others, so that the audit can judge it.
        With no queue there is no audit to protect, and it learns from every decision.
        """
        may_see = sampling(self.decided)["picked"] | (not self._has_queue())
        return self.model.chances(np.where(may_see, self.truth, -1)) if self.model else None

    def sample(self) -> pd.DataFrame:
        """The `rows` that speak for the file, with `is_error`, and the `weights` of the design."""
        weights = self.weights()
        if weights["weight"].isna().any():
            raise UserError(
                "A part of this review's design has no labelled row, so nothing speaks for it: "
                "decide more items, or draw a queue with an audit."
            )
        rows = self.rows().assign(**weights)
        return rows.assign(is_error=rows["prediction"] != rows["decision"])[rows["weight"] > 0]

    def weights(self) -> pd.DataFrame:
        """Each row's `cell` of the design, and its `weight`: how many rows its label stands for.

        That is 0 outside the labelled sample, and NaN in a cell for which no row speaks.
        """
        rows = self.rows()
        groups = group_names(rows[self.stratified]) if self.stratified else ""
        cell = pd.Series(groups, rows.index).mask(rows["picked"]).factorize()[0]
        is_labelled = rows["decision"].isin(self.labels.names)
        is_used = (is_labelled & rows["reached"]) | is_labelled.groupby(cell).transform("all")
        weight = is_used / is_used.groupby(cell).transform("mean")
        return pd.DataFrame({"cell": cell, "weight": weight})

    def table(self) -> pd.DataFrame:
        """The user's columns with their index and types, then the design and the best labels."""
        cells, decision = self.cells.copy(deep=False), self.decided["decision"]
        is_labelled = decision.isin(self.labels.names)
        added = {
            "decision": decision,
            "corrected": decision.where(is_labelled, self.decided["prediction"]),
        }
        if self.chances is not None:
            likeliest = np.take(self.labels.names, self.chances.argmax(axis=1))
            added["likeliest"] = decision.where(is_labelled, likeliest)
            added["chance_wrong"] = np.where(is_labelled, 0, 1 - self.chances.max(axis=1)).round(4)
        if self._has_queue():
            added = {**self.decided[list(DESIGN)], **added}
            added["review_weight"] = self.weights()["weight"]
            if "review" in cells:  # the queue, audit and all, is what was reviewed
                is_queued = pd.Series(self.decided["item"].to_numpy() > 0, cells.index)
                cells["review"] = is_queued.astype(cells["review"].dtype)
        results = pd.DataFrame(added).set_axis(cells.index)
        return pd.concat([columns.beside(cells, list(results)), results], axis=1)

    def _has_queue(self) -> bool:
        return bool(self.decided["item"].any())


def sampling(rows: pd.DataFrame) -> pd.DataFrame:
    """`rows` with the three flags that the statistics rest on, if it lacks any.

    The `reached` rows are a random sample of the `picked` ones, or all of them, and likewise of the
    others. A row that `is_extra` filled its group's audit, and speaks only for that group.
    """
    lacking = {
        "picked": rows["stratum"] == "riskiest",
        "reached": estimates.reached(rows["item"], rows["decision"].fillna("") != ""),
        "is_extra": False,
    }
    return rows.assign(**{name: each for name, each in lacking.items() if name not in rows})


def group_names(column: pd.Series) -> pd.Series:
    """A column of any type as the names of its groups."""
    return column.astype("str").fillna("").str.strip()
