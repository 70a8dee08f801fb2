"""A ranked file or frame, read back."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from bcare.errors import UserError
from bcare.files import prediction_file, tables
from bcare.files.prediction_file import RESULTS, Predictions
from bcare.triage import ordering

# Spreadsheets write True in their own language.
_YES = ("true", "1", "yes", "x", "wahr", "vrai", "verdadero")


def read(data: Any, needs: Collection[str] = ("risk",), **options: Any) -> Predictions:
    """What `prediction_file.read` gives for a ranked table, riskiest first however it is sorted.

    `tidy` gains `RESULTS`, with NaN for an unrated row's risk. Only `risk` must be there. It
    stands in for a missing `priority`, and then `headers` has none. Unless it is in `needs`, a
    table that lacks it is read as it stands.
    """
    given = prediction_file.read(data, ["prediction", *needs], **options)
    table, headers, predictions = given.table, given.headers, given.headers["prediction"]
    suffix = f"_{predictions}" if f"risk_{predictions}" in table else ""
    for name in RESULTS:
        if header := tables.matching(table, [name + suffix], name):
            headers[name] = header
    if "risk" not in headers:
        if "risk" in needs:
            raise UserError(f"{tables.title(data)} has no 'risk' column: run `bcare rank` on it.")
        return given
    cells = {name: tables.column(table, headers.get(name)) for name in RESULTS}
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
    is_stale = ((risk - ordering.risk(given)).abs() > 0.02) & (given.predicted >= 0)
    if prediction_file.is_ranked(headers):  # so the risk is not a score of the user's own
        cure = f"it is not the risk of {predictions!r}, so use --prediction, or rank again"
        tables.refuse(cells["risk"], is_stale, cure)
    if not given.others.empty:
        given.notes.append(f"Only the first column of predictions, {predictions!r}, is used.")
    return replace(given, tidy=tidy).take(order)
