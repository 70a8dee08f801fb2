"""Blind evidence for a user's own texts. A row's evidence never depends on the rest of its file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.experiment import stages
from bcare.experiment.study import Study
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Predictions
from bcare.inference import adapters, calls, models
from bcare.inference.calls import Reply, Request
from bcare.scores import Floats
from bcare.stance import evidence
from bcare.triage import asking

MAX_CALLS = 10_000
# The texts on which a prompted model's leaning is measured, where the book has not recorded it.
ENOUGH_TO_CENTRE = asking.REFERENCE_TEXTS


@dataclass(frozen=True)
class Verifier:
    """A model, and how it is asked.

    `scale` is "ordinal" or "continuous". By default a model that writes the paper's JSON object
    (one behind an endpoint, or under the `prompt_style` "paper") gives ordinal evidence, and any
    other continuous evidence, since that costs nothing more. `max_calls` is a number, None for no
    limit, or "auto": none for a compact verifier, and `MAX_CALLS` for any other.
    """

    model: str = adapters.DEFAULT
    scale: str = ""
    prompt_style: str = "small"
    max_calls: int | str | None = "auto"

    def __post_init__(self) -> None:
        if self.model == "large":
            raise UserError("The large verifier is a record and cannot be asked: name a model.")
        evidence.check_scale(self.scale or "ordinal")
        if isinstance(self.max_calls, str) and self.max_calls != "auto":
            raise UserError(f'max_calls must be a whole number or "auto", not {self.max_calls!r}.')

    @property
    def writes_json(self) -> bool:
        return stages.in_paper_style(Study(prompt_style=self.prompt_style), self.model)

    @property
    def limit(self) -> int | None:
        """The most calls that it may make."""
        if isinstance(self.max_calls, str):
            return None if adapters.find(self.model) else MAX_CALLS
        return self.max_calls

    def method(self, labels: LabelSet) -> asking.Method:
        """How it is asked about these labels."""
        return asking.method(self.model, labels, self.scale, self.writes_json)

    def requests(self, labels: LabelSet) -> Callable[[str, str], Sequence[Request]]:
        """What to ask about a target and a text. Nothing else of a row can reach the model."""
        return self.method(labels).requests


def unrated(given: Predictions) -> np.ndarray:
    """Whether each row lacks evidence."""
    if given.evidence is None:
        return np.ones(len(given.tidy), bool)
    return np.asarray(np.isnan(given.evidence).any(axis=1))


def calls_needed(given: Predictions, verifier: Verifier) -> int:
    """How many new model calls `verify` would make. It makes none."""
    method = verifier.method(given.labels)
    return sum(calls.dry_run(lambda: _ask(_pairs(given), method, None)).values())


def verify(given: Predictions, verifier: Verifier | None = None) -> tuple[Predictions, list[str]]:
    """The predictions with evidence, and for each row what went wrong with its calls, if anything.

    Each distinct target and text is asked about once, and every reply is cached.
    """
    verifier, pairs = verifier or Verifier(), _pairs(given)
    method = verifier.method(given.labels)
    values, flags = _read(_ask(pairs, method, verifier.limit), method, len(given.labels.names))
    values = method.finish(values[: len(pairs)], values[len(pairs) :])
    if np.isnan(values).all():
        raise UserError(f"The verifier rated no row, and the first has {flags[0]}.")
    at = given.tidy[list(pairs)].merge(pairs.assign(at=range(len(pairs))), how="left")["at"]
    names = np.where(np.isnan(values[at]).any(axis=1), "", method.name).astype(object)
    note = f"The verifier {method.name} rated {np.sum(names != ''):,} of the rows."
    rated = replace(given, evidence=values[at], rated_by=names, notes=(*given.notes, note))
    return rated, [flags[i] for i in at]


def fill(given: Predictions, verifier: Verifier) -> tuple[Predictions, list[str]]:
    """`verify` for the rows that lack evidence. The others keep theirs."""
    if given.evidence is None:
        return verify(given, verifier)
    gaps, flags = np.flatnonzero(unrated(given)), np.full(len(given.tidy), "", object)
    if not gaps.size:
        note = "The evidence is given, so the verifier is not asked."
        return replace(given, notes=(*given.notes, note)), list(flags)
    rated, flags[gaps] = verify(given.take(gaps), verifier)
    return given.updated(gaps, rated), list(flags)


def _pairs(given: Predictions) -> pd.DataFrame:
    # Sorted, so that the batches, and with them the last decimals, do not depend on row order.
    pairs = given.tidy[["target", "text"]]
    if (blank := pairs.index[(pairs == "").any(axis=1)]).size:
        raise UserError(f"Row {blank[0]} needs a target and a text, for the verifier to read.")
    return pairs.drop_duplicates().sort_values(["target", "text"])


def _ask(
    pairs: pd.DataFrame, method: asking.Method, max_calls: int | None
) -> list[tuple[Sequence[Request], list[Reply]]]:
    """The requests and replies for each pair, and then for each of the method's reference texts."""
    rows = [*zip(pairs["target"], pairs["text"], strict=True), *method.reference]
    asked = [method.requests(*row) for row in rows]
    backend = models.backend(method.model, generates=method.generates)
    return list(zip(asked, calls.ask_each(backend, asked, max_calls), strict=True))


def _read(
    answers: Sequence[tuple[Sequence[Request], list[Reply]]], method: asking.Method, width: int
) -> tuple[Floats, list[str]]:
    values, flags = np.full((len(answers), width), np.nan), []
    for position, (requests, replies) in enumerate(answers):
        try:
            if failures := [reply["failure"] for reply in replies if "failure" in reply]:
                raise ValueError(failures[0])
            values[position] = method.read(requests, replies)
            flags.append("text cut to fit" if any(r.get("truncated") for r in replies) else "")
        except ValueError as error:
            flags.append(f"no evidence: {error}")
    return values, flags
