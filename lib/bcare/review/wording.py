"""The facts of a review as sentences and Markdown tables. Limits are rounded outwards."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bcare import estimates

_MARKUP = re.compile(r"[^\w\s.,'%/()?-]|(?<![^\W_])_|_(?![^\W_])|\.(?=[^\W\d])")


# With fewer labelled rows in its audit, an estimate is mostly luck, and only its range is shown.
ENOUGH = 30


@dataclass(frozen=True)
class Origin:
    """How a review's rows were ranked and drawn, and how well its reviewers agree."""

    ranker: str = ""
    seed: int | None = None
    agreement: Any = None
    disputed: int = 0
    verifiers: Sequence[str] = ()


@dataclass(frozen=True)
class Classifier:
    """Its accuracy's limits, its commonest confusions, and the errors among the riskiest rows.

    A confusion is a prediction, the label that it should have been, and how often that was seen.
    """

    accuracy_low: float
    accuracy_high: float
    confusions: list[tuple[str, str, int]]
    riskiest_labelled: int
    riskiest_wrong: int


@dataclass(frozen=True)
class Progress:
    """How the rows were chosen, and what became of the queue.

    `labelled`, `unsure`, `skipped` (blank before the last decision) and `not_reached` (blank after
    it) add up to the queue. `maybe_skipped` of the last are treated as skipped. `outside` counts
    the labels given to rows that were not in the queue.
    """

    rows: int
    riskiest: int
    audit: int
    labelled: int
    unsure: int
    skipped: int
    not_reached: int
    maybe_skipped: int
    outside: int

    @property
    def unanswered(self) -> int:
        """The rows in the sample that have no label."""
        return self.unsure + self.skipped + self.maybe_skipped

    @property
    def stopped_early(self) -> bool:
        """Whether the review began, and a part of the queue is left out of the sample."""
        return self.labelled + self.unsure > 0 and self.not_reached > self.maybe_skipped


@dataclass(frozen=True)
class Bound:
    """At most `at_most`, or a share `rate`, of the `rows` below the threshold were predicted wrong.

    `threshold` is the lowest priority among the riskiest rows, if that is a finite number. The
    audit reached `audited` rows, of which `errors` were wrong and `unanswered` count as wrong. To
    certify the rate `wanted` takes `more_if_clean` more rows if none of them is wrong, and about
    `more_at_this_rate` if they are like those so far; None means that no number would do.
    """

    threshold: float | None
    rows: int
    audited: int
    errors: int
    unanswered: int
    at_most: int
    rate: float
    wanted: float | None
    more_if_clean: int | None
    more_at_this_rate: int | None


def text(name: object) -> str:
    """A user's name for something, harmless in Markdown and in a terminal, and still legible."""
    visible = "".join(char if char.isprintable() else " " for char in str(name))
    return _MARKUP.sub(_escaped, " ".join(visible.split())) or "(blank)"


def _escaped(found: re.Match[str]) -> str:
    return "\\" * found[0].isascii() + found[0]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _level(level: float) -> str:
    return f"{100 * level:g}%"


def _up(share: float) -> str:
    return f"{math.ceil(1000 * share - 1e-6) / 10:.1f}%"


def _between(low: float, high: float) -> str:
    return f"{math.floor(1000 * low + 1e-6) / 10:.1f}% to {_up(high)}"


def outcome(total: pd.Series, level: float) -> str:
    """The errors found and left, from the whole file's line of the table of errors."""
    rows, low, high = int(total["rows"]), int(total["low"]), int(total["high"])
    found = (
        f"The review labelled {total['labelled']:,} of {_count(rows, 'row')} and changed "
        f"{_count(total['found'], 'prediction')}."
    )
    if total["method"] == "counted":
        return f"{found} No row is left unchecked."
    span = f"{low:,} to {high:,}, or {_between(low / rows, high / rows)} of all rows"
    if total["method"] == "worst case":
        return (
            f"{found} No random sample speaks for the others, so the errors left could be {span}."
        )
    is_fit = bool(total["audited"] >= ENOUGH and not pd.isna(total["estimate"]))
    return (
        f"Between {low:,} and {high:,} errors are left in the corrected labels, or "
        f"{_between(low / rows, high / rows)} of all rows, with {_level(level)} confidence."
        + f" The best single guess is {total['estimate']:,.0f}." * is_fit
        + f" {found}"
    )


def narrowing(total: pd.Series, more: int | None) -> list[str]:
    """Whether the audit is too small to say much, and what would narrow the range."""
    small = f"An audit of {_count(total['audited'], 'row')} is too small to say more than that."
    said = [small] * bool(total["audited"] < ENOUGH and total["method"] in ("exact", "ppi"))
    said += [f"Auditing about {_count(more, 'more row')} would halve the range."] if more else []
    return [" ".join(said)] * bool(said)


def classifier(found: Classifier) -> str:
    """How good the classifier was, and how much better than chance the queue."""
    low, high = found.accuracy_low, found.accuracy_high
    span = f"{low:.1%}" if low == high else _between(low, high)
    said = f"The classifier was right on {span} of all rows."
    if seen := [f"{text(a)} for {text(b)} ({n:,})" for a, b, n in found.confusions]:
        said += f" In the reviewed rows it most often said {', '.join(seen)}."
    if found.riskiest_labelled:
        rate = found.riskiest_wrong / found.riskiest_labelled
        said += (
            f" Of the riskiest rows reviewed, {rate:.0%} were wrong, where rows picked at random "
            f"would give {1 - high:.0%}" + f" to {1 - low:.0%}" * (low != high) + "."
        )
    return said


def agreement(origin: Origin) -> list[str]:
    """How well the reviewers agree, and what is still in dispute."""
    said = []
    if found := origin.agreement:
        kappa = "" if found.kappa is None else f" (Fleiss' kappa {found.kappa:.2f})"
        said.append(
            f"Of {_count(found.items, 'item')} labelled twice, {found.share:.0%} got the same "
            f"label{kappa}."
        )
    if origin.disputed:
        said.append(f"Still in dispute, and counted as unsure: {_count(origin.disputed, 'item')}.")
    return [" ".join(said)] * bool(said)


def _limit(bound: Bound, level: float) -> str:
    return (
        f"With {_level(level)} confidence (exact, one-sided), at most {_up(bound.rate)} of the "
        f"{_count(bound.rows, 'prediction')} below the threshold were wrong before correction."
    )


def certified(bound: Bound, level: float) -> str:
    """What the audit certifies, and what the wanted bound would take."""
    said = _limit(bound, level) if bound.audited else "Without audited rows no bound is certified."
    if bound.wanted is None:
        return said
    wanted = f"The wanted bound of {_level(bound.wanted)}"
    if bound.more_if_clean == 0:
        return f"{said} {wanted} is met."
    if bound.more_if_clean is None:
        counted = ", with the audit's unlabelled rows counted as wrong" * bool(bound.unanswered)
        return f"{said} {wanted} is out of reach: too many errors are known already{counted}."
    said += f" {wanted} needs {_count(bound.more_if_clean, 'more audited row')}, with no error."
    if bound.errors + bound.unanswered:
        more = bound.more_at_this_rate
        needed = "no number would do" if more is None else f"it needs about {more:,}"
        said += f" If the new rows are like those so far, {needed}."
    return f"{said} Choose the number once: auditing until the bound is met overstates confidence."


def _design(progress: Progress) -> str:
    top, below = progress.riskiest, progress.rows - progress.riskiest
    whole = _count(progress.rows, "prediction")
    if top + progress.audit == progress.rows:
        return f"We selected every prediction for review ({progress.rows:,} in all)."
    if not top:
        chosen = f"a simple random sample of {progress.audit:,}" if progress.audit else "none"
        return f"Of {whole}, we selected {chosen} for review."
    others = f"a simple random sample of {progress.audit:,}" if progress.audit else "none"
    return (
        f"We ranked {whole} by risk of error. Before the review we fixed a threshold, and selected "
        f"the {_count(top, 'row')} above it and {others} of the {below:,} below it."
    )


def methods(
    progress: Progress,
    total: pd.Series,
    used: Collection[str],
    bound: Bound | None,
    level: float,
    origin: Origin | None = None,
    stratified: str = "",
) -> str:
    """The paragraph for a paper. `used` holds the methods behind the report's intervals."""
    said = [_design(progress)]
    if origin and origin.seed is not None:
        raters = f", with evidence from {' and '.join(map(text, origin.verifiers))}"
        said += [f"The order was by {origin.ranker}{raters * bool(origin.verifiers)}."] * bool(
            origin.ranker
        )
        said.append(f"The draw had the seed {origin.seed}.")
    if stratified:
        said.append(
            f"Rows that were added to give each {text(stratified)} a minimum count only for their "
            "own."
        )
    states = {
        "labelled": progress.labelled,
        "marked unsure": progress.unsure,
        "skipped": progress.skipped,
        "left blank at the end of the queue": progress.not_reached,
    }
    if listed := [f"{count:,} {state}" for state, count in states.items() if count]:
        said.append(f"The selected rows were queued in random order ({', '.join(listed)}).")
    if progress.stopped_early:
        said.append(
            "We treat the part of the queue that was reached as a random sample of it, assuming "
            "that where the review stopped did not depend on the labels. To be safe, that part "
            f"includes {_count(progress.maybe_skipped, 'row')} after the last decision."
        )
    if progress.unanswered:
        said.append(
            f"Each limit takes the worst case for the {_count(progress.unanswered, 'row')} reached "
            "but not labelled; point estimates take them to be like the labelled ones."
        )
    if progress.outside:
        said.append(
            f"Labels given outside the selection ({progress.outside:,}) correct their own rows and "
            "are not part of any sample."
        )
    said.append(outcome(total, level))
    exact = "invert the hypergeometric distribution"
    if "ppi" in used:
        said.append(
            "Where the random sample was large and varied enough, intervals are prediction-powered "
            "(PPI++; Angelopoulos, Duchi and Zrnic, 2023), which is a normal approximation."
        )
    if "exact" in used:
        said.append(f"{'The other intervals' if 'ppi' in used else 'Intervals'} {exact}.")
    if progress.stopped_early and progress.riskiest and progress.audit:
        said.append("Limits from two sampled strata are added, with a Bonferroni correction.")
    if bound and progress.riskiest and bound.audited and total["method"] != "counted":
        said.append(_limit(bound, level))
    said.append("All figures take the review's labels as correct and describe these rows only.")
    return " ".join(said)


def warnings(progress: Progress, errors: pd.DataFrame, used: pd.Series, method: str) -> list[str]:
    """What a reader of the figures must know. `used` has the method of every interval."""
    overall, groups = errors.iloc[0], errors.iloc[1:]
    blind = int(((groups["audited"] == 0) & (groups["method"] != "counted")).sum())
    exact = int((used == "exact").sum())
    below = progress.rows - progress.riskiest
    notes = {
        "No row of the queue has a label yet.": not progress.labelled,
        "No audited row has a label, so nothing is estimated below the threshold: the limits there "
        "are the worst case.": below and not overall["audited"] and overall["method"] != "counted",
        f"The review stopped with {_count(progress.not_reached, 'row')} of the queue to go. The "
        "intervals hold only if the stop did not depend on what the rows or an earlier report "
        "showed.": progress.stopped_early,
        f"The limits take the worst case for {_count(progress.unanswered, 'row')} reached without "
        "a label, since hard rows may be the wrong ones. The estimates do not, and may flatter. "
        "Labelling those rows narrows the intervals.": progress.unanswered,
        f"Labels outside the queue ({progress.outside:,}) correct their own rows, but were not "
        "drawn at random and say nothing about the others.": progress.outside,
        f"In {_count(blind, 'group')} no audited row has a label, so the limits for any rows below "
        "the threshold are the worst case.": blind,
        f"Some groups have under {ENOUGH} audited rows, so they get a range and no estimate.": (
            groups["audited"].between(1, ENOUGH - 1) & (groups["method"] == "exact")
        ).any(),
        "Each interval holds on its own. Among many groups, expect a few to miss.": (
            groups["method"].isin(["exact", "ppi"]).sum() > 1
        ),
        f"{exact:,} of the {len(used):,} intervals fell back to the exact method. A "
        f"prediction-powered one needs {estimates.PPI_ROWS} labelled audit rows, at most half of "
        f"the rows audited, guesses that vary, and {estimates.PPI_OUTCOMES} each of hits, misses "
        "and wrong guesses.": method == "ppi" and exact,
    }
    return [note for note, applies in notes.items() if applies]


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [headings, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _supported(errors: pd.DataFrame) -> pd.Series:
    """Whether each line's audit is large enough for an estimate, or needless."""
    return (errors["audited"] >= ENOUGH) | (errors["method"] == "counted")


def _figure(value: float, spec: str) -> str:
    return "–" if pd.isna(value) else format(value, spec)


def errors_table(errors: pd.DataFrame, level: float) -> str:
    """Some groups' lines of a report's `errors`."""
    headings = ["Group", "Rows", "Audited", "Found", f"Left ({_level(level)} range)", "Best guess"]
    lines = (
        [
            text(line.group),
            *(f"{count:,}" for count in (line.rows, line.audited, line.found)),
            f"{line.low:,} to {line.high:,}",
            _figure(line.estimate, ",.0f"),
        ]
        for line in errors.assign(
            estimate=errors["estimate"].where(_supported(errors))
        ).itertuples()
    )
    return _table(headings, lines)


def shares_table(shares: pd.DataFrame, level: float, errors: pd.DataFrame | None = None) -> str:
    """Some lines of a report's `shares`. Their groups' `errors` say which get an estimate."""
    if errors is not None:
        shares = shares.assign(
            estimate=shares["estimate"].where(
                shares["group"].isin(errors["group"][_supported(errors)])
            )
        )
    headings = ["Group", "Label", "Predicted", f"True share ({_level(level)} range)", "Best guess"]
    lines = [
        [
            text(line.group),
            text(line.label),
            f"{line.predicted:.1%}",
            _between(line.low, line.high),
            _figure(line.estimate, ".1%"),
        ]
        for line in shares.itertuples()
    ]
    first = int(shares["by"].isna().all())
    return _table(headings[first:], [line[first:] for line in lines])
