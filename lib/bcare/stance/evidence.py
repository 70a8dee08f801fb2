"""Blind evidence for each class, from a verifier."""

import functools
from collections.abc import Callable

import pandas as pd

from bcare.experiment import datasets, frames, own, stages
from bcare.experiment.stages import Labels
from bcare.experiment.study import KEY, Stage, Study
from bcare.files.labels import LabelSet
from bcare.files.typed import check_names
from bcare.inference import ratings
from bcare.inference.calls import Generate, Reply, Request
from bcare.inference.verifier import SCALES, Verifier
from bcare.stance import large_verifier, own_results

LAPTOP = "google/flan-t5-large"
CENTRINGS = ("blind", "reference", "none")
# For each kind of verifier, the name of its stage and the prefix of that stage's columns.
_STAGES = {
    "compact": ("profiles", "evidence"),
    "ratings": ("ratings", "evidence"),
    "entailment": ("entailment", "logodds"),
    "questions": ("evidence", "logodds"),
}


def stage(verifier: Verifier) -> Stage:
    """The stage of a verifier's answers: `evidence_<label>`, or uncentred `logodds_<label>`."""
    name, prefix = _STAGES[verifier.kind]

    @functools.cache
    def about(labels: Labels) -> Verifier:
        if not verifier.labels.stances:
            return verifier
        # One stage serves datasets with two stances and with three.
        return Verifier(verifier.model, LabelSet(labels), verifier.scale, verifier.prompt_style)

    def requests(target: str, text: str, labels: Labels) -> list[Request]:
        return list(about(labels).requests(target, text))

    def read(replies: list[Reply], labels: Labels) -> dict[str, float]:
        return stages.per_class(prefix, labels, about(labels).read(replies))

    return stages.asking(name, 1, verifier.asked, requests, read)


def rating(name: str, verifier: str, request: Callable[[str, str, Labels], Generate]) -> Stage:
    """A stage that asks for the paper's JSON object, and gives `evidence_<key>` for its keys."""

    def read(replies: list[Reply], labels: Labels) -> dict[str, float]:
        found = ratings.parse(replies[0]["texts"][0], request("", "", labels))
        return stages.per_class("evidence", list(found), list(found.values()))

    return stages.asking(name, 1, verifier, lambda *example: [request(*example)], read)


def _verifier(study: Study, model: str, dataset: str, scale: str = "") -> Verifier:
    labels = datasets.label_set(dataset)
    if stages.in_paper_style(study, model):  # stored ratings were asked for in capitals
        labels = LabelSet(datasets.labels(dataset), ratings.MEANINGS)
    return Verifier(model, labels, scale, study.prompt_style)


def from_answers(
    study: Study, model: str, table: pd.DataFrame, scale: str, centring: str
) -> pd.DataFrame:
    """A stage's table, with `evidence_<label>` on this scale in place of the answers.

    `centring` says which leaning a small verifier loses: that on the dataset's own unlabelled
    rows ("blind"), that on the fixed texts of `bcare rank` ("reference"), or "none".
    """
    check_names([centring], CENTRINGS, "centring")
    result = table.drop(columns=table.filter(like="logodds_").columns)
    for dataset, part in table.groupby("dataset"):
        verifier, labels = _verifier(study, model, dataset, scale), datasets.labels(dataset)
        asked = frames.class_columns(_STAGES[verifier.kind][1], labels)
        leaning = 0 if centring == "none" else None
        if verifier.is_centred and centring == "blind":
            leaning = stages.leaning(study, stage(verifier), dataset)[asked]
        found = verifier.evidence(part.reindex(columns=asked).to_numpy(dtype=float), leaning)
        result.loc[part.index, frames.class_columns("evidence", labels)] = found
    return result


def profiles(
    study: Study, verifier: str, scale: str = "ordinal", centring: str = "blind"
) -> pd.DataFrame:
    """Blind `evidence_<label>`, from 0 to 3, on the "ordinal" or the "continuous" scale.

    The verifier "large" is read from its record, and has only the rows that it rated. "own" is
    the evidence in each dataset's own file, on the scale that it has there.
    """
    check_names([scale], SCALES, "scale")
    check_names([centring], CENTRINGS, "centring")
    if verifier == own.NAME:
        return own_results.profiles(study)
    rows = study.rows()
    if verifier == large_verifier.NAME:
        return large_verifier.evidence(rows, "blind" if scale == "ordinal" else scale, study.split)
    # The datasets of stances are asked in one step, which `max_calls` bounds.
    steps = {name: "" if datasets.label_set(name).stances else name for name in study.datasets}
    tables = [
        study.run(stage(_verifier(study, verifier, part["dataset"].iloc[0], scale)), part)
        for _, part in rows.groupby(rows["dataset"].map(steps))
    ]
    return from_answers(study, verifier, rows[KEY].merge(pd.concat(tables)), scale, centring)
