"""Saved error models: they keep their meaning, and refuse what they were not fitted for."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from bcare import UserError, error_model, paths
from bcare.label_model import LabelModel
from test_label_model import simulate

FORMATS = paths.HOME / "tests" / "formats"
SAVED = (FORMATS / "1" / "error_model.json").read_text(encoding="utf-8")
ROW = LabelModel([0], [[0.75, 0.25, 0]], [[3, 1, 0]])


def test_what_was_learnt_serves_the_next_file():
    truth, model = simulate(400, verifier=0)
    saved = error_model.load(error_model.learn(model, truth).dumps())
    assert (saved.rows, saved.errors) == (400, np.sum(truth != model.predicted))
    assert saved.wrong(model) == pytest.approx(model.wrong(truth))
    truth, other = simulate(2000, verifier=0, seed=1)
    errors = truth != other.predicted
    assert np.mean((saved.wrong(other) - errors) ** 2) < np.mean((other.wrong() - errors) ** 2)


def test_a_model_fitted_without_probabilities_ignores_them():
    truth, model = simulate(40)
    without = replace(model, probabilities=None)
    saved = error_model.learn(without, truth)
    assert np.array_equal(saved.wrong(model), saved.wrong(without))


def test_format_1_keeps_its_meaning():
    """Every weight in the sample is 0.1, so the log-odds is a tenth of the features' sum."""
    terms = [1, -2.25, 1.5, -0.5, 1, 1.5, -0.5, -1.5, -0.25, np.log(0.75), 1.25, -0.25, -1]
    assert error_model.load(SAVED).wrong(ROW) == pytest.approx([expit(sum(terms) / 10)])


def test_format_2_keeps_its_meaning():
    """The sample's weights are 1 for the two signals, and 0.5 for the class FAVOR."""
    saved = error_model.load((FORMATS / "2" / "error_model.json").read_text(encoding="utf-8"))
    signals = np.log([[0.75, 0.25, 1e-6], [3.03, 1.03, 0.03]])
    odds = np.exp((signals / signals.std(axis=1, keepdims=True)).sum(axis=0) + [0.5, 0, 0])
    assert saved.wrong(ROW) == pytest.approx([1 - odds[0] / odds.sum()])


def changed(**fields):
    return json.dumps(json.loads(SAVED) | fields)


def test_a_newer_format_is_refused():
    with pytest.raises(UserError, match="newer bcare"):
        error_model.load(changed(format=3, weights=None))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        SAVED[:80],
        (FORMATS / "1" / "blend.json").read_text(encoding="utf-8"),
        changed(labels=["A", "B", "C"]),
        changed(labels=[]),
        changed(weights={}),
        changed(weights=[1]),
        changed(verifiers=7),
        SAVED.replace("0.1", "NaN", 1),
        SAVED.replace("0.1", '"0.1"', 1),
    ],
    ids=range(11),
)
def test_other_files_are_refused(text):
    with pytest.raises(UserError, match="not an error model"):
        error_model.load(text)


def test_rows_that_do_not_fit_the_model_are_refused():
    saved = replace(error_model.load(SAVED), verifiers=("compact",), scale="ordinal")
    with pytest.raises(UserError, match="needs the classifier's probabilities"):
        saved.wrong(replace(ROW, probabilities=None))
    with pytest.raises(UserError, match="FAVOR, AGAINST, NONE, not A, B, C"):
        saved.wrong(replace(ROW, labels="ABC"))
    with pytest.raises(UserError, match="verifier compact, not other"):
        saved.check(["other", ""], "ordinal")
    with pytest.raises(UserError, match="--scale ordinal, not continuous"):
        saved.check(["compact"], error_model.scale_of([[0.5, np.nan]]))
