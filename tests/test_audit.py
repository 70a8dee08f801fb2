"""The audit's draw, its exact limits and its plan, against enumeration and known truth."""

from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from bcare import audit
from bcare.errors import UserError


def chance_of_at_most(hits, sampled, rows, total):
    ways = sum(comb(total, k) * comb(rows - total, sampled - k) for k in range(hits + 1))
    return Fraction(ways, comb(rows, sampled))


@pytest.mark.parametrize("rows", [0, 1, 7, 20])
@pytest.mark.parametrize("tail", [Fraction(1, 40), Fraction(1, 20)])
def test_limits_equal_those_from_exact_fractions(rows, tail):
    cases = [(k, n) for n in range(rows + 1) for k in range(n + 1)]
    hits, sampled = np.array(cases).T
    totals = range(rows + 1)
    high = [max(t for t in totals if chance_of_at_most(k, n, rows, t) > tail) for k, n in cases]
    low = [
        min(t for t in totals if 1 - chance_of_at_most(k - 1, n, rows, t) > tail) for k, n in cases
    ]
    assert audit.at_most(hits, sampled, rows, float(tail)).tolist() == high
    assert audit.at_least(hits, sampled, rows, float(tail)).tolist() == low


def test_each_limit_holds_over_every_possible_sample():
    samples = np.array(list(combinations(range(14), 6)))
    for total in range(15):
        hits = (samples < total).sum(axis=1)
        assert np.mean(audit.at_most(hits, 6, 14, 0.05) < total) <= 0.05
        assert np.mean(audit.at_least(hits, 6, 14, 0.05) > total) <= 0.05


def test_limits_in_a_huge_file_are_clopper_pearsons():
    expected = binomtest(12, 200).proportion_ci(method="exact")
    found = [limit(12, 200, 10**7, 0.025) / 10**7 for limit in (audit.at_least, audit.at_most)]
    assert found == pytest.approx(expected, abs=1e-5)


def test_clean_audits_needed_in_a_huge_file():
    assert [audit.rows_needed(bound, 10**7) for bound in (0.1, 0.05, 0.01)] == [29, 59, 299]


@pytest.mark.parametrize(("errors", "audited"), [(0, 0), (0, 10), (2, 30), (0, 90), (20, 50)])
def test_rows_needed_is_the_least_that_certifies(errors, audited):
    sizes = np.arange(audited, 201)
    enough = sizes[audit.at_most(errors, sizes, 200, 0.05) <= 20]
    assert audit.rows_needed(0.1, 200, errors, audited) == enough[0] - audited


def test_rows_needed_at_a_rate():
    more = audit.rows_needed(0.1, 5000, 2, 40, rate=0.05)
    assert more > audit.rows_needed(0.1, 5000, 2, 40)
    assert audit.at_most(2 + int(np.ceil(0.05 * more)), 40 + more, 5000, 0.05) <= 500
    assert audit.rows_needed(0.1, 5000, 8, 40, rate=0.2) is None
    assert audit.rows_needed(0.1, 200, 21, 50) is None


def test_draw_keeps_the_index_and_numbers_the_queue():
    design = audit.draw(pd.DataFrame(index=list("abcdefghij")), 3, 2, seed=1)
    assert design.index.tolist() == list("abcdefghij")
    assert design["stratum"].head(3).eq("riskiest").all()
    assert design["stratum"].value_counts().to_dict() == {"rest": 5, "riskiest": 3, "audit": 2}
    assert sorted(design["item"]) == [0] * 5 + [1, 2, 3, 4, 5]
    assert (design["item"] == 0).equals(design["stratum"] == "rest")
    assert design.reset_index(drop=True).equals(audit.draw(10, 3, 2, seed=1))


@pytest.mark.slow
def test_rows_are_chosen_as_often_as_stated_and_in_any_order():
    items = np.array([audit.draw(10, 2, 2, seed)["item"] for seed in range(600)])
    stated = audit.draw(10, 2, 2)["inclusion_probability"].to_numpy()
    assert stated.tolist() == [1, 1] + [0.25] * 8
    assert (items > 0).mean(axis=0) == pytest.approx(stated, abs=0.06)
    assert np.isin(items, [1, 2]).mean(axis=0) == pytest.approx(stated / 2, abs=0.06)


def test_a_larger_audit_contains_a_smaller_one():
    small, large = (audit.draw(100, 10, size, seed=3)["stratum"] == "audit" for size in (5, 30))
    assert large[small].all()


@pytest.mark.parametrize("sizes", [(8, 3), (-1, 3), (3, -1), (3, 3, -1)])
def test_draw_refuses_what_does_not_fit(sizes):
    with pytest.raises(UserError, match="0 or more"):
        audit.draw(10, *sizes)


@pytest.mark.parametrize("auroc", [0.4, 0.5, 0.9])
def test_assumed_probabilities_have_the_rate_and_the_auroc(auroc):
    chances = audit.assumed_probabilities(2000, 0.2, auroc)
    risk, weights = np.tile(-np.arange(2000), 2), np.r_[chances, 1 - chances]
    assert chances.mean() == pytest.approx(0.2)
    found = roc_auc_score(np.repeat([1, 0], 2000), risk, sample_weight=weights)
    assert found == pytest.approx(auroc, abs=1e-3)


def test_plan_forecasts_simulated_reviews():
    generator = np.random.default_rng(0)
    errors = np.arange(20_000) < 4000
    risk = generator.normal(errors * np.sqrt(2) * norm.ppf(0.8))
    errors = errors[np.argsort(-risk)]
    plan = audit.plan(20_000, 2000, error_rate=0.2, auroc=0.8)
    assert plan["audit_share"].tolist() == list(audit.SHARES)
    assert plan["assumption"].str.contains("Assumed.* 20% .* 0.8").all()
    for line in plan.itertuples():
        below = errors[line.riskiest :]
        hits = generator.hypergeometric(below.sum(), (~below).sum(), line.audited, 10)
        high, low = (
            f(hits, line.audited, len(below), 0.025) for f in (audit.at_most, audit.at_least)
        )
        assert line.errors_fixed == pytest.approx(4000 - below.sum() + hits.mean(), rel=0.05)
        assert line.interval_width == pytest.approx(np.mean(high - low) / 20_000, rel=0.05)


def test_plan_gives_the_widest_range_for_a_share():
    plan = audit.plan(10**6, 300, error_rate=0.2, auroc=0.75).query("audited in [75, 300]")
    exact = [binomtest(rows // 2, rows).proportion_ci(method="exact") for rows in (75, 300)]
    assert plan["share_width"].tolist() == pytest.approx([x.high - x.low for x in exact], abs=1e-3)


def test_plan_by_hand():
    plan = audit.plan(4, 2, probabilities=[0.9, 0.6, 0.3, 0])
    assert plan["errors_fixed"].tolist() == pytest.approx([1.5, 1.2, 0.9])
    assert plan["errors_left"].tolist() == pytest.approx([0.3, 0.6, 0.9])
    assert plan["clean_bound"].tolist() == pytest.approx([1, 2 / 3, 0.5])
    assert plan["assumption"].str.startswith("Assumed").all()
    census = audit.plan(4, 9, probabilities=[0.9, 0.6, 0.3, 0])
    assert not census[["errors_left", "interval_width", "clean_bound"]].to_numpy().any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"auroc": None}, "or an error rate and an AUROC"),
        ({"auroc": 1.2}, "(?i)auroc must.*not 1.2"),
        ({"error_rate": 20}, "rate must.*not 20"),
        ({"budget": 0.2}, "whole rows, not 0.2"),
        ({"level": 95}, "level must.*not 95"),
        ({"probabilities": [0.1] * 10}, "Give either"),
        ({"probabilities": [0.1] * 9, "auroc": None, "error_rate": None}, "Give 10 error"),
        ({"probabilities": [np.nan] * 10, "auroc": None, "error_rate": None}, "from 0 to 1"),
    ],
)
def test_plan_refuses_bad_assumptions(change, message):
    with pytest.raises(UserError, match=message):
        audit.plan(10, **{"budget": 4, "error_rate": 0.2, "auroc": 0.8} | change)
