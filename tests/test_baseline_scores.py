"""The semantic entropies against worked cases, SciPy and brute force."""

import itertools

import numpy as np
import pytest
from scipy.stats import entropy

from bcare import scores
from bcare.experiment import cells
from bcare.experiment.study import Study
from bcare.scores import support


@pytest.fixture(scope="module")
def evidential():
    study = Study(["classroom"], 1)
    chapter = cells.run("05_baselines", study=study, models=["tfidf"], panel_size=0)
    return chapter.evidential_entropy


def test_repeated_samples_are_not_counted_twice(evidential):
    answers = np.array(["FAVOR"] * 4 + ["AGAINST"])
    sampled = (answers, np.log([0.9] * 4 + [0.1]), answers[:, None] == answers)
    for score in (scores.semantic_entropy, evidential):
        assert score(*sampled) == pytest.approx(0.3251, abs=5e-5)


def test_only_two_way_entailment_joins_answers():
    answers, logprobs = ["a", "b", "c"], np.log([0.4, 0.2, 0.1])
    entails = [[1, 1, 0], [1, 1, 0], [1, 0, 1]]
    assert scores.semantic_entropy(answers, logprobs, entails) == pytest.approx(entropy([6, 1]))


def test_a_vague_answer_shares_its_mass_with_all_that_entail_it(evidential):
    answers, logprobs = ["poodle", "dog", "animal"], np.log([0.1, 0.2, 0.3])
    chain = [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    pignistic = np.array([0.1 + 0.2 / 2 + 0.3 / 3, 0.2 / 2 + 0.3 / 3, 0.3 / 3, 0]) + 0.4 / 4
    found = evidential(answers, logprobs, chain)
    assert found == pytest.approx(entropy(pignistic))


def test_very_unlikely_answers_still_have_entropies(evidential):
    sampled = (["a", "b"], [-2000, -2000], np.eye(2))
    found = [scores.semantic_entropy(*sampled), evidential(*sampled)]
    assert found == pytest.approx(np.log([2, 3]))


def test_the_order_of_the_samples_does_not_matter(evidential):
    answers, logprobs = np.array(list("abcd")), np.log([0.3, 0.2, 0.1, 0.05])
    entails = np.array([[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]])
    orders = list(map(list, itertools.permutations(range(4))))
    for score in (scores.semantic_entropy, evidential):
        found = [score(answers[i], logprobs[i], entails[np.ix_(i, i)]) for i in orders]
        assert np.ptp(found) < 1e-12


@pytest.mark.slow
def test_cleanlabs_score_is_the_labels_probability_as_the_book_computes_it():
    from cleanlab.rank import get_label_quality_scores

    generator = np.random.default_rng(0)
    p, labels = generator.dirichlet(np.ones(3), 50), generator.integers(3, size=50)
    assert np.allclose(get_label_quality_scores(labels, p), support(p, labels))
