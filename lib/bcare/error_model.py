"""The probability that a prediction is wrong, learnt from a few randomly drawn labelled rows.

It is a logistic regression with a normal prior that is centred on the default ranker. So a handful
of labels, or labels with no error among them, adjust that ranker and cannot erase it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from bcare import metrics, priorities, scores, versioned
from bcare.errors import UserError
from bcare.scores import Floats

FORMAT = 1
_KIND = "bcare error model"
# A weight's prior mean and standard deviation, by its feature's first word. Set on dev rows.
_PRIORS = {"intercept": (-0.25, 1.0), "priority": (0.75, 0.25), "predicts": (0.0, 0.4)}
_OTHER_PRIOR = (0.0, 0.2)


def features(
    evidence: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike | None,
    labels: Sequence[str],
) -> dict[str, Floats]:
    """The regression's columns by name, each roughly centred and on the evidence's scale.

    A saved model holds weights for these, so a change to any of them needs a new `FORMAT`.
    """
    values = np.asarray(evidence, dtype=float)
    support, alternative = scores.support(values, predicted), scores.alternative(values, predicted)
    if len(labels) != values.shape[1] or len(set(labels)) != len(labels):
        raise UserError(f"labels must name each of the evidence's {values.shape[1]} classes once.")
    if ((values < 0) | (values > 3)).any():
        raise UserError("evidence must lie between 0 and 3.")
    columns = {
        "intercept": np.ones(len(values)),
        "priority": alternative - support,
        "support": support - 1.5,
        "alternative": alternative - 1.5,
    }
    for index, label in enumerate(labels):
        columns[f"predicts {label}"] = (np.asarray(predicted) == index).astype(float)
        columns[f"evidence {label}"] = values[:, index] - 1.5
    if probabilities is not None:
        given = priorities.checked_probabilities(probabilities, values)
        doubt = priorities.doubt(given, predicted)
        columns["doubt"] = 3 * doubt - 1
        columns["priority"] += columns["doubt"]
        # Tells 0.99 from 0.9999, for a base model that is always sure of itself.
        columns["log doubt"] = np.log(3 * np.maximum(doubt, 1e-6))
        known = np.nan_to_num(given, nan=1 / len(labels))
        columns |= {f"p {label}": 3 * known[:, index] - 1 for index, label in enumerate(labels)}
    return columns


def prior(names: Sequence[str]) -> tuple[Floats, Floats]:
    """The means and the standard deviations of these features' weights, before any label."""
    mean, spread = np.array([_PRIORS.get(name.split()[0], _OTHER_PRIOR) for name in names]).T
    return mean, spread


@dataclass(frozen=True)
class ErrorModel:
    """A weight per feature, for one label set, from `rows` labelled rows with `errors` mistakes.

    `verifiers` and `scale` are those of the evidence that it learnt from, as far as they are known.
    """

    labels: tuple[str, ...]
    weights: dict[str, float]
    rows: int
    errors: int
    verifiers: tuple[str, ...] = ()
    scale: str = ""

    def check(self, verifiers: Iterable[str], scale: str) -> None:
        """Refuse evidence from another verifier, or on another scale. "" stands for unknown."""
        if self.verifiers and (others := sorted(set(verifiers) - {"", *self.verifiers})):
            raise UserError(
                f"The error model learnt from the verifier {' and '.join(self.verifiers)}, not "
                f"{others[0]}: use that verifier, or fit another model."
            )
        if self.scale and scale and scale != self.scale:
            raise UserError(
                f"The error model learnt from {self.scale} evidence, and this is {scale}: use "
                f"--scale {self.scale}, or fit another model."
            )

    @property
    def needs_probabilities(self) -> bool:
        """Whether it was fitted with the base model's probabilities. If not, it ignores them."""
        return "doubt" in self.weights

    def __call__(
        self,
        evidence: ArrayLike,
        predicted: ArrayLike,
        probabilities: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
    ) -> Floats:
        """Each row's probability of being wrong, from that row alone; NaN if its evidence is.

        The arguments are those of `priorities.priority`. `labels` names their classes, if these may
        be in another order than the model's own.
        """
        labels = self.labels if labels is None else labels
        if sorted(labels) != sorted(self.labels):
            raise UserError(
                f"The error model was fitted for the labels {', '.join(self.labels)}, not "
                f"{', '.join(labels)}: fit another for these."
            )
        if self.needs_probabilities and probabilities is None:
            raise UserError(
                "The error model was fitted with the base model's probabilities: give them, or "
                "fit another without."
            )
        given = probabilities if self.needs_probabilities else None
        columns = features(evidence, predicted, given, labels)
        # Not a matrix product, whose rounding depends on the number of rows.
        return np.asarray(expit(sum(w * columns[name] for name, w in self.weights.items())))

    def dumps(self) -> str:
        """The model as JSON, which `load` reads."""
        inputs = ["evidence", "prediction", *["probabilities"] * self.needs_probabilities]
        return versioned.dumps(FORMAT, {"kind": _KIND, **asdict(self), "inputs": inputs})


def scale_of(evidence: ArrayLike) -> str:
    """Evidence is "ordinal" if all of it is whole numbers, and else "continuous"."""
    return "continuous" if np.nan_to_num(np.asarray(evidence, dtype=float) % 1).any() else "ordinal"


def fit(
    errors: ArrayLike,
    evidence: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike | None = None,
    *,
    labels: Sequence[str],
    verifiers: Iterable[str] = (),
    weights: ArrayLike = 1.0,
) -> ErrorModel:
    """The most probable weights, given n error flags. Rows with NaN evidence are left out.

    Draw the rows at random: those at the top of a queue say little about the rest, unless
    `weights` make up for how they were drawn.
    """
    columns = features(evidence, predicted, probabilities, labels)
    flags, _ = metrics.checked(errors, columns["intercept"])
    design = np.column_stack(list(columns.values()))
    whole = ~np.isnan(design).any(axis=1)
    flags, design = flags[whole], design[whole]
    counts = np.broadcast_to(np.asarray(weights, dtype=float), whole.shape)[whole]
    fitted = _most_probable(design, flags.astype(float), *prior(list(columns)), counts)
    named = dict(zip(columns, fitted.tolist(), strict=True))
    origin = tuple(sorted(set(verifiers) - {""})), scale_of(evidence)
    return ErrorModel(tuple(labels), named, len(flags), int(flags.sum()), *origin)


def _most_probable(
    design: Floats, wrong: Floats, mean: Floats, spread: Floats, counts: Floats
) -> Floats:
    """Newton's method with step halving. scikit-learn's penalty can only pull toward zero."""

    def loss(weights: Floats) -> float:
        logits, distance = design @ weights, (weights - mean) / spread
        return float(counts @ (np.logaddexp(0, logits) - wrong * logits) + distance @ distance / 2)

    weights = mean
    for _ in range(100):
        chance = expit(design @ weights)
        slope = design.T @ (counts * (chance - wrong)) + (weights - mean) / spread**2
        curvature = (design.T * counts * chance * (1 - chance)) @ design + np.diag(spread**-2)
        step, current = np.linalg.solve(curvature, slope), loss(weights)
        while loss(weights - step) > current:
            step /= 2
        weights = weights - step
        if np.abs(step).max() < 1e-6:
            break
    return weights


def load(text: str) -> ErrorModel:
    """The model that `ErrorModel.dumps` wrote."""
    damaged = "This is not an error model that bcare saved, or it is damaged: fit anew."
    if _KIND not in text:
        raise UserError(damaged)
    return versioned.loads(text, FORMAT, _checked, "This error model", damaged)


def _checked(saved: dict[str, Any]) -> ErrorModel:
    """The saved model; a built-in exception unless it has a finite weight for every feature."""
    labels, weights = tuple(saved["labels"]), dict(saved["weights"])
    # The first release did not say what a model learnt from.
    origin = tuple(saved.get("verifiers", ())), str(saved.get("scale", ""))
    model = ErrorModel(labels, weights, int(saved["rows"]), int(saved["errors"]), *origin)
    blank = np.zeros((1, len(labels)))
    expected = features(blank, [0], blank if model.needs_probabilities else None, labels)
    if (
        weights.keys() != expected.keys()
        or not all(map(math.isfinite, weights.values()))
        or not all(isinstance(label, str) for label in (*labels, *model.verifiers))
    ):
        raise ValueError("The weights are not those of these labels' features.")
    return model
