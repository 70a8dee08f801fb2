"""Between tidy frames, which have a column per class, and the arrays that scores take."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcare.experiment import datasets
from bcare.scores import Floats, rounded


def class_columns(prefix: str, labels: Sequence[str]) -> list[str]:
    """Column names such as `evidence_favor`, one per label."""
    return [f"{prefix}_{label.lower()}" for label in labels]


def arrays(frame: pd.DataFrame, prefix: str = "evidence") -> tuple[Floats, NDArray[np.intp]]:
    """One dataset's per-class columns, shape (n, k), and its predictions as class indices.

    The classes are the dataset's, whichever of them these rows happen to hold.
    """
    (dataset,) = frame["dataset"].unique()
    labels = datasets.labels(dataset)
    values = frame.reindex(columns=class_columns(prefix, labels)).to_numpy(dtype=float)
    return values, pd.Index(labels).get_indexer(frame["prediction"])


def score(
    function: Callable[[Floats, NDArray[np.intp]], ArrayLike],
    frame: pd.DataFrame,
    prefix: str = "evidence",
) -> pd.Series:
    """`function(values, predicted)` for rows of any datasets, as a column for the frame.

    A row whose values or prediction are missing, because a call failed, gets an infinite risk:
    it stays in every comparison, at the top of the queue.
    """
    risks = np.full(len(frame), np.inf)
    for positions in frame.groupby("dataset").indices.values():
        values, predicted = arrays(frame.iloc[positions], prefix)
        whole = (predicted >= 0) & ~np.isnan(values).any(axis=1)
        risks[positions[whole]] = rounded(function(values[whole], predicted[whole]))
    return pd.Series(risks, index=frame.index)
