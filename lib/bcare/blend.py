"""CUE's blend of a risk score U with a corrector's probability C, w U + (1 - w) C, and its tests.

All that it needs is fitted on dev rows, so it scores a new row on its own.
"""

from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from bcare import metrics, versioned
from bcare.errors import UserError
from bcare.scores import Floats

FORMAT = 1


@dataclass(frozen=True)
class Blend:
    """The dev range of U, from `low` to `high`, the `weight` w, and F1's best `threshold`."""

    low: float
    high: float
    weight: float = 1.0
    threshold: float = 0.5

    def __post_init__(self) -> None:
        is_finite = np.isfinite(astuple(self)).all()
        if not (is_finite and self.low <= self.high and 0 <= self.weight <= 1):
            raise UserError("A blend needs finite numbers, low <= high and a weight from 0 to 1.")

    def scale(self, score: ArrayLike) -> Floats:
        """U between 0 and 1. A score outside the dev range goes to the nearer end."""
        values = np.asarray(score, dtype=float)
        if self.low == self.high:
            return (np.sign(values - self.low) + 1) / 2
        return np.clip((values - self.low) / (self.high - self.low), 0, 1)

    def __call__(self, score: ArrayLike, corrector: ArrayLike) -> Floats:
        """The blended risk of one row or many, from 0 to 1. An infinite risk gives 1."""
        scaled, chance = self.scale(score), np.asarray(corrector, dtype=float)
        is_valid = np.all((chance >= 0) & (chance <= 1)) and not np.isnan(scaled).any()
        if scaled.shape != chance.shape or not is_valid:
            raise UserError("Each row needs a score that is not NaN, and a corrector from 0 to 1.")
        mixed = self.weight * scaled + (1 - self.weight) * chance
        return np.where(np.equal(score, np.inf), 1.0, mixed)

    def to_json(self) -> str:
        """The blend as text, which `from_json` reads."""
        return versioned.dumps(FORMAT, asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The blend that `to_json` wrote."""
        damaged = "This is not a saved blend: give what Blend.to_json wrote."
        with versioned.reading(text, FORMAT, "This blend", damaged) as saved:
            return cls(*(float(saved[each.name]) for each in fields(cls)))


def fit(errors: ArrayLike, score: ArrayLike, corrector: ArrayLike) -> Blend:
    """The blend for these dev rows: U's range, the w with the best AUROC, and the F1 threshold.

    Among equal AUROCs the largest w wins, so w is 1 if the rows leave AUROC undefined.
    """
    flags, values = metrics.checked(errors, score)
    finite = values[np.isfinite(values)].tolist() or [0.0]
    blend, weights = Blend(min(finite), max(finite)), np.arange(1000, -1, -1) / 1000
    ends = blend(score, corrector), replace(blend, weight=0)(score, corrector)
    ranks = rankdata(np.outer(weights, ends[0]) + np.outer(1 - weights, ends[1]), axis=1)
    # AUROC rises with the sum of the errors' ranks.
    blend = replace(blend, weight=float(weights[np.argmax(ranks @ flags)]))
    return replace(blend, threshold=f1_threshold(errors, blend(score, corrector)))


def f1_threshold(errors: ArrayLike, score: ArrayLike) -> float:
    """The score t for which flagging `score >= t` has the best F1; the highest of equals."""
    flags, values = metrics.checked(errors, score)
    if not flags.size:
        raise UserError("A threshold needs at least one labelled row.")
    falling, group = np.unique(-values, return_inverse=True)
    found, flagged = np.cumsum(np.bincount(group, flags)), np.cumsum(np.bincount(group))
    return float(-falling[np.argmax(found / (flagged + flags.sum()))])


def ece(errors: ArrayLike, probability: ArrayLike, weights: Floats | None = None) -> Floats:
    """Expected calibration error: |error rate - mean probability| in ten bins, weighted by size.

    A bin includes its upper edge. Row `weights` of shape (n, b) give b results.
    """
    flags, values = metrics.checked(errors, probability)
    if ((values < 0) | (values > 1)).any():
        raise UserError("A probability must lie between 0 and 1: scale the score first.")
    weights = np.ones(len(values)) if weights is None else weights
    in_bin = np.searchsorted(np.arange(1, 10) / 10, values) == np.arange(10)[:, None]
    return np.abs(in_bin * (flags - values) @ weights).sum(axis=0) / weights.sum(axis=0)
