"""The frame that chapters analyse: a row per example and base model, with its risk scores.

A *setting* is one base model on one dataset.
"""

from collections.abc import Sequence

import pandas as pd

from bcare import scores
from bcare.errors import UserError
from bcare.experiment import frames, own
from bcare.experiment.study import KEY, Study
from bcare.inference import models
from bcare.stance import classifiers, evidence, large_verifier, own_results

LLMS = (
    "google/flan-t5-base",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
)
BASE_MODELS = (*LLMS, classifiers.TFIDF)


def predictions(study: Study, base_models: Sequence[str]) -> pd.DataFrame:
    """Each base model's `prediction`, `is_error` and `p_<label>` for the study's rows.

    `model` is its short name and `family` is "LLM", "supervised" or a user's "own". `MSP` and
    `Predictive Entropy` are the two risks that need nothing more. A call that failed is no
    mistake and no prediction, so its example is left out for every model. The bootstrap draws
    each `cluster` whole: VAST has one comment under several targets.
    """
    rows = study.rows()
    checks = rows.pop("text_check")
    parts: list[pd.DataFrame] = []
    for model in base_models:
        if model == own.NAME or own.is_file(model):
            parts += own_results.predictions(study, model)
        else:
            kind = "supervised" if model in classifiers.SUPERVISED else "LLM"
            named = rows.assign(model=models.short_name(model), family=kind)
            parts.append(named.merge(study.run(classifiers.prediction(study, model))))
    frame = pd.concat(parts, ignore_index=True) if parts else None
    if frame is None or frame.duplicated([*KEY, "model"]).any():
        raise UserError("models must list one or more base models with different names.")
    has_failed = (frame["prediction"] == "").groupby([frame[key] for key in KEY]).transform("any")
    if len(frame) and has_failed.all():
        reason = next(filter(None, frame["failure"]), "no label")
        raise UserError(f"No example has a prediction from every base model: {reason}.")
    study.left_out.update(frame.loc[has_failed, KEY].itertuples(index=False, name=None))
    clusters = checks.where(rows["dataset"] == "vast", rows["row"].astype(str))
    frame = frame[~has_failed].merge(rows[KEY].assign(cluster=clusters), on=KEY, how="left")
    has_probabilities = frame.filter(regex="^p_").notna().any(axis=1)
    for name, score in {"MSP": scores.msp, "Predictive Entropy": scores.entropy}.items():
        risks = frames.score(lambda p, _, score=score: score(p), frame, "p")  # type: ignore[misc]
        frame[name] = risks.where(has_probabilities)
    return frame


def verifiers(study: Study, verifier: str) -> list[str]:
    """The given verifier, then the large one if it rated any of the study's rows."""
    rated = len(evidence.profiles(study, large_verifier.NAME)) > 0
    if verifier == large_verifier.NAME and not rated:
        raise UserError("The large verifier rated none of these rows: name another verifier.")
    return list(dict.fromkeys([verifier, large_verifier.NAME] if rated else [verifier]))


def with_evidence(frame: pd.DataFrame, profiles: pd.DataFrame) -> pd.DataFrame:
    """Predictions joined to blind profiles by dataset and row, with the risk `B-CARE`."""
    columns = [*KEY, *profiles.filter(regex="^evidence_")]
    joined = frame.merge(profiles[columns], on=KEY, validate="many_to_one")
    return joined.assign(**{"B-CARE": frames.score(scores.risk, joined)})


def load(study: Study, base_models: Sequence[str], verifier: str) -> pd.DataFrame:
    """`predictions` with ordinal evidence and `B-CARE`, once for each of `verifiers`.

    The column `verifier` holds their short names.
    """
    frame = predictions(study, base_models)
    rated = {name: evidence.profiles(study, name) for name in verifiers(study, verifier)}
    parts = [with_evidence(frame, rated[x]).assign(verifier=models.short_name(x)) for x in rated]
    return pd.concat(parts, ignore_index=True)
