"""The bootstrap against a plain loop over scikit-learn, and against known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from bcare import UserError, compare, stats
from bcare.stats import Interval


def sample(seed, rows=150):
    generator = np.random.default_rng(seed)
    errors = generator.random(rows) < 0.35
    shared = generator.normal(size=rows)
    noise = (shared + generator.normal(size=(2, rows))) / np.sqrt(2)
    return errors, errors * 1.2 + noise[0], errors * 0.6 + noise[1]


def test_weighted_auroc_equals_scikit_learn_on_the_same_resamples():
    errors, a, _ = sample(0)
    (counts,) = stats.resample_counts(150, 20, seed=1)
    assert (counts.sum(axis=0) == 150).all()
    for risk in (a, a.round()):
        expected = [roc_auc_score(errors, risk, sample_weight=column) for column in counts.T]
        np.testing.assert_allclose(stats.WeightedAuroc(errors, risk)(counts), expected)


def test_intervals_cover_a_known_difference():
    truth = norm.cdf(1.2 / np.sqrt(2)) - norm.cdf(0.6 / np.sqrt(2))
    found = [stats.paired_bootstrap(*sample(seed), resamples=300, seed=seed) for seed in range(200)]
    assert 0.9 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.99


def test_the_interval_depends_on_the_seed_and_not_on_row_order():
    columns = sample(0)
    order = np.random.default_rng(0).permutation(150)
    first = stats.paired_bootstrap(*columns, resamples=200)
    assert first.estimate == pytest.approx(
        roc_auc_score(*columns[:2]) - roc_auc_score(*columns[::2])
    )
    assert stats.paired_bootstrap(*(each[order] for each in columns), resamples=200) == first
    assert stats.paired_bootstrap(*columns, resamples=200, seed=1).low != first.low


def test_no_errors_gives_an_undefined_interval():
    found = stats.paired_bootstrap([0, 0, 0], [1, 2, 3], [3, 2, 1], resamples=10)
    assert np.isnan([found.estimate, found.low, found.high]).all()
    assert f"{found:.3f}" == "undefined"


def setting(dataset, model, seed):
    errors, a, b = sample(seed)
    columns = {"row": range(150), "is_error": errors, "a": a, "b": b}
    return pd.DataFrame({"dataset": dataset, "model": model, **columns})


def test_base_models_are_resampled_jointly():
    """Two copies of one model hold no more information than one, so the interval is no narrower."""
    one = compare.bootstrap(setting("x", "m", 0), ["a", "b"], 300)
    twice = pd.concat([setting("x", "m", 0), setting("x", "copy", 0).iloc[::-1]])
    two = compare.bootstrap(twice, ["a", "b"], 300)
    assert two.mean("a", minus="b") == one.mean("a", minus="b")
    assert two.only(models=["copy"]).by_setting("a")["n"].tolist() == [150]


def test_frames_that_share_draws_keep_their_own_results():
    frames = {
        ("first", 1): setting("x", "a model", 0),
        "shorter": setting("x", "a model", 1).head(60),
        ("second", 2): setting("x", "a model", 2),
    }
    found = compare.bootstrap_each(frames, ["a", "b"], 2000)
    assert list(found) == list(frames)
    for key, rows in frames.items():
        (own,) = found[key].by_setting("a").itertuples()
        alone = compare.bootstrap(rows, ["a", "b"], 2000).mean("a")
        assert (own.model, own.n) == ("a model", len(rows))
        assert own.estimate == pytest.approx(roc_auc_score(rows["is_error"], rows["a"]))
        assert (own.low, own.high) == pytest.approx((alone.low, alone.high), abs=0.01)


def test_a_mean_is_unweighted_and_skips_undefined_settings():
    parts = [setting("x", "m", 0), setting("y", "m", 1).head(60)]
    frame = pd.concat([*parts, setting("z", "m", 2).assign(is_error=False)])
    expected = np.mean([roc_auc_score(part["is_error"], part["a"]) for part in parts])
    assert compare.bootstrap(frame, ["a"], 50).mean("a").estimate == pytest.approx(expected)
    assert compare.measure(frame, ["a"])["AUROC"].mean() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "greater", "equal"),
    [
        (0.02, 0.05, "holds", "does not hold"),
        (-0.005, 0.005, "inconclusive", "holds"),
        (-0.03, 0.005, "inconclusive", "inconclusive"),
        (-0.05, -0.02, "does not hold", "does not hold"),
        (np.nan, np.nan, "inconclusive", "inconclusive"),
    ],
)
def test_verdicts(low, high, greater, equal):
    difference = Interval((low + high) / 2, low, high, np.nan)
    assert (compare.verdict(difference), compare.verdict(difference, "equal")) == (greater, equal)


def test_no_metric_pools_two_copies_of_a_row():
    rows = pd.DataFrame({"row": range(4), "is_error": [1, 0, 1, 0], "dataset": "d", "model": "m"})
    both = pd.concat(
        [rows.assign(verifier="a", risk=[3, 2, 1, 0]), rows.assign(verifier="b", risk=[1, 0, 1, 0])]
    )
    measured = compare.measure(both, ["risk"])
    assert measured[["verifier", "n", "AUROC"]].to_numpy().tolist() == [["a", 4, 0.75], ["b", 4, 1]]
    for function in (compare.measure, compare.bootstrap):
        with pytest.raises(UserError, match="row 0 twice"):
            function(both.drop(columns="verifier"), ["risk"])
