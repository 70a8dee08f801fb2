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
        raise UserError(
            f"errors and risk must both have shape (n,), not {flags.shape} and {scores.shape}."
        )
    if flags.dtype != bool and not np.isin(flags, (0, 1)).all():
        raise UserError("errors must hold only 0 and 1, or False and True.")
    if (missing := np.flatnonzero(np.isnan(scores))).size:
        raise UserError(
            f"risk is NaN in {missing.size} row(s), first at position {missing[0]}: score those "
            "rows, or set their risk to infinity so that they are reviewed first."
        )
    return flags.astype(bool), scores


def _groups(errors: ArrayLike, risk: ArrayLike) -> tuple[NDArray[np.intp], Floats]:
    """Each tie group's number of rows and of errors, riskiest group first."""
    flags, scores = checked(errors, risk)
    values, sizes = np.unique(scores, return_counts=True)
    error_values, counts = np.unique(scores[flags], return_counts=True)
    wrong = np.zeros(len(values))
    wrong[np.searchsorted(values, error_values)] = counts
    return sizes[::-1], wrong[::-1]


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else float("nan")


class WeightedAuroc:
    """One score's AUROC under any row weights, for the price of one sort."""

    def __init__(self, errors: ArrayLike, risk: ArrayLike) -> None:
        flags, scores = checked(errors, risk)
        values, group = np.unique(scores, return_inverse=True)
        # Each risk that an error has is a step, and only a row's place among the steps matters.
        is_step = np.bincount(group[flags], minlength=len(values)) > 0
        above = np.cumsum(is_step, dtype=np.intp)[group]
        at = above - is_step[group]

        def tally(rows: NDArray[np.bool_], *steps: NDArray[np.intp]) -> sparse.csc_array:
            cells = np.column_stack(steps)[rows].ravel()
            starts = np.append(0, np.cumsum(rows)) * len(steps)
            shape = (is_step.sum() + 1, len(rows))
            return sparse.csc_array((np.ones(len(cells), np.float32), cells, starts), shape)

        self._errors = tally(flags, at)
        # A correct row gives half a win to errors at or above its risk, and half to those above.
        self._half_wins = tally(~flags, at, above)

    def __call__(self, weights: NDArray[np.floating]) -> Floats:
        """One AUROC per column of `weights`, shape (n, b). NaN where one side has no weight."""
        errors = (self._errors @ weights).astype(float)
        half_wins = np.cumsum(self._half_wins @ weights, axis=0, dtype=float)
        with np.errstate(invalid="ignore"):
            wins = np.einsum("sr,sr->r", errors, half_wins)
            return np.asarray(wins / (errors.sum(axis=0) * half_wins[-1]))


def auroc(errors: ArrayLike, risk: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that an error is riskier than a correct row, counting a tie as half.

    With `weights`, each row counts as that many.

    >>> auroc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0])
    0.75
    """
    counts = np.ones(np.size(errors)) if weights is None else np.asarray(weights, dtype=float)
    if counts.shape != (np.size(errors),) or not (counts >= 0).all():
        raise UserError("weights must hold one number for each row, and none below zero.")
    return float(WeightedAuroc(errors, risk)(counts[:, None])[0])


def auprc(errors: ArrayLike, risk: ArrayLike) -> float:
    """Average precision over risk thresholds. Chance is the error rate.

    >>> round(auprc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0]), 3)
    0.833
    """
    sizes, wrong = _groups(errors, risk)
    return _ratio((wrong * np.cumsum(wrong) / np.cumsum(sizes)).sum(), wrong.sum())


def risk_coverage_curve(errors: ArrayLike, risk: ArrayLike) -> Floats:
    """The expected error rate among the k safest rows, for k = 1..n."""
    sizes, wrong = _groups(errors, risk)
    expected = np.repeat(wrong / sizes, sizes)[::-1]
    return np.cumsum(expected) / np.arange(1, len(expected) + 1)


def aurc(errors: ArrayLike, risk: ArrayLike) -> float:
    """The mean of the risk-coverage curve. Lower is better."""
    curve = risk_coverage_curve(errors, risk)
    return _ratio(curve.sum(), len(curve))


def eaurc(errors: ArrayLike, risk: ArrayLike) -> float:
    """AURC minus that of a perfect ranking. Undefined unless some rows are wrong and some right.

    >>> round(eaurc(errors=[1, 0, 1, 0], risk=[3, 2, 1, 0]), 3)
    0.125
    """
    flags, scores = checked(errors, risk)
    if flags.all() or not flags.any():
        return float("nan")
    return aurc(flags, scores) - aurc(flags, flags)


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
    return float(curve[size - 1]) if len(curve) else float("nan")


def capture_ceiling(errors: ArrayLike, budget: float = 0.2) -> float:
    """The error capture of a perfect ranking, about budget / error rate and at most 1.

    >>> capture_ceiling(errors=[1, 0, 1, 0], budget=0.25)
    0.5
    """
    return error_capture(errors, errors, budget)
