"""CUE's blend of a risk score U with a corrector's probability C, w U + (1 - w) C, and its tests.

All that it needs is fitted on dev rows, so it scores a new row on its own.
"""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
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
        finite = all(map(math.isfinite, vars(self).values()))
        if not (finite and self.low <= self.high and 0 <= self.weight <= 1):
            raise UserError("A blend needs finite numbers, low <= high and a weight from 0 to 1.")

    def scale(self, score: ArrayLike) -> Floats:
        """U between 0 and 1. A score outside the dev range goes to the nearer end."""
        values = np.asarray(score, dtype=float)
        if self.low == self.high:
            return np.asarray((np.sign(values - self.low) + 1) / 2)
        return np.asarray(np.clip((values - self.low) / (self.high - self.low), 0, 1))

    def __call__(self, score: ArrayLike, corrector: ArrayLike) -> Floats:
        """The blended risk of one row or many, from 0 to 1. An infinite risk gives 1."""
        return _mixed(self, self.weight, score, corrector)

    def to_json(self) -> str:
        """The blend as text, which `from_json` reads."""
        return versioned.dumps(FORMAT, asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The blend that `to_json` wrote."""
        return versioned.loads(
            text,
            FORMAT,
            lambda saved: cls(*(float(saved[each.name]) for each in fields(cls))),
            "This blend",
            "This is not a saved blend: give what Blend.to_json wrote.",
        )


def _mixed(blend: Blend, weight: float | Floats, score: ArrayLike, corrector: ArrayLike) -> Floats:
    risk, probability = np.asarray(score, dtype=float), np.asarray(corrector, dtype=float)
    if risk.shape != probability.shape:
        raise UserError(
            f"score and corrector must have one shape, not {risk.shape} and {probability.shape}."
        )
    if np.isnan(risk).any() or not ((probability >= 0) & (probability <= 1)).all():
        raise UserError("A blend needs a score that is not NaN, and a corrector from 0 to 1.")
    mixed = weight * blend.scale(risk) + (1 - weight) * probability
    return np.where(np.isposinf(risk), 1.0, np.minimum(mixed, 1.0))


def unblended(score: ArrayLike) -> Blend:
    """The blend with w = 1 for these dev scores, which only scales a score."""
    values = np.asarray(score, dtype=float)
    finite = values[np.isfinite(values)]
    return Blend(float(finite.min()), float(finite.max())) if finite.size else Blend(0.0, 0.0)


def fit(errors: ArrayLike, score: ArrayLike, corrector: ArrayLike) -> Blend:
    """The blend for these dev rows: U's range, the w with the best AUROC, and the F1 threshold.

    Among equal AUROCs the largest w wins, so w is 1 if the rows leave AUROC undefined.
    """
    flags, _ = metrics.checked(errors, score)
    blend, weights = unblended(score), np.arange(1000, -1, -1) / 1000
    ranks = rankdata(_mixed(blend, weights[:, None], score, corrector), axis=1)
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


def platt(errors: ArrayLike, score: ArrayLike, new: ArrayLike) -> Floats:
    """Platt scaling: `new` scores' probabilities of error, on a logistic curve fitted to `score`.

    Platt's targets, just inside 0 and 1, keep the fit finite. An infinite risk gives 1.
    """
    from statsmodels.api import GLM, families  # slow to import

    flags, values = metrics.checked(errors, score)
    flags, values = flags[np.isfinite(values)], values[np.isfinite(values)]
    targets = np.where(flags, 1 - 1 / (flags.sum() + 2), 1 / ((~flags).sum() + 2))
    line = GLM(targets, np.vander(values, 2), families.Binomial()).fit().params
    has_failed = np.isposinf(np.asarray(new, dtype=float))
    return np.where(has_failed, 1.0, expit(np.polyval(line, np.where(has_failed, 0, new))))
