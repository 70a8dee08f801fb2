"""How well a risk score ranks errors.

Every function takes n error flags and n risks. Rows with equal risk form one group, so no result
depends on row order. A metric that the rows leave undefined, as when none is an error, is NaN.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bcare.errors import UserError
from bcare.scores import Floats


def checked(errors: ArrayLike, risk: ArrayLike) -> tuple[NDArray[np.bool_], Floats]:
    """Both as arrays, once it is clear that they can be ranked."""
    flags, scores = np.asarray(errors), np.asarray(risk, dtype=float)
    if flags.ndim != 1 or flags.shape != scores.shape:
        raise UserError(f"errors and risk need shape (n,), not {flags.shape} and {scores.shape}.")
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise UserError("errors must hold only 0 and 1, or False and True.")
    if (missing := np.flatnonzero(np.isnan(scores))).size:
        raise UserError(
            f"risk is NaN in {missing.size} row(s), first at position {missing[0]}: score those "
            "rows, or set their risk to infinity so that they are reviewed first."
        )
    return flags.astype(bool), scores


def _groups(errors: ArrayLike, risk: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Each tie group's number of rows and of errors, riskiest group first."""
    flags, scores = checked(errors, risk)
    values, sizes = np.unique(-scores, return_counts=True)
    found = np.searchsorted(np.sort(-scores[flags]), values, side="right")
    return sizes, np.diff(found, prepend=0)


class WeightedAuroc:
    """One score's AUROC under any row weights, for the price of one sort."""

    def __init__(self, errors: ArrayLike, risk: ArrayLike) -> None:
        flags, scores = checked(errors, risk)
        _, group = np.unique(-scores, return_inverse=True)
        # Neighbours that hold only errors, or only correct rows, are quicker to add up as one.
        rate = np.bincount(group, flags) / np.bincount(group)
        is_new = (np.diff(rate, prepend=-1) != 0) | (rate % 1 > 0)
        cells = 2 * np.cumsum(is_new)[group] + flags, np.arange(len(flags))
        shape = 2 * is_new.sum() + 2, len(flags)
        self._tally = sparse.csr_array((np.ones(len(flags), np.float32), cells), shape)

    @np.errstate(invalid="ignore")
    def __call__(self, weights: NDArray[np.floating]) -> Floats:
        """One AUROC per column of `weights`, shape (n, b). NaN where one side has no weight."""
        tally = (self._tally @ weights).astype(float)
        right, wrong = tally[::2], tally[1::2]
        won, tied = (np.einsum("gb,gb->b", right, x) for x in (np.cumsum(wrong, axis=0), wrong))
        return (won - tied / 2) / (right.sum(axis=0) * wrong.sum(axis=0))


def auroc(errors: ArrayLike, risk: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that an error is riskier than a correct row, counting a tie as half.

    With `weights`, each row counts as that many.

    >>> auroc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0])
    0.75
    """
    counts = np.ones(np.shape(errors)) if weights is None else np.asarray(weights, dtype=float)
    if counts.shape != np.shape(errors) or not (counts >= 0).all():
        raise UserError("weights must hold one number for each row, and none below zero.")
    return float(WeightedAuroc(errors, risk)(counts.reshape(-1, 1))[0])


def auprc(errors: ArrayLike, risk: ArrayLike) -> float:
    """Average precision over risk thresholds. Chance is the error rate.

    >>> round(auprc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0]), 3)
    0.833
    """
    sizes, wrong = _groups(errors, risk)
    return float(wrong @ (np.cumsum(wrong) / np.cumsum(sizes)) / (wrong.sum() or np.nan))


def risk_coverage_curve(errors: ArrayLike, risk: ArrayLike) -> Floats:
    """The expected error rate among the k safest rows, for k = 1..n."""
    sizes, wrong = _groups(errors, risk)
    expected = np.repeat(wrong / sizes, sizes)[::-1]
    return np.cumsum(expected) / np.arange(1, len(expected) + 1)


def eaurc(errors: ArrayLike, risk: ArrayLike) -> float:
    """The mean of the risk-coverage curve, minus that of a perfect ranking. Lower is better.

    It is undefined unless some rows are wrong and some right.

    >>> round(eaurc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0]), 3)
    0.125
    """
    flags, scores = checked(errors, risk)
    if flags.all() or not flags.any():
        return np.nan
    return float(np.mean(risk_coverage_curve(flags, scores) - risk_coverage_curve(flags, flags)))


def capture_curve(errors: ArrayLike, risk: ArrayLike) -> Floats:
    """The expected share of all errors that lie among the k riskiest rows, for k = 1..n.

    >>> capture_curve(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0])
    array([0.5, 0.5, 1. , 1. ])
    """
    sizes, wrong = _groups(errors, risk)
    reviewed, found = np.append(0, np.cumsum(sizes)), np.append(0, np.cumsum(wrong))
    caught = np.interp(np.arange(1, reviewed[-1] + 1), reviewed, found)
    return caught / (wrong.sum() or np.nan)


def review_size(rows: int, budget: float) -> int:
    """How many rows a budget, a share of all rows, pays for: at least one."""
    if not 0 < budget <= 1:
        raise UserError(f"budget must be a share above 0 and at most 1, such as 0.2, not {budget}.")
    return max(1, round(budget * rows))


def error_capture(errors: ArrayLike, risk: ArrayLike, budget: float = 0.2) -> float:
    """EC@budget: the share of all errors that reviewing the riskiest rows finds.

    The tie group at the edge of the budget counts at its own error rate.

    >>> error_capture(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0], budget=0.5)
    0.5
    """
    curve = capture_curve(errors, risk)
    size = review_size(len(curve), budget)
    return float(curve[size - 1]) if len(curve) else np.nan


def capture_ceiling(errors: ArrayLike, budget: float = 0.2) -> float:
    """The error capture of a perfect ranking, about budget / error rate and at most 1.

    >>> capture_ceiling(errors=[1, 0, 1, 0], budget=0.25)
    0.5
    """
    return error_capture(errors, errors, budget)
