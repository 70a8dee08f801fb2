"""Methods compared over settings. A method is a column of risks in a frame with `is_error`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare import metrics, stats
from bcare.errors import UserError
from bcare.scores import Floats
from bcare.stats import Interval

SETTING = ["dataset", "model"]
# Two AUROCs count as equal when the whole interval of their difference is this close to zero.
EQUAL_WITHIN = 0.01

_IDENTITY = ["dataset", "split", "row", "model"]
Key = TypeVar("Key", bound=Hashable)


def _check_distinct(frame: pd.DataFrame, keys: list[str]) -> None:
    if keys and len(copies := frame[frame.duplicated(keys)]):
        raise UserError(
            f"The frame has row {copies['row'].iloc[0]} twice for one model, and a metric must not "
            "pool the copies: keep one, such as one verifier's, or group by what sets them apart."
        )


def measure(
    frame: pd.DataFrame, methods: Sequence[str], budget: float = 0.2, by: Sequence[str] = SETTING
) -> pd.DataFrame:
    """Every metric for each method, within each group of the `by` columns.

    Rows that come once for each `verifier` are measured apart. Any other copy is refused.
    """
    keys = list(frame.filter(items=_IDENTITY)) if "row" in frame else []
    if keys and "verifier" in frame and frame.duplicated([*{*keys, *by}]).any():
        by = list(dict.fromkeys(["verifier", *by]))
    _check_distinct(frame, [*{*keys, *by}] if keys else [])
    results = []
    for group, rows in frame.groupby(list(by), sort=False):
        errors = rows["is_error"]
        shared = dict(zip(by, group, strict=True)) | {"n": len(rows), "error rate": errors.mean()}
        ceiling = metrics.capture_ceiling(errors, budget)
        for method in methods:
            found = stats.evaluate(errors, rows[method], budget)
            estimates = {metric: each.estimate for metric, each in found.items()}
            results.append(shared | {"method": method} | estimates | {"EC ceiling": ceiling})
    return pd.DataFrame(results)


@dataclass(frozen=True)
class Aurocs:
    """AUROCs, or another metric, by setting and method: the estimate in row 0, then the draws."""

    values: pd.DataFrame
    sizes: dict[str, int]

    @property
    def methods(self) -> list[str]:
        """The methods that were scored."""
        return list(self.values.columns.unique("method"))

    @property
    def extent(self) -> str:
        """The settings that have a result, and the examples, in words."""
        count = self.values.iloc[0].count() // len(self.methods)
        rows = sum(self.sizes[name] for name in self.values.columns.unique("dataset"))
        return f"{count} setting{'' if count == 1 else 's'}, {rows:,} rows"

    def _contrast(self, method: str, minus: str | None) -> pd.DataFrame:
        chosen = self.values.xs(method, axis=1, level="method")
        return chosen - self.values.xs(minus, axis=1, level="method") if minus else chosen

    def by_setting(self, method: str, minus: str | None = None) -> pd.DataFrame:
        """A method's AUROC, or its lead over another: `n`, `estimate`, `low`, `high`, `p_value`."""
        return pd.DataFrame(
            {
                "dataset": dataset,
                "model": model,
                "n": self.sizes[dataset],
                **asdict(stats.summarise(column)),
            }
            for (dataset, model), column in self._contrast(method, minus).items()
        )

    def draws(self, method: str, minus: str | None = None) -> pd.Series:
        """The same, as an unweighted mean over the settings where it is defined, draw by draw."""
        contrast = self._contrast(method, minus)
        return contrast.loc[:, contrast.iloc[0].notna()].mean(axis=1, skipna=False)

    def mean(self, method: str, minus: str | None = None) -> Interval:
        """That mean with its interval."""
        return stats.summarise(self.draws(method, minus))

    def only(self, *, datasets: Sequence[str] = (), models: Sequence[str] = ()) -> "Aurocs":
        """The same draws, for some of the settings."""
        kept = np.ones(self.values.shape[1], dtype=bool)
        for level, names in (("dataset", datasets), ("model", models)):
            kept &= self.values.columns.isin(names, level=level) if len(names) else True
        return Aurocs(self.values.loc[:, kept], self.sizes)


def bootstrap(
    frame: pd.DataFrame,
    methods: Sequence[str],
    resamples: int = 10_000,
    seed: int = 0,
    metric: stats.Metric = metrics.WeightedAuroc,
) -> Aurocs:
    """Resample examples within each dataset, jointly for all base models and methods.

    The frame has one row per `dataset`, `row` and `model`, and all models have the same rows.
    Examples with one value in the column `cluster`, if there is one, are drawn together.
    """
    _check_distinct(frame, [*SETTING, "row"])
    blocks, sizes = [], {}
    for dataset, rows in frame.groupby("dataset", sort=False):
        wide = rows.pivot(index="row", columns="model", values=["is_error", *methods])
        pairs = [(model, method) for model in rows["model"].unique() for method in methods]
        errors = np.column_stack([wide["is_error", model] for model, _ in pairs]).astype(float)
        risks = np.column_stack([wide[method, model] for model, method in pairs]).astype(float)
        clusters = rows.groupby("row")["cluster"].first() if "cluster" in rows else None
        its_seed = stats.seed_for(seed, dataset)
        drawn = stats.paired_draws(errors, risks, resamples, its_seed, clusters, metric)
        columns = pd.MultiIndex.from_tuples(
            [(dataset, *pair) for pair in pairs], names=[*SETTING, "method"]
        )
        blocks.append(pd.DataFrame(drawn.T, columns=columns))
        sizes[dataset] = len(wide)
    return Aurocs(pd.concat(blocks, axis=1), sizes)


def bootstrap_each(
    frames: Mapping[Key, pd.DataFrame],
    methods: Sequence[str],
    resamples: int = 10_000,
    seed: int = 0,
    metric: stats.Metric = metrics.WeightedAuroc,
) -> dict[Key, Aurocs]:
    """`bootstrap` for each frame. Drawing is slow, so frames with the same examples share draws."""
    batches: dict[frozenset[tuple[str, int]], list[Key]] = {}
    for key, rows in frames.items():
        examples = frozenset(zip(rows["dataset"], rows["row"], strict=True))
        batches.setdefault(examples, []).append(key)
    found = {}
    for keys in batches.values():
        # Two frames may name the same model, so each frame's models are set apart by its place.
        apart = [
            frames[key].assign(model=f"{i} " + frames[key]["model"]) for i, key in enumerate(keys)
        ]
        together = bootstrap(pd.concat(apart), methods, resamples, seed, metric)
        for key, rows in zip(keys, apart, strict=True):
            own = together.only(models=list(rows["model"].unique())).values
            own = own.rename(columns=lambda name: name.partition(" ")[2], level="model")
            found[key] = Aurocs(own, together.sizes)
    return {key: found[key] for key in frames}


def arms(
    frames: Iterable[pd.DataFrame], methods: Sequence[str], resamples: int, seed: int
) -> dict[tuple[str, str], Aurocs]:
    """`bootstrap` for each *arm*: one `verifier` with one `family` of base models, LLMs first.

    A method is left out for a verifier that lacks it on any row.
    """
    found: dict[tuple[str, str], Aurocs] = {}
    for frame in frames:
        for _, rated in frame.groupby("verifier", sort=False):
            held = [name for name in methods if name in rated and rated[name].notna().all()]
            families = dict(list(rated.groupby(["verifier", "family"])))
            found |= bootstrap_each(families, held, resamples, seed)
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


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjusted p-values, which bound the chance of any false verdict. NaN stays NaN."""
    from statsmodels.stats.multitest import multipletests

    adjusted = np.array(p_values, dtype=float)
    if (known := ~np.isnan(adjusted)).any():
        adjusted[known] = multipletests(adjusted[known], method="holm")[1]
    return adjusted


def verdict(difference: Interval, claim: str = "greater") -> str:
    """Whether a claim that a difference is "greater" than zero, or "equal" to it, holds."""
    low, high = difference.low, difference.high
    if claim == "equal":
        holds = low >= -EQUAL_WITHIN and high <= EQUAL_WITHIN
        fails = low > EQUAL_WITHIN or high < -EQUAL_WITHIN
    else:
        holds, fails = low > 0, high < 0
    return "holds" if holds else "does not hold" if fails else "inconclusive"


def beats_all(aurocs: Aurocs, method: str, rivals: Sequence[str]) -> tuple[str, str]:
    """The verdict on a method's mean AUROC being above every rival's, and the deciding lead.

    Name every rival that the claim is about. One that `aurocs` lacks was not run, and might have
    won: the claim can then fail, but is inconclusive at best, and the text says how many ran.
    """
    rivals = [rival for rival in dict.fromkeys(rivals) if rival != method]
    gaps = {rival: aurocs.mean(method, minus=rival) for rival in rivals if rival in aurocs.methods}
    if not gaps:
        return "inconclusive", "no rival was run"
    order = ["does not hold", "inconclusive", "holds"]
    nearest = min(gaps, key=lambda x: (order.index(verdict(gaps[x])), gaps[x].estimate))
    outcome, lead = verdict(gaps[nearest]), f"{gaps[nearest]:+.3f} against {nearest}"
    if len(gaps) == len(rivals):
        return outcome, lead
    capped = "inconclusive" if outcome == "holds" else outcome
    return capped, f"{lead}, with {len(gaps)} of {len(rivals)} rivals run"
