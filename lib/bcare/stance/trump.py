"""Twelve LLMs' published answers on 435 of SemEval's Trump tweets (Ziems et al., 2024).

They are a third party's answers: only aggregates of them may be stored.
"""

import json
from collections.abc import Sequence

import pandas as pd

from bcare.errors import UserError
from bcare.experiment import datasets, sources

DATASET = "semeval_trump"
# The tweets in SemEval's file, answered or not.
ROWS = 707
MODELS = (
    "chatgpt", "text-davinci-003", "text-davinci-002", "text-davinci-001", "text-curie-001",
    "text-babbage-001", "flan-ul2", "flan-t5-xxl", "flan-t5-xl", "flan-t5-large", "flan-t5-base",
    "flan-t5-small",
)  # fmt: skip
_FOLDER = "trump_llm_predictions"
_LETTERS = {"A": "AGAINST", "B": "FAVOR", "C": "NONE"}


def predictions(models: Sequence[str] = MODELS) -> pd.DataFrame:
    """A row per tweet and model: `dataset`, `row`, `model`, `prediction`, `is_error`, `padded`.

    Errors are judged by SemEval's labels, from which those in the answer files differ on 45 rows.
    `padded` marks an answer whose letter comes after a run of `&`.
    """
    if not models or not set(models) <= set(MODELS):
        raise UserError(f"Choose one or more published models from {', '.join(MODELS)}.")
    asked = json.loads(sources.fetch(f"{_FOLDER}/test.json").read_text(encoding="utf-8"))
    # An answer's position counts the texts in file order, whatever their keys.
    tweets = datasets.load(DATASET).set_index("text").loc[list(asked["context"].values())]
    answers = pd.concat(map(_answers, dict.fromkeys(models)), ignore_index=True)
    joined = answers.join(tweets.reset_index(drop=True), on="position")
    prediction = joined["answer"].str.lstrip("&").map(_LETTERS)
    return joined[["dataset", "row", "model"]].assign(
        prediction=prediction,
        is_error=prediction != joined["gold"],
        padded=joined["answer"].str.startswith("&"),
    )


def _answers(model: str) -> pd.DataFrame:
    path = sources.fetch(f"{_FOLDER}/answer-{model}")
    table = pd.read_csv(path, sep="\t", names=["position", "their_gold", "answer"])
    return table[["position", "answer"]].assign(model=model)
