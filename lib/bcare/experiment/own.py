"""A user's file in the study: as a dataset, or as predictions on a benchmark."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files import prediction_file, tables
from bcare.files.labels import LabelSet, classes, stance
from bcare.files.prediction_file import NO_GOLD, USUAL

# As a base model or a verifier: the columns of each dataset's own file.
NAME = "own"
# Ends the name of a method that a user brought.
MARK = " (own)"
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "": "test"}
_SPLITS |= dict.fromkeys(["dev", "val", "valid", "validation"], "dev")


@dataclass(frozen=True)
class File:
    """A file's `labels` in capitals, its `label_set` as it spells them, and its labelled `splits`.

    `rows` has `row`, `split`, `target`, `text` and `gold`, and any `evidence_<label>`. `predicted`
    has a frame for each column of predictions: `prediction`, and for the first of them any
    `p_<label>` and own scores.
    """

    labels: tuple[str, ...]
    label_set: LabelSet
    splits: list[str]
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
    table = tables.read(path, USUAL)
    further = [header for header in table if header.lower().startswith("prediction_")]
    roles = prediction_file.roles(table, {}, further)
    named = list(dict.fromkeys(filter(None, [roles.get("prediction"), *further])))
    needs = ["target", "text", "gold"] if "gold" in roles else ["target", "text"]
    given = prediction_file.read(
        path, needs, labels=_labels(table, roles), prediction=named, keep_unlabelled=True
    )
    for cells in (table[given.headers[role]] for role in ("target", "text")):
        tables.refuse(cells, cells.str.strip() == "", "fill it in, or remove the row")
    spelt = {name: given.labels.stances.get(name, name.upper()) for name in given.labels.names}
    rows = given.tidy[["target", "text"]].assign(
        row=np.arange(len(table)), split=_splits(table), gold=given.tidy["gold"].replace(spelt)
    )
    if given.evidence is not None:
        rows[[f"evidence_{name.lower()}" for name in spelt.values()]] = given.evidence
    predicted, is_tested = {}, rows["split"] == "test"
    for header in named:
        # Rows to learn from need no prediction, but a test row's must be a label or empty.
        names = given.labels.read(table[header][is_tested])
        predicted[header] = names.replace(spelt).reindex(rows.index).to_frame("prediction")
    if named:
        first = predicted[named[0]] = predicted[named[0]].assign(**_scores(table, is_tested))
        if given.probabilities is not None:
            first[[f"p_{name.lower()}" for name in spelt.values()]] = given.probabilities
    splits = list(rows.loc[rows["gold"] != "", "split"].unique())
    return File(tuple(spelt.values()), given.labels, splits, paths.checksum(path), rows, predicted)


def _labels(table: pd.DataFrame, roles: dict[str, str]) -> list[str]:
    """The gold column's labels, if nothing else tells them: a dataset has all of its classes."""
    if "gold" not in roles or any(len(classes(table, x)) > 1 for x in ("evidence", "p")):
        return []
    cells = table[roles["gold"]].str.strip()
    cells = cells[~cells.str.lower().isin(NO_GOLD)]
    found = cells.groupby(cells.str.upper()).first().tolist()
    return [] if all(map(stance, found)) and len(found) != 2 else found


def _splits(table: pd.DataFrame) -> pd.Series | str:
    if not (header := tables.matching(table, ["split"], "split")):
        return "test"
    found = table[header].str.strip().str.lower().map(_SPLITS)
    tables.refuse(table[header], found.isna(), "write train, dev or test")
    return found


def _scores(table: pd.DataFrame, is_tested: pd.Series) -> dict[str, pd.Series]:
    """The columns `risk_<name>`, but for those that `bcare rank` wrote for another prediction."""
    found = {}
    for header, cells in table.items():
        kind, _, name = str(header).partition("_")
        if kind.lower() == "risk" and name and name not in table:
            values = found[name + MARK] = tables.numbers(cells)
            tables.refuse(cells, values.isna() & is_tested, tables.UNSCORED)
    return found
