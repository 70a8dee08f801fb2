import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration, calibration_curve
from sklearn.metrics import f1_score

from bcare import calibration
from bcare.errors import UserError


def sample(seed, rows=300):
    generator = np.random.default_rng(seed)
    probability = generator.beta(2, 3, rows).round(2) * 0.999
    return generator.random(rows) < probability**0.7, probability


def test_empty_bins_do_not_count():
    assert calibration.ece([1, 0, 0, 0], [0.95] * 4) == pytest.approx(0.70)
    assert calibration.ece([0, 1], [0, 1]) == 0
    assert np.isnan(calibration.ece([], []))


@pytest.mark.parametrize("bins", [1, 7, 10])
def test_bins_agree_with_scikit_learn(bins):
    errors, probability = sample(bins)
    rates, means = calibration_curve(errors, probability, n_bins=bins)
    table = calibration.reliability(errors, probability, bins)
    assert np.allclose(table[["error rate", "probability"]].T, [rates, means])
    expected = np.average(np.abs(rates - means), weights=table["n"])
    assert calibration.ece(errors, probability, bins) == pytest.approx(expected)


def test_a_weight_counts_as_that_many_copies():
    errors, probability = sample(0)
    counts = np.random.default_rng(0).poisson(1, len(errors))
    wrong, copies = np.repeat(errors, counts), np.repeat(probability, counts)
    found = calibration.weighted_ece(errors, probability, counts[:, None])
    assert found == pytest.approx([calibration.ece(wrong, copies)])
    found = calibration.weighted_f1(errors, probability > 0.4, counts[:, None])
    assert found == pytest.approx([f1_score(wrong, copies > 0.4)])


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_has_a_better_f1(seed):
    errors, score = sample(seed, 30)
    best = max(f1_score(errors, score >= each) for each in set(score))
    threshold = calibration.f1_threshold(errors, score)
    assert calibration.f1(errors, score >= threshold) == pytest.approx(best)


def test_platt_agrees_with_scikit_learn():
    errors, score = sample(0)
    slope, intercept = _sigmoid_calibration(score, errors)
    fitted = calibration.platt([*errors, False], [*score, np.inf])
    assert fitted(score) == pytest.approx(expit(-slope * score - intercept), abs=1e-4)
    assert fitted(np.inf) == 1


@pytest.mark.parametrize(
    ("errors", "score"), [([0, 0], [1, 2]), ([0, 1], [1, 2]), ([0, 1], [3, 3])]
)
def test_platt_stays_inside_0_and_1_on_degenerate_rows(errors, score):
    found = calibration.platt(errors, score)(score)
    assert ((found > 0.2) & (found < 0.8)).all()


@pytest.mark.parametrize("value", [1.5, -0.1, np.nan, np.inf])
def test_what_is_no_probability_is_refused(value):
    with pytest.raises(UserError):
        calibration.ece([0, 1], [0.5, value])
