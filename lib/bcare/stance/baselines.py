"""The paper's 14 methods: their names, and their panel of rows.

Each method is defined once, in chapter 5, and `load` runs those cells for everyone else.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bcare.experiment import cells, datasets, own, table_store
from bcare.experiment.study import Limit, Study, resolve_limit
from bcare.stance import classifiers, large_verifier, own_results

# The two parts of the shipped study that have a panel, and its rows per dataset.
PART, ABLATIONS, PANEL_SIZE = "baselines", "ablations", 400
METHODS = (
    "MSP",
    "p(True)",
    "Self-Verification",
    "Predictive Entropy",
    "Label Entropy",
    "Variation Ratio",
    "Semantic Entropy",
    "Evidential Semantic Entropy",
    "Same-Model Evidence",
    "Cross-Model Disagreement",
    "Evidence-Label Disagreement",
    "Direct Verification",
    "Prediction-Aware Evidence",
    "B-CARE",
)


def panel(study: Study, size: Limit, part: str = PART) -> Study | None:
    """The study's first rows, for methods that need further calls, or None if there are none.

    `size` is the rows per dataset, "all", or those "recorded" in this `part` of the shipped study.
    """
    available = int(study.rows().groupby("dataset").size().max())
    recorded = table_store.covered(part) if set(study.datasets) <= set(datasets.BENCHMARKS) else 0
    rows = resolve_limit(size, available, recorded, "panel_size", least=0)
    if size == "recorded" and rows == recorded > 0:  # so that the page can say why these rows
        return study.but(limit=size, part=part)
    return study.but(limit=rows) if rows else None


def language_models(base_models: Sequence[str]) -> list[str]:
    """Those of the base models that can be asked further questions."""
    mute = (*classifiers.SUPERVISED, large_verifier.NAME, own.NAME)
    return [model for model in base_models if model not in mute and not own.is_file(model)]


def load(
    study: Study, models: Sequence[str], verifier: str, panel_size: Limit = "recorded", **more: Any
) -> pd.DataFrame:
    """Chapter 5's `results`, with a column for each method. `more` are its other parameters.

    A risk is infinite where a call failed. It is NaN where the method was not run: outside the
    panel, or for a model that cannot be asked, as TF-IDF and the recorded large verifier cannot.
    """
    given = {"study": study, "models": models, "verifier": verifier, "panel_size": panel_size}
    return cells.run("05_baselines", **given, **more).results


def scored(frame: pd.DataFrame) -> list[str]:
    """The methods that have a risk for every one of these rows, the paper's first."""
    return [x for x in METHODS if frame[x].notna().all()] + own_results.methods(frame)


def status(run: Sequence[str]) -> str:
    """A sentence on the methods that are not among those `run`, or "" if all are."""
    if not (missing := [method for method in METHODS if method not in run]):
        return ""
    return (
        f"**{len(missing)} of the {len(METHODS)} methods were not run**: {', '.join(missing)}. "
        "They need language models in `models` and as `verifier`, and a number for `panel_size`."
    )
