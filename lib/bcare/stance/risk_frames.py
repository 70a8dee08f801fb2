"""The frame that chapters analyse: a row per example and base model, with its risk scores.

A *setting* is one base model on one dataset.
"""

from collections.abc import Sequence

import pandas as pd

from bcare import scores
from bcare.errors import UserError
from bcare.experiment import frames
from bcare.experiment.study import KEY, Study
from bcare.inference import models
from bcare.stance import classifiers, evidence, large_verifier

LLMS = (
    "google/flan-t5-base",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
)
BASE_MODELS = (*LLMS, classifiers.TFIDF)


def predictions(study: Study, base_models: Sequence[str]) -> pd.DataFrame:
    """Each base model's `prediction`, `is_error` and `p_<label>` for the study's rows.

    `model` is its short name and `family` is "LLM" or "supervised". `MSP` and
    `Predictive Entropy` are the two risks that need nothing more.
    """
    names = {models.short_name(model): model for model in base_models}
    if len(names) != len(base_models) or not names:
        raise UserError("models must list one or more base models with different names.")
    rows = study.rows().drop(columns="text_check")
    frame = pd.concat(
        rows.assign(model=name, family="supervised" if model == classifiers.TFIDF else "LLM").merge(
            study.run(classifiers.prediction(study, model))
        )
        for name, model in names.items()
    ).reset_index(drop=True)
    frame["MSP"] = frames.score(lambda p, _: scores.msp(p), frame, "p")
    frame["Predictive Entropy"] = frames.score(lambda p, _: scores.entropy(p), frame, "p")
    return frame


def verifiers(study: Study, verifier: str) -> list[str]:
    """The given verifier, then the large one if it rated any of the study's rows."""
    rated = len(evidence.profiles(study, large_verifier.NAME)) > 0
    if verifier == large_verifier.NAME and not rated:
        raise UserError("The large verifier rated none of these rows: name another verifier.")
    return list(dict.fromkeys([verifier, large_verifier.NAME] if rated else [verifier]))


def with_evidence(frame: pd.DataFrame, profiles: pd.DataFrame) -> pd.DataFrame:
    """Predictions joined to blind profiles by dataset and row, with the risk `B-CARE`."""
    columns = [*KEY, *profiles.filter(like="evidence_")]
    joined = frame.merge(profiles[columns], on=KEY, validate="many_to_one")
    return joined.assign(**{"B-CARE": frames.score(scores.risk, joined)})


def load(study: Study, base_models: Sequence[str], verifier: str) -> pd.DataFrame:
    """`predictions` with ordinal evidence and `B-CARE`, once for each of `verifiers`.

    The column `verifier` holds their short names.
    """
    frame = predictions(study, base_models)
    return pd.concat(
        with_evidence(frame, evidence.profiles(study, each)).assign(
            verifier=models.short_name(each)
        )
        for each in verifiers(study, verifier)
    ).reset_index(drop=True)
