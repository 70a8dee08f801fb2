"""A ranked file, read back."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from bcare import scores
from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables
from bcare.files.prediction_file import Layout, Predictions, Source
from bcare.triage.ordering import lots


def read(
    file: Source, layout: Layout | None = None, needs: Collection[str] = (), needs_risk: bool = True
) -> Predictions:
    """A ranked file, riskiest first however it has been sorted since. `tidy` gains `RESULTS`.

    Only `risk` must be there. It stands in for a missing `priority`, and then `headers` has none.
    Without `needs_risk`, a file that lacks it is read as it stands.
    """
    given = prediction_file.read(file, layout, needs)
    table, headers = given.table, dict(given.headers)
    own = f"_{headers['prediction']}"
    suffix = own if columns.matching(table, [f"risk{own}"], "risk") else ""
    for name in columns.RESULTS:
        if header := columns.matching(table, [name + suffix], name):
            headers[name] = header
    if "risk" not in headers and not needs_risk:
        return given
    if "risk" not in headers:
        raise UserError(
            f"{tables.title(file)} has no 'risk' column: make a ranked file with `bcare rank`."
        )
    found = {}
    for name in ("risk", "priority", "rank"):
        if name in headers:
            found[name] = tables.numbers(table[headers[name]])
            cure = "score the row, or write inf so that it is reviewed first"
            tables.refuse(table[headers[name]], found[name].isna(), cure)
    priority = found.get("priority", found["risk"])
    ties = [found["rank"]] if "rank" in found else lots(given, 0)
    order = np.lexsort([*ties, -priority])
    tidy = given.tidy.assign(
        risk=found["risk"],
        priority=priority,
        rank=np.argsort(order) + 1,
        review=_marks(table[headers["review"]]) if "review" in headers else False,
        suggested=given.labels.recognise(table[headers["suggested"]])
        if "suggested" in headers
        else "",
    )
    stale = _stale(given, found["risk"])
    if stale and {*columns.RESULTS} <= {*headers}:
        raise UserError(
            f"{stale[0]}: name the column that was ranked with --prediction, or rank again."
        )
    notes = (*given.notes, *(f"{each}." for each in stale))
    if given.others.shape[1]:
        notes += (
            f"Only the first column of predictions, {headers['prediction']!r}, is used here.",
        )
    return replace(given, tidy=tidy, headers=headers, notes=notes).take(order)


def _marks(cells: pd.Series) -> pd.Series:
    """Whether each cell says yes. Spreadsheets write True in their own language."""
    return (
        cells.str.strip().str.lower().isin(["true", "1", "yes", "x", "wahr", "vrai", "verdadero"])
    )


def _stale(given: Predictions, risk: pd.Series) -> list[str]:
    if given.evidence is None:
        return []
    predicted = given.labels.indices(given.tidy["prediction"])
    gap = np.abs(scores.risk(given.evidence, predicted.clip(min=0)) - risk)
    differs = risk.index[(gap > 0.02) & (predicted >= 0)]
    return [
        f"In {len(differs):,} of the rows, first in row {row}, the risk does not follow from the "
        f"evidence and the column {given.headers['prediction']!r}"
        for row in differs[:1]
    ]
