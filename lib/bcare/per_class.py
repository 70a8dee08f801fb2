"""The columns of a user's table that come one per class: evidence and probabilities."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bcare import columns, tables
from bcare.errors import UserError
from bcare.labels import STANCES, LabelSet, spelling, stance
from bcare.scores import Floats

_PREFIXES = {"evidence": "evidence", "p": "p|prob|proba|probability"}


def headers(names: Iterable[str], kind: str) -> dict[str, str]:
    """Headers such as `evidence_favor` or `P(favor)`, each with the label that it names."""
    pattern = re.compile(rf"(?:{_PREFIXES[kind]})(?:[\s_.:(]+|-)(.+?)\)?", re.IGNORECASE)
    return {header: found[1] for header in names if (found := pattern.fullmatch(header))}


def declared(table: pd.DataFrame, kind: str) -> dict[str, str]:
    """The per-class columns that hold anything."""
    found = headers(table, kind)
    return {header: label for header, label in found.items() if (table[header] != "").any()}


def label_set(
    named: Sequence[str], rated: pd.DataFrame, table: pd.DataFrame, predicted: pd.Series
) -> LabelSet:
    """The labels that were named, or that have columns, or else the three stances.

    They are never taken from the rows, which may happen to lack one.
    """
    if named:
        return LabelSet.parse(named)
    names = list(declared(rated, "evidence").values())
    if len(names) < 2:
        names = [label for label in declared(table, "p").values() if stance(label)]
    labels = LabelSet(tuple(names)) if len(names) > 1 else LabelSet()
    if labels.stances:
        labels = LabelSet(tuple(each for each in STANCES if each in labels.stances.values()))
    else:  # spelt as in the predictions, since a column's name is in lower case
        spelt = {spelling(each): each.strip() for each in sorted(predicted.unique(), reverse=True)}
        labels = LabelSet(tuple(spelt.get(spelling(name), name) for name in names))
    return labels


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
