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


def priority(
    evidence: ArrayLike,
    predicted: ArrayLike,
    probabilities: ArrayLike | None = None,
    ranker: str = DEFAULT,
) -> Floats:
    """Each row's score under the named ranker, from that row alone; NaN if its evidence is."""
    if ranker not in NAMES:
        raise UserError(f"There is no ranker {ranker!r}: choose from {', '.join(NAMES)}.")
    risk = scores.risk(evidence, predicted)
    if ranker == "entropy":
        if probabilities is None:
            raise UserError("The ranker 'entropy' needs the base model's probabilities.")
        return np.where(np.isnan(risk), np.nan, scores.entropy(probabilities))
    if ranker == "bcare" or probabilities is None:
        return risk
    return risk + np.nan_to_num(scores.risk(probabilities, predicted))
