"""The bootstrap against a plain loop over scikit-learn, and against known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

from bcare import UserError, compare, metrics, stats
from bcare.stats import Interval


def sample(seed, rows=150):
    generator = np.random.default_rng(seed)
    errors = generator.random(rows) < 0.35
    shared = generator.normal(size=rows)
    noise = (shared + generator.normal(size=(2, rows))) / np.sqrt(2)
    return errors, errors * 1.2 + noise[0], errors * 0.6 + noise[1]


def test_weighted_auroc_equals_scikit_learn_on_the_same_resamples():
    errors, a, _ = sample(0)
    counts = stats.bootstrap(np.asarray, 150, 20, seed=1)
    assert (counts.sum(axis=0) == 150).all()
    for risk in (a, a.round()):
        expected = [roc_auc_score(errors, risk, sample_weight=column) for column in counts.T]
        np.testing.assert_allclose(metrics.WeightedAuroc(errors, risk)(counts), expected)
        assert metrics.auroc(errors, risk, counts[:, 1] / 3) == pytest.approx(expected[1])


def test_merging_neighbours_changes_no_weighted_auroc():
    """The risks 1 and 2 have one error rate, but their weights differ, so they must stay apart."""
    errors, risk = [0, 0, 1, 0, 1, 0, 1, 1], [-1, 0, 1, 1, 2, 2, 3, np.inf]
    weights = np.random.default_rng(0).random((8, 5))
    expected = [roc_auc_score(errors, np.minimum(risk, 4), sample_weight=x) for x in weights.T]
    np.testing.assert_allclose(metrics.WeightedAuroc(errors, risk)(weights), expected)


def test_strata_keep_their_sizes():
    strata = np.array(list("abcbaab"))
    counts = stats.bootstrap(np.asarray, 7, 2000, strata=strata)
    assert (counts[:, 0] == 1).all()
    for name in "abc":
        assert (counts[strata == name].sum(axis=0) == np.sum(strata == name)).all()
    assert counts.mean(axis=1) == pytest.approx(np.ones(7), abs=0.06)
    assert counts[0].var() == pytest.approx(2 / 3, abs=0.06)  # binomial, 3 draws at 1/3


def test_copies_in_one_cluster_do_not_narrow_an_interval():
    rows = setting("x", "m", 0).assign(cluster=lambda x: x["row"].astype(str))
    copies = pd.concat([rows] * 4).assign(row=range(600))
    once, clustered, apart = (
        compare.bootstrap(each, ["a"], 300).mean("a")
        for each in (rows, copies, copies.drop(columns="cluster"))
    )
    assert clustered == once == compare.bootstrap(setting("x", "m", 0), ["a"], 300).mean("a")
    assert apart.high - apart.low < 0.65 * (once.high - once.low)


def test_evaluate_equals_a_plain_loop_over_scikit_learn():
    errors, risk, _ = sample(0)
    errors, risk = errors[np.argsort(risk)], np.sort(risk)
    found = stats.evaluate(errors[::-1], risk[::-1], resamples=30, level=0.8, seed=3)
    drawn = np.random.default_rng(3).integers(150, size=(30, 150))
    for name, metric in {"AUROC": roc_auc_score, "AUPRC": average_precision_score}.items():
        limits = np.quantile([metric(errors[i], risk[i]) for i in drawn], [0.1, 0.9])
        ours = found[name]
        assert [ours.estimate, ours.low, ours.high] == pytest.approx(
            [metric(errors, risk), *limits]
        )
    assert np.isnan(stats.evaluate(errors, risk)["EC"].low)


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
    assert f"{Interval(0.5, np.nan, np.nan, np.nan):.0%}" == "50% [undefined, undefined]"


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
    assert two.only(model="copy").by_setting("a")["n"].tolist() == [150]


def test_base_models_with_different_rows_are_refused():
    """Drawn apart, the rows that they share would count as independent."""
    uneven = pd.concat([setting("x", "m", 0), setting("x", "copy", 0).head(149)])
    with pytest.raises(UserError, match="lacks a row"):
        compare.bootstrap(uneven, ["a"], 10)


def test_verifiers_keep_their_own_rows_and_results():
    frames = {
        "first": setting("x", "a model", 0),
        "shorter": setting("x", "a model", 1).head(60),
        "second": setting("x", "a model", 2),
    }
    together = pd.concat(rows.assign(verifier=name) for name, rows in frames.items())
    found = compare.bootstrap(together, ["a", "b"], 2000)
    assert len(found.only(verifier=["first", "second"], dataset="x").by_setting("a")) == 2
    for name, rows in frames.items():
        (own,) = found.only(verifier=name).by_setting("a").itertuples()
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
    assert compare.verdict(difference) == greater
    assert compare.verdict(difference, above=-0.01, below=0.01) == equal


def test_no_metric_pools_two_copies_of_a_row():
    rows = pd.DataFrame({"row": range(4), "is_error": [1, 0, 1, 0], "dataset": "d", "model": "m"})
    both = pd.concat(
        [rows.assign(verifier="a", risk=[3, 2, 1, 0]), rows.assign(verifier="b", risk=[1, 0, 1, 0])]
    )
    measured = compare.measure(both, ["risk"])
    assert measured[["verifier", "n", "AUROC"]].to_numpy().tolist() == [["a", 4, 0.75], ["b", 4, 1]]
    for function in (compare.measure, compare.bootstrap):
        with pytest.raises(UserError, match="a row twice"):
            function(both.drop(columns="verifier"), ["risk"])


def test_the_nearest_rival_decides_a_claim():
    errors = np.arange(200) % 2 == 0
    rows = pd.DataFrame({"dataset": "d", "model": "m", "row": range(200), "is_error": errors})
    rows = rows.assign(perfect=1.0 * errors, twin=1.0 * errors, chance=0.0, reverse=-1.0 * errors)
    aurocs = compare.bootstrap(rows, ["perfect", "twin", "chance", "reverse"], 50)
    lead = "+0.500 [+0.500, +0.500] against chance"
    assert compare.beats_all(aurocs, "perfect", ["reverse", "chance"]) == ("holds", lead)
    assert compare.beats_all(aurocs, "perfect", ["chance", "twin"])[0] == "inconclusive"
    assert compare.beats_all(aurocs, "chance", ["reverse", "perfect"])[0] == "does not hold"


@pytest.fixture
def frame():
    """`good` beats `poor` on the LLM, and loses to it on the supervised model."""
    generator = np.random.default_rng(0)
    parts = []
    for model, family, sign in [("TF-IDF", "supervised", -1), ("one", "LLM", 1)]:
        errors = generator.random(300) < 0.4
        parts.append(
            pd.DataFrame({"dataset": "semeval", "row": range(300)}).assign(
                verifier="small",
                family=family,
                model=model,
                is_error=errors,
                good=2 * sign * errors + generator.normal(size=300),
                poor=generator.normal(size=300),
                partial=0.0 if family == "supervised" else np.nan,
            )
        )
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("dropped", [0, 50])
def test_arms_keep_the_families_apart(frame, dropped):
    frame = frame.iloc[dropped:]
    arms = compare.arms([frame], ["good", "poor", "partial"], 50, 0)
    leads = compare.leads(arms, {"both": ("good", "poor"), "neither": ("good", "partial")})
    assert list(leads["pair"]) == ["both", "both"]
    for (family, rows), x in zip(frame.groupby("family"), leads.itertuples(), strict=True):
        good, poor = (roc_auc_score(rows["is_error"], rows[name]) for name in ("good", "poor"))
        assert x.estimate == x.lead.estimate == pytest.approx(good - poor)
        assert (x.extent, x.decides) == (f"{family}, 1 setting, {len(rows)} rows", family == "LLM")
    assert compare.leads({}, {"both": ("good", "poor")}).empty


def test_another_metric_is_drawn_on_the_same_resamples():
    def error_rate(errors, risk):
        return lambda counts: errors @ counts / counts.sum(axis=0)

    rows = setting("x", "m", 0)
    found = compare.bootstrap(rows, ["a"], 2000, metric=error_rate).mean("a")
    rate = rows["is_error"].mean()
    assert found.estimate == pytest.approx(rate)
    assert found.high - found.low == pytest.approx(3.92 * np.sqrt(rate * (1 - rate) / 150), rel=0.1)
