"""The rankers that need no labels, against rules worked out one row at a time."""

import numpy as np
import pytest
from scipy.stats import entropy

import bcare
from bcare import UserError, priorities


def example(classes, ordinal, rows=60):
    generator = np.random.default_rng(classes)
    evidence = generator.uniform(0, 3, (rows, classes))
    probabilities = generator.dirichlet(np.ones(classes), rows)
    probabilities[:classes] = np.eye(classes)
    predicted = generator.integers(classes, size=rows)
    return evidence.round() if ordinal else evidence, predicted, probabilities


@pytest.mark.parametrize("ordinal", [True, False])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_each_ranker_follows_its_definition(classes, ordinal):
    evidence, predicted, probabilities = rows = example(classes, ordinal)
    expected = [
        np.delete(e, y).max() - e[y] + 3 * (1 - p[y]) for e, y, p in zip(*rows, strict=True)
    ]
    assert priorities.priority(*rows) == pytest.approx(expected)
    assert priorities.priority(*rows, "entropy") == pytest.approx(entropy(probabilities, axis=1))
    assert np.array_equal(priorities.priority(*rows, "bcare"), bcare.risk(evidence, predicted))


@pytest.mark.parametrize("ranker", priorities.NAMES)
def test_a_score_depends_on_its_row_alone(ranker):
    rows = example(3, ordinal=False)
    singly = [priorities.priority([e], [y], [p], ranker)[0] for e, y, p in zip(*rows, strict=True)]
    assert priorities.priority(*rows, ranker).tolist() == singly


@pytest.mark.parametrize("ranker", priorities.NAMES)
def test_missing_evidence_gives_nan_in_that_row_only(ranker):
    evidence = [[3, 0, np.nan], [np.nan, 0, 0], [3, 0, 0]]
    found = priorities.priority(evidence, [0, 0, 0], [[1, 0, 0]] * 3, ranker)
    assert np.isnan(found).tolist() == [True, True, False]


@pytest.mark.parametrize("ranker", priorities.NAMES)
def test_no_rows_give_no_scores(ranker):
    nothing = np.zeros((0, 3))
    assert priorities.priority(nothing, np.zeros(0, int), nothing, ranker).shape == (0,)


def test_with_no_probabilities_the_default_is_the_risk():
    evidence, predicted, _ = example(3, ordinal=True)
    assert np.array_equal(priorities.priority(evidence, predicted), bcare.risk(evidence, predicted))


def test_a_row_with_no_probabilities_counts_as_a_guess_and_not_as_certain():
    found = priorities.priority([[3, 0]] * 3, [0] * 3, [[np.nan] * 2, [0.5, 0.5], [1, 0]])
    assert found.tolist() == [-1.5, -1.5, -3]


@pytest.mark.parametrize(
    ("probabilities", "ranker", "message"),
    [
        (None, "entropy", "needs the base model's probabilities"),
        (None, "entropie", "choose from combined, bcare, entropy"),
        ([[0.2, 0.3, 0.5]], "combined", "shape"),
        ([[2.5, -1.0]], "combined", "between 0 and 1"),
    ],
)
def test_mistakes_are_named(probabilities, ranker, message):
    with pytest.raises(UserError, match=message):
        priorities.priority([[3, 0]], [0], probabilities, ranker)
