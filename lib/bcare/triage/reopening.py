"""A ranked file or frame, read back."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables
from bcare.files.prediction_file import Layout, Predictions
from bcare.files.tables import Source
from bcare.triage import ordering

# Spreadsheets write True in their own language.
_YES = ("true", "1", "yes", "x", "wahr", "vrai", "verdadero")


def read(
    file: Source, layout: Layout | None = None, needs: Collection[str] = (), needs_risk: bool = True
) -> Predictions:
    """A ranked file or frame, riskiest first however it has been sorted since.

    `tidy` gains `RESULTS`, with NaN for an unrated row's risk. Only `risk` must be there. It
    stands in for a missing `priority`, and then `headers` has none. Without `needs_risk`, a file
    that lacks it is read as it stands.
    """
    given = prediction_file.read(file, layout, needs)
    table, headers = given.table, dict(given.headers)
    own = f"_{headers['prediction']}"
    suffix = own if columns.matching(table, [f"risk{own}"], "risk") else ""
    cells = {}
    for name in columns.RESULTS:
        if header := columns.matching(table, [name + suffix], name):
            headers[name] = header
        cells[name] = table[header] if header else pd.Series("", table.index, str)
    if "risk" not in headers and not needs_risk:
        return given
    if "risk" not in headers:
        raise UserError(f"{tables.title(file)} has no 'risk' column: rank it with `bcare rank`.")
    scored = cells["priority" if "priority" in headers else "risk"]
    risk, priority, rank = map(tables.numbers, (cells["risk"], scored, cells["rank"]))
    tables.refuse(scored, priority.isna(), tables.UNSCORED)
    order = np.lexsort([rank, -priority]) if rank.any() else ordering.order(given, priority, 0)
    tidy = given.tidy.assign(
        risk=risk,
        priority=priority,
        rank=np.argsort(order) + 1,
        review=cells["review"].str.strip().str.lower().isin(_YES),
        suggested=given.labels.recognise(cells["suggested"]),
    )
    notes = list(given.notes)
    is_stale = ((risk - ordering.risk(given)).abs() > 0.02) & (given.predicted >= 0)
    if is_stale.any():
        stale = (
            f"In {is_stale.sum():,} of the rows, first in row {is_stale.idxmax()}, the risk does "
            f"not follow from the evidence and the column {headers['prediction']!r}"
        )
        if {*columns.RESULTS} <= {*headers}:
            raise UserError(f"{stale}: name the ranked column with --prediction, or rank again.")
        notes.append(f"{stale}.")
    if given.others.shape[1]:
        notes.append(f"Only the first column of predictions, {headers['prediction']!r}, is used.")
    return replace(given, tidy=tidy, headers=headers, notes=tuple(notes)).take(order)
