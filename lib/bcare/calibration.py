"""How well a score serves as a probability of error, and how to make it one.

Every function takes n error flags and n scores. What the rows leave undefined is NaN.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from bcare import metrics
from bcare.errors import UserError
from bcare.scores import Floats


def _binned(
    errors: ArrayLike, probability: ArrayLike, bins: int
) -> tuple[NDArray[np.bool_], Floats, NDArray[np.intp]]:
    flags, values = metrics.checked(errors, probability)
    if bins < 1:
        raise UserError(f"bins must be at least 1, not {bins}.")
    if ((values < 0) | (values > 1)).any():
        raise UserError("A probability must lie between 0 and 1: scale the score first.")
    return flags, values, np.searchsorted(np.arange(1, bins) / bins, values)


def reliability(errors: ArrayLike, probability: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """Each equal-width `bin` that holds rows: mean `probability`, `error rate` and size `n`.

    A bin includes its upper edge.
    """
    flags, values, place = _binned(errors, probability, bins)
    grouped = pd.DataFrame({"bin": place, "probability": values, "error rate": flags}).groupby(
        "bin"
    )
    return grouped.mean().assign(n=grouped.size()).reset_index()


def ece(errors: ArrayLike, probability: ArrayLike, bins: int = 10) -> float:
    """Expected calibration error: |error rate - mean probability| by bin, weighted by bin size."""
    return float(weighted_ece(errors, probability, np.ones((np.size(errors), 1)), bins)[0])


def weighted_ece(
    errors: ArrayLike, probability: ArrayLike, weights: NDArray[np.floating], bins: int = 10
) -> Floats:
    """One ECE per column of row `weights`, such as a block of `stats.resample_counts`."""
    flags, values, place = _binned(errors, probability, bins)
    gaps = (place == np.arange(bins)[:, None]) * (flags - values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(gaps @ weights).sum(axis=0) / weights.sum(axis=0))


def f1(errors: ArrayLike, flagged: ArrayLike) -> float:
    """The F1 score of the `flagged` rows, with errors as the positive class."""
    return float(weighted_f1(errors, flagged, np.ones((np.size(errors), 1)))[0])


def weighted_f1(errors: ArrayLike, flagged: ArrayLike, weights: NDArray[np.floating]) -> Floats:
    """One F1 score per column of row `weights`."""
    flags, marks = metrics.checked(errors, flagged)
    with np.errstate(invalid="ignore"):
        return np.asarray(2 * (flags * marks) @ weights / ((flags + marks) @ weights))


def f1_threshold(errors: ArrayLike, score: ArrayLike) -> float:
    """The score t for which flagging `score >= t` has the best F1; the highest of equals."""
    flags, values = metrics.checked(errors, score)
    if not flags.size:
        raise UserError("A threshold needs at least one labelled row.")
    falling, group = np.unique(-values, return_inverse=True)
    found, flagged = np.cumsum(np.bincount(group, flags)), np.cumsum(np.bincount(group))
    return float(-falling[np.argmax(found / (flagged + flags.sum()))])


@dataclass(frozen=True)
class Platt:
    """A logistic curve from a score to a probability of error. An infinite risk gives 1."""

    slope: float
    intercept: float

    def __call__(self, score: ArrayLike) -> Floats:
        values = np.asarray(score, dtype=float)
        curve = expit(self.slope * np.where(np.isinf(values), 0, values) + self.intercept)
        return np.where(np.isinf(values), values > 0, curve)


def platt(errors: ArrayLike, score: ArrayLike) -> Platt:
    """Platt scaling, fitted on the rows with a finite score.

    Platt's targets, just inside 0 and 1, keep the fit finite when the classes are separable.
    """
    flags, values = metrics.checked(errors, score)
    flags, values = flags[np.isfinite(values)], values[np.isfinite(values)]
    wrong, right = flags.sum(), (~flags).sum()
    targets = np.where(flags, (wrong + 1) / (wrong + 2), 1 / (right + 2))
    if not values.size or np.ptp(values) == 0:
        return Platt(0.0, float(logit(targets.mean())) if values.size else 0.0)
    centre, spread = values.mean(), values.std()
    model = LogisticRegression(C=1e12, tol=1e-8, max_iter=1000).fit(
        np.tile((values - centre) / spread, 2)[:, None],
        np.repeat([1, 0], len(values)),
        sample_weight=np.append(targets, 1 - targets),
    )
    slope = model.coef_[0, 0] / spread
    return Platt(float(slope), float(model.intercept_[0] - slope * centre))
