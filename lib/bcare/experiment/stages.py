"""Building blocks for stages that ask a model about every example."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bcare.errors import UserError
from bcare.experiment import cells, datasets, frames
from bcare.experiment.study import Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models, ratings, verifier
from bcare.inference.calls import Reply, Request

# Unlabelled rows per dataset on which a small model's leaning toward each answer is measured.
PRIOR_ROWS = 40
ENTAILER = "facebook/bart-large-mnli"

Labels = tuple[str, ...]
Columns = dict[str, Any]
Talk = Generator[Sequence[Request], Any, Columns]


def talking(
    name: str,
    model: str,
    recipe: Callable[[str], Spec],
    talk: Callable[[Any], Talk],
    after: Stage | None = None,
    decimals: int = 5,
) -> Stage:
    """A stage whose `talk(example)` yields requests, is sent their replies, and returns columns.

    All the examples take each turn together. With `after`, the first turn's replies are those
    behind that stage's table. An example stops at a reply that failed, and gets its `failure`.
    `recipe(dataset)` must show the requests' wording. A `talk` that has been edited gets no stored
    table, and reads the cached replies anew each time.
    """

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        talks = list(map(talk, examples.itertuples()))
        rows = [{"truncated": False, "failure": ""} for _ in talks]
        turn, source = list(map(_turn, talks, [None] * len(talks), rows)), after
        while True:
            replies = ask([requests or [] for requests in turn], source)
            turn = list(map(_turn, talks, replies, rows))
            if not source and all(requests is None for requests in turn):
                return pd.DataFrame(rows).round(decimals)
            source = None

    return Stage(name, 1, model, recipe, compute, cells.is_recorded(talk))


def _turn(talk: Talk, replies: list[Reply] | None, row: Columns) -> Sequence[Request] | None:
    """An example's next requests, or None once its `row` has its columns or its failure."""
    for reply in replies or ():
        row["truncated"] |= bool(reply.get("truncated"))
        row["failure"] = row["failure"] or reply.get("failure", "")
    try:
        return None if row["failure"] else talk.send(replies)
    except StopIteration as end:
        row.update(end.value or {})
    except ratings.Unreadable as error:
        row["failure"] = str(error)
    return None


def asking(
    name: str,
    version: int,
    model: str,
    requests: Callable[[str, str, Labels], Sequence[Request]],
    read: Callable[[list[Reply], Labels], Columns],
) -> Stage:
    """A stage of one turn: it sends `requests(target, text, labels)`, and keeps `read` of that.

    The requests see nothing else of an example. They are also the stage's recipe, so a changed
    prompt or decoding never matches an old table.
    """

    def recipe(dataset: str) -> Spec:
        labels = datasets.labels(dataset)
        try:
            return describe(*requests("{target}", "{text}", labels))
        except KeyError:
            raise UserError(
                f"This step has no wording for the labels {', '.join(labels)} that suits {model}: "
                "name a model behind an endpoint."
            ) from None

    def talk(example: Any) -> Talk:
        labels = datasets.labels(example.dataset)
        replies = yield requests(example.target, example.text, labels)
        return read(replies, labels)

    stage = talking(name, model, recipe, talk)
    return replace(stage, version=version, is_stored=cells.is_recorded(read))


def describe(*requests: Request) -> Spec:
    """Requests about a placeholder example, as part of a recipe."""
    return {"requests": [request.key()[1] for request in requests]}


def per_class(prefix: str, labels: Sequence[str], values: Sequence[float]) -> Columns:
    """Columns such as `logp_favor`."""
    return dict(zip(frames.class_columns(prefix, labels), map(float, values), strict=True))


def read_logp(replies: list[Reply], labels: Labels) -> Columns:
    """`logp_<label>`: the log-probability of each option of one question."""
    return per_class("logp", labels, replies[0]["logprobs"])


def read_logodds(replies: list[Reply], labels: Labels) -> Columns:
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


def showing(study: Study, stage_for: Callable[[str], Stage], shown: pd.DataFrame) -> pd.DataFrame:
    """Run stages whose request shows a label: `stage_for(label)` for the rows that show it.

    `shown` has `dataset`, `row` and `prediction`, and the result has those and the new columns,
    under the same index. Tables are kept by label, so base models that agree share their calls.
    """
    keys = shown[["dataset", "row", "prediction"]]
    distinct = keys[keys["prediction"] != ""].drop_duplicates()
    parts = [
        study.run(stage_for(str(label)), rows).assign(prediction=label)
        for label, rows in distinct.groupby("prediction")
    ]
    result = keys.merge(pd.concat(parts) if parts else distinct.assign(failure=""), how="left")
    return result.fillna({"failure": "there is no prediction to show"}).set_axis(shown.index)
