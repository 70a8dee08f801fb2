"""The columns of a user's table that come one per class: evidence and probabilities."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import STANCES, LabelSet, is_code, spelling, stance
from bcare.scores import Floats

_LABEL = r"(?:[\s_.:(]+|-)(.+?)\)?"
_PATTERNS = {
    "evidence": f"evidence{_LABEL}",
    "p": rf"(?:p(?:rob|roba|robability)?|\.pred(?!_class$)){_LABEL}"
    r"|(.+?)[\s_.-]+prob(?:a|ability)?",
}


def headers(names: Iterable[str], kind: str) -> dict[str, str]:
    """Headers such as `evidence_favor`, `P(favor)` or `favor_prob`, each with its label."""
    pattern = re.compile(_PATTERNS[kind], re.IGNORECASE)
    found = {
        header: pattern.fullmatch(header) for header in names if not header.startswith("input_")
    }
    return {header: match[match.lastindex or 0] for header, match in found.items() if match}


def declared(table: pd.DataFrame, kind: str) -> dict[str, str]:
    """The per-class columns that hold anything."""
    found = headers(table, kind)
    return {header: label for header, label in found.items() if (table[header] != "").any()}


def classes(table: pd.DataFrame, kind: str) -> list[str]:
    """The labels that have a column of numbers, unlike, say, `evidence_url`."""
    return [
        label
        for header, label in declared(table, kind).items()
        if stance(label) or table[header].str.fullmatch(r"\s*[0-9.,]+\s*%?").any()
    ]


def unused(table: pd.DataFrame, labels: LabelSet, taken: Iterable[str]) -> list[str]:
    """Columns that look like a label's evidence or probability, and are not read as one."""
    found = {**headers(table, "evidence"), **headers(table, "p")}
    used = {header for header, label in found.items() if labels.find(label)}

    def is_alike(header: str) -> bool:
        words = re.split(r"[\W_]+", header)
        is_named = header in found or any(labels.find(x) for x in words if not is_code(x))
        return is_named and table[header].head(100).str.fullmatch(r"\s*[-0-9.,e]+\s*%?").any()

    return [header for header in table if header not in {*used, *taken} and is_alike(header)]


def label_set(rated: pd.DataFrame, table: pd.DataFrame, predicted: pd.Series) -> LabelSet:
    """The labels that have columns, or else the three stances.

    They are never taken from the rows, which may happen to lack one.
    """
    is_ranked = {*columns.RESULTS} <= {*table}
    written = pd.concat([predicted, table["suggested"]]) if is_ranked else predicted
    counts = written.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelt = {spelling(each): each.strip() for each in counts.index[::-1]}
    names = classes(rated, "evidence")
    if len(names) < 2:
        names = classes(table, "p")
        stances = [name for name in names if stance(name)]
        is_own = any(spelling(name) in spelt for name in names if name not in stances)
        names = names if is_own and not any(map(is_code, names)) else stances
    if len(names) < 2:
        return LabelSet()
    # A ranked file keeps the words that it was ranked with.
    if (found := LabelSet(tuple(names)).stances) and not is_ranked:
        return LabelSet(tuple(each for each in STANCES if each in found.values()))
    # A column's name is in lower case, so the cells give the spelling.
    case = str.upper if "".join(spelt.values()).isupper() else str
    return LabelSet(tuple(spelt.get(spelling(name), case(name)) for name in names))


def _numbers(table: pd.DataFrame, kind: str, labels: LabelSet, top: int) -> pd.DataFrame | None:
    """The numbers, from 0 to `top`, in one column per label; None if no label has such a column."""
    found = {header: labels.find(label) for header, label in declared(table, kind).items()}
    if not any(found.values()):
        return None
    values = {}
    for name in labels.names:
        own = [header for header, label in found.items() if label == name]
        if len(own) != 1:
            raise UserError(
                f"With the labels {labels}, there must be one filled column {kind}_{name.lower()}, "
                f"not {len(own)}: mend the columns, or name the labels with --labels."
            )
        numbers = values[own[0]] = tables.numbers(table[own[0]])
        tables.refuse(table[own[0]], (numbers < 0) | (numbers > top), f"it must be from 0 to {top}")
    return pd.DataFrame(values)


def evidence(table: pd.DataFrame, labels: LabelSet) -> Floats | None:
    """The evidence, shape (n, k) with NaN for an empty cell, if the table has any."""
    values = _numbers(table, "evidence", labels, 3)
    return None if values is None else values.to_numpy()


def probabilities(table: pd.DataFrame, labels: LabelSet) -> Floats | None:
    """The class probabilities, shape (n, k), if the table has any."""
    if (values := _numbers(table, "p", labels, 1)) is None:
        return None
    for header, numbers in values.items():
        tables.refuse(
            table[header], numbers.isna(), "fill it in, or remove the probability columns"
        )
    totals = values.sum(axis=1)
    # Wide enough for probabilities that were rounded to one or two decimals.
    if len(off := totals[(totals - 1).abs() > 0.101]):
        raise UserError(
            f"In row {off.index[0]}, {columns.listed(list(values))} add up to {off.iloc[0]:.3g}: "
            "make them add up to 1, or name every class with --labels."
        )
    return np.asarray(values.to_numpy() / totals.to_numpy()[:, None])
