"""Decisions as people write them down, and their merging."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet, spelling
from bcare.review.report import UNSURE

_DOUBTS = ("unsure", "notsure", "uncertain", "unclear", "dontknow", "idk")
_SKIPS = ("", "skip", "skipped")


class Decision(NamedTuple):
    """An item's label or UNSURE, and the `place` where it is written, in words.

    `source` is the same for all the decisions in one column of one sheet.
    """

    item: int
    decision: str
    place: str
    source: str = ""


def meaning(written: str, labels: LabelSet) -> str | None:
    """A label's name, UNSURE, or "" for no decision; None if the words are none of those."""
    if name := labels.find(written):
        return name
    if tables.key(written) in _DOUBTS or set(spelling(written)) == {"?"}:
        return UNSURE
    return "" if spelling(written) in _SKIPS else None


def cure(labels: LabelSet) -> str:
    """What a decision may be, for a message."""
    return f"write one of {labels}, or ? if unsure, or leave it empty"


def column(table: pd.DataFrame, labels: LabelSet, header: str = "") -> pd.Series:
    """The `meaning` of each cell in a table's decision column, under that column's name."""
    header = header or columns.matching(table, ["decision", "decisions"], "decision")
    if not header:
        raise UserError(
            f"There is no 'decision' column, only {columns.listed(list(table))}: "
            "put the reviewed labels in a column of that name."
        )
    cells = table[header]
    found = cells.map({each: meaning(each, labels) for each in cells.unique()})
    tables.refuse(cells, found.isna(), cure(labels))
    return found.astype(str)


@dataclass(frozen=True)
class Agreement:
    """Of the `items` that two sources labelled, the `share` that agree, and Fleiss' kappa."""

    items: int
    share: float
    kappa: float | None


def opinions(decisions: Iterable[Decision]) -> dict[int, list[Decision]]:
    """Each decided item's labels, which leave out any UNSURE."""
    found: dict[int, list[Decision]] = {}
    for each in decisions:
        found.setdefault(each.item, []).extend([each] * (each.decision != UNSURE))
    return found


def settle(decisions: Iterable[Decision]) -> dict[int, str]:
    """One decision per item. A label settles an UNSURE, and two different labels make one."""
    said = {item: {each.decision for each in own} for item, own in opinions(decisions).items()}
    return {item: labels.pop() if len(labels) == 1 else UNSURE for item, labels in said.items()}


def agreement(decisions: Iterable[Decision]) -> Agreement | None:
    """How well the first two sources of each item agree, if any item has two."""
    by_source = ({x.source: x.decision for x in own} for own in opinions(decisions).values())
    pairs = pd.DataFrame([[*each.values()][:2] for each in by_source if len(each) > 1])
    if pairs.empty:
        return None
    from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

    counts, labels = aggregate_raters(pairs.to_numpy(dtype=str))
    kappa = float(fleiss_kappa(counts)) if len(labels) > 1 else None
    return Agreement(len(pairs), float((pairs[0] == pairs[1]).mean()), kappa)


def merge(decisions: Iterable[Decision]) -> dict[int, str]:
    """Like `settle`, but two labels must agree."""
    kept: dict[int, Decision] = {}
    conflicts: dict[int, Decision] = {}
    for each in decisions:
        if each.item not in kept or kept[each.item].decision == UNSURE:
            kept[each.item] = each
        elif each.decision not in (UNSURE, kept[each.item].decision):
            conflicts.setdefault(each.item, each)
    if conflicts:
        item, *others = sorted(conflicts)
        first, second = kept[item], conflicts[item]
        also = ", ".join(map(str, others[:20])) + ", …" * (len(others) > 20)
        raise UserError(
            f"Item {item} is {first.decision} in {first.place} but {second.decision} in "
            f"{second.place}{f' (other items in conflict: {also})' * bool(others)}: change or "
            f"clear a cell, or mend the log with Review.open(folder).decide({item}, label)."
        )
    return {item: each.decision for item, each in kept.items()}
