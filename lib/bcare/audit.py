"""A random audit of the rows that a review leaves out: its draw, its exact limits and its plan.

`draw` and `plan` are for before the review. `bcare.estimates` turns the decisions into intervals.
"""

import bisect
import math
from collections.abc import Sized

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import hypergeom, norm

from bcare.errors import UserError, check_share
from bcare.scores import Floats

DEFAULT_SHARE = 0.25
SHARES = (0.0, 0.1, DEFAULT_SHARE, 0.5, 0.75, 1.0)
STRATA = ("riskiest", "audit", "rest")

Counts = NDArray[np.int64]


def draw(rows: int | Sized, riskiest: int, audited: int, seed: int = 0) -> pd.DataFrame:
    """Which rows to review, and in what order. `rows` is sorted riskiest first, or is a count.

    `stratum` is "riskiest", "audit" or "rest". `inclusion_probability` is the chance that the row
    had of being chosen. `item` numbers the chosen rows from 1 in a random order, so that the start
    of the queue is a random sample of it, and is 0 for the rest. With the same seed, a larger
    audit contains a smaller one.
    """
    index = pd.DataFrame(rows).index if isinstance(rows, Sized) else range(int(rows))
    size = len(index)
    if min(riskiest, audited) < 0 or riskiest + audited > size:
        raise UserError(f"riskiest and audited must be 0 or more, and add up to at most {size:,}.")
    if seed < 0:
        raise UserError(f"seed must be 0 or more, not {seed}.")
    generator = np.random.default_rng(seed)
    chosen = np.r_[np.arange(riskiest), riskiest + generator.permutation(size - riskiest)[:audited]]
    item = np.zeros(size, dtype=np.int64)
    item[chosen] = generator.permutation(len(chosen)) + 1
    return design(pd.Series(item, index), np.arange(size) < riskiest)


def design(item: pd.Series, is_riskiest: np.ndarray, groups: ArrayLike = 0) -> pd.DataFrame:
    """The table of `draw` for these items. Within each of the `groups`, the audit is uniform."""
    is_chosen, cell = item > 0, np.where(is_riskiest, -1, groups)
    stratum = pd.Index(STRATA).take(np.select([is_riskiest, is_chosen], [0, 1], 2))
    chance = is_chosen.groupby(cell).transform("mean")
    return pd.DataFrame({"stratum": stratum, "inclusion_probability": chance, "item": item})


def _ruled_out(
    total: ArrayLike, hits: ArrayLike, sampled: ArrayLike, rows: ArrayLike, tail: ArrayLike
) -> NDArray[np.bool_]:
    # The margin keeps rounding error from deciding a chance that equals the tail.
    return hypergeom.cdf(hits, rows, total, sampled) <= np.multiply(tail, 1 + 1e-9)


def at_most(hits: ArrayLike, sampled: ArrayLike, rows: ArrayLike, tail: ArrayLike) -> Counts:
    """The exact upper limit on the hits among `rows`, given those in a simple random sample.

    It is the largest total under which so few hits have a chance above `tail`, so it is too low
    with a chance of at most `tail`. The arguments broadcast.
    """
    given = np.stack(np.broadcast_arrays(hits, sampled, rows, tail), axis=-1)
    cases, inverse = np.unique(given.reshape(-1, 4), axis=0, return_inverse=True)
    (found, drawn, size), tails = cases.T[:3].astype(np.int64), cases[:, 3]
    low, high = found, size - (drawn - found)
    while (low < high).any():
        middle = (low + high + 1) // 2
        is_out = _ruled_out(middle, found, drawn, size, tails)
        low, high = np.where(is_out, [low, middle - 1], [middle, high])
    return low[inverse].reshape(given.shape[:-1])


def at_least(hits: ArrayLike, sampled: ArrayLike, rows: ArrayLike, tail: ArrayLike) -> Counts:
    """The exact lower limit: all the rows, less the most that can be misses."""
    return np.subtract(rows, at_most(np.subtract(sampled, hits), sampled, rows, tail))


def rows_needed(
    bound: float,
    rows: int,
    errors: int = 0,
    audited: int = 0,
    level: float = 0.95,
    rate: float = 0,
) -> int | None:
    """How many more audited rows would certify an error rate of at most `bound` among `rows`.

    The audit so far has `errors` in `audited` rows, and the new rows are taken to be wrong at
    `rate`. None if even auditing every row would not do it.
    """
    too_many = math.floor(bound * rows + 1e-9) + 1

    def is_enough(more: int) -> bool:
        found = errors + math.ceil(rate * more - 1e-9)
        return bool(_ruled_out(too_many, found, audited + more, rows, 1 - level))

    more = bisect.bisect_left(range(rows - audited + 1), True, key=is_enough)
    return more if more <= rows - audited else None


def assumed_probabilities(rows: int, error_rate: float, auroc: float) -> Floats:
    """Each row's chance of being wrong, riskiest first, under a ranker with this AUROC.

    The risks of right and of wrong rows are taken to be normal, with the same spread.
    """
    check_share("The error rate", error_rate, 0.2)
    check_share("The AUROC", auroc, 0.75)
    thresholds = np.linspace(20, -20, 8001)
    wrong = error_rate * norm.sf(thresholds - math.sqrt(2) * norm.ppf(auroc))
    reviewed = wrong + (1 - error_rate) * norm.sf(thresholds)
    return np.clip(rows * np.diff(np.interp(np.arange(rows + 1) / rows, reviewed, wrong)), 0, 1)


def plan(
    rows: int,
    budget: int,
    *,
    probabilities: ArrayLike | None = None,
    error_rate: float | None = None,
    auroc: float | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """What each split of `budget` rows is expected to buy: a line per `audit_share`.

    Give each row's error `probabilities`, riskiest first, or an `error_rate` and an `auroc`.
    Either is a guess, which the column `assumption` states. `errors_fixed` and `errors_left` are
    expected counts. `interval_width` is that of the exact interval for the errors left, as a share
    of all rows, if the audit finds the expected number. Two columns need no guess. `share_width` is
    that of the interval for a label's share, at its widest: when half of the rows have the label.
    `clean_bound` is the error rate below the threshold that an audit without errors would certify.
    """
    check_share("level", level, 0.95)
    if min(rows, budget) < 1 or budget != int(budget):
        raise UserError(f"A plan needs rows, and a budget of 1 or more whole rows, not {budget}.")
    if probabilities is None and error_rate is not None and auroc is not None:
        chances = assumed_probabilities(rows, error_rate, auroc)
        assumption = f"an error rate of {100 * error_rate:.3g}% and an AUROC of {auroc:.3g}"
    elif probabilities is not None and error_rate is None and auroc is None:
        chances = np.asarray(probabilities, dtype=float)
        if chances.shape != (rows,) or not ((chances >= 0) & (chances <= 1)).all():
            raise UserError(f"Give {rows:,} error probabilities from 0 to 1, one for each row.")
        assumption = f"the given error probabilities, which average {100 * chances.mean():.3g}%"
    else:
        raise UserError("Give either each row's error probability, or an error rate and an AUROC.")

    budget = min(int(budget), rows)
    audited = np.unique([round(share * budget) for share in SHARES])
    riskiest, tail = budget - audited, (1 - level) / 2
    below = rows - riskiest
    wrong_below = np.array([chances[top:].sum() for top in riskiest])
    found = wrong_below * (audited / below.clip(1))

    def width(hits: ArrayLike) -> Floats:
        return (at_most(hits, audited, below, tail) - at_least(hits, audited, below, tail)) / rows

    return pd.DataFrame(
        {
            "audit_share": audited / budget,
            "riskiest": riskiest,
            "audited": audited,
            "errors_fixed": chances.sum() - wrong_below + found,
            "errors_left": wrong_below - found,
            "interval_width": width(found.round()),
            "share_width": width(audited // 2),
            "clean_bound": at_most(0, audited, below, 1 - level) / below.clip(1),
            "assumption": f"Assumed, not measured: {assumption}.",
        }
    )
