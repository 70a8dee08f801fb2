"""Three large models' published answers (Liu et al., LitCab), and our correctors for them.

Their probabilities and judgements are not ours to store, so they reach a page only in summaries.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.experiment import corrector, coverage
from bcare.experiment.corrector import Training
from bcare.experiment.study import KEY
from bcare.qa import answering, correctness, questions
from bcare.qa.questions import QuestionStudy

SCORES = ("Predictive Entropy", "Normalised Entropy", "Token Entropy", "Least Likely Token")
KINDS = ("corrector", "transfer", "sizes", "forecast")
ROWS = 1000
# A few probabilities were published as 0. None of the others is this small.
_FLOOR = 1e-12


def part(kind: str, dataset: str) -> str:
    """The name of the part of the recorded study that holds one of `KINDS` for a benchmark."""
    return f"cue_{kind}_{dataset}"


def is_recorded(kind: str, dataset: str) -> bool:
    """Whether that part is complete."""
    return coverage.rows(part(kind, dataset)) == ROWS


def columns(
    study: QuestionStudy,
    model: str,
    kind: str,
    how: Training | None = None,
    forecaster: str = correctness.JUDGE,
) -> pd.DataFrame:
    """Our scores of one of `KINDS` for the questions that a model answered in one benchmark.

    `corrector` is cross-fitted. `sizes` gives `eighths_1` and `eighths_3`, likewise but from fewer
    rows. `transfer` learnt the model's errors on the other benchmark. `forecast` is untrained.
    """
    study = study.but(split=model)
    if kind == "forecast":
        return study.run(answering.forecasts(forecaster)).reindex(columns=[*KEY, "forecast"])
    others = [name for name in questions.BENCHMARKS if name not in study.datasets]
    taught = (study.but(datasets=others) if kind == "transfer" else study).rows()
    whole = len(taught) * (corrector.FOLDS - 1) // corrector.FOLDS
    sizes = questions.smaller(whole) if kind == "sizes" else {kind: None}
    found = {name: corrector.scores(study, taught, how, size=n) for name, n in sizes.items()}
    return study.rows().assign(**{name: table["corrector"] for name, table in found.items()})


def load(
    study: QuestionStudy,
    models: Sequence[str],
    how: Training | None = None,
    forecaster: str = correctness.JUDGE,
    extent: str = "recorded",
) -> pd.DataFrame:
    """`columns` by `dataset`, `model` and `row`: "all" kinds, or those that are "recorded".

    Even rows have the `split` "dev" and odd ones "test". The classroom set has no such answers.
    """
    if extent not in ("recorded", "all"):
        raise UserError(f'The published answers are "recorded" or "all", not {extent!r}.')
    if unknown := sorted(set(models) - set(questions.PUBLISHED)):
        names = ", ".join(questions.PUBLISHED)
        raise UserError(f"There are no published answers of {unknown[0]!r}: choose from {names}.")
    frames = []
    for name in (each for each in study.datasets if each in questions.BENCHMARKS):
        kinds = [kind for kind in KINDS if extent == "all" or is_recorded(kind, name)]
        one = study.but(datasets=[name], limit="all")
        for model in dict.fromkeys(models if "corrector" in kinds else ()):
            tables = [columns(one, model, kind, how, forecaster) for kind in kinds]
            frames.append(functools.reduce(pd.merge, tables).assign(model=model))
    frame = pd.concat(frames or [pd.DataFrame(columns=[*KEY, "model"])], ignore_index=True)
    return frame.assign(split=np.where(frame["row"] % 2, "test", "dev"))


def answers(datasets: Sequence[str], models: Sequence[str]) -> pd.DataFrame:
    """`is_error` and the four `SCORES` by `dataset`, `model` and `row`. Needs the source files.

    With one answer per question, Predictive Entropy is that answer's negative log-probability.
    """
    frame = pd.concat(
        [questions.load(name, model).assign(model=model) for name in datasets for model in models],
        ignore_index=True,
    )
    surprise = [-np.log(np.maximum(each, _FLOOR)) for each in frame["probabilities"]]
    risks = [
        [each.sum(), each.mean(), np.mean(entropies), each.max()]
        for each, entropies in zip(surprise, frame["entropies"], strict=True)
    ]
    return frame[["dataset", "model", "row", "is_error"]].join(pd.DataFrame(risks, columns=SCORES))


def summary(
    study: QuestionStudy, function: Callable[..., pd.DataFrame], ours: pd.DataFrame, *arguments: Any
) -> pd.DataFrame:
    """`study.summary` of `function(rows, *arguments)`, where `rows` is `ours` with `answers`."""

    @functools.wraps(function)  # so that the summary is stored under the function's own code
    def joined(ours: pd.DataFrame, hashes: list[list[str]], *arguments: Any) -> pd.DataFrame:
        return function(ours.merge(answers(datasets, models), validate="one_to_one"), *arguments)

    datasets, models = list(ours["dataset"].unique()), list(ours["model"].unique())
    hashes = [questions.fingerprint(name, model) for name in datasets for model in models]
    return study.summary(joined, ours, hashes, *arguments)


def paper() -> pd.DataFrame:
    """The CUE paper's figures for LLaMA-3-8B, `before` and `after`. None of them is ours."""
    return pd.read_csv(paths.DATA / "published" / "cue.csv")
