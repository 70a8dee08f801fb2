"""The bootstrap, and the evaluation of a ranking with it."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcare import metrics
from bcare.errors import UserError, check_share
from bcare.scores import Floats

Seed = int | list[int]
Counts = NDArray[np.floating]
# Takes errors and risks, and gives a statistic for `bootstrap`, as `metrics.WeightedAuroc` does.
Metric = Callable[[ArrayLike, ArrayLike], Callable[[Counts], Floats]]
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


def summarise(values: ArrayLike, level: float = 0.95) -> Interval:
    """The percentile interval for an estimate followed by its draws, as `bootstrap` gives them.

    Draws that are undefined are left out.
    """
    check_share("level", level, 0.95)
    values = np.asarray(values, dtype=float)
    estimate, drawn = float(values[0]), values[1:][~np.isnan(values[1:])]
    if not drawn.size:
        return Interval(estimate, np.nan, np.nan, np.nan)
    low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2])
    tail = min((drawn <= 0).sum(), (drawn >= 0).sum())
    p_value = min(1.0, 2 * (tail + 1) / (drawn.size + 1))
    return Interval(estimate, float(low), float(high), float(p_value))


def seed_for(seed: int, group: str) -> Seed:
    """A group's own seed, so that its resamples do not depend on the other groups."""
    return [seed, zlib.crc32(group.encode())]


def bootstrap(
    statistic: Callable[[Counts], ArrayLike],
    rows: int,
    resamples: int,
    seed: Seed = 0,
    *,
    weights: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> Floats:
    """A statistic of the rows as they are, and then of each resample, along the last axis.

    `statistic` takes how much each row counts, shape (rows, b), and gives shape (..., b). The last
    three arguments have a value per row. A row counts its weight each time it is drawn. Each
    stratum is resampled on its own, so a row that is alone in one stays fixed. The rows of a
    cluster, which must lie in one stratum, are drawn together.
    """
    if resamples < 0:
        raise UserError(f"resamples must not be negative, but is {resamples}.")
    unit = np.arange(rows) if clusters is None else pd.factorize(np.asarray(clusters))[0]
    stratum = np.zeros(unit.max(initial=-1) + 1, np.intp)
    if strata is not None:
        stratum[unit] = pd.factorize(np.asarray(strata))[0]
    found = []
    for counts in _resamples(stratum, resamples, seed):
        counts = counts if clusters is None else counts[unit]
        counts = counts if weights is None else counts * np.asarray(weights, dtype=float)[:, None]
        found.append(np.asarray(statistic(counts), dtype=float))
    return np.concatenate(found, axis=-1)


def _resamples(stratum: NDArray[np.intp], resamples: int, seed: Seed) -> Iterator[Counts]:
    """A column of ones, and then how often each unit is drawn, some resamples at a time."""
    units, sizes = len(stratum), np.bincount(stratum)
    order, starts = np.argsort(stratum, kind="stable"), np.cumsum(sizes) - sizes
    generator, block = np.random.default_rng(seed), max(1, _CELLS // max(units, 1))
    yield np.ones((units, 1), np.float32)
    for done in range(0, resamples, block):
        width = min(block, resamples - done)
        if len(sizes) > 1:
            drawn = order[starts[stratum] + generator.integers(sizes[stratum], size=(width, units))]
        else:  # several times faster
            drawn = generator.integers(units, size=(width, units))
        cells = drawn * width + np.arange(width)[:, None]
        counts = np.bincount(cells.ravel(), minlength=units * width)
        yield counts.reshape(units, width).astype(np.float32)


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
    flags, scores = flags[order], scores[order]
    functions = (metrics.auprc, metrics.eaurc, partial(metrics.error_capture, budget=budget))
    auroc = metrics.WeightedAuroc(flags, scores)

    def measure(counts: Counts) -> Floats:
        samples = ((flags.repeat(n), scores.repeat(n)) for n in counts.T.astype(int))
        others = [[function(*sample) for function in functions] for sample in samples]
        return np.column_stack([auroc(counts), others]).T

    found = [summarise(each, level) for each in bootstrap(measure, len(flags), resamples, seed)]
    return dict(zip(("AUROC", "AUPRC", "E-AURC", "EC"), found, strict=True))


def paired_draws(
    errors: ArrayLike,
    risks: ArrayLike,
    resamples: int,
    seed: Seed = 0,
    clusters: ArrayLike | None = None,
    metric: Metric = metrics.WeightedAuroc,
) -> Floats:
    """The `bootstrap` of m scores' AUROCs on the same resamples, shape (m, 1 + resamples).

    `risks` has shape (n, m). `errors` has shape (n,), or (n, m) if each score has its own.
    """
    scores = np.asarray(risks, dtype=float)
    flags = np.broadcast_to(np.column_stack([errors]), scores.shape)
    cluster = np.arange(len(scores)) if clusters is None else np.asarray(clusters)
    order = np.lexsort([cluster, *scores.T, *flags.T])  # so that row order does not matter
    each = list(map(metric, flags[order].T, scores[order].T))
    return bootstrap(
        lambda counts: [measure(counts) for measure in each],
        len(scores),
        resamples,
        seed,
        clusters=None if clusters is None else cluster[order],
    )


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
    risks = [metrics.checked(errors, risk)[1] for risk in (risk_a, risk_b)]
    of_a, of_b = paired_draws(errors, np.column_stack(risks), resamples, seed)
    return summarise(of_a - of_b, level)
