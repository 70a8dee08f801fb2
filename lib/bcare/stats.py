"""The bootstrap, and the evaluation of a ranking with it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bcare import metrics
from bcare.errors import UserError, check_share
from bcare.scores import Floats

Counts = NDArray[np.floating]
# Takes how much each of n rows counts in b resamples, shape (n, b), and gives shape (..., b).
Statistic = Callable[[Counts], ArrayLike]
# Resample counts held at once: small enough for the processor's cache.
_CELLS = 2**18


@dataclass(frozen=True)
class Interval:
    """An estimate with its percentile interval, and the two-sided bootstrap p-value against 0."""

    estimate: float
    low: float
    high: float
    p_value: float

    def __format__(self, spec: str) -> str:
        texts = []
        for value in (self.estimate, self.low, self.high):
            text = "undefined" if np.isnan(value) else format(value, spec)
            texts.append(text if text.strip("+-0.%") else text.lstrip("+-"))  # zero has no sign
        return texts[0] if np.isnan(self.estimate) else "{} [{}, {}]".format(*texts)


def summarise(values: ArrayLike, level: float = 0.95) -> Interval:
    """The percentile interval for an estimate followed by its draws, as `bootstrap` gives them.

    Draws that are undefined are left out.
    """
    check_share("level", level, 0.95)
    values = np.asarray(values, dtype=float)
    estimate, drawn = float(values[0]), values[1:][~np.isnan(values[1:])]
    if not drawn.size:
        return Interval(estimate, np.nan, np.nan, np.nan)
    low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2]).tolist()
    tail = int(min((drawn <= 0).sum(), (drawn >= 0).sum()))
    return Interval(estimate, low, high, p_value=min(1.0, 2 * (tail + 1) / (drawn.size + 1)))


def bootstrap(
    statistic: Statistic,
    rows: int,
    resamples: int,
    seed: int | list[int] = 0,
    strata: ArrayLike = 0,
) -> Floats:
    """A statistic of the rows as they are, and then of each resample, along the last axis.

    Rows with one value in `strata` are resampled on their own, so a row that is alone stays fixed.
    """
    if resamples < 0:
        raise UserError(f"resamples must not be negative, but is {resamples}.")
    strata = np.broadcast_to(strata, rows)
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order, starts = np.argsort(stratum, kind="stable"), np.cumsum(sizes) - sizes
    generator, block = np.random.default_rng(seed), max(1, _CELLS // max(rows, 1))
    found = [statistic(np.ones((rows, 1), np.float32))]
    for done in range(0, resamples, block):
        width = min(block, resamples - done)
        if len(sizes) > 1:
            drawn = order[starts[stratum] + generator.integers(sizes[stratum], size=(width, rows))]
        else:  # several times faster
            drawn = generator.integers(rows, size=(width, rows))
        cells = drawn * width + np.arange(width)[:, None]
        counts = np.bincount(cells.ravel(), minlength=rows * width)
        found.append(statistic(counts.reshape(rows, width).astype(np.float32)))
    return np.concatenate(found, axis=-1, dtype=float)


def evaluate(
    errors: ArrayLike,
    risk: ArrayLike,
    budget: float = 0.2,
    resamples: int = 0,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Interval]:
    """A ranking's "AUROC", "AUPRC", "E-AURC" and "EC". With no resamples, the limits are NaN."""
    flags, scores = metrics.checked(errors, risk)
    order = np.lexsort([flags, scores])  # so that the draws do not depend on row order
    auroc = metrics.WeightedAuroc(flags[order], scores[order])
    others = metrics.auprc, metrics.eaurc, partial(metrics.error_capture, budget=budget)

    def measure(counts: Counts) -> Floats:
        samples = (order.repeat(each) for each in counts.T.astype(int))
        rest = [[each(flags[at], scores[at]) for each in others] for at in samples]
        return np.column_stack([auroc(counts), rest]).T

    found = [summarise(each, level) for each in bootstrap(measure, len(flags), resamples, seed)]
    return dict(zip(("AUROC", "AUPRC", "E-AURC", "EC"), found, strict=True))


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
    (flags, a), (_, b) = metrics.checked(errors, risk_a), metrics.checked(errors, risk_b)
    order = np.lexsort([a, b, flags])  # so that the draws do not depend on row order
    of_a, of_b = (metrics.WeightedAuroc(flags[order], risk[order]) for risk in (a, b))
    leads = bootstrap(lambda counts: of_a(counts) - of_b(counts), len(flags), resamples, seed)
    return summarise(leads, level)
