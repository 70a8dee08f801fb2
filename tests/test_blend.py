import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, roc_auc_score

from bcare import blend
from bcare.blend import Blend
from bcare.errors import UserError


def sample(rows):
    generator = np.random.default_rng(rows)
    score, corrector = generator.uniform(-5, 15, rows).round(), generator.random(rows).round(1)
    truth = 0.3 * (score + 5) / 20 + 0.7 * corrector
    return generator.random(rows) < expit(30 * (truth - 0.5)), score, corrector


def test_the_weight_that_made_the_errors_is_found():
    fitted = blend.fit(*sample(1000))
    assert (fitted.low, fitted.high) == (-5, 15)
    assert [fitted.weight, fitted.threshold] == pytest.approx([0.3, 0.5], abs=0.04)


def test_no_weight_has_a_better_auroc():
    errors, score, corrector = sample(80)
    fitted = blend.fit(errors, score, corrector)
    mixes = [w * fitted.scale(score) + (1 - w) * corrector for w in np.arange(21) / 20]
    best = max(roc_auc_score(errors, mixed) for mixed in mixes)
    assert roc_auc_score(errors, fitted(score, corrector)) >= best - 1e-12


def test_a_row_scores_alone_as_it_does_among_others():
    errors, score, corrector = sample(50)
    fitted = blend.fit(errors, score, corrector)
    assert list(map(fitted, score, corrector)) == list(fitted(score, corrector))
    assert fitted == blend.fit(errors[::-1], score[::-1], corrector[::-1])
    assert fitted(1e9, 1.0) == pytest.approx(1)
    assert fitted(-1e9, 0.0) == 0


def test_a_failed_call_is_riskiest_and_spoils_no_range():
    fitted = blend.fit([0, 1, 1], [1, 3, np.inf], [0.1, 0.9, 0.0])
    assert (fitted.low, fitted.high) == (1, 3)
    assert Blend(1, 3, weight=0)(np.inf, 0.0) == 1


def test_rows_that_say_nothing_keep_the_score():
    assert blend.fit([0, 0], [1, 2], [0.3, 0.1]).weight == 1
    constant = blend.fit([0, 1], [2, 2], [0.1, 0.3])
    assert (constant([2, 2], [0.1, 0.3]) >= constant.threshold).tolist() == [False, True]


def test_format_1():
    text = (Path(__file__).parent / "formats" / "1" / "blend.json").read_text()
    assert Blend.from_json(text)(0, 0.2) == pytest.approx(0.25 * 0.5 + 0.75 * 0.2)
    assert Blend.from_json(text).to_json() == text
    with pytest.raises(UserError, match="newer"):
        Blend.from_json(text.replace('"format": 1', '"format": 2'))
    no_threshold = json.dumps(json.loads(text) | {"threshold": np.nan})
    for broken in ["", "[]", "{}", no_threshold, *(text.replace("0.25", x) for x in ("7", "NaN"))]:
        with pytest.raises(UserError, match="not a saved blend"):
            Blend.from_json(broken)


@pytest.mark.parametrize("row", [(np.nan, 0.5), (1, np.nan), (1, 2), ([1, 2], [0.5])])
def test_bad_rows_are_refused(row):
    with pytest.raises(UserError):
        Blend(0, 1)(*row)


def probabilities(seed, rows=300):
    generator = np.random.default_rng(seed)
    probability = generator.beta(2, 3, rows).round(2) * 0.999
    return generator.random(rows) < probability**0.7, probability


def test_ece_agrees_with_scikit_learn():
    errors, probability = probabilities(0)
    rates, means = calibration_curve(errors, probability, n_bins=10)
    _, sizes = np.unique(np.ceil(probability * 10).clip(1), return_counts=True)
    expected = np.average(np.abs(rates - means), weights=sizes)
    assert blend.ece(errors, probability) == pytest.approx(expected)
    assert blend.ece([1, 0, 0, 0], [0.95] * 4) == pytest.approx(0.70)  # empty bins do not count


def test_a_weight_counts_as_that_many_copies():
    errors, probability = probabilities(0)
    counts = np.random.default_rng(0).poisson(1, len(errors))
    expected = blend.ece(np.repeat(errors, counts), np.repeat(probability, counts))
    assert blend.ece(errors, probability, counts[:, None]) == pytest.approx([expected])


@pytest.mark.parametrize("value", [1.5, -0.1, np.nan, np.inf])
def test_what_is_no_probability_is_refused(value):
    with pytest.raises(UserError):
        blend.ece([0, 1], [0.5, value])


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_has_a_better_f1(seed):
    errors, score = probabilities(seed, 30)
    best = max(f1_score(errors, score >= each) for each in set(score))
    assert f1_score(errors, score >= blend.f1_threshold(errors, score)) == pytest.approx(best)
