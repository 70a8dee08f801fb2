"""CUE's blend of a risk score U with a corrector's probability C: w U + (1 - w) C.

All that it needs is fitted on dev rows, so it scores a new row on its own.
"""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bcare import calibration, metrics, versioned
from bcare.errors import UserError
from bcare.scores import Floats

FORMAT = 1
WEIGHTS = np.arange(1001) / 1000


@dataclass(frozen=True)
class Blend:
    """The dev range of U, from `low` to `high`, the `weight` w, and the `threshold` for a flag."""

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

    def flags(self, score: ArrayLike, corrector: ArrayLike) -> np.ndarray:
        """Whether each row is called an error."""
        return np.asarray(self(score, corrector) >= self.threshold)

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


def aurocs(blend: Blend, errors: ArrayLike, score: ArrayLike, corrector: ArrayLike) -> Floats:
    """The AUROC on these rows at each of `WEIGHTS`, with the scaling of `blend`."""
    flags, _ = metrics.checked(errors, score)
    mixed = _mixed(blend, WEIGHTS[:, None], score, corrector)
    wrong, right = np.sort(mixed[:, flags]), np.sort(mixed[:, ~flags])
    half_wins = [
        each.searchsorted(keys, "left").sum() + each.searchsorted(keys, "right").sum()
        for each, keys in zip(right, wrong, strict=True)
    ]
    return np.asarray(half_wins) / (2 * flags.sum() * (~flags).sum() or np.nan)


def fit(errors: ArrayLike, score: ArrayLike, corrector: ArrayLike) -> Blend:
    """The blend for these dev rows: U's range, the w with the best AUROC, and the F1 threshold.

    Among equal AUROCs the largest w wins, so w is 1 if the rows leave AUROC undefined.
    """
    blend = unblended(score)
    found = np.nan_to_num(aurocs(blend, errors, score, corrector))
    blend = replace(blend, weight=float(WEIGHTS[found == found.max()][-1]))
    return replace(blend, threshold=calibration.f1_threshold(errors, blend(score, corrector)))
