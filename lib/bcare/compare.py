"""Methods compared over settings. A method is a column of risks in a frame with `is_error`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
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

    def mean(self, method: str, minus: str | None = None) -> Interval:
        """The same, as an unweighted mean over the settings where it is defined."""
        contrast = self._contrast(method, minus)
        return stats.summarise(contrast.loc[:, contrast.iloc[0].notna()].mean(axis=1, skipna=False))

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
