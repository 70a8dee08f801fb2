"""How well a ranked file's scores find the errors among its labelled rows."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare import metrics, paths, stats
from bcare.errors import UserError
from bcare.files.prediction_file import Predictions
from bcare.files.typed import listed
from bcare.triage import contest, ordering

Metric = Callable[[ArrayLike, ArrayLike], float]
TITLES = {"auroc": "AUROC", "auprc": "AUPRC", "eaurc": "E-AURC", "error_capture": "Error capture"}
RESAMPLES = 1000
# Past this many rows times resamples, the intervals would take more than a few minutes.
MOST_DRAWS = 200_000_000
FEWEST, ENOUGH = contest.FEWEST, 30
PICTURES = (".png", ".svg", ".pdf")


def labelled(ranked: Predictions) -> pd.DataFrame:
    """The rows with a gold label: `is_error`, `risk`, and `priority` if the file has it."""
    rows = ranked.tidy[(ranked.tidy[["gold", "prediction"]] != "").all(axis=1)]
    if rows.empty:
        raise UserError("No row has a gold label: fill in some, drawn at random.")
    scored = rows[[name for name in ("risk", "priority") if name in ranked.headers]]
    return scored.assign(is_error=rows["prediction"] != rows["gold"])


def evaluate(
    ranked: Predictions,
    budget: float | str = 0.2,
    resamples: int = RESAMPLES,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """The metrics of `risk` with bootstrap intervals, and the same under "priority" if it is there.

    The result is ready for JSON: what the rows leave undefined is None. A count for a budget is
    taken as a share of the whole file.
    """
    rows, whole = labelled(ranked), len(ranked.tidy)
    share = ordering.budget_size(whole, budget) / whole
    if not 0 <= resamples * len(rows) <= MOST_DRAWS or seed < 0:
        raise UserError(
            f"For {len(rows):,} labelled rows, --resamples must be from 0 to "
            f"{MOST_DRAWS // len(rows):,}, and --seed may not be negative."
        )
    if min(rows["is_error"].sum(), (~rows["is_error"]).sum()) < FEWEST:
        resamples = 0
    functions: dict[str, Metric] = {
        "auroc": metrics.auroc,
        "auprc": metrics.auprc,
        "eaurc": metrics.eaurc,
        "error_capture": lambda errors, risk: metrics.error_capture(errors, risk, share),
    }
    results = {}
    for name in rows.columns.drop("is_error"):
        ordered = rows.sort_values([name, "is_error"])  # so that the draws ignore row order
        errors, risk = ordered["is_error"].to_numpy(), ordered[name].to_numpy()
        drawn = _draws(functions.values(), errors, risk, resamples, seed)
        found = {m: stats.summarise(x, level) for m, x in zip(functions, drawn, strict=True)}
        results[name] = {
            "n": len(rows),
            "errors": int(errors.sum()),
            **{metric: _defined(each.estimate) for metric, each in found.items()},
            "intervals": {
                m: [_defined(each.low), _defined(each.high)] for m, each in found.items()
            },
        }
    ceiling = _defined(metrics.capture_ceiling(rows["is_error"], share))
    settings = {"unlabelled": whole - len(rows), "budget": share, "capture_ceiling": ceiling}
    return results.pop("risk") | settings | {"level": level, "resamples": resamples} | results


def frame(
    ranked: Predictions,
    budget: float | str = 0.2,
    resamples: int | None = None,
    level: float = 0.95,
    seed: int = 0,
    score: str | Sequence[str] = (),
    against: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """`evaluate` for each named score and group as a frame, or with rivals, `contest.leads`."""
    names, rivals, groups = listed(score), listed(against), listed(by)
    if rivals:
        draws = 10 * RESAMPLES if resamples is None else resamples
        return contest.leads(ranked, names or ["risk"], rivals, groups, draws, level, seed)
    share = ordering.budget_size(len(ranked.tidy), budget) / len(ranked.tidy)
    labelled(replace(ranked, headers={}))  # refuses a file with no gold label
    found = []
    for name in names or [each for each in ("risk", "priority") if each in ranked.headers]:
        tidy = ranked.tidy.assign(risk=contest.column(ranked, name))
        scored = replace(ranked, tidy=tidy, headers={"risk": name})
        for keys, positions in contest.groups(ranked, groups):
            part = scored.take(positions)
            result = evaluate(
                part, share, RESAMPLES if resamples is None else resamples, level, seed
            )
            for metric, title in TITLES.items():
                values = np.array([result[metric], *result["intervals"][metric]], dtype=float)
                found.append(
                    keys
                    | {"score": name, "metric": title, "n": result["n"], "errors": result["errors"]}
                    | dict(zip(("estimate", "low", "high"), values, strict=True))
                )
    return pd.DataFrame(found)


def _draws(
    functions: Collection[Metric], errors: np.ndarray, risk: np.ndarray, resamples: int, seed: int
) -> np.ndarray:
    """A row per metric: its value, and then its bootstrap draws."""

    def measure(counts: np.ndarray) -> np.ndarray:
        samples = ((errors.repeat(n), risk.repeat(n)) for n in counts.T.astype(int))
        return np.transpose([[function(*each) for function in functions] for each in samples])

    if not resamples:
        return measure(np.ones((len(risk), 1)))
    return stats.draws(measure, len(risk), resamples, seed)


def caution(result: Mapping[str, Any]) -> str:
    """What to say if the result of `evaluate` rests on few rows; otherwise ""."""
    fewest = min(result["errors"], result["n"] - result["errors"])
    if fewest < FEWEST:
        return (
            f"An interval needs {FEWEST} wrong and {FEWEST} right labelled rows, so none is given."
        )
    return f"With under {ENOUGH} wrong or right labelled rows, intervals run too narrow." * (
        fewest < ENOUGH
    )


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def table(result: Mapping[str, Any]) -> pd.DataFrame:
    """The result of `evaluate` for reading: a row per metric and a column per score."""

    def cell(found: Mapping[str, Any], metric: str) -> str:
        low, high = found["intervals"][metric]
        value = "undefined" if found[metric] is None else f"{found[metric]:.3f}"
        return value if low is None else f"{value} [{low:.3f}, {high:.3f}]"

    scored = {"risk": result} | {name: result[name] for name in ["priority"] if name in result}
    titles = TITLES | {"error_capture": f"Error capture at {100 * result['budget']:.3g}%"}
    return pd.DataFrame(
        {name: {titles[m]: cell(found, m) for m in titles} for name, found in scored.items()}
    )


def draw(ranked: Predictions, budget: float | None = None) -> Any:
    """A figure of the errors found against the rows reviewed, and of the error rate left."""
    from bcare import plots

    rows = labelled(ranked).rename(columns={"risk": "B-CARE", "priority": "Priority"})
    left, right = plots.panels(2)
    plots.capture(left, rows, list(rows.columns.drop("is_error")), budget)
    plots.risk_coverage(right, rows, list(rows.columns.drop("is_error")))
    plots.legend(left)
    return left.figure


def save_plot(ranked: Predictions, budget: float, path: Path) -> None:
    """Write the figure of `draw` to a file."""
    from bcare import plots

    if path.suffix.lower() not in PICTURES:
        raise UserError(f"Cannot draw {path}: name a file that ends in {', '.join(PICTURES)}.")
    plots.set_style()
    with paths.drafting(path) as draft:
        draw(ranked, budget).savefig(draft, format=path.suffix[1:].lower(), dpi=150)
