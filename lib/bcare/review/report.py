"""What a review found and what it left: corrected labels, intervals, a bound, and the words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bcare import audit, estimates
from bcare.errors import UserError, check_share
from bcare.estimates import Flags, Sample
from bcare.review import wording
from bcare.review.wording import Bound, Origin, Progress

FORMAT = 1
UNSURE = "?"
METHODS = ("exact", "ppi")
_COLUMNS = ("prediction", "priority", "suggested", "stratum", "item", "decision")
_GROUPS_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Report:
    """The result of a review. In both tables, `by` and `group` are empty for the whole file.

    `errors` has `rows`, `labelled`, `audited` (labelled in the audit) and `found`, then the errors
    still in `corrected`: `estimate`, `low` and `high`. `shares` has a line per `label`: its share
    of the `predicted` and of the `corrected` labels, and `estimate`, `low` and `high` for its true
    share. For `method` see `estimates.totals`. `bound` is None if no row is below the threshold.
    """

    corrected: pd.Series
    errors: pd.DataFrame
    shares: pd.DataFrame
    bound: Bound | None
    progress: Progress
    level: float
    methods: str
    warnings: list[str]
    classifier: wording.Classifier | None = None
    origin: Origin = field(default_factory=Origin)
    more_to_halve: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """All but the corrected labels, ready for `json.dumps`. What is unknown is None."""
        tables = {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in [("errors", self.errors), ("shares", self.shares)]
        }
        return {
            "format": FORMAT,
            "level": self.level,
            "progress": asdict(self.progress),
            **tables,
            "bound": asdict(self.bound) if self.bound else None,
            "classifier": asdict(self.classifier) if self.classifier else None,
            "origin": asdict(self.origin),
            "more_to_halve": self.more_to_halve,
            "methods": self.methods,
            "warnings": self.warnings,
        }

    def markdown(self) -> str:
        """The report as text that reads well both raw and rendered."""
        parts = ["## What the review found", wording.outcome(self.errors.iloc[0], self.level)]
        parts += wording.narrowing(self.errors.iloc[0], self.more_to_halve)
        parts += [wording.classifier(self.classifier)] if self.classifier else []
        parts += wording.agreement(self.origin)
        parts += [wording.certified(self.bound, self.level)] if self.bound else []
        parts += ["\n".join(f"- **Note:** {each}" for each in self.warnings)] * bool(self.warnings)
        for by, errors in self.errors.groupby("by", sort=False, dropna=False):
            shown = errors.nlargest(_GROUPS_SHOWN, "rows").sort_index()
            if pd.isna(by):
                shares, title = self.shares[self.shares["by"].isna()], "### Each label's share"
            else:
                shares = self.shares[self.shares["by"] == by].merge(shown[["group"]])
                title = f"### Each label's share by {wording.text(by)}"
                parts += [
                    f"### Errors by {wording.text(by)}",
                    wording.errors_table(shown, self.level),
                ]
            if len(shown) < len(errors):
                parts.append(f"These are the {len(shown)} largest of {len(errors):,} groups.")
            parts += [title, wording.shares_table(shares, self.level, shown)]
        return "\n\n".join([*parts, "### Methods", self.methods]) + "\n"

    def _repr_markdown_(self) -> str:
        return self.markdown()


def make(
    rows: pd.DataFrame,
    labels: Sequence[str],
    *,
    by: Sequence[str] = (),
    level: float = 0.95,
    method: str = "exact",
    bound: float | None = None,
    stratified: str = "",
    origin: Origin | None = None,
) -> Report:
    """The report on `rows`, overall and for the groups of each column in `by`, one at a time.

    `rows` has a line per ranked row, with `prediction`, `priority`, `suggested`, the `stratum` and
    `item` of `audit.draw`, and `decision`: a label, "?" or "". `bound` is the error rate below
    the threshold that one would like to certify.

    A column `reached` says which rows are the random sample, if the decisions alone do not. Rows
    that are `is_extra` belong to it only for the groups of the column `stratified`.
    """
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    _check(rows, by, level, method)
    predicted = _codes(rows["prediction"], [*labels, ""])  # a classifier may have given no label
    decided = _codes(rows["decision"].fillna(""), [*labels, "", UNSURE])
    stratum, item = _codes(rows["stratum"], audit.STRATA), rows["item"].to_numpy(dtype=np.int64)
    if ((item > 0) != (stratum < 2)).any():
        raise UserError('Only rows in the stratum "rest" may have item 0: use audit.draw\'s table.')
    answered, is_blank = decided < len(labels), decided == len(labels)
    seen = rows["reached"].to_numpy() if "reached" in rows else estimates.reached(item, ~is_blank)
    is_extra = rows["is_extra"].to_numpy() if "is_extra" in rows else np.zeros(len(rows), bool)
    whole, overall = (
        Sample(stratum > 0, seen, answered),
        Sample(stratum > 0, seen & ~is_extra, answered),
    )
    final = np.where(answered, decided, predicted)
    wrong = final != predicted

    guesses: Any = [None] * (1 + len(labels))
    if method == "ppi":
        guesses = np.zeros((1 + len(labels), len(rows)))
        guesses[:, whole.below] = estimates.guesses(rows[whole.below], labels)

    errors, shares, tail = [], [], (1 - level) / 2
    for column in [None, *by]:
        groups, names = _groups(rows, column)
        keys = pd.DataFrame({"by": column, "group": names}, dtype="str")
        sizes, sample = np.bincount(groups), whole if column == stratified else overall

        total = estimates.totals(sample, wrong, groups, tail, guesses[0])
        total[["estimate", "low", "high"]] -= total[["known"]].to_numpy()
        counts = {
            "labelled": answered,
            "audited": answered & (stratum == 1) & (sample.reached | ~seen),
        }
        counts = {name: np.bincount(groups, each).astype(int) for name, each in counts.items()}
        errors.append(
            keys.assign(rows=sizes, **counts).join(total.rename(columns={"known": "found"}))
        )

        each_label = []
        for code, label in enumerate(labels):
            total = estimates.totals(sample, final == code, groups, tail, guesses[1 + code])
            # From the errors into and out of the label, so that it moves no more than they do.
            into, away = (
                estimates.totals(sample, wrong & (each == code), groups, tail)["estimate"]
                for each in (final, predicted)
            )
            moved = (np.bincount(groups, predicted == code) + into - away).clip(
                total["low"], total["high"]
            )
            total["estimate"] = moved.where(
                (total["method"] == "exact") & total["estimate"].notna(), total["estimate"]
            )
            total[["estimate", "low", "high"]] /= sizes[:, None]
            counted = {"predicted": predicted == code, "corrected": final == code}
            counted = {name: np.bincount(groups, each) / sizes for name, each in counted.items()}
            each_label.append(keys.assign(label=label, **counted).join(total.drop(columns="known")))
        shares.append(pd.concat(each_label).sort_index(kind="stable"))

    errors_table, shares_table = (pd.concat(each, ignore_index=True) for each in (errors, shares))
    used = pd.concat([errors_table["method"], shares_table["method"]])
    progress = _progress(whole, stratum, item, is_blank)
    certified = _bound(overall, wrong, rows["priority"], level, bound)
    return Report(
        pd.Series(pd.Index([*labels, ""]).take(final), rows.index, name="corrected"),
        errors_table,
        shares_table,
        certified,
        progress,
        float(level),
        wording.methods(
            progress, errors_table.iloc[0], set(used), certified, level, origin, stratified
        ),
        wording.warnings(progress, errors_table, used, method),
        _classifier(errors_table.iloc[0], rows, wrong, answered & (stratum == 0)),
        origin or Origin(),
        _more_to_halve(overall, wrong, tail),
    )


def _check(rows: pd.DataFrame, by: Sequence[str], level: float, method: str) -> None:
    check_share("level", level, 0.95)
    if method not in METHODS:
        raise UserError(f'method must be "exact" or "ppi", not {method!r}.')
    for name in [*_COLUMNS, *by]:
        if name not in rows:
            raise UserError(f"There is no column {name!r}: there are {', '.join(map(str, rows))}.")
    if rows.empty:
        raise UserError("There are no rows to report on.")
    if method == "ppi":
        estimates.ppi_interval()


def _codes(column: pd.Series, allowed: Sequence[str]) -> audit.Counts:
    """Each value's first position in `allowed`."""
    names = list(dict.fromkeys(allowed))
    codes = pd.Index(names).get_indexer(column)
    if (codes < 0).any():
        at = int(codes.argmin())
        raise UserError(
            f"The {column.name} of ranked row {at + 1} is {column.iloc[at]!r}: "
            f"use one of {', '.join(filter(None, names))}."
        )
    return codes


def _groups(rows: pd.DataFrame, column: str | None) -> tuple[Any, list[Any]]:
    if column is None:
        return np.zeros(len(rows), dtype=np.intp), [None]
    groups, names = pd.factorize(rows[column].astype("str").fillna(""), sort=True)
    return groups, list(names)


def _progress(sample: Sample, stratum: audit.Counts, item: audit.Counts, blank: Flags) -> Progress:
    queued = item > 0
    is_late = queued & blank & ((item > item[~blank].max(initial=0)) | ~sample.reached)
    flags = {
        "riskiest": stratum == 0,
        "audit": stratum == 1,
        "labelled": queued & sample.answered,
        "unsure": queued & ~sample.answered & ~blank,
        "skipped": queued & blank & ~is_late,
        "not_reached": is_late,
        "maybe_skipped": is_late & sample.reached,
        "outside": ~queued & sample.answered,
    }
    return Progress(len(item), **{name: int(each.sum()) for name, each in flags.items()})


def _classifier(
    total: pd.Series, rows: pd.DataFrame, wrong: Flags, top: Flags
) -> wording.Classifier:
    low, high = (1 - (total["found"] + total[end]) / total["rows"] for end in ("high", "low"))
    pairs = rows.loc[wrong, ["prediction", "decision"]].value_counts().head(3)
    confusions = [(said, meant, int(count)) for (said, meant), count in pairs.items()]
    return wording.Classifier(
        float(low), float(high), confusions, int(top.sum()), int((top & wrong).sum())
    )


def _more_to_halve(sample: Sample, wrong: Flags, tail: float) -> int | None:
    """About how many more audited rows would halve the interval below the threshold."""
    usable = sample.below & sample.reached & sample.answered
    rows, audited = int(sample.below.sum()), int(usable.sum())
    if audited in (0, rows):
        return None
    sizes = np.unique(np.geomspace(audited, rows, 60).round()).astype(int)
    hits = (sizes * wrong[usable].mean()).round()
    widths = audit.at_most(hits, sizes, rows, tail) - audit.at_least(hits, sizes, rows, tail)
    return int(sizes[np.argmax(widths <= widths[0] / 2)] - audited) or None


def _bound(
    sample: Sample, wrong: Flags, priority: pd.Series, level: float, wanted: float | None
) -> Bound | None:
    if wanted is not None:
        check_share("bound", wanted, 0.05)
    if not (rows := int(sample.below.sum())):
        return None
    below = estimates.totals(sample, wrong, sample.below.astype(np.intp), 1 - level).iloc[1]
    seen = sample.below & sample.reached
    audited, errors, unanswered = (
        int(each.sum()) for each in (seen, seen & wrong, seen & ~sample.answered)
    )
    at_most, against = int(below["high"]), errors + unanswered
    clean = likely = None
    if wanted is not None and at_most / rows <= wanted:
        clean = likely = 0
    elif wanted is not None and below["known"] / rows <= wanted:
        clean = audit.rows_needed(wanted, rows, against, audited, level)
        if audited:
            likely = audit.rows_needed(wanted, rows, against, audited, level, against / audited)
    edge = priority[~sample.below].astype(float).min()
    threshold = float(edge) if np.isfinite(edge) else None
    return Bound(
        threshold, rows, audited, errors, unanswered, at_most, at_most / rows, wanted, clean, likely
    )
