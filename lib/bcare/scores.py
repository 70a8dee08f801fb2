"""Risk scores from evidence, class probabilities or sampled answers. Higher is always riskier.

`evidence` and `probabilities` have shape (n, k); `predicted` holds n class indices.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csgraph
from scipy.special import entr, softmax

from bcare.errors import UserError

Floats = NDArray[np.float64]


def _marked(evidence: ArrayLike, predicted: ArrayLike) -> tuple[Floats, NDArray[np.bool_]]:
    values, chosen = np.asarray(evidence, dtype=float), np.asarray(predicted)
    if values.ndim != 2 or values.shape[1] < 2 or chosen.shape != values.shape[:1]:
        raise UserError(
            "evidence must have shape (n, k), with k at least 2, and predicted shape (n,), "
            f"but they have {values.shape} and {chosen.shape}."
        )
    classes = np.arange(values.shape[1])
    if chosen.dtype.kind not in "iuf" or not np.isin(chosen, classes).all():
        raise UserError(f"predicted must hold class indices from 0 to {classes[-1]}.")
    return values, chosen[:, None] == classes


def support(evidence: ArrayLike, predicted: ArrayLike) -> Floats:
    """S: the evidence for the predicted class.

    >>> support([[1, 0, 3]], predicted=[0])
    array([1.])
    """
    values, is_predicted = _marked(evidence, predicted)
    return values[is_predicted]


def alternative(evidence: ArrayLike, predicted: ArrayLike) -> Floats:
    """A: the strongest evidence for any other class.

    >>> alternative([[1, 0, 3]], predicted=[0])
    array([3.])
    """
    values, is_predicted = _marked(evidence, predicted)
    return np.where(is_predicted, -np.inf, values).max(axis=1)


def risk(evidence: ArrayLike, predicted: ArrayLike) -> Floats:
    """B-CARE's risk, A - S. It is NaN where any of a row's evidence is.

    >>> bcare.risk([[3, 0, 0], [1, 0, 3]], predicted=[0, 0])
    array([-3.,  2.])
    """
    return alternative(evidence, predicted) - support(evidence, predicted)


def rounded(values: ArrayLike) -> Floats:
    """Scores at ten decimals, so that those equal but for floating-point error count as tied."""
    return np.round(np.asarray(values, dtype=float), 10)


def levels(values: ArrayLike, cut_points: Sequence[float]) -> Floats:
    """How many of the rising cut points each value reaches. NaN stays NaN."""
    values = np.asarray(values, dtype=float)
    return np.where(np.isnan(values), np.nan, np.digitize(values, cut_points))


def msp(probabilities: ArrayLike) -> Floats:
    """One minus the maximum softmax probability.

    >>> msp([[0.75, 0.25]])
    array([0.25])
    """
    return 1 - np.asarray(probabilities, dtype=float).max(axis=1)


def entropy(probabilities: ArrayLike) -> Floats:
    """Each row's entropy, in nats.

    >>> entropy([[1.0, 0.0], [0.5, 0.5]]).round(3)
    array([0.   , 0.693])
    """
    # Sorted, so that rows with the same probabilities in another order tie exactly.
    return entr(np.sort(np.asarray(probabilities, dtype=float), axis=1)).sum(axis=1)


def meanings(
    answers: Sequence[str], logprobs: ArrayLike, entails: ArrayLike
) -> tuple[Floats, NDArray[np.bool_]]:
    """Each cluster's log-likelihood, and whether cluster i entails cluster j.

    An answer drawn twice counts once, since its likelihood already says how often it comes up.
    Clusters are joined by chains of two-way entailment, so the samples' order does not matter.
    """
    _, first = np.unique(np.asarray(answers), return_index=True)
    implies = np.asarray(entails, dtype=bool)[np.ix_(first, first)]
    count, cluster = csgraph.connected_components(implies & implies.T, directed=False)
    member = cluster == np.arange(count)[:, None]
    each = np.where(member, np.asarray(logprobs, dtype=float)[first], -np.inf)
    return np.logaddexp.reduce(each, axis=1), member @ implies @ member.T


def semantic_entropy(answers: Sequence[str], logprobs: ArrayLike, entails: ArrayLike) -> float:
    """The entropy of the likelihoods of m samples' meanings, scaled to sum to one.

    `entails` has shape (m, m), and is true at [i, j] if answer i entails answer j.
    """
    likelihoods, _ = meanings(answers, logprobs, entails)
    return float(entropy([softmax(likelihoods)])[0])
