"""How much of a rival's AUROC lead over a coarse score comes from the pairs that the score ties.

A *pair* is one error and one correct row. Breaking the score's ties with the rival gives a third
ranking, which is the rival on tied pairs and the score on all others. Its AUROC therefore cuts the
lead exactly in two: score to broken is the tied part, and broken to rival is the untied part.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from bcare import metrics, stats
from bcare.errors import UserError
from bcare.scores import Floats, rounded
from bcare.stats import Interval


def broken(risk: ArrayLike, by: ArrayLike) -> Floats:
    """A score that orders n rows by `risk`, and rows of equal risk by `by`."""
    first, second = np.asarray(risk, dtype=float), np.asarray(by, dtype=float)
    if first.ndim != 1 or first.shape != second.shape:
        raise UserError(
            f"risk and by must both have shape (n,), not {first.shape} and {second.shape}."
        )
    if np.isnan(first).any() or np.isnan(second).any():
        raise UserError("risk and by must not hold NaN: give unscored rows an infinite risk.")
    # Ranks, since no small multiple of `by` is safe to add to every risk, or to infinity.
    return np.asarray(rankdata(first, "dense") * len(first) + rankdata(second, "dense"), float)


def tied_pairs(errors: ArrayLike, risk: ArrayLike) -> float:
    """The share of pairs with equal risk. A perfect tie-break would add half of it to the AUROC."""
    flags, scores = metrics.checked(errors, risk)
    return 2 * (metrics.auroc(flags, broken(scores, flags)) - metrics.auroc(flags, scores))


@dataclass(frozen=True)
class Split:
    """A rival's `lead`, which is `tied` plus `untied`.

    `excess` is tied minus untied: above zero when ties give more than half of a lead. `share` is
    tied over lead, and is undefined unless the lead's whole interval is above zero.
    """

    lead: Interval
    tied: Interval
    untied: Interval
    excess: Interval
    share: Interval


def split(own: ArrayLike, tie_broken: ArrayLike, rival: ArrayLike) -> Split:
    """The split, from the AUROCs of a score, of `broken(score, rival)` and of the rival.

    Each holds the estimate and then its bootstrap draws, on shared resamples: shape
    (1 + resamples,), or (1 + resamples, m) for the mean over those of m settings that have one.
    """
    aurocs = [np.asarray(each, dtype=float) for each in (own, tie_broken, rival)]
    if len({each.shape for each in aurocs}) > 1 or aurocs[0].ndim not in (1, 2):
        raise UserError("The three sets of AUROCs must share one shape, with one or two axes.")
    values = np.stack(aurocs).reshape(3, len(aurocs[0]), -1)
    defined = ~np.isnan(values[:, 0]).any(axis=0)
    start, middle, end = values[:, :, defined].sum(axis=2) / (defined.sum() or np.nan)
    # Rounded, so that floating-point error never passes for a lead.
    lead, tied, untied = rounded([end - start, middle - start, end - middle])
    is_clear = stats.summarise(lead).low > 0
    share = tied / np.where(is_clear & (lead > 0), lead, np.nan)
    return Split(*map(stats.summarise, (lead, tied, untied, tied - untied, share)))
