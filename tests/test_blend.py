from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bcare import blend
from bcare.blend import Blend
from bcare.errors import UserError


def sample(rows):
    generator = np.random.default_rng(rows)
    score, corrector = generator.uniform(-5, 15, rows).round(), generator.random(rows).round(1)
    truth = 0.3 * (score + 5) / 20 + 0.7 * corrector
    return generator.random(rows) < expit(30 * (truth - 0.5)), score, corrector


def test_the_weight_that_made_the_errors_is_found():
    fitted = blend.fit(*sample(2000))
    assert (fitted.low, fitted.high) == (-5, 15)
    assert [fitted.weight, fitted.threshold] == pytest.approx([0.3, 0.5], abs=0.04)


def test_aurocs_agree_with_scikit_learn():
    errors, score, corrector = sample(80)
    scaling = blend.unblended(score)
    mixes = [w * scaling.scale(score) + (1 - w) * corrector for w in blend.WEIGHTS[::100]]
    expected = [roc_auc_score(errors, mixed) for mixed in mixes]
    assert blend.aurocs(scaling, errors, score, corrector)[::100] == pytest.approx(expected)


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
    assert constant.flags([2, 2], [0.1, 0.3]).tolist() == [False, True]


def test_format_1():
    text = (Path(__file__).parent / "formats" / "1" / "blend.json").read_text()
    assert Blend.from_json(text)(0, 0.2) == pytest.approx(0.25 * 0.5 + 0.75 * 0.2)
    assert Blend.from_json(text).to_json() == text
    with pytest.raises(UserError, match="newer"):
        Blend.from_json(text.replace('"format": 1', '"format": 2'))
    for broken in ["", "[]", "{}", text.replace("0.25", "7"), text.replace("0.25", "NaN")]:
        with pytest.raises(UserError, match="not a saved blend"):
            Blend.from_json(broken)


@pytest.mark.parametrize("row", [(np.nan, 0.5), (1, np.nan), (1, 2), ([1, 2], [0.5])])
def test_bad_rows_are_refused(row):
    with pytest.raises(UserError):
        Blend(0, 1)(*row)
