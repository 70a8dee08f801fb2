"""People's decisions: how they are written down and logged, and what they add up to."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd

from bcare.errors import UserError
from bcare.files import tables
from bcare.files.labels import LabelSet, spelling

UNSURE = "?"
_DOUBTS = ("unsure", "notsure", "uncertain", "unclear", "dontknow", "idk")


class Decision(NamedTuple):
    """An item's label or UNSURE, from a `person` ("" if unnamed), at a `time` in POSIX seconds.

    It is an opinion unless it `settles` a dispute. `place` says where it is written.
    """

    item: int
    label: str
    person: str
    settles: bool
    time: float
    place: str


Said = dict[int, list[Decision]]  # by item


def meaning(written: str, labels: LabelSet) -> str | None:
    """A label's name, UNSURE, or "" for no decision; None if the words are none of those."""
    if name := labels.find(written):
        return name
    if tables.key(written) in _DOUBTS or set(spelling(written)) == {"?"}:
        return UNSURE
    return "" if spelling(written) in ("", "skip", "skipped") else None


def cure(labels: LabelSet) -> str:
    """What a decision may be, for a message."""
    return f"write one of {labels}, or ? if unsure, or leave it empty"


def meanings(cells: pd.Series, labels: LabelSet) -> pd.Series:
    """The `meaning` of each cell in a column of decisions."""
    found = cells.map({each: meaning(each, labels) for each in cells.unique()})
    tables.refuse(cells, found.isna(), cure(labels))
    return found.astype(str)


def standing(decisions: Sequence[Decision], team: Sequence[str] = ()) -> Said:
    """Each item's decisions, less repeats and those that their maker has since replaced.

    A label replaces a doubt, and a later label an earlier one. Unnamed opinions may be two
    people's, so those never replace each other. A name means one person in any case.
    """
    names = sorted({each.person for each in decisions})
    spelt = {name.casefold(): name for name in [*names, *team]}
    decisions = [each._replace(person=spelt[each.person.casefold()]) for each in decisions]
    found: Said = {}
    for new in sorted(decisions, key=lambda each: (each.label != UNSURE, each.time), reverse=True):
        own = found.setdefault(new.item, [])
        if not any(_replaces(each, new) for each in own):
            own.append(new)
    return found


def _replaces(kept: Decision, other: Decision) -> bool:
    if kept.settles != other.settles or not (kept.settles or kept.person == other.person):
        return False
    is_later = kept.time > other.time and bool(kept.person or kept.settles)
    return is_later or other.label in (kept.label, UNSURE)


def labels_given(own: Sequence[Decision]) -> set[str]:
    """The labels that count for an item: those that settle it, or else the opinions."""
    rulings = {each.label for each in own if each.settles} - {UNSURE}
    return rulings or {each.label for each in own} - {UNSURE}


def verdicts(said: Said) -> dict[int, str]:
    """Each item's one label, or UNSURE if it has none or is in dispute."""
    given = {item: labels_given(said[item]) for item in sorted(said)}
    return {item: labels.pop() if len(labels) == 1 else UNSURE for item, labels in given.items()}


def disputed(said: Said) -> list[int]:
    """The items that have two labels."""
    return [item for item in sorted(said) if len(labels_given(said[item])) > 1]


def summary(said: Said) -> dict[str, Any]:
    """How many named `reviewers` there were, how well they agree, and how disputes stand."""
    every, still_open = [each for own in said.values() for each in own], disputed(said)
    ruled = {each.item for each in every if each.settles and each.label != UNSURE}
    return {
        "reviewers": len({each.person for each in every if each.person and not each.settles}),
        "agreement": _agreement(said.values()),
        "disputed": len(still_open),
        "settled": len(ruled.difference(still_open)),
    }


def _agreement(items: Iterable[Sequence[Decision]]) -> SimpleNamespace | None:
    """Of the `items` that two named people labelled, the `share` that agree, and Fleiss' kappa."""
    opinions = (
        {x.person: x.label for x in own if x.person and not x.settles and x.label != UNSURE}
        for own in items
    )
    pairs = pd.DataFrame([[x[name] for name in sorted(x)[:2]] for x in opinions if len(x) > 1])
    if pairs.empty:
        return None
    from statsmodels.stats.inter_rater import aggregate_raters, fleiss_kappa

    counts, labels = aggregate_raters(pairs.to_numpy(dtype=str))
    kappa = float(fleiss_kappa(counts)) if len(labels) > 1 else None
    return SimpleNamespace(items=len(pairs), share=(pairs[0] == pairs[1]).mean(), kappa=kappa)


def log(path: Path, review: str, item: int, label: str, person: str, settles: bool) -> None:
    """Put a decision on disk before returning. "" withdraws one. The caller holds the lock."""
    entry = {"review": review, "item": item, "decision": label, "reviewer": person}
    line = json.dumps(entry | {"settles": settles, "time": datetime.now(UTC).isoformat()})
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        # A writer that was killed may have left half a line, which must not swallow this one.
        opening = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{opening}{line}\n".encode())
        file.flush()
        os.fsync(file.fileno())


def history(path: Path, review: str) -> list[Decision]:
    """Each line of a log, oldest first. One that withdraws a decision has no label."""
    found = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        if b"}" not in line:  # cut short, so never reported as saved
            continue
        try:
            entry = {"reviewer": "", "settles": False} | json.loads(line)
            item, person, settles = int(entry["item"]), entry["reviewer"], entry["settles"]
            time = datetime.fromisoformat(entry["time"]).timestamp()
            owner, label = entry["review"], entry["decision"]
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"Line {number} of {path} is damaged: delete that line, and decide its item again."
            ) from None
        if owner != review:
            raise UserError(f"{path} belongs to another review: use it with that review's folder.")
        found.append(Decision(item, label, person, settles, time, "the log"))
    return found


def latest(lines: Iterable[Decision]) -> list[Decision]:
    """What holds of a log's `history`, oldest first: each person's last line on each item."""
    found = {(each.item, each.person, each.settles): each for each in lines}
    return sorted((each for each in found.values() if each.label), key=lambda each: each.time)
