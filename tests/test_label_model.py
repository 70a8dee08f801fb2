"""The label model, against simulations with known truth and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bcare import label_model, paths, scores
from bcare.label_model import LabelModel


def simulate(rows, classifier=1.5, verifier=1.5, classes=3, seed=0):
    """True classes, and a model whose two signals lean toward them by so much."""
    generator = np.random.default_rng(seed)
    truth = generator.integers(classes, size=rows)
    is_true = truth[:, None] == range(classes)
    p, e = (
        softmax(
            x * (x * is_true + generator.normal(size=is_true.shape))
            if x
            else 2 * generator.normal(size=is_true.shape),
            axis=1,
        )
        for x in (classifier, verifier)
    )
    labels = list("ABC")[:classes]
    return truth, LabelModel(p.argmax(axis=1), p, 3 * e, "compact-large", labels=labels)


def test_two_signals_rank_better_than_either():
    truth, model = simulate(3000)
    errors = truth != model.predicted
    alone = scores.msp(model.probabilities), scores.risk(model.evidence, model.predicted)
    assert roc_auc_score(errors, model.wrong()) > max(roc_auc_score(errors, x) for x in alone)


def test_with_many_labels_it_is_scikit_learns_regression():
    truth, model = simulate(4000, classes=2)
    gaps = [np.diff(np.log(x)) for x in (model.probabilities, model.evidence + 0.03)]
    theirs = LogisticRegression(C=1e6).fit(np.hstack(gaps), truth).predict_proba(np.hstack(gaps))
    assert np.abs(model.chances(truth) - theirs).max() < 0.02


def test_decisions_at_the_top_of_the_queue_silence_a_useless_verifier():
    gaps = []
    for seed in range(5):
        truth, model = simulate(1000, verifier=0, seed=seed)
        decided, errors = np.full(1000, -1), truth != model.predicted
        for _ in range(5):
            top = np.argsort(-np.where(decided < 0, model.wrong(decided), 0))[:10]
            decided[top] = truth[top]
        risks = model.wrong(), model.wrong(decided), scores.msp(model.probabilities)
        before, after, own = (roc_auc_score(errors[decided < 0], x[decided < 0]) for x in risks)
        gaps.append([before - own, after - own])
    before, after = np.mean(gaps, axis=0)
    assert before < -0.08 and after > -0.03


def test_the_order_of_the_rows_does_not_matter():
    truth, model = simulate(60)
    targets, decided = np.arange(60) % 4, np.where(np.arange(60) % 3, truth, -1)
    rows = [model.predicted, model.probabilities, model.evidence, targets % 2, targets]
    forward = LabelModel(*rows).chances(decided)
    backward = LabelModel(*(each[::-1] for each in rows)).chances(decided[::-1])
    assert backward[::-1] == pytest.approx(forward, abs=1e-6)


def test_rows_that_lack_a_signal_are_ranked_by_the_rest():
    unknown, sure, unsure = [np.nan] * 3, [0.9, 0.05, 0.05], [0.4, 0.3, 0.3]
    model = LabelModel(
        [0, 0, 0, 0, 0, -1],
        [sure, sure, unsure, unknown, unknown, unknown],
        [[3, 0, 0], unknown, unknown, [3, 0, 0], [0, 3, 0], [3, 0, 0]],
    )
    wrong = model.wrong()
    assert wrong[0] < wrong[1] < wrong[2] and wrong[3] < wrong[4]
    assert wrong[5] == pytest.approx(1)


@pytest.mark.parametrize(
    ("verifier", "target", "language", "expected"),
    [
        ("compact-large", "Should we build it?", "en", label_model.TRUST["compact-large"]),
        ("compact-large", "the tram", "de", label_model.TRUST["compact-large"]),
        ("compact-large", "Shouldn't we build it?", "en", label_model.OUT_OF_DEPTH),
        ("compact-large", "the tram", "sw", label_model.OUT_OF_DEPTH),
        ("compact-large", "the tram", "cy", label_model.OUT_OF_DEPTH),
        ("compact-large, by entailment", "the tram", "en", label_model.OUT_OF_DEPTH),
        ("my-model", "Should we not build it?", "sw", label_model.UNMEASURED),
    ],
)
def test_a_verifier_starts_low_where_it_misreads(verifier, target, language, expected):
    texts = pd.read_csv(paths.DATA / "languages.csv").query("language == @language")["text"]
    weights = LabelModel(np.zeros(9), None, np.ones((9, 3)), verifier, target, texts).fit()
    assert [weights[name] for name in weights if name.startswith("evidence")] == [expected]
