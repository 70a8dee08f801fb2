"""Which rows a review takes, in what order and for whom, and how far it has got.

Rows are drawn and shuffled one by one, so the start of their order is a random sample of each
stratum. Copies of a target and text then share one item, which stands at the first one's place.
"""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from bcare import audit, estimates
from bcare.errors import UserError
from bcare.estimates import Flags


def keys(rows: pd.DataFrame) -> pd.Series:
    """What the copies of a row's target and text share, whatever their spacing."""
    words = [rows[name].str.split().str.join(" ") for name in ("target", "text")]
    return pd.util.hash_pandas_object(words[0] + "\n" + words[1], index=False).astype(str)


def draw(
    key: pd.Series,
    riskiest: int,
    audited: int,
    seed: int,
    known: Collection[str] = (),
    groups: pd.Series | None = None,
    minimum: int = 0,
    earlier: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """`audit.draw` for rows sorted riskiest first, with each one's `place` and `is_extra`.

    `riskiest` counts items, and those whose key is `known` are free. Each of the `groups` gets at
    least `minimum` audited rows: those added for that are extra, and speak only for their group.
    An `earlier` draw with the same threshold is continued, and comes first.
    """
    audit.draw(len(key), riskiest, audited, seed)  # refuses what does not fit
    copy_of, distinct = key.factorize()
    is_top = (np.cumsum(~distinct.isin(list(known))) <= riskiest)[copy_of]
    before = np.zeros(len(key)) if earlier is None else earlier["place"].to_numpy()
    is_top = is_top if earlier is None else earlier["stratum"].to_numpy() == "riskiest"
    generator, below = np.random.default_rng(seed), np.flatnonzero(~is_top)
    order = _after(below[generator.permutation(len(below))], before)
    chosen, extra = order[:audited], order[:0]
    if groups is not None:
        chosen, extra = _topped_up(order, groups.iloc[order], audited, minimum)
    taken = np.r_[np.flatnonzero(is_top), chosen, extra]
    place = np.zeros(len(key), np.int64)
    place[taken] = generator.permutation(len(taken)) + 1
    place[_after(taken[np.argsort(place[taken])], before)] = np.arange(len(taken)) + 1
    first = pd.Series(place[taken]).groupby(copy_of[taken]).transform("min")
    item = np.zeros(len(key), np.int64)
    item[taken] = first.rank(method="dense")
    cells = [is_top, np.zeros(len(key)) if groups is None else groups.to_numpy()]
    design = {
        "stratum": pd.Index(audit.STRATA).take(np.select([is_top, item > 0], [0, 1], 2)),
        "inclusion_probability": pd.Series(item > 0).groupby(cells).transform("mean").to_numpy(),
        "item": item,
        "place": place,
        "is_extra": np.isin(np.arange(len(key)), extra),
    }
    return pd.DataFrame(design, key.index)


def _after(rows: np.ndarray, before: np.ndarray) -> np.ndarray:
    """These rows, with those that had a place `before` in front, in that order."""
    return np.asarray(rows[np.argsort(np.where(before, before, np.inf)[rows], kind="stable")])


def _topped_up(
    order: np.ndarray, groups: pd.Series, audited: int, minimum: int
) -> tuple[np.ndarray, np.ndarray]:
    """The longest start of `order` that leaves room for each group's first rows, and those."""
    is_needed = groups.groupby(groups).cumcount().to_numpy() < minimum
    if is_needed.sum() > audited:
        raise UserError(
            f"{minimum:,} audited rows in each of {groups.nunique():,} groups take "
            f"{is_needed.sum():,}, and the audit has {audited:,}: raise --audit, or lower "
            "--minimum."
        )
    size = int((np.cumsum(~is_needed) <= audited - is_needed.sum()).sum())
    return order[:size], order[size:][is_needed[size:]]


def dealt(items: Collection[int], reviewers: int, overlap: float) -> pd.DataFrame:
    """Each `item`'s `first` reviewer, in turn, and for the share `overlap`, a `second`; else -1."""
    item = np.array(sorted(items), dtype=np.int64)
    turn, first = np.divmod(item - 1, reviewers)
    is_shared = np.ceil((turn + 1) * overlap - 1e-9) > np.ceil(turn * overlap - 1e-9)
    second = (first + 1 + turn % max(1, reviewers - 1)) % reviewers
    return pd.DataFrame({"item": item, "first": first, "second": np.where(is_shared, second, -1)})


def reached(
    rows: pd.DataFrame, seen: Collection[int], free: Collection[int], reviewers: int
) -> Flags:
    """The rows that count as a random sample, once their first reviewers have `seen` these items.

    Each reviewer has got as far as `estimates.reached` says. The `free` items were decided
    elsewhere, and do not tell how far that is.
    """
    item, place = rows["item"].to_numpy(), rows["place"].to_numpy()
    opens = pd.Series(place).groupby(item).min().drop(0, errors="ignore")
    # A later copy has no turn in the dealing, so its place says whose progress reaches it.
    owner = (np.where(np.isin(place, opens), item, place) - 1) % reviewers
    found = np.zeros(len(rows), bool)
    for reviewer in range(reviewers):
        own = opens[((opens.index - 1) % reviewers == reviewer) & ~opens.index.isin(list(free))]
        is_past = estimates.reached(np.arange(len(own)) + 1, own.index.isin(list(seen)))
        end = math.inf if is_past.all() else own[is_past].max() if is_past.any() else 0
        found |= (item > 0) & (owner == reviewer) & (place <= end)
    return found
