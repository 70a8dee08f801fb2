"""Methods compared over settings. A method is a column of risks in a frame with `is_error`."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare import metrics, stats
from bcare.errors import UserError
from bcare.stats import Interval

SETTING = ["dataset", "model"]
Metric = Callable[[ArrayLike, ArrayLike], stats.Statistic]


def measure(
    frame: pd.DataFrame, methods: Sequence[str], budget: float = 0.2, by: Sequence[str] = SETTING
) -> pd.DataFrame:
    """Every metric for each method, within each group of the `by` columns and each `verifier`."""
    if "verifier" not in by and len(set(frame.get("verifier", ()))) > 1:
        by = ["verifier", *by]
    results = []
    for group, rows in frame.groupby(list(by), sort=False):
        if "row" in rows and rows.filter([*SETTING, "split", "row"]).duplicated().any():
            raise UserError("A model has a row twice: keep one, or group by what sets them apart.")
        errors = rows["is_error"]
        shared = dict(zip(by, group, strict=True)) | {"n": len(rows), "error rate": errors.mean()}
        ceiling = {"EC ceiling": metrics.capture_ceiling(errors, budget)}
        for method in methods:
            found = stats.evaluate(errors, rows[method], budget)
            estimates = {metric: each.estimate for metric, each in found.items()}
            results.append(shared | {"method": method} | estimates | ceiling)
    return pd.DataFrame(results)


@dataclass(frozen=True)
class Aurocs:
    """A line for each setting and method: its AUROC, or another metric, and then the draws."""

    values: pd.DataFrame

    @property
    def methods(self) -> list[str]:
        """The methods that were scored."""
        return list(self.values.index.unique("method"))

    @property
    def extent(self) -> str:
        """The settings that have a result, and the examples, in words."""
        count = self.values[0].count() // len(self.methods)
        rows = self.values.index.to_frame().drop_duplicates("dataset")["n"].sum()
        return f"{count} setting{'' if count == 1 else 's'}, {rows:,} rows"

    def only(self, **wanted: ArrayLike) -> "Aurocs":
        """The same draws for some settings, as in `only(family="LLM", dataset=["a", "b"])`."""
        is_kept = [self.values.index.isin(np.ravel(x), level) for level, x in wanted.items()]
        return Aurocs(self.values[np.all(is_kept, axis=0)])

    def draws(self, method: str, minus: str | None = None) -> pd.DataFrame:
        """A method's lines, or its lead over another, in each setting."""
        lines = self.values.xs(method, level="method")
        return lines - self.draws(minus) if minus else lines

    def by_setting(self, method: str, minus: str | None = None) -> pd.DataFrame:
        """The same, as each setting's `n`, `estimate`, `low`, `high` and `p_value`."""
        lines = self.draws(method, minus)
        found = [asdict(stats.summarise(line)) for line in lines.to_numpy()]
        return pd.DataFrame(found, lines.index).reset_index()

    def mean(self, method: str, minus: str | None = None) -> Interval:
        """The same, as an unweighted mean over the settings where it is defined."""
        return stats.summarise(self.draws(method, minus).dropna(subset=0).mean(skipna=False))


def bootstrap(
    frame: pd.DataFrame,
    methods: Sequence[str],
    resamples: int = 10_000,
    seed: int = 0,
    metric: Metric = metrics.WeightedAuroc,
) -> Aurocs:
    """Resample each dataset's examples, jointly for all methods and all settings that have them.

    A `verifier` or `family` column is part of the setting, and only those may differ in their rows.
    Examples with one `cluster` are drawn together. `metric(errors, risk)` gives the statistic.
    """
    by = [*frame.filter(["verifier", "family"]), *SETTING]
    for _, rows in frame.groupby(by[:-1]):
        if rows.value_counts(["row", "model"]).unstack().ne(1).any(axis=None):
            raise UserError("A model lacks a row or has a row twice: give all the same rows.")
    # Drawing is slow, so the settings that have the same examples are drawn in one batch.
    batches: dict[tuple, list] = defaultdict(list)
    for _, rows in frame.groupby(by, sort=False):
        rows = rows.sort_values("row").assign(n=len(rows))
        examples = rows["dataset"].iloc[0], frozenset(rows["row"])
        batches[examples] += [rows.assign(method=name, risk=rows[name]) for name in methods]
    drawn = np.vstack([_draws(lines, metric, resamples, seed) for lines in batches.values()])
    names = pd.concat(rows.head(1) for lines in batches.values() for rows in lines)
    return Aurocs(pd.DataFrame(drawn, names.set_index([*by, "n", "method"]).index))


def _draws(lines: list[pd.DataFrame], metric: Metric, resamples: int, seed: int) -> np.ndarray:
    """The metric of each frame's `risk`, and its draws. All hold the same examples in one order."""
    errors = np.array([rows["is_error"] for rows in lines], dtype=float)
    risks = np.array([rows["risk"] for rows in lines], dtype=float)
    clusters = np.asarray(lines[0].get("cluster", lines[0]["row"]))
    order = np.lexsort([clusters, *risks, *errors])  # so that the rows' numbers do not matter
    cluster, distinct = pd.factorize(clusters[order])
    statistics = list(map(metric, errors[:, order], risks[:, order]))

    def joint(counts: stats.Counts) -> np.ndarray:
        counts = counts[cluster]
        return np.array([statistic(counts) for statistic in statistics])

    # A dataset has a seed of its own, so that its draws do not depend on the other datasets.
    own_seed = [seed, zlib.crc32(lines[0]["dataset"].iloc[0].encode())]
    return stats.bootstrap(joint, len(distinct), resamples, own_seed)


def arms(
    frames: Iterable[pd.DataFrame], methods: Sequence[str], resamples: int, seed: int
) -> dict[tuple[str, str], Aurocs]:
    """`bootstrap` for each *arm*: one `verifier` with one `family` of base models, LLMs first.

    A method is left out for a verifier that lacks it on any row.
    """
    found: dict[tuple[str, str], Aurocs] = {}
    for frame in frames:
        for verifier, rated in frame.groupby("verifier", sort=False):
            held = list(rated.filter(methods).dropna(axis=1))
            drawn = bootstrap(rated.sort_values("family", kind="stable"), held, resamples, seed)
            found |= {(verifier, x): drawn.only(family=x) for x in sorted(set(rated["family"]))}
    return found


def leads(
    among: Mapping[tuple[str, str], Aurocs], pairs: Mapping[str, tuple[str, str]]
) -> pd.DataFrame:
    """A row for each named `pair` of methods in each of the `arms` that has both.

    `lead` is the first's mean lead, whose parts are columns too. `decides` marks each verifier's
    first arm: its LLMs, as in the paper, if it has any.
    """
    found = []
    for (verifier, family), aurocs in among.items():
        for name, pair in pairs.items():
            if set(pair) <= set(aurocs.methods):
                lead, extent = aurocs.mean(*pair), f"{family}, {aurocs.extent}"
                found.append([verifier, family, name, extent, lead, *astuple(lead)[:3]])
    columns = ["verifier", "family", "pair", "extent", "lead", "estimate", "low", "high"]
    table = pd.DataFrame(found, columns=columns)
    return table.assign(decides=~table.duplicated(["verifier", "pair"]))


def verdict(difference: Interval, above: float = 0, below: float = np.inf) -> str:
    """Whether the claim holds that a difference lies `above` one limit and `below` another."""
    if above < difference.low and difference.high < below:
        return "holds"
    return "does not hold" if difference.high < above or difference.low > below else "inconclusive"


def beats_all(aurocs: Aurocs, method: str, rivals: Sequence[str]) -> tuple[str, str]:
    """The verdict on a method's mean AUROC being above every rival's, and the deciding lead."""
    gaps = {rival: aurocs.mean(method, minus=rival) for rival in rivals}
    order = ["does not hold", "inconclusive", "holds"]
    nearest = min(gaps, key=lambda x: (order.index(verdict(gaps[x])), gaps[x].estimate))
    return verdict(gaps[nearest]), f"{gaps[nearest]:+.3f} against {nearest}"
