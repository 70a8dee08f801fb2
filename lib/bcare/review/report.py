"""What a review found and what it left: corrected labels, intervals and a bound."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bcare import audit, estimates, paths
from bcare.errors import UserError, check_share
from bcare.estimates import Sample
from bcare.files import prediction_file, tables, typed
from bcare.review import wording
from bcare.review.decisions import UNSURE
from bcare.review.drawing import ROLES, group_names
from bcare.scores import Floats

FORMAT = 2
_DESIGN = ["stratum", "inclusion_probability", "item"]
_RANGE = ["estimate", "low", "high"]
# What is known of rows that come from no review folder. `Review.report` gives the rest.
_NO_ORIGIN = {"ranker": "", "seed": None, "agreement": None, "verifiers": (), "rated": 0}
_NO_ORIGIN |= dict.fromkeys(["reviewers", "disputed", "settled", "replanned", "carried"], 0)


@dataclass(eq=False, repr=False)
class Report:
    """The result of a review. It shows itself as the last line of a notebook's cell.

    `table` holds every row, with `decision`, `corrected`, `likeliest` and `chance_wrong` added.
    `errors` has `rows`, `labelled`, `audited` and `found`, then the errors still in `corrected`:
    `estimate`, `low` and `high`. `shares` has a line per `label`: its share of the `predicted` and
    of the `corrected` labels, then `estimate`, `low` and `high` for its true share. In both, `by`
    and `group` are empty for the whole file. `notes` say which files were read, and which left.
    """

    table: pd.DataFrame
    errors: pd.DataFrame
    shares: pd.DataFrame
    progress: SimpleNamespace
    classifier: SimpleNamespace
    likeliest: SimpleNamespace | None
    bound: SimpleNamespace | None
    origin: SimpleNamespace
    level: float
    method: str
    stratified: str
    notes: Sequence[str] = ()
    _displays: list[Any] = field(default_factory=list, init=False)

    @property
    def summary(self) -> str:
        """The answer, in a few plain sentences."""
        return wording.prose(self)["answer"][0]

    @property
    def methods(self) -> str:
        """A paragraph for a paper, which says what was done."""
        return " ".join(wording.prose(self)["methods"])

    @property
    def warnings(self) -> list[str]:
        """What a reader of the figures must know."""
        return wording.prose(self)["notes"]

    def markdown(self) -> str:
        """The report as text that reads well both raw and rendered."""
        return wording.render(self, "report.md")

    def save(self, path: Path | str) -> None:
        """Write a self-contained page if `path` ends in .html, and otherwise `table`."""
        if is_page(path):
            paths.write(path, wording.render(self, "report.html", is_page=True))
            return
        keys = [name for name in self.table.index.names if name and name not in self.table]
        table = self.table.reset_index(keys)
        if Path(path).suffix.lower() != ".parquet":  # no other format holds a period or a list
            others = table.select_dtypes(exclude=["number", "bool", "datetime"])
            table = table.astype(dict.fromkeys(others, "str"))
        tables.write(table, path)

    def as_dict(self) -> dict[str, Any]:
        """All but `table`, ready for `json.dumps`. What is unknown is None."""
        names = ["level", "progress", "classifier", "likeliest", "bound", "origin"]
        found = {name: getattr(self, name) for name in [*names, "methods", "warnings"]}
        found["errors"] = self.errors.to_dict("records")
        found["shares"] = self.shares.to_dict("records")
        text = json.dumps({"format": FORMAT, **found}, default=vars)
        return json.loads(text, parse_constant=lambda not_finite: None)

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.notes])

    def _ipython_display_(self) -> None:
        from IPython.display import display

        self._displays.append(display(self._bundle(), raw=True, display_id=True))

    def _bundle(self) -> dict[str, str]:
        return {"text/html": wording.render(self, "report.html"), "text/plain": repr(self)}

    def become(self, newer: "Report") -> None:
        """Take a newer report's figures, wherever this one is shown."""
        vars(self).update(vars(newer), _displays=self._displays)
        for shown in self._displays:
            shown.update(self._bundle(), raw=True)


def is_page(path: Path | str) -> bool:
    """Whether a file's name asks for the report itself, and not for its table."""
    return Path(path).suffix.lower() in (".html", ".htm")


def joined(decided: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """The rows that `make` takes, and then, by position, the other columns of the user's file."""
    others = cells.rename(columns=str).drop(columns=list(ROLES), errors="ignore")
    return decided.join(tables.beside(others, list(decided)).set_axis(decided.index))


def of_file(
    decided: pd.DataFrame,
    cells: pd.DataFrame,
    labels: Sequence[str],
    notes: Sequence[str],
    by: Any = (),
    stratified: str = "",
    **options: Any,
) -> Report:
    """The result of `make` on the `joined` rows, whose table has the user's index and types.

    `by` names columns of the user's file, in any case or spacing.
    """
    rows = joined(decided, cells)
    # A group that depends on the draw or the decisions would have no valid interval.
    offered = [name for name in rows if name in ROLES or name not in decided]
    named = by if pd.api.types.is_list_like(by) else [by]
    groups = [
        prediction_file.named(offered, str(x), "groups") for x in named if x not in (None, "")
    ]
    if stratified and stratified not in offered:  # `joined` has renamed it
        stratified = f"input_{stratified}"
    made = make(rows, labels, by=groups, stratified=stratified, **options)

    raters = [name for name in group_names(rows.get(prediction_file.RATED_BY, pd.Series())) if name]
    made.origin.verifiers, made.origin.rated = sorted(set(raters)), len(raters)
    added = ["decision", "corrected", "likeliest", "chance_wrong"]
    if made.progress.items:
        added = [*_DESIGN, *added, "review_weight"]
        if "review" in cells:  # the queue, audit and all, is what was reviewed
            is_queued = rows["item"].set_axis(cells.index) > 0
            cells = cells.assign(review=is_queued.astype(cells["review"].dtype))
    results = made.table[added].set_axis(cells.index)
    table = pd.concat([tables.beside(cells, added), results], axis=1)
    return replace(made, table=table, notes=notes)


def make(
    rows: pd.DataFrame,
    labels: Sequence[str],
    *,
    by: Sequence[str] = (),
    level: float = 0.95,
    method: str = "exact",
    bound: float | None = None,
    stratified: str = "",
    origin: Mapping[str, Any] = _NO_ORIGIN,
    chances: Floats | None = None,
) -> Report:
    """The report on `rows`, overall and for the groups of each column in `by`, one at a time.

    `rows` has a line per ranked row, with `prediction`, `priority`, the `stratum` and `item` of
    `audit.draw`, and `decision`: a label, "?" or "". It may have the flags of `Design.sample`. The
    column whose groups each got a minimum of audited rows is `stratified`, and the default of `by`.
    `chances`, of shape (rows, labels), must owe nothing to the audit's labels.
    """
    by = [by] if isinstance(by, str) else by
    if stratified and not by:
        by = [stratified]
    _check(rows, labels, by, level, method)
    table = _corrected(rows, labels)
    picked, reached, is_extra = table[["picked", "reached", "is_extra"]].to_numpy(bool).T
    sample = Sample(~picked, reached & ~is_extra, table["decision"].isin(labels).to_numpy())
    splits = {None: (np.zeros(len(rows), int), None)} | {name: _groups(rows[name]) for name in by}
    guesses = _guesses(table, labels, chances) if method == "ppi" else {}

    def totals(label: str | None, hit: pd.Series, **shares: pd.Series) -> pd.DataFrame:
        """The hits in the whole file and in each group, beside the `shares` of some flags."""
        lines = []
        for column, (groups, names) in splits.items():
            own = replace(sample, reached=reached) if column == stratified else sample
            found = estimates.totals(own, hit, groups, (1 - level) / 2, guesses.get(label))
            means = {name: flags.groupby(groups).mean() for name, flags in shares.items()}
            lines.append(found.assign(by=column, group=names, label=label, **means))
        found = pd.concat(lines, ignore_index=True).astype({"by": "str", "group": "str"})
        return estimates.within(found, found.iloc[0])

    wrong = sample.answered & (table["corrected"] != table["prediction"])
    errors = totals(None, wrong)
    classifier = _classifier(table, sample, wrong, errors.iloc[0])
    errors[_RANGE] = errors[_RANGE].sub(errors["found"], axis=0)
    each_label = []
    for label in labels:
        has_it = table["corrected"] == label
        was_said = table["prediction"] == label
        each_label.append(totals(label, has_it, predicted=was_said, corrected=has_it))
    shares = pd.concat(each_label).sort_index(kind="stable", ignore_index=True)
    shares[_RANGE] = shares[_RANGE].div(shares["rows"], axis=0)

    likeliest = None
    if chances is not None:
        guess, doubt = np.take(labels, chances.argmax(axis=1)), 1 - chances.max(axis=1)
        table["likeliest"] = table["corrected"].where(sample.answered, guess)
        table["chance_wrong"] = np.where(sample.answered, 0, doubt).round(4)
        likeliest = _likeliest(table, sample, guess, doubt, level)
    return Report(
        table,
        errors[["by", "group", "rows", "labelled", "audited", "found", *_RANGE, "method"]],
        shares[["by", "group", "label", "predicted", "corrected", *_RANGE, "method"]],
        _progress(table, sample),
        classifier,
        likeliest,
        None if bound is None else _bound(table, sample, wrong, level, bound),
        SimpleNamespace(**{**_NO_ORIGIN, **origin}),
        float(level),
        method,
        stratified,
    )


def _check(
    rows: pd.DataFrame, labels: Sequence[str], by: Sequence[str], level: float, method: str
) -> None:
    check_share("level", level, 0.95)
    typed.check_names([method], ["exact", "ppi"], "method")
    if method == "ppi":  # a missing package is named now, not once the audit is large enough
        estimates.ppi_interval()
    allowed = {"prediction": labels, "decision": [*labels, UNSURE], "stratum": audit.STRATA}
    for name in [*allowed, "priority", "item", *by]:
        if name not in rows:
            raise UserError(f"There is no column {name!r}: there are {', '.join(map(str, rows))}.")
    if rows.empty:
        raise UserError("There are no rows to report on.")
    for name, values in allowed.items():
        cells = rows[name].astype(str).fillna("")  # even a classifier may have given no label
        tables.refuse(cells, ~cells.isin(["", *values]), f"use one of {', '.join(values)}")
    if ((rows["item"] > 0) != rows["stratum"].isin(["riskiest", "audit"])).any():
        raise UserError('Every "riskiest" or "audit" row needs an item, and every other item 0.')


def _corrected(rows: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """`rows` with `corrected`, and with the flags of a shuffled queue unless it has its own."""
    decision = rows["decision"].fillna("")
    return rows.assign(
        decision=decision,
        corrected=np.where(decision.isin(labels), decision, rows["prediction"]),
        picked=rows.get("picked", rows["stratum"] == "riskiest"),
        reached=rows.get("reached", estimates.reached(rows["item"], decision != "")),
        is_extra=rows.get("is_extra", False),
    )


def _groups(column: pd.Series) -> tuple[audit.Counts, Any]:
    """Each row's group, and the groups' names: in a category's order, by number, or by name."""
    names = group_names(column)
    order = column.cat.codes if column.dtype == "category" else pd.to_numeric(names, "coerce")
    listed = pd.DataFrame({"order": order, "name": names}).drop_duplicates("name")
    distinct = pd.Index(listed.sort_values(["order", "name"])["name"])
    return distinct.get_indexer(names), distinct


def _guesses(table: pd.DataFrame, labels: Sequence[str], chances: Floats | None) -> dict[Any, Any]:
    """Each row's chance of having each label, and under None its chance of being wrong."""
    is_said = table[["prediction"]].to_numpy() == list(labels)
    if chances is None:  # the order stands in for a model: a bad guess costs width, not coverage
        risk = table[["priority"]].astype(float).rank(pct=True, na_option="bottom").to_numpy()
        chances = np.where(is_said, 1 - risk, risk / (len(labels) - 1))
    return dict(zip(labels, chances.T, strict=True)) | {None: (chances * ~is_said).sum(axis=1)}


def _counts(**flags: Any) -> dict[str, int]:
    return {name: int(each.sum()) for name, each in flags.items()}


def _progress(table: pd.DataFrame, sample: Sample) -> SimpleNamespace:
    """How the rows were chosen, and what became of the queue."""
    queue = table[table["item"] > 0]
    is_blank = queue["decision"] == ""
    counts = _counts(
        riskiest=queue["stratum"] == "riskiest",
        audit=queue["stratum"] == "audit",
        extra=queue["is_extra"],  # the audited rows that fill their groups' minimums
        # The figures rest on the picked rows that were reached, and on a sample of the others.
        picked=~sample.below & sample.reached,
        others=sample.below,
        sampled=sample.audited,
        labelled=~is_blank & (queue["decision"] != UNSURE),
        unsure=queue["decision"] == UNSURE,
        skipped=is_blank & queue["reached"],
        not_reached=is_blank & ~queue["reached"],
        outside=(table["item"] == 0) & sample.answered & sample.below,
    )
    return SimpleNamespace(rows=len(table), items=queue["item"].nunique(), **counts)


def _classifier(
    table: pd.DataFrame, sample: Sample, wrong: pd.Series, errors: pd.Series
) -> SimpleNamespace:
    """Its accuracy's limits, its commonest confusions, and the errors among the riskiest rows."""
    confusions = table.loc[wrong, ["prediction", "decision"]].value_counts().head(5)
    top = sample.answered & ~sample.below & (table["item"] > 0)
    return SimpleNamespace(
        accuracy_low=1 - errors["high"] / len(table),
        accuracy_high=1 - errors["low"] / len(table),
        confusions=[(*pair, count) for pair, count in confusions.items()],
        **_counts(riskiest_labelled=top, riskiest_wrong=top & wrong),
    )


def _likeliest(
    table: pd.DataFrame, sample: Sample, guess: np.ndarray, doubt: Floats, level: float
) -> SimpleNamespace:
    """The errors left in `likeliest`, and which column is `better` by an exact sign test, if any.

    The audit alone judges the model: it has seen the picked rows' labels, so they flatter it. A
    picked row with no label may be wrong for the limits, and counts as its `doubt` in the estimate.
    """
    rest = sample.rest(guess != table["corrected"], (1 - level) / 2)
    estimate, low, high = rest[_RANGE] - rest["found"]
    is_open, is_changed = ~sample.below & ~sample.answered, guess != table["prediction"]
    is_judged = sample.audited & sample.answered & is_changed
    mended = int((is_judged & (table["corrected"] == guess)).sum())
    spoilt = int((is_judged & (table["corrected"] == table["prediction"])).sum())
    better = ""
    if mended != spoilt and binomtest(mended, mended + spoilt).pvalue <= 1 - level:
        better = "likeliest" if mended > spoilt else "corrected"
    return SimpleNamespace(
        estimate=estimate + doubt[is_open].sum(),
        low=int(low),
        high=int(high + is_open.sum()),
        differs=int((is_changed & ~sample.answered).sum()),
        mended=mended,
        spoilt=spoilt,
        better=better,
    )


def _bound(
    table: pd.DataFrame, sample: Sample, wrong: pd.Series, level: float, wanted: float
) -> SimpleNamespace | None:
    """`at_most` so many of the rows that were not picked had been wrong, before correction.

    The audit's `unanswered` rows count as wrong. To certify the rate `wanted` takes `more_if_clean`
    more rows if none of them is wrong, and about `more_at_this_rate` if they are like those so
    far. None means that no number would do.
    """
    check_share("bound", wanted, 0.05)
    if not (rows := int(sample.below.sum())):
        return None
    rest, seen = sample.rest(wrong, 1 - level), sample.audited
    counts = _counts(audited=seen, errors=seen & wrong, unanswered=seen & ~sample.answered)
    audited, against = counts["audited"], counts["errors"] + counts["unanswered"]
    at_most, clean, likely = int(rest["high"]), None, None
    if at_most / rows <= wanted:
        clean = likely = 0
    elif rest["found"] / rows <= wanted:
        clean = audit.rows_needed(wanted, rows, against, audited, level)
        if audited:
            likely = audit.rows_needed(wanted, rows, against, audited, level, against / audited)
    return SimpleNamespace(
        threshold=table["priority"][~sample.below].astype(float).min(),
        rows=rows,
        **counts,
        at_most=at_most,
        rate=at_most / rows,
        wanted=wanted,
        more_if_clean=clean,
        more_at_this_rate=likely,
    )
