"""From a review's decisions to intervals for how many rows have a property, such as being wrong.

There are two strata: the rows that were picked as likely mistakes, and the others. The reached part
of each is all of it, or a simple random sample. A reached row without an answer may be missing
because of what it is, so it counts as a miss for the lower limit and as a hit for the upper one. An
answer outside the sample is a fact about its own row and about no other.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcare import audit
from bcare.errors import UserError
from bcare.scores import Floats

Flags = NDArray[np.bool_]
# A prediction-powered interval rests on a normal approximation, which fails below these counts.
PPI_ROWS, PPI_OUTCOMES = 40, 5


@dataclass(frozen=True)
class Sample:
    """For each row: is it `below` those picked, `reached` in the queue, `answered` by a label?"""

    below: Flags
    reached: Flags
    answered: Flags

    @property
    def audited(self) -> Flags:
        """The random sample of the rows that were not picked."""
        return self.below & self.reached

    def rest(self, hit: ArrayLike, tail: float) -> pd.Series:
        """The `totals` of the rows that were not picked."""
        return totals(self, hit, np.where(self.below, 0, 1), tail).iloc[0]


def reached(item: ArrayLike, decided: ArrayLike) -> Flags:
    """The rows of the queue that the review may have seen, given each row's `item` (0 for none).

    Blanks after the last decision could be skipped rows as well as unseen ones, and dropping
    skipped ones would flatter the result. So the review is taken to have gone on for one item more
    than its longest run of blanks.
    """
    items = np.asarray(item)
    done = np.sort(items[np.asarray(decided, dtype=bool) & (items > 0)])
    end = done[-1] + np.diff(done, prepend=0).max() if len(done) else 0
    return (items > 0) & (items <= end)


def ppi_interval() -> Callable[..., tuple[Floats, Floats]]:
    """ppi-python's interval for a mean, or a message that says how to install it."""
    try:
        with warnings.catch_warnings():  # importing it would silence all warnings for good
            from ppi_py import ppi_mean_ci
    except ImportError:
        raise UserError('These intervals need ppi-python: run pip install "bcare[ppi]".') from None
    return ppi_mean_ci


def powered(hits: Flags, guess: Floats, elsewhere: Floats, tail: float) -> tuple[int, int] | None:
    """Prediction-powered limits on the hits among the sampled rows and the others together.

    `hits` and `guess` are the sample's, and `elsewhere` holds the guesses for the other rows.
    None where the approximation is not to be trusted, or has nothing to add: a small sample, few
    hits or misses, guesses that are constant or hardly ever wrong, or most rows sampled.
    """
    rarest = min(hits.sum(), (~hits).sum(), (np.abs(hits - guess) >= 0.5).sum())
    if not (PPI_ROWS <= len(hits) <= len(elsewhere) and rarest >= PPI_OUTCOMES and np.ptp(guess)):
        return None
    low, high = ppi_interval()(hits.astype(float), guess, elsewhere, alpha=2 * tail)
    rows = len(hits) + len(elsewhere)
    return math.floor(rows * low.item()), math.ceil(rows * high.item())


def totals(
    sample: Sample, hit: ArrayLike, groups: audit.Counts, tail: float, guess: Floats | None = None
) -> pd.DataFrame:
    """How many of each group's `rows` are hits: `estimate`, `low`, `high` and `method`.

    Also how many are `labelled`, `audited` with a label, `found` to be hits, and `unknown`. `hit`
    is read only where a row is answered, and `groups` numbers the groups from 0. Each limit fails
    with a chance of at most `tail`. With a `guess` for every row, made without the audit's labels,
    the figures for the rows that were not picked are prediction-powered where `powered` allows.

    `method` is "exact", "ppi", "counted" if every row is answered, or "worst case" if no sample
    speaks for the unanswered rows. `estimate` comes from the same count as the limits. It takes
    unanswered rows to be like the sample's answered ones, and is NaN if a stratum has none.
    """
    size = groups.max() + 1
    cells = groups + size * ~sample.below

    def count(flags: Flags | slice) -> audit.Counts:
        """Shape (2, groups): among the rows that were not picked, and among those that were."""
        return np.bincount(cells[flags], minlength=2 * size).reshape(2, size)

    hit, usable = np.asarray(hit) & sample.answered, sample.reached & sample.answered
    rows, known, unknown = count(slice(None)), count(hit), count(~sample.answered)
    drawn, answers, hits = count(sample.reached), count(usable), count(hit & usable)
    is_sampled = (drawn > 0) & (drawn < rows)
    # Where both strata are sampled, each gets half of the chance to fail.
    tails = tail / np.maximum(is_sampled.sum(axis=0), 1)
    low = audit.at_least(hits, drawn, rows, tails)
    high = audit.at_most(hits + drawn - answers, drawn, rows, tails)
    estimate = rows * hits / np.where(answers, answers, np.nan)
    method = np.select(
        [~unknown.any(axis=0), is_sampled.any(axis=0)], ["counted", "exact"], "worst case"
    )

    if guess is not None:
        for group in np.flatnonzero((answers[0] >= PPI_ROWS) & (unknown[0] > 0)):
            members = np.flatnonzero(cells == group)
            seen, others = members[sample.reached[members]], members[~sample.reached[members]]
            least, most = (
                powered(flags, guess[seen], guess[others], tails[group])
                for flags in (hit[seen], hit[seen] | ~sample.answered[seen])
            )
            if least and most:
                low[0, group], high[0, group] = min(*least, *most), max(*least, *most)
                rate = hits[0, group] / answers[0, group]
                estimate[0, group] = (1 - rate) * np.mean(least) + rate * np.mean(most)
                method[group] = "ppi"

    # Answers outside the sample can prove its limits wrong. Then only the certain ones are left.
    low, high = np.maximum(low, known), np.minimum(high, known + unknown)
    is_refuted = low > high
    low, high = np.where(is_refuted, [known, known + unknown], [low, high])
    estimate = np.where(unknown, np.where(is_refuted, np.nan, np.clip(estimate, low, high)), known)
    summed = {"rows": rows, "labelled": rows - unknown, "unknown": unknown, "found": known}
    summed |= {"estimate": estimate, "low": low, "high": high}
    lines = pd.DataFrame({name: each.sum(axis=0) for name, each in summed.items()})
    return lines.assign(audited=answers[0], method=method)


def within(groups: pd.DataFrame, whole: pd.Series) -> pd.DataFrame:
    """The `totals` of a file's groups, with no range wider than the `whole` file's allows.

    A group has at most the file's hits less those known elsewhere, and likewise for its misses. A
    group whose own estimate is ruled out in this way has none.
    """
    found_elsewhere = whole["found"] - groups["found"]
    possible_elsewhere = found_elsewhere + whole["unknown"] - groups["unknown"]
    low = groups["low"].clip(lower=whole["low"] - possible_elsewhere)
    high = groups["high"].clip(upper=whole["high"] - found_elsewhere)
    # Where the two ranges do not meet, one has missed, and the group's own rows are believed.
    low, high = low.where(low <= high, groups["low"]), high.where(low <= high, groups["high"])
    estimate = groups["estimate"].where(groups["estimate"].between(low, high))
    return groups.assign(estimate=estimate, low=low, high=high)
