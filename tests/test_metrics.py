"""Scores and metrics against scikit-learn, SciPy and brute force."""

import itertools

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import average_precision_score, roc_auc_score

import bcare
from bcare import UserError, metrics, scores

ALL = [metrics.auroc, metrics.auprc, metrics.eaurc, metrics.error_capture]


def tied_sample(seed, rows):
    generator = np.random.default_rng(seed)
    errors = np.append(generator.random(rows - 2) < 0.4, [True, False])
    return errors, generator.integers(-2, 2, rows) + errors * generator.integers(0, 2, rows)


@pytest.mark.parametrize("seed", range(10))
def test_auroc_and_auprc_equal_scikit_learn(seed):
    errors, risk = tied_sample(seed, 200)
    for each in (risk, risk + np.random.default_rng(seed).random(200)):
        assert metrics.auroc(errors, each) == pytest.approx(roc_auc_score(errors, each))
        assert metrics.auprc(errors, each) == pytest.approx(average_precision_score(errors, each))


@pytest.mark.parametrize("seed", range(5))
def test_aurc_and_capture_equal_their_mean_over_every_way_to_break_ties(seed):
    errors, risk = tied_sample(seed, 6)
    queues = np.array(
        [errors[np.lexsort([order, risk])] for order in itertools.permutations(range(6))]
    )
    areas = (queues.cumsum(axis=1) / np.arange(1, 7)).mean(axis=1)
    best = (np.sort(errors).cumsum() / np.arange(1, 7)).mean()
    assert metrics.risk_coverage_curve(errors, risk).mean() == pytest.approx(areas.mean())
    assert metrics.eaurc(errors, risk) == pytest.approx(areas.mean() - best)
    for k in range(1, 7):
        expected = queues[:, -k:].sum(axis=1).mean() / errors.sum()
        assert metrics.error_capture(errors, risk, k / 6) == pytest.approx(expected)


@pytest.mark.parametrize("errors", [[1, 1, 0, 0], [0, 0, 1, 1]])
def test_row_order_does_not_decide_ties(errors):
    found = [metric(errors, [0] * 4) for metric in ALL[:3]]
    assert found == pytest.approx([0.5, 0.5, 0.2917], abs=1e-4)
    assert metrics.risk_coverage_curve(errors, [0] * 4).tolist() == [0.5] * 4
    assert metrics.error_capture(errors, [0] * 4, 0.5) == 0.5


@pytest.mark.parametrize("metric", ALL)
def test_shuffling_changes_nothing(metric):
    errors, risk = tied_sample(0, 300)
    order = np.random.default_rng(1).permutation(300)
    assert metric(errors[order], risk[order]) == metric(errors, risk)


@pytest.mark.parametrize("metric", ALL)
@pytest.mark.parametrize("rows", [0, 3])
def test_no_errors_is_undefined(metric, rows):
    assert np.isnan(metric(np.zeros(rows, bool), np.arange(rows)))


@pytest.mark.parametrize("metric", ALL)
def test_a_missing_risk_is_refused_by_name(metric):
    with pytest.raises(UserError, match="risk is NaN in 1 row.*position 1"):
        metric([1, 0, 0], [1, np.nan, 0])


def test_an_infinite_risk_ranks_first():
    assert metrics.auroc([1, 0, 0], [np.inf, 3, -3]) == 1


def test_a_tiny_budget_buys_one_row_and_the_ceiling_is_budget_over_error_rate():
    errors = np.arange(100) < 40
    assert metrics.error_capture(errors, -np.arange(100), 0.001) == 1 / 40
    assert metrics.capture_ceiling(errors, 0.2) == 0.5
    assert metrics.capture_ceiling(errors, 0.9) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.error_capture([1, 0], [1, 0], 20), "such as 0.2"),
        (lambda: metrics.auroc([1, 0], [1]), "shape"),
        (lambda: metrics.auroc([2, 0], [1, 0]), "only 0 and 1"),
        (lambda: bcare.risk([[1, 0, 3]], [3]), "from 0 to 2"),
        (lambda: bcare.risk([[1, 0, 3]], [-1]), "from 0 to 2"),
        (lambda: bcare.risk([[1, 0, 3]], ["FAVOR"]), "class indices"),
        (lambda: bcare.risk([1, 0, 3], [0]), "shape"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_risk_on_every_profile():
    profiles = np.array(list(itertools.product(range(4), repeat=3)), dtype=np.uint8)
    for predicted in range(3):
        expected = [int(np.delete(p, predicted).max()) - int(p[predicted]) for p in profiles]
        assert bcare.risk(profiles, [predicted] * 64).tolist() == expected


def test_missing_evidence_gives_no_risk_and_no_level():
    assert np.isnan(bcare.risk([[np.nan, 0, 0], [3, np.nan, 0]], [0, 0])).all()
    np.testing.assert_equal(
        scores.levels([0.1, 0.5, 1, np.nan], (0.25, 0.5, 0.75)), [0, 2, 3, np.nan]
    )


def test_confidence_scores():
    p = np.array([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [1, 0, 0]])
    np.testing.assert_allclose(scores.entropy(p), entropy(p, axis=1))
    np.testing.assert_allclose(scores.msp(p), [0.3, 0.3, 0])
