"""Blind evidence for a user's own texts, under any label set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.experiment import datasets, frames, stages
from bcare.experiment.study import Study
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Predictions
from bcare.inference import calls, models, prompts, ratings
from bcare.inference.backends import checkpoints
from bcare.inference.calls import Generate, Prompt, Reply, Request, Score
from bcare.scores import Floats
from bcare.stance import entailment, evidence

MAX_CALLS = 10_000
# With fewer distinct texts, their mean says more about the texts than about the verifier.
ENOUGH_TO_CENTRE = 20


@dataclass(frozen=True)
class Verifier:
    """A model, and how it is asked.

    `scale` is "ordinal" or "continuous". By default a model that writes the paper's JSON object
    (one behind an endpoint, or under the `prompt_style` "paper") gives ordinal evidence, and a
    small one, which answers yes or no, continuous evidence, since that costs nothing more.
    """

    model: str = evidence.LAPTOP
    scale: str = ""
    prompt_style: str = "small"
    max_calls: int | None = MAX_CALLS

    def __post_init__(self) -> None:
        if self.model == "large":
            raise UserError("The large verifier is a record and cannot be asked: name a model.")
        evidence.check_scale(self.scale or "ordinal")

    @property
    def writes_json(self) -> bool:
        return stages.in_paper_style(Study(prompt_style=self.prompt_style), self.model)

    def requests(self, labels: LabelSet) -> Callable[[str, str], Sequence[Request]]:
        """What to ask about a target and a text. Nothing else of a row can reach the model."""
        if self.writes_json:
            usual = {name: ratings.MEANINGS[stance] for name, stance in labels.stances.items()}
            asked = (labels.names, self.scale or "ordinal", usual | dict(labels.meanings))
            return lambda target, text: [ratings.blind(target, text, *asked)]
        ask = _hypothesis if checkpoints.resolve(self.model).classifier else _question
        return lambda target, text: [ask(target, text, name, labels) for name in labels.names]


def _tuned(name: str, labels: LabelSet) -> list[str]:
    """The stance whose frozen wording serves for this label, if one does."""
    return [labels.stances[name]] if labels.stances and name not in labels.meanings else []


def _question(target: str, text: str, name: str, labels: LabelSet) -> Score:
    if stance := _tuned(name, labels):
        return prompts.blind_questions(target, text, stance)[0]
    if meaning := labels.meanings.get(name):
        return prompts.yes_or_no(
            text, f"Regarding {target}, is it true that {meaning.rstrip('.')}?"
        )
    return prompts.yes_or_no(text, f'Is the author\'s stance on {target} "{name}"?')


def _hypothesis(target: str, text: str, name: str, labels: LabelSet) -> Score:
    if stance := _tuned(name, labels):
        return entailment.blind_hypotheses(target, text, stance)[0]
    meaning = labels.meanings.get(name, f'the author\'s stance is "{name}"').rstrip(".")
    prompt = Prompt("", prompts.clean(text), "", f"Regarding {target}, {meaning}.")
    return Score(prompt, ("entailment", "contradiction"))


def calls_needed(given: Predictions, verifier: Verifier) -> int:
    """How many new model calls `verify` would make. It makes none."""
    return sum(calls.dry_run(lambda: _ask(_pairs(given), given.labels, verifier)).values())


def verify(given: Predictions, verifier: Verifier | None = None) -> tuple[Predictions, list[str]]:
    """The predictions with evidence, and for each row what went wrong with its calls, if anything.

    Each distinct target and text is asked about once, and every reply is cached.
    """
    verifier, pairs = verifier or Verifier(), _pairs(given)
    answers = _ask(pairs, given.labels, verifier)
    values = np.full((len(pairs), len(given.labels.names)), np.nan)
    flags = []
    for position, (requests, replies) in enumerate(answers):
        try:
            values[position] = _read(requests, replies)
            flags.append("text cut to fit" if any(r.get("truncated") for r in replies) else "")
        except ValueError as error:
            flags.append(f"no evidence: {error}")
    if np.isnan(values).all():
        raise UserError(f"The verifier rated no row, and the first has {flags[0]}.")
    notes: tuple[str, ...] = ()
    if not verifier.writes_json:
        centres, notes = _centres(values, given.labels, verifier.model)
        values = evidence.on_scale(values - centres, verifier.scale or "continuous").round(4)
    at = given.tidy[list(pairs)].merge(pairs.assign(at=range(len(pairs))), how="left")["at"]
    return replace(given, evidence=values[at], notes=given.notes + notes), [flags[i] for i in at]


def _pairs(given: Predictions) -> pd.DataFrame:
    # Sorted, so that the batches, and with them the last decimals, do not depend on row order.
    return given.tidy[["target", "text"]].drop_duplicates().sort_values(["target", "text"])


def _ask(
    pairs: pd.DataFrame, labels: LabelSet, verifier: Verifier
) -> list[tuple[Sequence[Request], list[Reply]]]:
    asked = list(map(verifier.requests(labels), pairs["target"], pairs["text"]))
    backend = models.backend(verifier.model, generates=verifier.writes_json)
    return list(zip(asked, calls.ask_each(backend, asked, verifier.max_calls), strict=True))


def _read(requests: Sequence[Request], replies: list[Reply]) -> list[float]:
    """One text's ratings, or its log-odds. `ValueError` says why there are none."""
    if failures := [reply["failure"] for reply in replies if "failure" in reply]:
        raise ValueError(failures[0])
    if isinstance(requests[0], Generate):
        return list(ratings.parse(replies[0]["texts"][0], requests[0]).values())
    return list(map(calls.logodds, replies))


def _centres(logodds: Floats, labels: LabelSet, model: str) -> tuple[Floats, tuple[str, ...]]:
    """Each question's leaning toward yes, and what the user should know about it.

    For the laptop verifier's own questions it is known from the benchmarks' dev rows, so a row's
    evidence does not depend on the rest of its file.
    """
    if model == evidence.LAPTOP and all(_tuned(name, labels) for name in labels.names):
        stage = evidence.questions(model)
        known = pd.DataFrame([stages.leaning(Study(), stage, name) for name in datasets.BENCHMARKS])
        return known[
            frames.class_columns("logodds", [*labels.stances.values()])
        ].mean().to_numpy(), ()
    if len(logodds) < ENOUGH_TO_CENTRE:
        note = f"With under {ENOUGH_TO_CENTRE} texts, the evidence cannot be centred."
        return np.zeros(logodds.shape[1]), (note,)
    note = "The evidence is centred on this file's mean, so do not compare it with another file's."
    return np.nanmean(logodds, axis=0), (note,)
