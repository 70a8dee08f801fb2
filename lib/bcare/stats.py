"""Bootstrap intervals for AUROCs and their differences."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bcare import metrics
from bcare.errors import UserError, check_share
from bcare.scores import Floats

Seed = int | list[int]
# Resample counts held at once: small enough for the processor's cache.
_CELLS = 2**18


def number(value: float, spec: str) -> str:
    """A number formatted for reading: "undefined" for NaN, and no sign on what rounds to zero."""
    text = "undefined" if np.isnan(value) else format(value, spec)
    return text if text.strip("+-0.%") else text.lstrip("+-")


@dataclass(frozen=True)
class Interval:
    """An estimate with its percentile interval, and the two-sided bootstrap p-value against 0."""

    estimate: float
    low: float
    high: float
    p_value: float

    def __format__(self, spec: str) -> str:
        if np.isnan(self.estimate):
            return "undefined"
        return "{} [{}, {}]".format(
            *(number(x, spec) for x in (self.estimate, self.low, self.high))
        )


def interval(estimate: float, draws: ArrayLike, level: float = 0.95) -> Interval:
    """The percentile interval of bootstrap draws, leaving out those that are undefined."""
    check_share("level", level, 0.95)
    values = np.asarray(draws, dtype=float)
    values = values[~np.isnan(values)]
    if not values.size:
        return Interval(float(estimate), np.nan, np.nan, np.nan)
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
    tail = min((values <= 0).sum(), (values >= 0).sum())
    p_value = min(1.0, 2 * (tail + 1) / (values.size + 1))
    return Interval(float(estimate), float(low), float(high), float(p_value))


def summarise(values: ArrayLike, level: float = 0.95) -> Interval:
    """`interval` for an estimate followed by its draws, as `draws` gives them."""
    values = np.asarray(values, dtype=float)
    return interval(values[0], values[1:], level)


def seed_for(seed: int, group: str) -> Seed:
    """A group's own seed, so that its resamples do not depend on the other groups."""
    return [seed, zlib.crc32(group.encode())]


def draws(
    statistic: Callable[[NDArray[np.float32]], ArrayLike], rows: int, resamples: int, seed: Seed = 0
) -> Floats:
    """A statistic of the rows as they are, and then of each resample, along the last axis.

    `statistic` takes row weights of shape (rows, b), and gives values of shape (..., b).
    """
    blocks = itertools.chain(
        [np.ones((rows, 1), np.float32)], resample_counts(rows, resamples, seed)
    )
    return np.concatenate([np.asarray(statistic(each), dtype=float) for each in blocks], axis=-1)


def resample_counts(rows: int, resamples: int, seed: Seed = 0) -> Iterator[NDArray[np.float32]]:
    """How often each row is drawn in each resample, in blocks of shape (rows, some resamples)."""
    if resamples < 1:
        raise UserError(f"resamples must be at least 1, not {resamples}.")
    generator, block = np.random.default_rng(seed), max(1, _CELLS // max(rows, 1))
    for start in range(0, resamples, block):
        width = min(block, resamples - start)
        cells = generator.integers(rows, size=(width, rows)) * width + np.arange(width)[:, None]
        counts = np.bincount(cells.ravel(), minlength=rows * width)
        yield counts.reshape(rows, width).astype(np.float32)


class WeightedAuroc:
    """One score's AUROC under any row weights, for the price of one sort."""

    def __init__(self, errors: ArrayLike, risk: ArrayLike) -> None:
        flags, scores = metrics.checked(errors, risk)
        wrong, right = np.flatnonzero(flags), np.flatnonzero(~flags)
        steps, step_of_error = np.unique(scores[wrong], return_inverse=True)
        shape = (len(steps) + 1, len(flags))

        def tally(step: NDArray[np.intp], rows: NDArray[np.intp]) -> sparse.csr_array:
            return sparse.csr_array((np.ones(len(rows), np.float32), (step, rows)), shape)

        self._errors = tally(step_of_error, wrong)
        # A correct row gives half a win to errors at or above its score, and half to those above.
        at, above = (np.searchsorted(steps, scores[right], side) for side in ("left", "right"))
        self._half_wins = tally(at, right) + tally(above, right)

    def __call__(self, weights: NDArray[np.floating]) -> Floats:
        """One AUROC per column of `weights`; NaN where no error or no correct row has weight."""
        errors = (self._errors @ weights).astype(float)
        half_wins = np.cumsum(self._half_wins @ weights, axis=0, dtype=float)
        with np.errstate(invalid="ignore"):
            wins = np.einsum("sr,sr->r", errors, half_wins)
            return np.asarray(wins / (errors.sum(axis=0) * half_wins[-1]))


def auroc_draws(
    errors: ArrayLike, risks: ArrayLike, resamples: int = 10_000, seed: Seed = 0
) -> Floats:
    """Bootstrap AUROCs of m scores on the same resamples of n rows, shape (resamples, m).

    `risks` has shape (n, m). `errors` has shape (n,), or (n, m) if each score has its own.
    """
    scores = np.asarray(risks, dtype=float)
    flags = np.asarray(errors)
    flags = np.broadcast_to(flags[:, None] if flags.ndim == 1 else flags, scores.shape)
    order = np.lexsort([*scores.T, *flags.T])  # so that the draws do not depend on row order
    aurocs = [WeightedAuroc(*each) for each in zip(flags[order].T, scores[order].T, strict=True)]
    found = draws(lambda counts: [each(counts) for each in aurocs], len(scores), resamples, seed)
    return found.T[1:]


def paired_bootstrap(
    errors: ArrayLike,
    risk_a: ArrayLike,
    risk_b: ArrayLike,
    resamples: int = 10_000,
    level: float = 0.95,
    seed: int = 0,
) -> Interval:
    """AUROC of `risk_a` minus that of `risk_b`, resampling the rows for both together.

    >>> errors = [1, 0] * 20
    >>> lead = paired_bootstrap(errors, risk_a=errors, risk_b=[0] * 40)
    >>> f"{lead:+.2f}"
    '+0.50 [+0.50, +0.50]'
    """
    estimate = metrics.auroc(errors, risk_a) - metrics.auroc(errors, risk_b)
    drawn = auroc_draws(errors, np.column_stack([risk_a, risk_b]), resamples, seed)
    return interval(estimate, drawn[:, 0] - drawn[:, 1], level)
