"""The learnt error probability, against scikit-learn and against a known truth."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from bcare import UserError, error_model, metrics, priorities

LABELS = ("FAVOR", "AGAINST", "NONE")
SAVED = (Path(__file__).parent / "formats/1/error_model.json").read_text(encoding="utf-8")


def simulate(rows, seed=0):
    """Error flags, the model's arguments, and each row's true chance of being wrong."""
    generator = np.random.default_rng(seed)
    evidence = generator.integers(4, size=(rows, 3)).astype(float)
    probabilities = generator.dirichlet(np.ones(3), rows)
    predicted = probabilities.argmax(axis=1)
    truth = expit(1 - 1.2 * evidence[np.arange(rows), predicted] + 1.5 * (predicted == 2))
    return generator.random(rows) < truth, (evidence, predicted, probabilities), truth


def test_a_prior_centred_on_zero_is_scikit_learns_ridge(monkeypatch):
    errors, rows, _ = simulate(200)
    columns = error_model.features(*rows, LABELS)
    _, spread = error_model.prior(list(columns))
    monkeypatch.setattr(error_model, "prior", lambda names: (0 * spread, spread))
    design = np.column_stack(list(columns.values())) * spread
    ridge = LogisticRegression(fit_intercept=False, tol=1e-10).fit(design, errors)
    model = error_model.fit(errors, *rows, labels=LABELS)
    assert model(*rows) == pytest.approx(ridge.predict_proba(design)[:, 1], abs=1e-5)


def test_more_labels_come_closer_to_the_truth():
    _, new, truth = simulate(2000, seed=1)
    gaps = []
    for size in (0, 100, 5000):
        errors, rows, _ = simulate(size)
        gaps.append(np.abs(error_model.fit(errors, *rows, labels=LABELS)(*new) - truth).mean())
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 0.02


def test_with_no_labels_it_ranks_as_the_default_ranker():
    errors, rows, _ = simulate(0)
    _, new, _ = simulate(100)
    model = error_model.fit(errors, *rows, labels=LABELS)
    assert np.array_equal(np.argsort(model(*new)), np.argsort(priorities.priority(*new)))


@pytest.mark.parametrize("size", [1, 25])
@pytest.mark.parametrize("wrong", [False, True])
def test_a_sample_of_one_class_moves_the_level_and_keeps_a_ranking(size, wrong):
    _, rows, _ = simulate(size)
    errors, new, _ = simulate(2000, seed=1)
    chance = error_model.fit([wrong] * size, *rows, labels=LABELS)(*new)
    before = error_model.fit([], *simulate(0)[1], labels=LABELS)(*new)
    assert ((chance > 0) & (chance < 1)).all()
    assert (chance.mean() > before.mean()) == wrong
    assert metrics.auroc(errors, chance) > 0.65


def test_it_learns_from_a_base_model_that_is_always_sure():
    generator = np.random.default_rng(0)
    digits = generator.uniform(2, 6, 600)
    errors = generator.random(600) < expit(2 * (4 - digits))
    rows = np.ones((600, 2)), np.zeros(600, int), np.column_stack([1 - 0.1**digits, 0.1**digits])
    chance = error_model.fit(errors, *rows, labels=LABELS[:2])(*rows)
    assert np.abs(chance - expit(2 * (4 - digits))).mean() < 0.06


def test_a_saved_model_scores_single_rows_as_it_scored_them_together():
    errors, rows, _ = simulate(25)
    rows[2][:3] = [[1, 0, 0], [0, 0, 1], [np.nan] * 3]
    model = error_model.fit(errors, *rows, labels=LABELS)
    loaded = error_model.load(model.dumps())
    assert loaded == model
    assert [loaded([e], [y], [p])[0] for e, y, p in zip(*rows, strict=True)] == list(model(*rows))


def test_classes_may_come_in_another_order():
    errors, (evidence, predicted, probabilities), _ = simulate(50)
    model = error_model.fit(errors, evidence, predicted, probabilities, labels=LABELS)
    turned = model(evidence[:, ::-1], 2 - predicted, probabilities[:, ::-1], LABELS[::-1])
    assert np.array_equal(turned, model(evidence, predicted, probabilities))


def test_rows_with_no_evidence_teach_nothing_and_score_nan():
    errors, rows, _ = simulate(40)
    rows[0][0, 1] = np.nan
    model = error_model.fit(errors, *rows, labels=LABELS)
    assert model == error_model.fit(errors[1:], *(each[1:] for each in rows), labels=LABELS)
    assert np.flatnonzero(np.isnan(model(*rows))).tolist() == [0]


def test_a_model_fitted_without_probabilities_ignores_them():
    errors, rows, _ = simulate(40)
    model = error_model.load(error_model.fit(errors, *rows[:2], labels=LABELS).dumps())
    assert np.array_equal(model(*rows), model(*rows[:2]))


def test_format_1_keeps_its_meaning():
    """Every weight in the sample is 0.1, so the log-odds is a tenth of the features' sum."""
    model = error_model.load(SAVED)
    terms = [1, -2.25, 1.5, -0.5, 1, 1.5, -0.5, -1.5, -0.25, np.log(0.75), 1.25, -0.25, -1]
    assert model.labels == LABELS
    assert model([[3, 1, 0]], [0], [[0.75, 0.25, 0]]) == pytest.approx([expit(sum(terms) / 10)])


def changed(**fields):
    return json.dumps(json.loads(SAVED) | fields)


def test_a_newer_format_is_refused():
    with pytest.raises(UserError, match="newer bcare"):
        error_model.load(changed(format=2, weights=None))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        SAVED[:80],
        changed(kind="other", format=9),
        changed(labels=["A", "B", "C"]),
        changed(labels=[]),
        changed(weights={"intercept": 1}),
        SAVED.replace("0.1", "NaN", 1),
        SAVED.replace("0.1", '"0.1"', 1),
    ],
    ids=range(9),
)
def test_other_files_are_refused(text):
    with pytest.raises(UserError, match="not an error model"):
        error_model.load(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[3, 0, 0]], [0]), "fitted with the base model's probabilities"),
        (([[3, 0]], [0], [[1, 0]], LABELS[:2]), "FAVOR, AGAINST, NONE, not FAVOR, AGAINST"),
        (([[3, 0]], [0], [[1, 0]]), "2 classes"),
        (([[30, 0, 0]], [0], [[1, 0, 0]]), "between 0 and 3"),
    ],
)
def test_rows_that_do_not_fit_the_model_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        error_model.load(SAVED)(*arguments)
