"""Evidence for each class, from a verifier. It is blind unless a function's name says aware."""

import functools
import math
from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy.special import expit

from bcare import scores
from bcare.errors import UserError
from bcare.experiment import datasets, frames, own, stages
from bcare.experiment.study import Stage, Study
from bcare.inference import adapters, prompts, ratings
from bcare.inference.backends import checkpoints
from bcare.inference.calls import Generate, Reply
from bcare.stance import entailment, large_verifier, own_results

LAPTOP = "google/flan-t5-large"
# Where P(yes) passes from none to weak, moderate and strong. Chosen on dev, with the prompts.
CUT_POINTS = (0.25, 0.5, 0.75)


def questions(verifier: str) -> Stage:
    """The stage that asks a small verifier one yes-or-no question per class."""
    return stages.asking("evidence", 1, verifier, prompts.blind_questions, stages.read_logodds)


def one_pass(verifier: str) -> Stage:
    """The stage in which a compact verifier gives `evidence_<label>`, all classes at once."""

    def read(replies: list[Reply], labels: stages.Labels) -> dict[str, float]:
        return stages.per_class("evidence", labels, from_logprobs(replies[0]))

    return stages.asking("profiles", 1, verifier, lambda *row: [adapters.profile(*row)], read)


def from_logprobs(reply: Reply) -> list[float]:
    """The evidence in a compact verifier's reply."""
    return [round(3 * math.exp(each), 4) for each in reply["logprobs"]]


def small(verifier: str) -> Stage:
    """The stage that gives a small verifier's `logodds_<label>`, from one call per class."""
    is_entailer = checkpoints.resolve(verifier).classifier
    return entailment.hypotheses(verifier) if is_entailer else questions(verifier)


def rating(
    name: str, verifier: str, request: Callable[[str, str, stages.Labels], Generate]
) -> Stage:
    """A stage that asks for the paper's JSON object, and gives `evidence_<key>` for its keys."""

    def read(replies: list[Reply], labels: stages.Labels) -> dict[str, Any]:
        try:
            found = ratings.parse(replies[0]["texts"][0], request("", "", labels))
        except ValueError as error:
            return {"failure": str(error)}
        return stages.per_class("evidence", list(found), list(found.values()))

    return stages.asking(name, 1, verifier, lambda *example: [request(*example)], read)


def on_scale(logodds: scores.Floats, scale: str) -> scores.Floats:
    """Evidence from centred log-odds: the level of P(yes), or three times P(yes)."""
    return scores.levels(expit(logodds), CUT_POINTS) if scale == "ordinal" else 3 * expit(logodds)


def from_logodds(study: Study, verifier: str, table: pd.DataFrame, scale: str) -> pd.DataFrame:
    """A table with `evidence_<label>` in place of `logodds_<label>`.

    Each question draws its own share of yeses, so its mean on unlabelled dev rows is subtracted.
    """
    result = table.drop(columns=table.filter(like="logodds_").columns)
    for dataset, part in table.groupby("dataset"):
        labels = datasets.labels(str(dataset))
        asked = frames.class_columns("logodds", labels)
        logodds = stages.centred(study, small(verifier), str(dataset), part, asked)
        columns = frames.class_columns("evidence", labels)
        result.loc[part.index, columns] = on_scale(logodds, scale)
    return result


def check_scale(scale: str) -> None:
    """Refuse a name that is neither of the two scales."""
    if scale not in ("ordinal", "continuous"):
        raise UserError(f'scale must be "ordinal" or "continuous", not {scale!r}.')


def profiles(study: Study, verifier: str, scale: str = "ordinal") -> pd.DataFrame:
    """Blind `evidence_<label>`, from 0 to 3, on the "ordinal" or the "continuous" scale.

    The verifier "large" is read from its record, and has only the rows that it rated. An
    entailment model judges a hypothesis per class in place of a question. "own" is the evidence in
    each dataset's own file, on the scale that it has there.
    """
    check_scale(scale)
    if verifier == large_verifier.NAME:
        condition = "blind" if scale == "ordinal" else scale
        return large_verifier.evidence(study.rows(), condition, study.split)
    if verifier == own.NAME:
        return own_results.profiles(study)
    if adapters.find(verifier):
        table = study.run(one_pass(verifier))
        return table.round(
            dict.fromkeys(table.filter(like="evidence_"), 0 if scale == "ordinal" else 4)
        )
    if stages.in_paper_style(study, verifier):
        return study.run(rating("ratings", verifier, functools.partial(ratings.blind, scale=scale)))
    return from_logodds(study, verifier, study.run(small(verifier)), scale)


def aware(study: Study, verifier: str, shown: pd.DataFrame, scale: str = "ordinal") -> pd.DataFrame:
    """`evidence_<label>` from a verifier that is also shown each row's `prediction`, row for row.

    In the paper's style only the ordinal scale is asked for.
    """
    check_scale(scale)
    if verifier == large_verifier.NAME:
        raise UserError("The large verifier cannot be asked: see large_verifier.evidence.")
    in_paper_style = stages.in_paper_style(study, verifier)

    def stage(label: str) -> Stage:
        if in_paper_style:
            return rating("aware_ratings", verifier, functools.partial(ratings.aware, shown=label))
        requests = functools.partial(prompts.aware_questions, shown=label)
        return stages.asking("aware_evidence", 1, verifier, requests, stages.read_logodds)

    table = stages.showing(study, stage, shown)
    return table if in_paper_style else from_logodds(study, verifier, table, scale)
