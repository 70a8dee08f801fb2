"""Rules that order a review queue with no labels. Higher is riskier.

`evidence`, from 0 to 3, and `probabilities` have shape (n, k); `predicted` holds n class indices.
"""

import numpy as np
from numpy.typing import ArrayLike

from bcare import scores
from bcare.errors import UserError
from bcare.scores import Floats

DEFAULT = "combined"
NAMES = (DEFAULT, "bcare", "entropy")
# Chosen on dev rows, in the chapter 14_combining_signals, which asserts this value.
DOUBT_WEIGHT = 3


def checked_probabilities(probabilities: ArrayLike, evidence: ArrayLike) -> Floats:
    """The probabilities as an array, once it is clear that they go with this evidence."""
    values = np.asarray(probabilities, dtype=float)
    if values.shape != np.shape(evidence):
        raise UserError(
            f"probabilities must have the evidence's shape, {np.shape(evidence)}, "
            f"not {values.shape}."
        )
    if ((values < 0) | (values > 1)).any():
        raise UserError("probabilities must lie between 0 and 1: apply a softmax to any logits.")
    return values


def doubt(probabilities: Floats, predicted: ArrayLike) -> Floats:
    """One minus the predicted class's probability. Where that is NaN, a blind guess's: 1 - 1/k."""
    own = scores.support(probabilities, predicted)
    return np.asarray(1 - np.where(np.isnan(own), 1 / probabilities.shape[1], own))


def priority(
    evidence: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike | None = None,
    ranker: str = DEFAULT,
) -> Floats:
    """Each row's score under the named ranker, from that row alone; NaN if its evidence is.

    "bcare" is the risk A - S. "entropy" is the entropy of the probabilities, and NaN where one is.
    "combined" is the risk plus three times the `doubt`, or the risk alone with no probabilities.
    """
    if ranker not in NAMES:
        raise UserError(f"There is no ranker {ranker!r}: choose from {', '.join(NAMES)}.")
    if ranker == "entropy" and probabilities is None:
        raise UserError(
            "The ranker 'entropy' needs the base model's probabilities: give them, or choose "
            f"{DEFAULT!r}."
        )
    risk = scores.risk(evidence, predicted)
    if ranker == "bcare" or probabilities is None:
        return risk
    values = checked_probabilities(probabilities, evidence)
    if ranker == "entropy":
        return np.where(np.isnan(risk), np.nan, scores.entropy(values))
    return risk + DOUBT_WEIGHT * doubt(values, predicted)
