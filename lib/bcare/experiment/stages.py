"""Building blocks for stages that put the same requests to a model about every example."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.experiment import datasets, frames
from bcare.experiment.study import Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models, ratings, verifier
from bcare.inference.calls import Reply, Request
from bcare.scores import Floats

# Unlabelled rows per dataset on which a small model's leaning toward each answer is measured.
PRIOR_ROWS = 40
ENTAILER = "facebook/bart-large-mnli"

Labels = tuple[str, ...]
Requests = Callable[[str, str, Labels], Sequence[Request]]


def asking(
    name: str,
    version: int,
    model: str,
    requests: Requests,
    read: Callable[[list[Reply], Labels], dict[str, Any]],
) -> Stage:
    """A stage that sends `requests(target, text, labels)` and stores `read(replies, labels)`.

    The requests see nothing else of an example. They are also the stage's recipe, so a changed
    prompt or decoding never matches an old table. Nor does a `read` from outside this library,
    which no `version` keeps track of: it reads the cached replies anew each time.
    """

    def recipe(dataset: str) -> Spec:
        labels = datasets.labels(dataset)
        try:
            return describe(requests("{target}", "{text}", labels))
        except KeyError:
            raise UserError(
                f"This step has no wording for the labels {', '.join(labels)} that suits {model}: "
                "name a model behind an endpoint."
            ) from None

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = arguments(examples)
        answered = zip(rows, ask([requests(*row) for row in rows]), strict=True)
        return pd.DataFrame([columns(read, replies, labels) for (*_, labels), replies in answered])

    is_ours = getattr(read, "func", read).__module__.startswith("bcare.")
    return Stage(name, version, model, recipe, compute, is_stored=is_ours)


def arguments(examples: pd.DataFrame) -> list[tuple[str, str, Labels]]:
    """Each example's target, text and label set: all that a request is built from."""
    known = {name: datasets.labels(name) for name in examples["dataset"].unique()}
    labels = map(known.__getitem__, examples["dataset"])
    return list(zip(examples["target"], examples["text"], labels, strict=True))


def describe(requests: Sequence[Request]) -> Spec:
    """Requests about a placeholder example, as part of a recipe."""
    return {"requests": [request.key()[1] for request in requests]}


def columns(
    read: Callable[[list[Reply], Labels], dict[str, Any]], replies: list[Reply], labels: Labels
) -> dict[str, Any]:
    """One example's row: what `read` finds, `truncated`, and `failure`, which is empty if none."""
    failure = next((reply["failure"] for reply in replies if "failure" in reply), "")
    try:
        found = {} if failure else read(replies, labels)
    except ratings.Unreadable as error:
        found, failure = {}, str(error)
    flags = {"truncated": any(reply.get("truncated") for reply in replies), "failure": failure}
    return found | flags | found  # the flags come last, but `read` may report a failure too


def per_class(prefix: str, labels: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    """Columns such as `logp_favor`, rounded far below the noise of any precision."""
    names = frames.class_columns(prefix, labels)
    return {name: round(float(value), 5) for name, value in zip(names, values, strict=True)}


def read_logp(replies: list[Reply], labels: Labels) -> dict[str, float]:
    """`logp_<label>`: the log-probability of each option of one question."""
    return per_class("logp", labels, replies[0]["logprobs"])


def read_logodds(replies: list[Reply], labels: Labels) -> dict[str, float]:
    """`logodds_<label>`: how much likelier each question's first option is than its second."""
    return per_class("logodds", labels, list(map(calls.logodds, replies)))


def in_paper_style(study: Study, model: str) -> bool:
    """Whether a model gets the paper's request formats, as every model behind an endpoint does."""
    return verifier.kind(model, study.prompt_style) == "ratings"


def local_entailer(model: str) -> str:
    """The name of an entailment model, once it is clear that no endpoint is meant."""
    if models.is_endpoint(model):
        raise UserError(f"An entailment model runs locally: name a folder, or {ENTAILER}.")
    return model


def leaning(study: Study, stage: Stage, dataset: str) -> pd.Series:
    """The mean of a stage's columns over the dataset's first dev rows. No label is used.

    A dataset with no dev split uses its own first rows.
    """
    split = "dev" if "dev" in datasets.describe(dataset).files else "test"
    prior = study.but(datasets=[dataset], split=split, limit=PRIOR_ROWS, refresh=False)
    return prior.run(stage).mean(numeric_only=True)


def centred(
    study: Study, stage: Stage, dataset: str, table: pd.DataFrame, columns: Sequence[str]
) -> Floats:
    """Some columns of a stage's table for one dataset, each minus its `leaning`."""
    usual = leaning(study, stage, dataset)[list(columns)]
    return np.asarray(table.reindex(columns=columns) - usual)


def showing(study: Study, stage_for: Callable[[str], Stage], shown: pd.DataFrame) -> pd.DataFrame:
    """Run stages whose request shows a label: `stage_for(label)` for the rows that show it.

    `shown` has `dataset`, `row` and `prediction`, and the result has those and the new columns,
    in the same order. Tables are kept by label, so base models that agree share their calls.
    """
    keys = shown[["dataset", "row", "prediction"]]
    distinct = keys[keys["prediction"] != ""].drop_duplicates()
    parts = [
        study.run(stage_for(str(label)), rows).assign(prediction=label)
        for label, rows in distinct.groupby("prediction")
    ]
    result = keys.merge(pd.concat(parts) if parts else distinct.assign(failure=""), how="left")
    return result.fillna({"failure": "there is no prediction to show"})
