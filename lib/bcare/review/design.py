"""What a review will look at, fixed in advance: the budget's split, the draw and the queue."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bcare import audit, priorities
from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.prediction_file import Predictions
from bcare.review import drawing, sheets
from bcare.review.outcome import ROLES
from bcare.triage import ordering

Amount = float | str | None
# In the stored rows, these go before a header of the file's and before a label.
FILE, EVIDENCE = "file:", "evidence:"
_RANKERS = {
    "bcare": "B-CARE's risk",
    "combined": "B-CARE's risk plus three times the classifier's doubt",
    "entropy": "the entropy of the classifier's probabilities",
}


def budget_size(ranked: Predictions, budget: Amount) -> int:
    """The rows to review: a share of the file, a count, or else as many as it marks `review`."""
    if budget is not None:
        return ordering.budget_size(len(ranked.tidy), budget)
    if marked := int(ranked.tidy["review"].sum()):
        return marked
    raise UserError("No row is marked for review: give a budget, such as --budget 500.")


def audit_size(budget: int, amount: Amount) -> int:
    """The rows of a budget that go to the audit. `amount` is a share of the budget, or a count."""
    text = str(audit.DEFAULT_SHARE if amount is None else amount).strip()
    if re.fullmatch(r"0+([.,]0*)? ?%?", text):
        return 0
    cure = UserError(
        f"The audit must be a share of the budget such as 0.25, or a count from 0 to {budget:,}, "
        f"not {text!r}."
    )
    if re.fullmatch(r"[1-9][\d,]*", text) and int(text.replace(",", "")) > budget:
        raise cure
    try:
        return ordering.budget_size(budget, text)
    except UserError:
        raise cure from None


def rows(
    ranked: Predictions,
    riskiest: int,
    audited: int,
    seed: int,
    merges_copies: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """All that a review keeps of each row. `text` is filled in for the queue's rows only.

    The options are those of `drawing.draw`.
    """
    if "text" not in ranked.headers:
        raise UserError(
            f"There is no 'text' column to review, only {columns.listed(list(ranked.table))}: "
            "add it, or say which it is with --column text=NAME."
        )
    tidy, key = ranked.tidy, drawing.keys(ranked.tidy)
    apart = key if merges_copies else tidy.index.to_series()
    drawn = drawing.draw(apart, riskiest, audited, seed, **options).assign(key=key)
    text = tidy["text"].where(drawn["item"] > 0, "")
    evidence = pd.DataFrame(ranked.evidence, tidy.index, list(ranked.labels.names), dtype=float)
    parts = [tidy[list(ROLES)], drawn, text, evidence.add_prefix(EVIDENCE)]
    return pd.concat([*parts, ranked.table.add_prefix(FILE)], axis=1).rename_axis("row")


def shown_columns(ranked: Predictions, names: Sequence[str]) -> list[str]:
    """The headers of the further columns that a reviewer is to see."""
    headers = list(ranked.table)
    found = [ranked.headers.get(name) or columns.named(headers, name, "queue") for name in names]
    if taken := [header for header in found if tables.key(header) in sheets.COLUMNS]:
        raise UserError(f"The queue has its own column {taken[0]!r}: leave out --show {taken[0]}.")
    return list(dict.fromkeys(found))


def queue(stored: pd.DataFrame, shown: Sequence[str]) -> pd.DataFrame:
    """What a reviewer sees, in the order of the items. Nothing in it marks the audit."""
    queued = stored[stored["item"] > 0].drop_duplicates("item").sort_values("item")
    own = queued.assign(decision="")[list(sheets.COLUMNS)]
    return own.assign(**{header: queued[FILE + header] for header in shown})


def ranker(ranked: Predictions) -> str:
    """The words for what set a ranked file's order, as far as its numbers tell."""
    known = ranked.tidy["priority"].abs() < math.inf
    given = ranked.take(known.to_numpy().nonzero()[0])
    if given.evidence is not None and known.any():
        predicted = given.labels.indices(given.tidy["prediction"])
        for name, words in _RANKERS.items():
            if name == "bcare" or given.probabilities is not None:
                found = priorities.priority(given.evidence, predicted, given.probabilities, name)
                if (given.tidy["priority"] - found).abs().max() < 1e-3:
                    return words
    return "the file's own priority"


def fingerprint(frame: pd.DataFrame) -> str:
    """A short hash of a frame's cells in their order, whatever the file's line ends."""
    found = hashlib.sha256()
    for _, cells in frame.items():
        for start in range(0, len(cells), 10**5):
            text = "\0".join(cells.iloc[start : start + 10**5].astype(str).tolist()) + "\0"
            found.update(text.replace("\r", "").encode())
    return found.hexdigest()[:16]
