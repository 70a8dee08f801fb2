"""Intervals after a review keep their coverage, whatever the reviewer leaves out."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_hypergeom

from bcare import audit, estimates

REPEATS, ROWS, RISKIEST, AUDITED = 1000, 400, 60, 60
GENERATOR = np.random.default_rng(0)
CHANCES = audit.assumed_probabilities(ROWS, 0.35, 0.85)
WRONG = GENERATOR.random(ROWS) < CHANCES
IS_BELOW = np.arange(ROWS) >= RISKIEST

# Given the items: which rows get a label, and which "unsure".
REVIEWERS = {
    "finishes": lambda item: (item > 0, False),
    "stops early": lambda item: ((item > 0) & (item <= 70), False),
    "skips the errors": lambda item: ((item > 0) & ~WRONG, False),
    "skips the right rows": lambda item: ((item > 0) & WRONG, False),
    "is unsure of the errors": lambda item: ((item > 0) & ~WRONG, (item > 0) & WRONG),
    "skips the errors and stops": lambda item: ((item > 0) & (item <= 70) & ~WRONG, False),
    "does only the riskiest": lambda item: (~IS_BELOW, False),
    "hunts errors outside": lambda item: ((item > 0) | (WRONG & (np.arange(ROWS) < 200)), False),
    "confirms rows outside": lambda item: ((item > 0) | ~WRONG, False),
}


@pytest.fixture(scope="module")
def queues():
    return [audit.draw(ROWS, RISKIEST, AUDITED, seed)["item"].to_numpy() for seed in range(REPEATS)]


def reviewed(queues, reviewer, hit=WRONG, within=True, guess=None):
    """A line of totals for each review, taken as the groups of one large file."""
    reached, answered = [], []
    for item in queues:
        labelled, unsure = reviewer(item)
        reached.append(estimates.reached(item, labelled | unsure))
        answered.append(labelled)
    count = len(queues)
    sample = estimates.Sample(np.tile(IS_BELOW, count), np.ravel(reached), np.ravel(answered))
    groups = np.where(within, np.arange(count)[:, None].repeat(ROWS, axis=1), count).ravel()
    guess = None if guess is None else np.tile(guess, count)
    return estimates.totals(sample, np.tile(hit, count), groups, 0.025, guess).head(count)


@pytest.mark.slow
@pytest.mark.parametrize("name", REVIEWERS)
@pytest.mark.parametrize("within", [np.ones(ROWS, bool), np.arange(ROWS) % 5 == 0])
def test_each_limit_holds_for_any_reviewer(queues, name, within):
    found, truth = reviewed(queues, REVIEWERS[name], within=within), WRONG[within].sum()
    assert (found["low"] > truth).mean() <= 0.035
    assert (found["high"] < truth).mean() <= 0.035
    assert (found["found"] <= found["low"]).all()
    assert (found["low"] <= found["high"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finishes", "stops early"])
def test_an_honest_review_is_unbiased_and_beats_the_worst_case(queues, name):
    found = reviewed(queues, REVIEWERS[name])
    assert found["estimate"].mean() == pytest.approx(WRONG.sum(), rel=0.02)
    assert (found["high"] - found["low"]).mean() < 0.5 * (ROWS - RISKIEST - AUDITED)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5, 0.7, 0.9])
def test_errors_skipped_at_the_end_are_not_taken_for_a_stop(rate):
    """Every pattern of errors in a queue of 10, weighted by its chance."""
    wrong, item = np.array(list(product([False, True], repeat=10))), np.arange(1, 11)
    seen = np.array([estimates.reached(item, ~each) for each in wrong])
    high = audit.at_most((seen & wrong).sum(axis=1), seen.sum(axis=1), 10**6, 0.05)
    chance = np.where(wrong, rate, 1 - rate).prod(axis=1)
    assert chance[high < rate * 10**6].sum() <= 0.05


def test_an_audit_that_is_proved_wrong_is_set_aside():
    reached, answered = np.arange(100) < 30, np.arange(100) < 70
    sample = estimates.Sample(np.ones(100, bool), reached, answered)
    (line,) = estimates.totals(sample, ~reached, np.zeros(100, int), 0.025).itertuples()
    assert (line.found, line.low, line.high) == (40, 40, 70)
    assert np.isnan(line.estimate)


@pytest.mark.parametrize("size", [10, 40, 100, 250])
@pytest.mark.parametrize("rate", [0.1, 0.4])
def test_a_range_cut_to_the_files_covers_when_one_group_holds_every_hit(size, rate):
    """The worst case for the cut, summed exactly over what an audit of 40 in 400 can find."""
    hits = round(rate * size)
    law = multivariate_hypergeom([hits, size - hits, 400 - size], 40)
    draws = np.array([(a, b, 40 - a - b) for a in range(41) for b in range(41 - a)])
    draws = draws[law.pmf(draws) > 1e-6]
    found, sampled = draws[:, 0], draws[:, :2].sum(axis=1)

    def counted(sampled, rows):
        low, high = (end(found, sampled, rows, 0.025) for end in (audit.at_least, audit.at_most))
        return pd.DataFrame({"found": found, "unknown": rows - sampled, "low": low, "high": high})

    own, whole = counted(sampled, size).assign(estimate=np.nan), counted(40, 400)
    cut = estimates.within(own, whole)
    assert law.pmf(draws)[(cut["low"] > hits) | (cut["high"] < hits)].sum() <= 0.05
    assert (cut["high"] <= whole["high"])[own["low"] <= whole["high"]].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finishes", "stops early", "skips the errors"])
def test_prediction_powered_intervals_cover(queues, name):
    pytest.importorskip("ppi_py")
    found = reviewed(queues[:400], REVIEWERS[name], guess=CHANCES)
    assert ((found["low"] <= WRONG.sum()) & (WRONG.sum() <= found["high"])).mean() >= 0.93
    if name == "finishes":
        exact = reviewed(queues[:400], REVIEWERS[name])
        assert (found["method"] == "ppi").mean() > 0.9
        assert (found["high"] - found["low"]).mean() < (exact["high"] - exact["low"]).mean()


@pytest.mark.parametrize(
    ("rows", "hits", "others"), [(39, 15, 500), (100, 4, 500), (100, 96, 500), (100, 50, 99)]
)
def test_small_clean_or_nearly_whole_audits_are_not_prediction_powered(rows, hits, others):
    guess = np.random.default_rng(0).random(rows + others)
    assert estimates.powered(np.arange(rows) < hits, guess[:rows], guess[rows:], 0.025) is None
