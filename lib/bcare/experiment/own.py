"""A user's file in the study: as a dataset, or as predictions on a benchmark."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables
from bcare.files.labels import LabelSet, stance
from bcare.files.prediction_file import Layout, Predictions

# As a base model or a verifier: the columns of each dataset's own file.
NAME = "own"
# Ends the name of a method that a user brought.
MARK = " (own)"
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "": "test"}
_SPLITS |= dict.fromkeys(["dev", "val", "valid", "validation"], "dev")


@dataclass(frozen=True)
class File:
    """A file's `labels` in capitals, its `label_set` as it spells them, and what it holds.

    `rows` has `row`, `split`, `target`, `text` and `gold`, and any `evidence_<label>`. `predicted`
    has a frame for each column of predictions: `prediction`, and for the first of them any
    `p_<label>` and own scores.
    """

    labels: tuple[str, ...]
    label_set: LabelSet
    digest: str
    rows: pd.DataFrame
    predicted: dict[str, pd.DataFrame]

    @property
    def has_evidence(self) -> bool:
        return any(name.startswith("evidence_") for name in self.rows)


def is_file(name: str) -> bool:
    """Whether a dataset's or a model's name is that of a table, whether or not it exists."""
    suffixes = (*tables.SUFFIXES, ".txt", ".xlsm", ".xls", ".ndjson", ".json")
    return "://" not in str(name) and Path(name).suffix.lower() in suffixes


def read(name: str) -> File:
    """A file as it is now."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file {path}: check its name and folder.")
    return _read(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=8)
def _read(path: Path, *stamp: int) -> File:
    table = tables.read(path, columns.expected())
    further = [header for header in table if header.lower().startswith("prediction_")]
    roles = columns.roles(table, {}, further)
    named = list(dict.fromkeys(filter(None, [roles.get("prediction"), *further])))
    layout = Layout(_labels(table, roles), predictions=named, keep_unlabelled=True)
    needs = ["target", "text", "gold"] if "gold" in roles else ["target", "text"]
    given = prediction_file.read(path, layout, needs, needs_prediction=False)
    spelt = {name: given.labels.stances.get(name, name.upper()) for name in given.labels.names}
    rows = given.tidy[["target", "text"]].assign(
        row=np.arange(len(table)), split=_splits(table), gold=given.tidy["gold"].replace(spelt)
    )
    lower = [name.lower() for name in spelt.values()]
    if given.evidence is not None:
        rows[[f"evidence_{name}" for name in lower]] = given.evidence
    predicted = {}
    for header in named:
        # Rows to learn from need no prediction, but a test row's must be a label or empty.
        names = given.labels.read(table[header][rows["split"] == "test"])
        predicted[header] = names.replace(spelt).reindex(rows.index).to_frame("prediction")
    if named and given.probabilities is not None:
        predicted[named[0]][[f"p_{name}" for name in lower]] = given.probabilities
    if named:
        predicted[named[0]] = predicted[named[0]].assign(**_scores(given, rows["split"] == "test"))
    return File(tuple(spelt.values()), given.labels, paths.checksum(path), rows, predicted)


def _labels(table: pd.DataFrame, roles: dict[str, str]) -> list[str]:
    """The gold column's labels, if nothing else tells them: a dataset has all of its classes."""
    if "gold" not in roles or any(len(columns.classes(table, x)) > 1 for x in ("evidence", "p")):
        return []
    cells = table[roles["gold"]].str.strip()
    cells = cells[~cells.str.lower().isin(["", *prediction_file.NO_GOLD])]
    found = cells.groupby(cells.str.upper()).first().tolist()
    return [] if all(map(stance, found)) and len(found) != 2 else found


def _splits(table: pd.DataFrame) -> pd.Series | str:
    if not (header := columns.matching(table, ["split"], "split")):
        return "test"
    found = table[header].str.strip().str.lower().map(_SPLITS)
    tables.refuse(table[header], found.isna(), "write train, dev or test")
    return found


def _scores(given: Predictions, is_tested: pd.Series) -> dict[str, pd.Series]:
    """The columns `risk_<name>`, but for those that `bcare rank` wrote for another prediction."""
    found = {}
    for header, cells in given.table.items():
        kind, _, name = str(header).partition("_")
        if kind.lower() == "risk" and name and name not in given.table:
            values = found[name + MARK] = tables.numbers(cells)
            tables.refuse(cells, values.isna() & is_tested, tables.UNSCORED)
    return found
