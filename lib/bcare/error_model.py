"""The label model's weights, saved by `bcare learn` for the next file."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from bcare import scores, versioned
from bcare.errors import UserError
from bcare.label_model import LabelModel
from bcare.scores import Floats

FORMAT = 2


@dataclass(frozen=True)
class ErrorModel:
    """Weights by name, for one label set, from `rows` labelled rows with `errors` mistakes.

    `verifiers` and `scale` are those of the evidence that it learnt from, as far as they are known.
    """

    labels: Sequence[str]
    weights: dict[str, float]
    rows: int
    errors: int
    verifiers: Sequence[str] = ()
    scale: str = ""
    needs_probabilities: bool = False
    format: int = FORMAT

    def check(self, verifiers: Iterable[str], scale: str) -> None:
        """Refuse evidence from another verifier, or on another scale. "" stands for unknown."""
        if self.verifiers and (others := set(verifiers) - {"", *self.verifiers}):
            raise _unlike("the verifier", self.verifiers, sorted(others))
        if self.scale and scale not in ("", self.scale):
            raise _unlike("--scale", [self.scale], [scale])

    def wrong(self, model: LabelModel) -> Floats:
        """Each prediction's probability of being wrong. Format 1 gives NaN for an unrated row."""
        if sorted(model.labels) != sorted(self.labels):
            raise _unlike("the labels", self.labels, model.labels)
        if not self.needs_probabilities:
            model = replace(model, probabilities=None)
        elif model.probabilities is None:
            raise UserError("The error model needs the classifier's probabilities: give them.")
        if self.format == 1:
            columns = _features_of_format_1(model)
            return expit(sum(w * columns[name] for name, w in self.weights.items()))
        return model.against(model.under(self.weights))

    def dumps(self) -> str:
        """The model as JSON, which `load` reads."""
        return versioned.dumps(self.format, {"kind": "bcare error model", **asdict(self)})


def _unlike(what: str, learnt: Iterable[str], found: Iterable[str]) -> UserError:
    return UserError(
        f"The error model learnt with {what} {', '.join(map(str, learnt))}, not "
        f"{', '.join(found)}: use the same, or fit another with `bcare learn`."
    )


def scale_of(evidence: ArrayLike | None) -> str:
    """Evidence is "ordinal" if all of it is whole numbers, and else "continuous"; "" if none."""
    values = np.asarray(evidence, dtype=float)
    if np.isnan(values).all():
        return ""
    return "continuous" if np.nan_to_num(values % 1).any() else "ordinal"


def learn(model: LabelModel, truth: ArrayLike) -> ErrorModel:
    """The weights that these true class indices teach. -1 marks a row with no label."""
    truth = np.asarray(truth)
    return ErrorModel(
        model.labels,
        model.fit(truth),
        int(np.sum(truth >= 0)),
        int(np.sum((truth >= 0) & (truth != model.predicted))),
        sorted(set(map(str, np.ravel(model.verifiers))) - {""}),
        scale_of(model.evidence),
        model.probabilities is not None,
    )


def load(text: str) -> ErrorModel:
    """The model that `ErrorModel.dumps` wrote, in this release or an earlier one."""
    damaged = "This is not an error model that bcare saved, or it is damaged: fit anew."
    with versioned.reading(text, FORMAT, "This error model", damaged) as saved:
        weights = {**saved["weights"]}
        if not weights or not all(map(math.isfinite, weights.values())):
            raise ValueError("A weight is missing, or is no number.")
        saved.setdefault("needs_probabilities", "doubt" in weights)  # format 1 does not say
        model = ErrorModel(**{x.name: saved[x.name] for x in fields(ErrorModel) if x.name in saved})
        # A trial trips on an unknown feature, or a field of the wrong kind.
        even = np.ones((1, len(model.labels))) / len(model.labels)
        model.wrong(LabelModel([0], even, even, labels=model.labels))
        model.check(model.verifiers, "")
        return model


def _features_of_format_1(model: LabelModel) -> dict[str, Floats]:
    """The columns of the logistic regression whose weights that format holds."""
    predicted, classes = np.clip(model.predicted, 0, None), len(model.labels)
    evidence = np.full((len(predicted), classes), model.evidence, dtype=float)
    columns = {
        "intercept": np.ones(len(evidence)),
        "priority": scores.risk(evidence, predicted),
        "support": scores.support(evidence, predicted) - 1.5,
        "alternative": scores.alternative(evidence, predicted) - 1.5,
    }
    for index, label in enumerate(model.labels):
        columns[f"predicts {label}"] = predicted == index
        columns[f"evidence {label}"] = evidence[:, index] - 1.5
    if model.probabilities is not None:
        known = np.nan_to_num(np.asarray(model.probabilities, dtype=float), nan=1 / classes)
        doubt = 1 - scores.support(known, predicted)
        columns["doubt"] = 3 * doubt - 1
        columns["priority"] += columns["doubt"]
        columns["log doubt"] = np.log(3 * np.maximum(doubt, 1e-6))
        columns |= {f"p {label}": 3 * known[:, i] - 1 for i, label in enumerate(model.labels)}
    return columns
