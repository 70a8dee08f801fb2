"""What true labels are good for: measuring a ranking, and learning a ranker for the next file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare import error_model, metrics, paths, scores, stats
from bcare.errors import UserError
from bcare.files import prediction_file, tables
from bcare.files.prediction_file import Predictions, named
from bcare.files.typed import listed, tell
from bcare.triage import ordering, reopening

# With fewer wrong rows than these, or right ones, an interval is far too narrow, or a little.
FEWEST, ENOUGH = 10, 30
Names = str | Sequence[str]


def evaluate(
    data: Any,
    *,
    budget: float | str = 0.2,
    score: Names = (),
    against: Names = (),
    by: Names = (),
    resamples: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    plot: str | Path | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """How well a ranked table's scores find the errors among the rows that have a `gold` label.

    A row per `score` and `metric` gives the `estimate` and its interval, `low` to `high`. The
    keywords are the options of `bcare evaluate`. With `against`, a row per score, rival and group
    of `by` gives the lead in AUROC, and its p-value before and after Holm's correction. `data`
    may also be a review, whose decisions are then weighted by its design.

    >>> import pandas as pd
    >>> frame = pd.DataFrame(
    ...     {"prediction": "FAVOR", "gold": ["FAVOR", "AGAINST"] * 20, "risk": [0, 1, 1, 1] * 10}
    ... )
    >>> print(*bcare.evaluate(frame).loc[0, ["metric", "estimate"]])
    AUROC 0.75
    """
    prediction_file.check_options(reading, evaluate)
    names, rivals, groups = listed(score), listed(against), listed(by)
    draws = (10_000 if rivals else 1000) if resamples is None else resamples
    if seed < 0:
        raise UserError("--seed may not be negative.")
    if _is_review(data):
        if plot or names or rivals or groups:
            raise UserError("A review takes no --plot, --score, --against or --by: leave them out.")
        tell(data.notes())
        return _of_review(data.weighted_rows(), draws, level, seed)
    ranked, labelled = _labelled(data, [] if names else ["risk"], reading)
    known, rows, whole = ranked.take(labelled), len(labelled), len(ranked.tidy)
    if rows < whole:
        few = f"Only {rows:,} of {whole:,} rows have a gold label."
        tell([f"{few} The result holds for the whole file only if those were drawn at random."])
    own = ["risk", "priority"] if "priority" in known.headers and not rivals else ["risk"]
    names = names or own
    risks = pd.DataFrame({name: _score(known, name) for name in [*names, *rivals]})
    errors = known.tidy["prediction"] != known.tidy["gold"]
    share, lines = ordering.budget_size(whole, budget) / whole, []
    headers = [known.headers.get(x) or named(known.table, x, "groups") for x in groups]
    keys = [known.table[header].str.strip() for header in headers]
    for values, wrong in errors.groupby(keys) if keys else [((), errors)]:
        group, part = dict(zip(groups, values, strict=True)), risks.loc[wrong.index]
        drawn = (draws if _fewest(wrong) >= FEWEST else 0, level, seed)
        for name in names:
            if rivals:
                found = [_lead(wrong, part, name, x, *drawn) for x in rivals if x != name]
            else:
                found = _measures(wrong, part[name], share, *drawn)
            lines += [group | {"score": name} | line for line in found]
    if not lines:
        raise UserError("A comparison needs two different scores.")
    table = pd.DataFrame(lines)
    if plot:
        _draw(risks.dropna(axis=1).assign(is_error=errors), share, Path(plot))
    if rivals:
        p = table["p_value"].sort_values()
        return table.assign(holm=(p * (p.count() - np.arange(len(p)))).cummax().clip(upper=1))
    if _fewest(errors) < ENOUGH:
        few = f"With under {ENOUGH} wrong or right labelled rows, intervals run too narrow."
        tell([f"{few} With under {FEWEST}, none is given."])
    table.attrs = {
        "unlabelled": whole - rows,
        "budget": share,
        "capture_ceiling": metrics.capture_ceiling(errors, share),
        "level": level,
        "resamples": draws if _fewest(errors) >= FEWEST else 0,
    }
    return table


def learn(data: Any, *, out: str | Path | None = None, **reading: Any) -> error_model.ErrorModel:
    """A ranker for the next file, from a table's gold labels or a review's decisions.

    It is saved in the JSON file `out`, which `bcare.rank` takes as its `ranker`.
    """
    prediction_file.check_options(reading, learn)
    if out and Path(out).suffix.lower() != ".json":
        raise UserError(f"Cannot write {out}: name a file that ends in .json.")
    if _is_review(data):
        tell(data.notes())
        model, truth = data.model, data.truth()
    else:
        given, _ = _labelled(data, [], reading)
        model, truth = given.model(), given.labels.indices(given.tidy["gold"])
    if model.evidence is None and model.probabilities is None:
        raise UserError("There is no evidence to learn from: get it with `bcare rank`.")
    saved = error_model.learn(model, truth)
    if not saved.rows:
        raise UserError("There is no decision to learn from yet.")
    if out:
        paths.write(out, saved.dumps())
    tell([f"Learnt from {saved.rows:,} rows, {saved.errors:,} of them wrong."])
    return saved


def _is_review(data: Any) -> bool:
    return hasattr(type(data), "weighted_rows")  # the package `review` lies above this one


def _labelled(data: Any, needs: list[str], reading: Any) -> tuple[Predictions, np.ndarray]:
    """A table with some gold labels that can stand for the rest, and those rows' positions."""
    given = reopening.read(data, ["gold", *needs], **reading)
    if given.headers["gold"] in ("corrected", "decision", "likeliest") and "stratum" in given.table:
        raise UserError(
            "A review's rows are not a random sample, and its unreviewed rows are not known to be "
            "right: name the review's folder in place of this file."
        )
    labelled = np.flatnonzero((given.tidy["gold"] != "") & (given.predicted >= 0))
    if not labelled.size:
        raise UserError("No row has a gold label: fill in some, drawn at random.")
    tell(given.notes)
    return given, labelled


def _score(given: Predictions, name: str) -> pd.Series:
    """The score `name`: the column `risk_<name>` or `<name>`, or "bcare", "entropy" or "msp".

    Rows that bcare left without it are placed as in a queue. If all are such, it is NaN.
    """
    kind = tables.key(name)
    header = tables.matching(given.table, [f"risk_{name}"], name)
    if name in ("risk", "priority") and name in given.tidy:
        values = given.tidy[name]
    elif header := header or tables.matching(given.table, [name], name):
        values = tables.numbers(given.table[header])
        tables.refuse(given.table[header], values.isna(), tables.UNSCORED)
    elif kind in ("entropy", "msp") and given.probabilities is not None:
        values = scores.rounded(getattr(scores, kind)(given.probabilities))
    elif kind == "bcare" and given.evidence is not None:
        values = ordering.risk(given)
    else:
        raise UserError(
            f"There is no score {name!r}: add a column risk_{name}, or name bcare (with evidence "
            "columns), or entropy or msp (with probabilities)."
        )
    values = pd.Series(values, given.tidy.index)
    if 0 < (lacking := values.isna().sum()) < len(values):
        tell([f"{lacking:,} labelled rows lack {name!r}, and are placed by what else is known."])
        values[:] = ordering.filled(values.to_numpy(), given.model().wrong())
    return values


def _fewest(errors: ArrayLike) -> int:
    """How many rows are wrong, or how many are right if those are fewer."""
    return int(np.bincount(errors, minlength=2).min())


def _measures(wrong: pd.Series, risk: pd.Series, *settings: Any) -> Any:
    """A line for each metric. They are undefined for a score that no row has."""
    found = stats.evaluate(wrong, risk.fillna(0), *settings)
    found["Error capture"] = found.pop("EC")
    table = pd.DataFrame(found.values()).drop(columns="p_value") * (np.nan if risk.hasnans else 1)
    counts = pd.DataFrame({"metric": list(found), "n": len(wrong), "errors": wrong.sum()})
    return counts.join(table).to_dict("records")


def _lead(wrong: pd.Series, risks: pd.DataFrame, name: str, rival: str, *drawn: Any) -> Any:
    if risks[[name, rival]].isna().any(axis=None):
        raise UserError("No labelled row has evidence: rank the file again with --rate-all.")
    lead = asdict(stats.paired_bootstrap(wrong, risks[name], risks[rival], *drawn))
    line = {"against": rival, "n": len(wrong), "AUROC": metrics.auroc(wrong, risks[name])}
    return line | {"lead": lead.pop("estimate")} | lead


def _of_review(rows: pd.DataFrame, resamples: int, level: float, seed: int) -> pd.DataFrame:
    """The whole file's AUROC, and the share of its errors that are among the riskiest rows.

    Each sampled `cell` of the design is resampled on its own, and the other rows stay fixed.
    """
    errors, is_sampled = rows["is_error"].to_numpy(), rows["weight"] > 1
    caught = errors & rows["picked"].to_numpy()
    if is_sampled.any() and _fewest(errors[is_sampled]) < 2 * FEWEST:
        tell(["The audit has too few errors for an interval."])
        resamples = 0
    auroc = metrics.WeightedAuroc(errors, rows["priority"])

    def measure(counts: np.ndarray) -> list[np.ndarray]:
        weights = counts * rows[["weight"]].to_numpy()
        return [auroc(weights), caught @ weights / (errors @ weights)]

    strata = np.where(is_sampled, rows["cell"], -1 - np.arange(len(rows)))
    with np.errstate(invalid="ignore"):
        found = stats.bootstrap(measure, len(rows), resamples, seed, strata=strata)
    return pd.DataFrame(
        {"metric": name, "n": len(rows)} | asdict(stats.summarise(values, level))
        for name, values in zip(["AUROC", "Errors among the riskiest rows"], found, strict=True)
    ).drop(columns="p_value")


def _draw(rows: pd.DataFrame, budget: float, path: Path) -> None:
    """Save a figure of the errors found against the rows reviewed, and of the error rate left."""
    from bcare import plots

    if (kind := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise UserError(f"Cannot draw {path}: name a file that ends in .png, .svg or .pdf.")
    rows = rows.rename(columns={"risk": "B-CARE", "priority": "Priority"})
    names = list(rows.columns.drop("is_error"))
    plots.set_style()
    left, right = plots.panels(2)
    plots.capture(left, rows, names, budget)
    plots.risk_coverage(right, rows, names)
    plots.legend(left)
    with paths.writing(path) as draft:
        left.figure.savefig(draft, format=kind, dpi=150)
