"""A user's own predictions, evidence and methods, as the frames that the chapters analyse."""

import pkgutil
import runpy
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import scores
from bcare.errors import UserError
from bcare.experiment import datasets, frames, own
from bcare.experiment.study import KEY, Study
from bcare.inference.prompts import clean


def predictions(study: Study, model: str) -> Iterator[pd.DataFrame]:
    """A frame per column of predictions: in each dataset's own file, or in the file `model`.

    A row that a file lacks, or has no prediction for, gets "". Its family is "own", or "own, labels
    only" for a further column, which has no probabilities and no scores.
    """
    for name, rows in study.rows().groupby("dataset", sort=False):
        source = str(name) if model == own.NAME else model
        if not own.is_file(source) or not (file := own.read(source)).predicted:
            raise UserError(f"{source} has no 'prediction' column: add one, or name other models.")
        matched = _matched(rows, file, source, study.split)
        for place, (column, values) in enumerate(file.predicted.items()):
            table = matched.join(values, on="line").fillna({"prediction": ""})
            if unknown := set(table["prediction"]) - {"", *datasets.labels(str(name))}:
                raise UserError(f"{source} predicts {unknown.pop()}, which {name} does not have.")
            stem = Path(source).stem if column.lower() == "prediction" else column
            yield table.drop(columns=["line", "gold"]).assign(
                model=column if model == own.NAME else stem,
                family="own, labels only" if place else "own",
                is_error=table["prediction"] != table["gold"],
                truncated=False,
                failure=np.where(table["prediction"] == "", f"{source} has no prediction", ""),
            )


def _matched(rows: pd.DataFrame, file: own.File, source: str, split: str) -> pd.DataFrame:
    """The rows with their `gold` label, and the `line` of the file that has each, if any does."""
    name, lines = rows["dataset"].iloc[0], file.rows.assign(line=file.rows.index)
    if name == source:
        return rows[[*KEY, "target"]].merge(lines[["row", "line", "gold"]], how="left")
    # By target and text, so that the file may be in any order, and its texts cleaned or not.
    keyed = [
        each.assign(key=each["target"].str.casefold() + "\n" + each["text"].map(clean))
        for each in (datasets.load(name, split), lines)
    ]
    found = keyed[0][["row", "gold", "key"]].merge(
        keyed[1][["key", "line"]].drop_duplicates("key"), how="left"
    )
    return rows[[*KEY, "target"]].merge(found.drop(columns="key"), how="left")


def profiles(study: Study) -> pd.DataFrame:
    """`evidence_<label>` as each dataset's own file gives it."""
    found = []
    for name in study.datasets:
        if not own.is_file(name) or not (file := own.read(name)).has_evidence:
            raise UserError(f"{name} has no evidence_<label> columns: name another verifier.")
        found.append(file.rows.filter(regex="^(row$|evidence_)").assign(dataset=name))
    return study.rows()[KEY].merge(pd.concat(found)).assign(truncated=False, failure="")


def function(name: str) -> Callable[..., Any]:
    """The function named as `file.py:function` or `module:function`."""
    home, _, attribute = name.rpartition(":")
    try:
        if home.endswith(".py"):
            return runpy.run_path(str(Path(home).expanduser()))[attribute]
        return pkgutil.resolve_name(name)
    except (OSError, ImportError, LookupError, AttributeError, ValueError) as error:
        raise UserError(f"{name!r} cannot be loaded ({error!r}): write file.py:function.") from None


def with_methods(frame: pd.DataFrame, methods: Sequence[str | Callable[..., Any]]) -> pd.DataFrame:
    """The frame with a column for each `method(evidence, predicted, probabilities)`.

    It is called for one setting at a time, and sees no gold label. `probabilities` is None for a
    model that has none, and then the method may return None, to be left out there.
    """
    frame = frame.copy()
    for each in methods:
        method = function(each) if isinstance(each, str) else each
        column = method.__name__ + own.MARK
        frame[column] = np.nan
        for _, rows in frame.groupby(list(frame.filter(items=["verifier", "dataset", "model"]))):
            p = frames.arrays(rows, "p")[0]
            risk = method(*frames.arrays(rows), None if np.isnan(p).all() else p)
            if risk is None:
                continue
            if (shape := np.shape(risk)) != (len(rows),):
                raise UserError(f"{method.__name__} must give one risk per row, not {shape}.")
            frame.loc[rows.index, column] = np.where(np.isnan(risk), np.inf, scores.rounded(risk))
    return frame


def methods(frame: pd.DataFrame) -> list[str]:
    """The own methods that have a risk for every one of these rows."""
    return [name for name in frame if name.endswith(own.MARK) and frame[name].notna().all()]
