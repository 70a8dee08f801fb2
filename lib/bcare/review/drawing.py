"""The plan of a review: which rows it takes, in what order and for whom, and how far it has got.

A review is a sequence of numbered turns, dealt among its reviewers in rotation. A turn holds one
of the model's picks, or the next row in a fixed random order of all the rows: the audit's.

A row counts as picked once its pick's turn is reached. Only then does the model see its label, even
if the audit got there first, and the model picks without regard to the audit. So the picks tell
nothing about the order of the other rows, and wherever the review stops, those that the audit has
reached are a simple random sample of the rows that are not picked.

A plan has a line for each row, riskiest first:

    number       its item's number, which copies share, and which never changes
    pick         the turn at which it is picked, or 0
    is_fixed     whether it stays picked, since the model may have seen its label
    audit        its turn in the random order
    is_audited   whether the audit goes as far as that turn
    is_extra     whether it does so only for the minimum of the row's group
    opens        the turn at which its item is offered, or 0 if that is not in the queue
"""

import contextlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bcare import audit, estimates
from bcare.errors import UserError
from bcare.estimates import Flags
from bcare.files import typed
from bcare.files.prediction_file import Predictions
from bcare.triage import ordering

ROLES = ("id", "target", "prediction", "priority", "suggested")
Amount = float | str | None
BEFORE = -1  # the turn of what was decided before it joined the queue
_NEVER = np.iinfo(np.int64).max


def budget_size(ranked: Predictions, budget: Amount) -> int:
    """The rows to review: a share of the file, a count, or else as many as it marks `review`."""
    if budget is not None:
        return ordering.budget_size(len(ranked.tidy), budget)
    if marked := int(ranked.tidy["review"].sum()):
        return marked
    raise UserError("No row is marked for review: give a budget, such as --budget 500.")


def sizes(
    ranked: Predictions, budget: Amount, audit: Amount, usual: Mapping[str, int]
) -> dict[str, int]:
    """A review's `budget`, and how much of it is `audited`. What is left out may be `usual`."""
    size = budget_size(ranked, usual.get("budget") if budget is None else budget)
    audited = usual["audited"] if usual and audit is None else _audit_size(size, audit)
    return {"budget": size, "audited": audited}


def _audit_size(budget: int, amount: Amount) -> int:
    text = str(audit.DEFAULT_SHARE if amount is None else amount).strip()
    if re.fullmatch(r"0+([.,]0*)? ?%?", text):
        return 0
    with contextlib.suppress(UserError):
        if typed.amount(text) <= budget:
            return ordering.budget_size(budget, text)
    raise UserError(f"The audit must be a share of the budget, or a count from 0 to {budget:,}.")


@dataclass(frozen=True)
class Design:
    """How many rows are `audited`, at least `minimum` in each of the `groups`, and by whom.

    The share `overlap` of the turns goes to two of the `team`. A design that `is_shuffled` is that
    of formats 1 and 2: its picks are fixed in advance, and reviewed in random order.
    """

    audited: int
    groups: np.ndarray | int = 0
    minimum: int = 0
    team: int = 1
    overlap: float = 0.0
    is_shuffled: bool = False

    def draw(
        self, key: pd.Series, picks: int, seed: Sequence[int], known: Collection[str] = ()
    ) -> pd.DataFrame:
        """The first plan, which picks the riskiest keys. The `known` are picked too, for free."""
        generator, size, is_known = np.random.default_rng(seed), len(key), key.isin(list(known))
        top = key[~is_known].unique()[:picks]
        # Both kinds of turn are spread over the review, but not so evenly that they can be told.
        step = (~is_known & ~key.isin(top)).mean() / max(self.audited, 1e-9)
        times = [
            (np.arange(len(top)) + generator.random(len(top))) / max(len(top), 1),
            (generator.permutation(size) + generator.random(size)) * (step or 1),
        ]
        turns = np.concatenate(times).argsort().argsort() + 1
        pick = key.map(dict(zip(top, turns, strict=False))).fillna(0).mask(is_known, BEFORE)
        plan = {"pick": pick.astype(int), "is_fixed": is_known, "audit": turns[len(top) :]}
        return self._numbered(pd.DataFrame(plan).assign(is_audited=False, opens=0), key, known)

    def go_on(
        self, earlier: pd.DataFrame, key: pd.Series, seed: Sequence[int], known: Collection[str]
    ) -> pd.DataFrame:
        """An earlier plan for the same rows, with further turns for a larger audit."""
        last = max(earlier["pick"].max(), (earlier["audit"] * earlier["is_audited"]).max())
        later = last + 1 + np.random.default_rng(seed).permutation(len(key))
        turns = earlier["audit"].where(earlier["is_audited"], later)
        return self._numbered(earlier.assign(audit=turns), key, known)

    def _numbered(self, plan: pd.DataFrame, key: pd.Series, known: Collection[str]) -> pd.DataFrame:
        number = key.factorize()[0]
        decided = number[key.isin(list(known))]
        plan = self._completed(plan.assign(number=number), np.ones(len(key), bool), decided)
        if (needed := (plan["is_audited"] & (plan["pick"] == 0)).sum()) > self.audited:
            raise UserError(
                f"{self.minimum:,} audited rows in each group take {needed:,}, and the audit has "
                f"{self.audited:,}: raise --audit, or lower --minimum."
            )
        # Every row gets a number now, so that it means the same in each copy of the folder.
        order = plan["opens"].replace({BEFORE: _NEVER - 1, 0: _NEVER}).groupby(plan["number"]).min()
        order = order.sort_values(kind="stable").index
        return plan.assign(number=order.get_indexer(plan["number"]) + 1)

    def _completed(
        self, plan: pd.DataFrame, may_change: Flags, decided: Collection[int]
    ) -> pd.DataFrame:
        """A plan whose audit has its size besides the picks, and whose items have their turns."""
        drawn = plan.assign(group=self.groups).sort_values("audit")
        counts = drawn["pick"] == 0
        # Each group's first rows are needed for its minimum. The earliest others fill the audit.
        is_needed = counts.groupby(drawn["group"]).cumsum() - counts < self.minimum
        is_early = (counts & ~is_needed).cumsum() <= self.audited - (counts & is_needed).sum()
        is_audited = plan["is_audited"].mask(may_change, is_early | is_needed)
        turns = np.minimum(plan["pick"].replace(0, _NEVER), plan["audit"].where(is_audited, _NEVER))
        first, old = pd.Series(turns).groupby(plan["number"]).transform("min"), plan["opens"]
        # An item stays with whoever has it on a sheet, and is never put off.
        stays = (old != 0) & ((old <= first) | (self.holder(old) != self.holder(first)))
        opens = first.mask(plan["number"].isin(list(decided)), BEFORE).mask(stays, old)
        return plan.assign(
            is_audited=is_audited,
            is_extra=is_audited & ~is_early & bool(self.minimum),
            opens=opens.where(first != _NEVER, 0),
        )

    def holder(self, turns: pd.Series) -> pd.Series:
        """The reviewer whose turn each is, counting from 0."""
        return (turns - 1) % self.team

    def second(self, turns: pd.Series) -> pd.Series:
        """The other reviewer of each turn that goes to two; else -1."""
        lap = (turns - 1) // self.team
        is_shared = np.ceil((lap + 1) * self.overlap - 1e-9) > np.ceil(lap * self.overlap - 1e-9)
        other = (turns + lap % max(1, self.team - 1)) % self.team
        return other.where(is_shared & (turns > 0), -1)

    def progress(
        self, plan: pd.DataFrame, seen: Collection[int], free: Collection[int] = ()
    ) -> np.ndarray:
        """The last turn that each reviewer has reached, given the items that they have `seen`.

        The `free` items were decided elsewhere, and do not tell how far that is.
        """
        turns, ends = queued(plan).drop(list(free), errors="ignore"), []
        for reviewer in range(self.team):
            own = turns[(self.holder(turns) == reviewer) & (turns > 0)]
            is_past = estimates.reached(np.arange(len(own)) + 1, own.index.isin(list(seen)))
            ends.append(math.inf if is_past.all() else max(own[is_past], default=0))
        return np.array(ends)

    def sample(self, plan: pd.DataFrame, ends: np.ndarray) -> pd.DataFrame:
        """The three flags that the statistics rest on, when the reviewers are at these turns.

        The `reached` rows are a random sample of the `picked` ones, or all of them, and likewise of
        the others. A row that `is_extra` filled its group's audit, and speaks only for that group.
        """
        pick, drawn = (plan[x] <= ends[self.holder(plan[x])] for x in ("pick", "audit"))
        pick |= plan["is_fixed"]
        picked = (plan["pick"] != 0) & (pick | self.is_shuffled)
        reached = pick.where(picked, drawn & plan["is_audited"])
        return pd.DataFrame(
            {"picked": picked, "reached": reached, "is_extra": plan["is_extra"] & ~picked}
        )

    def again(
        self,
        plan: pd.DataFrame,
        risk: np.ndarray,
        ends: np.ndarray,
        reviewers: Collection[int],
        decided: Collection[int] = (),
    ) -> pd.DataFrame:
        """A plan in which the turns that lie ahead of these reviewers hold the riskiest rows.

        A pick that stays keeps its turn, so an old sheet is still in order. Turns that go to two
        people are left alone.
        """

        def is_ahead(turns: pd.Series) -> pd.Series:
            is_own = self.holder(turns).isin(list(reviewers)) & (self.second(turns) < 0)
            return is_own & (turns > ends[self.holder(turns)])

        is_fixed = self.sample(plan, ends)["picked"]
        is_open = is_ahead(plan["pick"]) & ~is_fixed
        held = plan["pick"][is_open].groupby(plan["number"]).first()
        offered = plan["number"].where(is_open | (plan["pick"] == 0), 0).to_numpy()
        offered = offered[np.argsort(-risk, kind="stable")]
        # The riskiest items fill the open turns, and a newcomer takes that of a dropped pick.
        chosen = held.reindex(pd.unique(offered[offered > 0])[: len(held)])
        chosen[chosen.isna()] = np.sort(held[~held.index.isin(chosen.index)])
        pick = plan["number"].map(chosen).fillna(plan["pick"].mask(is_open, 0)).astype(int)
        plan = plan.assign(pick=pick, is_fixed=is_fixed)
        return self._completed(plan, is_ahead(plan["audit"]).to_numpy(), decided)

    def described(self, plan: pd.DataFrame) -> pd.DataFrame:
        """Each row's `stratum`, `inclusion_probability` and `item`, once the plan is done."""
        is_pick = plan["pick"] != 0
        return audit.design(
            plan["number"].where(is_pick | plan["is_audited"], 0), is_pick, self.groups
        )


def group_names(column: pd.Series) -> pd.Series:
    """A column of any type as the names of its groups."""
    return column.astype("str").fillna("").str.strip()


def queued(plan: pd.DataFrame) -> pd.Series:
    """The turn of each item in the queue, by its number, in the order in which they are offered."""
    return plan[plan["opens"] != 0].groupby("number")["opens"].first().sort_values(kind="stable")
