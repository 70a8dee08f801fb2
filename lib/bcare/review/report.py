"""What a review found and what it left: corrected labels, intervals and a bound."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bcare import audit, estimates, paths
from bcare.errors import UserError, check_share
from bcare.estimates import Flags, Sample
from bcare.files import columns, tables
from bcare.review import wording
from bcare.review.outcome import DESIGN, UNSURE, Origin, Outcome, group_names, sampling
from bcare.scores import Floats

FORMAT = 2
_COLUMNS = ("prediction", "priority", "suggested", "stratum", "item", "decision")
_FLAGS = ["picked", "reached", "is_extra"]
_FIGURES = ["estimate", "low", "high"]


@dataclass(frozen=True)
class Progress:
    """How the rows were chosen, and what became of the queue.

    The queue holds the `riskiest` rows and the `audit`, whose `extra` rows fill groups' minimums.
    Copies join them into fewer `items`. Each is `labelled`, `unsure`, `skipped` or `not_reached`.
    The figures rest on `picked` rows that were reached, and on `sampled` of the `others`. `outside`
    counts the labels of rows that were not in the queue.
    """

    rows: int
    items: int
    riskiest: int
    audit: int
    extra: int
    picked: int
    others: int
    sampled: int
    labelled: int
    unsure: int
    skipped: int
    not_reached: int
    outside: int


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
class Likeliest:
    """The errors left in the column `likeliest`, which `differs` from `corrected` in so many rows.

    Among the audited rows, the model `mended` some predictions and `spoilt` others. `better` names
    the column that this favours by an exact sign test, if either.
    """

    estimate: float | None
    low: int
    high: int
    differs: int
    mended: int
    spoilt: int
    better: str


@dataclass(frozen=True)
class Bound:
    """At most `at_most`, or a share `rate`, of the `rows` that were not picked had been wrong.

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
    wanted: float
    more_if_clean: int | None
    more_at_this_rate: int | None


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
    progress: Progress
    classifier: Classifier
    likeliest: Likeliest | None
    bound: Bound | None
    origin: Origin
    level: float
    method: str
    stratified: str
    notes: Sequence[str] = ()
    _displays: list[Any] = field(default_factory=list, init=False)

    @property
    def corrected(self) -> pd.Series:
        """Each row's reviewed label, or else its prediction."""
        return self.table["corrected"]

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
        return wording.markdown(self)

    def save(self, path: Path | str) -> None:
        """Write a self-contained page if `path` ends in .html, and otherwise `table`."""
        if is_page(path):
            paths.write(path, wording.html(self, is_page=True))
            return
        keys = [name for name in self.table.index.names if name and name not in self.table]
        table = self.table.reset_index(keys)
        if Path(path).suffix.lower() != ".parquet":  # no other format holds a period or a list
            others = table.select_dtypes(exclude=["number", "bool", "datetime"])
            table = table.astype(dict.fromkeys(others, "str"))
        tables.write(table, path)

    def as_dict(self) -> dict[str, Any]:
        """All but `table`, ready for `json.dumps`. What is unknown is None."""
        found: dict[str, Any] = {"format": FORMAT, "level": self.level}
        for name in ("progress", "classifier", "likeliest", "bound", "origin"):
            found[name] = getattr(self, name) and asdict(getattr(self, name))
        lines = {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in [("errors", self.errors), ("shares", self.shares)]
        }
        return {**found, **lines, "methods": self.methods, "warnings": self.warnings}

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.notes])

    def _ipython_display_(self) -> None:
        from IPython.display import display

        self._displays.append(display(self._bundle(), raw=True, display_id=True))

    def _bundle(self) -> dict[str, str]:
        return {"text/html": wording.html(self, is_page=False), "text/plain": repr(self)}

    def become(self, newer: "Report") -> None:
        """Take a newer report's figures, wherever this one is shown."""
        vars(self).update(vars(newer), _displays=self._displays)
        for shown in self._displays:
            shown.update(self._bundle(), raw=True)


def is_page(path: Path | str) -> bool:
    """Whether a file's name asks for the report itself, and not for its table."""
    return Path(path).suffix.lower() in (".html", ".htm")


def of_outcome(outcome: Outcome, by: str | Sequence[str] = (), **options: Any) -> Report:
    """The result of `make`. `by` names columns of the user's file, in any case or spacing."""
    rows = outcome.rows()
    # A group that depends on the draw or the decisions would have no valid interval.
    offered = [name for name in rows if name not in (*DESIGN, "decision", *_FLAGS)]
    named = by if pd.api.types.is_list_like(by) else [by]
    groups = [columns.named(offered, str(x), "groups") for x in named if x not in (None, "")]
    if outcome.stratified and not groups:
        groups = [outcome.stratified]
    raters = [name for name in group_names(rows.get(columns.RATED_BY, pd.Series())) if name]
    made = make(
        rows,
        outcome.labels.names,
        by=groups,
        stratified=outcome.stratified,
        origin=replace(outcome.origin, verifiers=sorted(set(raters)), rated=len(raters)),
        chances=outcome.chances,
        **options,
    )
    return replace(made, table=outcome.table(), notes=outcome.notes)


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
    chances: Floats | None = None,
) -> Report:
    """The report on `rows`, overall and for the groups of each column in `by`, one at a time.

    `rows` has a line per ranked row, with `prediction`, `priority`, `suggested`, the `stratum` and
    `item` of `audit.draw`, and `decision`: a label, "?" or "". It may have the columns of
    `outcome.sampling`. `chances`, of shape (rows, labels), must owe nothing to the audit's labels.
    """
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    _check(rows, by, level, method)
    predicted = _codes(rows["prediction"], [*labels, ""])  # a classifier may have given no label
    decided = _codes(rows["decision"].fillna(""), [*labels, "", UNSURE])
    stratum = _codes(rows["stratum"], audit.STRATA)
    if ((rows["item"] > 0) != (stratum < 2)).any():
        raise UserError('Only rows in the stratum "rest" may have item 0: use audit.draw\'s table.')
    design, answered = sampling(rows), decided < len(labels)
    picked, reached, is_extra = design[_FLAGS].to_numpy(bool).T
    overall = Sample(~picked, reached & ~is_extra, answered)
    final = np.where(answered, decided, predicted)
    wrong, tail = final != predicted, (1 - level) / 2

    # What is counted: the errors, then each label. And for each, a guess at every row.
    hits = [wrong, *(final == code for code in range(len(labels)))]
    guesses: list[Any] = [None] * len(hits)
    if method == "ppi":
        guessed = estimates.guesses(rows, labels) if chances is None else chances
        guesses = [(guessed * (predicted[:, None] != range(len(labels)))).sum(axis=1), *guessed.T]

    errors, shares = [], []
    whole: list[pd.Series] = []  # the first turn's totals, which are the whole file's
    for column in [None, *by]:
        groups, names = _groups(rows[column]) if column else (np.zeros(len(rows), np.intp), [None])
        sample = replace(overall, reached=reached) if column == stratified else overall
        found = [
            estimates.totals(sample, hit, groups, tail, guess)
            for hit, guess in zip(hits, guesses, strict=True)
        ]
        whole = whole or [each.iloc[0] for each in found]
        mistakes, *each_label = map(estimates.within, found, whole)

        keys, sizes = pd.DataFrame({"by": column, "group": names}, dtype="str"), np.bincount(groups)
        mistakes[_FIGURES] -= mistakes[["known"]].to_numpy()
        counts = {
            "rows": sizes,
            "labelled": sizes - mistakes["unknown"],
            "audited": np.bincount(groups, answered & sample.below & sample.reached).astype(int),
            "found": mistakes["known"],
        }
        errors.append(keys.assign(**counts).join(mistakes[[*_FIGURES, "method"]]))
        lines = [
            keys.assign(
                label=labels[code],
                predicted=np.bincount(groups, predicted == code) / sizes,
                corrected=np.bincount(groups, final == code) / sizes,
                **total[_FIGURES].div(sizes, axis=0),
                method=total["method"],
            )
            for code, total in enumerate(each_label)
        ]
        shares.append(pd.concat(lines).sort_index(kind="stable"))

    return Report(
        rows.assign(corrected=pd.Index([*labels, ""]).take(final)),
        pd.concat(errors, ignore_index=True),
        pd.concat(shares, ignore_index=True),
        _progress(design, overall, decided == len(labels)),
        _classifier(whole[0], rows, wrong, answered & picked & (stratum < 2)),
        None if chances is None else _likeliest(overall, chances, predicted, final, level),
        None if bound is None else _bound(overall, wrong, rows["priority"], level, bound),
        origin or Origin(),
        float(level),
        method,
        stratified,
    )


def _check(rows: pd.DataFrame, by: Sequence[str], level: float, method: str) -> None:
    check_share("level", level, 0.95)
    if method not in ("exact", "ppi"):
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


def _groups(column: pd.Series) -> tuple[audit.Counts, list[str]]:
    """Each row's group, and the groups' names: in a category's order, by number, or by name."""
    names = group_names(column)
    order = column.cat.codes if column.dtype == "category" else pd.to_numeric(names, "coerce")
    distinct = pd.DataFrame({"order": order.array, "name": names.array}).drop_duplicates("name")
    listed = distinct.sort_values(["order", "name"])["name"].tolist()
    return pd.Index(listed).get_indexer(names), listed


def _progress(design: pd.DataFrame, sample: Sample, is_blank: Flags) -> Progress:
    is_queued = design["item"] > 0
    flags = {
        "riskiest": design["stratum"] == "riskiest",
        "audit": design["stratum"] == "audit",
        "extra": design["is_extra"],
        "picked": ~sample.below & sample.reached,
        "others": sample.below,
        "sampled": sample.below & sample.reached,
        "labelled": is_queued & sample.answered,
        "unsure": is_queued & ~sample.answered & ~is_blank,
        "skipped": is_queued & is_blank & design["reached"],
        "not_reached": is_queued & is_blank & ~design["reached"],
        "outside": ~is_queued & sample.answered & sample.below,
    }
    counts = {name: int(each.sum()) for name, each in flags.items()}
    return Progress(len(design), design["item"][is_queued].nunique(), **counts)


def _classifier(errors: pd.Series, rows: pd.DataFrame, wrong: Flags, top: Flags) -> Classifier:
    low, high = (float(1 - errors[end] / len(rows)) for end in ("high", "low"))
    pairs = rows.loc[wrong, ["prediction", "decision"]].value_counts().head(5)
    confusions = [(said, meant, int(count)) for (said, meant), count in pairs.items()]
    return Classifier(low, high, confusions, int(top.sum()), int((top & wrong).sum()))


def _likeliest(
    sample: Sample, chances: Floats, predicted: audit.Counts, final: audit.Counts, level: float
) -> Likeliest:
    """Judged by the audit alone: the model has seen the picked rows' labels, so they flatter it.

    A picked row with no label may be wrong for the limits, and for the estimate is as likely to be
    wrong as the model says.
    """
    guess = chances.argmax(axis=1)
    groups = np.where(sample.below, 0, 1)
    rest = estimates.totals(sample, guess != final, groups, (1 - level) / 2).iloc[0]
    estimate, low, high = rest[_FIGURES] - rest["known"]
    is_open = ~sample.below & ~sample.answered
    estimate += (1 - chances.max(axis=1))[is_open].sum()
    is_judged = sample.below & sample.reached & sample.answered & (guess != predicted)
    mended, spoilt = (int((is_judged & (each == final)).sum()) for each in (guess, predicted))
    better = ""
    if mended != spoilt and binomtest(mended, mended + spoilt).pvalue <= 1 - level:
        better = "likeliest" if mended > spoilt else "corrected"
    return Likeliest(
        None if np.isnan(estimate) else float(estimate),
        int(low),
        int(high + is_open.sum()),
        int((~sample.answered & (guess != predicted)).sum()),
        mended,
        spoilt,
        better,
    )


def _bound(
    sample: Sample, wrong: Flags, priority: pd.Series, level: float, wanted: float
) -> Bound | None:
    check_share("bound", wanted, 0.05)
    if not (rows := int(sample.below.sum())):
        return None
    below = estimates.totals(sample, wrong, np.where(sample.below, 0, 1), 1 - level).iloc[0]
    seen = sample.below & sample.reached
    audited, errors, unanswered = (
        int(each.sum()) for each in (seen, seen & wrong, seen & ~sample.answered)
    )
    at_most, against = int(below["high"]), errors + unanswered
    clean = likely = None
    if at_most / rows <= wanted:
        clean = likely = 0
    elif below["known"] / rows <= wanted:
        clean = audit.rows_needed(wanted, rows, against, audited, level)
        if audited:
            likely = audit.rows_needed(wanted, rows, against, audited, level, against / audited)
    edge = priority[~sample.below].astype(float).min()
    threshold = float(edge) if np.isfinite(edge) else None
    return Bound(
        threshold, rows, audited, errors, unanswered, at_most, at_most / rows, wanted, clean, likely
    )
