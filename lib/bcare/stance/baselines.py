"""The paper's 14 methods: their names, their panel of rows and their costs.

Each method is defined once, in chapter 5, and `load` runs those cells for everyone else.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bcare import paths
from bcare.experiment import datasets, own, stages, table_store
from bcare.experiment.study import KEY, Limit, Study, resolve_limit
from bcare.inference import models
from bcare.inference.verifier import Verifier
from bcare.stance import (
    baseline_stages,
    classifiers,
    evidence,
    large_verifier,
    own_results,
    risk_frames,
)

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
# The free methods' calls are repeated on a few rows beside the costly ones, so that every method's
# seconds come from one machine and precision.
_TIMING, _TIMED_ROWS = "timing", 25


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


def blank(study: Study, base_models: Sequence[str], costly: Study | None) -> pd.DataFrame:
    """The predictions, with a column for each method to fill, and the flag `in_panel`."""
    rows = risk_frames.predictions(study, base_models)
    chosen = (costly.rows() if costly else rows.head(0)).set_index(KEY).index
    return rows.assign(
        **dict.fromkeys(METHODS, float("nan")), in_panel=rows.set_index(KEY).index.isin(chosen)
    )


def load(
    study: Study,
    base_models: Sequence[str],
    verifier: str,
    panel_size: int | str = "recorded",
    entailer: str = stages.ENTAILER,
    sampling_seed: int = 0,
) -> pd.DataFrame:
    """Chapter 5's `results`, from its cells tagged `methods`: a column for each of `METHODS`.

    A risk is infinite where a call failed. It is NaN where the method was not run: outside the
    panel, or for a model that cannot be asked, as TF-IDF and the recorded large verifier cannot.
    """
    names: dict[str, Any] = {
        "study": study,
        "models": base_models,
        "verifier": verifier,
        "panel_size": panel_size,
        "entailment_model": entailer,
        "sampling_seed": sampling_seed,
    }
    chapter = paths.HOME / "notebooks" / "05_baselines.ipynb"
    for cell in json.loads(chapter.read_bytes())["cells"]:
        if "methods" in cell["metadata"].get("tags", ()):
            exec(compile("".join(cell["source"]), f"<{chapter.name}>", "exec"), names)
    return names["results"]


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


def record(study: Study, model: str) -> None:
    """Make the calls of chapter 5 for one base model, or after those, for the verifier."""
    if model == evidence.LAPTOP:
        load(study, risk_frames.BASE_MODELS, model, "all")
        free = evidence.stage(Verifier(model))
    else:
        shown = load(study, [model], large_verifier.NAME, "all")
        baseline_stages.own_samples(study, model, shown)
        free = classifiers.classification(study, model)
    study.run(replace(free, name=_TIMING), study.rows().groupby("dataset").head(_TIMED_ROWS))


def record_ablations(study: Study, model: str) -> None:
    """Make one model's calls for chapters 8 and 10: with labels shown, or as its own verifier."""
    if model == evidence.LAPTOP:
        evidence.aware(study, model, risk_frames.predictions(study, risk_frames.BASE_MODELS))
        evidence.aware(study, model, evidence.random_labels(study.rows()))
    else:
        evidence.profiles(study, model)


def costs(study: Study, llms: Sequence[str]) -> pd.DataFrame:
    """`calls` and `seconds` per row, by `model` and `stage`, for the tables that a study has used.

    They come from the tables' manifests, with no saving from reuse. The LLMs' own classification
    is included, and the entailment model's work is charged to the model that was sampled.
    """
    predicting = [classifiers.classification(study, model) for model in llms]
    specs = [study.spec(stage, name) for stage in predicting for name in study.datasets]
    runs = []
    for spec in {str(x): x for x in specs + [use.spec for use in study.uses]}.values():
        if "model" in spec and spec["dataset"] in study.datasets and spec["split"] == study.split:
            keys = {"model": models.short_name(spec.get("samples", spec)["model"])}
            for folder in {table_store.SHIPPED, study.folder}:
                timed = table_store.find(folder, spec | {"stage": _TIMING})
                if found := timed or table_store.find(folder, spec):
                    runs += [keys | {"stage": spec["stage"]} | run["cost"] for run in found.runs]
    spent = pd.DataFrame(runs, columns=["model", "stage", "rows", "calls", "seconds"])
    total = spent.groupby(["model", "stage"]).sum()
    return total[["calls", "seconds"]].div(total["rows"], axis=0)
