"""The report on a review: its figures, and that its words are true in each odd case."""

import json
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy.stats import hypergeom

from bcare import audit
from bcare.errors import UserError
from bcare.review import report, wording
from bcare.review.outcome import Origin

LABELS = ("support", "refute", "None", "un_related")


def review(size=400, riskiest=60, audited=50, rate=0.3):
    """A finished review by someone who gives the `gold` label."""
    generator = np.random.default_rng(0)
    priority = audit.assumed_probabilities(size, rate, 0.85)
    predicted = generator.integers(4, size=size)
    gold = np.take(LABELS, (predicted + (generator.random(size) < priority)) % 4)
    rows = audit.draw(size, riskiest, audited).assign(
        prediction=np.take(LABELS, predicted),
        suggested=np.take(LABELS, predicted),
        priority=priority,
        gold=gold,
        target=generator.choice(["x", "y"], size),
    )
    return rows.assign(decision=rows["gold"].where(rows["item"] > 0, "")).set_axis(rows.index + 7)


def interval(rows, hit):
    """The exact interval for a finished review, by trying every total."""
    below, seen = rows["stratum"] != "riskiest", rows["stratum"] == "audit"
    totals, found = np.arange(below.sum() + 1), hit[seen].sum()
    law = hypergeom(below.sum(), totals, seen.sum())
    kept = totals[(law.cdf(found) > 0.025) & (law.sf(found - 1) > 0.025)]
    return hit[~below].sum() + kept[[0, -1]]


def test_a_finished_review_overall_and_by_group():
    rows = review()
    made = report.make(rows, LABELS, by=["target"])
    assert made.corrected.equals(rows["gold"].where(rows["item"] > 0, rows["prediction"]))
    parts = [rows, *(part for _, part in rows.groupby("target"))]
    shares = made.shares.itertuples()
    for part, line in zip(parts, made.errors.itertuples(), strict=True):
        wrong = part["gold"] != part["prediction"]
        assert (line.rows, line.found) == (len(part), wrong[part["item"] > 0].sum())
        assert [line.low, line.high] == list(interval(part, wrong) - line.found)
        for label, share in zip(LABELS, shares, strict=False):
            assert share.label == label
            hit, below = part["gold"] == label, part["stratum"] != "riskiest"
            assert [share.low, share.high] == list(interval(part, hit) / len(part))
            scaled = hit[~below].sum() + below.sum() * hit[part["stratum"] == "audit"].mean()
            assert share.estimate == pytest.approx(scaled / len(part))
            assert share.predicted == (part["prediction"] == label).mean()
            assert share.corrected == (made.corrected[part.index] == label).mean()
    assert made.shares["estimate"].head(4).sum() == pytest.approx(1)
    assert "simple random sample of 50 of the 340" in made.methods
    assert not any(word in made.methods for word in ["unsure", "skipped", "stopped", "powered"])
    assert made.bound is None and "at most" not in made.markdown()


@pytest.mark.slow
def test_group_shares_are_unbiased_and_covered():
    """300 of 1,800 rows audited, where the classifier leans to one label in one group."""
    generator, repeats = np.random.default_rng(0), 1000
    group = generator.choice(3, 1800, p=[0.5, 0.3, 0.2])
    is_gold = generator.random(1800) < np.array([0.5, 0.3, 0.15])[group]
    is_said = is_gold ^ (generator.random(1800) < 0.15) | (group == 2) & (
        generator.random(1800) < 0.3
    )
    rows = pd.DataFrame({"prediction": np.where(is_said, "a", "b"), "suggested": "", "priority": 0})
    rows = rows.assign(gold=np.where(is_gold, "a", "b"), group=group.astype(str))
    # Each review is a set of groups in one large file, so that all take one call.
    drawn = [
        rows.join(audit.draw(1800, 100, 300, seed)).assign(seed=seed) for seed in range(repeats)
    ]
    rows = pd.concat(drawn, ignore_index=True).assign(reached=lambda x: x["item"] > 0)
    rows["decision"] = rows["gold"].where(rows["reached"], "")
    rows["key"] = 3 * rows["seed"] + np.tile(group, repeats)
    shares = report.make(rows, ["a", "b"], by="key").shares.query("by == 'key' and label == 'a'")
    low, guess, high = (
        shares[x].to_numpy().reshape(repeats, 3) for x in ("low", "estimate", "high")
    )
    truth = np.bincount(group, is_gold) / np.bincount(group)
    assert guess.mean(axis=0) == pytest.approx(truth, abs=0.004)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.95
    assert ((low < guess) & (guess < high)).all()


def test_a_stratified_audits_methods_say_what_the_figures_rest_on():
    rows = review(audited=125)
    rows["is_extra"] = (rows["stratum"] == "audit") & ((rows["stratum"] == "audit").cumsum() > 75)
    agreement = types.SimpleNamespace(items=8, share=0.75, kappa=0.61)
    origin = Origin(agreement=agreement, reviewers=2, settled=1, disputed=1, replanned=3)
    made = report.make(rows, LABELS, by="target", stratified="target", origin=origin)
    assert made.errors["audited"].tolist()[0] == 75 and made.errors["audited"][1:].sum() == 125
    for words in [
        "a simple random sample of 75 of the 340",
        "we drew 50 more rows",
        "from 2 reviewers",
        "8 items, and agreed on 75% (kappa 0.61; Fleiss, 1971)",
        "settled 1 disagreement",
        "1 unsettled disagreement as unsure",
        "chosen again 3 times",
    ]:
        assert words in made.methods
    assert "Fleiss, J. L. (1971)" in made.markdown()


def test_a_pick_that_was_not_reached_belongs_to_the_rest():
    rows = review()
    rows["picked"] = (rows["stratum"] == "riskiest") & (np.arange(400) < 20)
    rows["reached"] = rows["picked"] | (rows["stratum"] == "audit")
    made = report.make(rows.assign(decision=rows["gold"].where(rows["reached"], "")), LABELS)
    wrong = rows["gold"] != rows["prediction"]
    alike = rows.assign(
        stratum=np.select([rows["picked"], rows["reached"]], audit.STRATA[:2], "rest")
    )
    assert list(made.errors.loc[0, ["low", "high"]]) == list(
        interval(alike, wrong) - wrong[rows["reached"]].sum()
    )
    assert "rest on 20 rows picked" in made.methods and "sample of 50 of 380" in made.methods


def test_the_bound_and_the_rows_that_a_tighter_one_needs():
    rows = review(100_000, 100, 20).assign(
        decision=lambda r: r["prediction"].where(r["item"] > 0, "")
    )
    bound = report.make(rows, LABELS, bound=0.1).bound
    assert bound.rate == pytest.approx(1 - 0.05 ** (1 / 20), abs=1e-4)
    assert (bound.rows, bound.audited, bound.more_if_clean) == (99_900, 20, 9)
    assert bound.threshold == rows["priority"].iloc[99]


@pytest.mark.parametrize(
    ("bound", "said"), [(0.9, "is met"), (0.2, "needs"), (0.01, "out of reach")]
)
def test_the_wanted_bound_in_words(bound, said):
    assert said in report.make(review(), LABELS, bound=bound).markdown()


@pytest.mark.parametrize("dodge", ["", "?"])
def test_dodging_the_errors_buys_no_better_bound(dodge):
    rows = review()
    is_dodged = (rows["item"] > 0) & (rows["gold"] != rows["prediction"])
    dodged = rows.assign(decision=rows["decision"].mask(is_dodged, dodge))
    made, honest = (report.make(each, LABELS, bound=0.1) for each in (dodged, rows))
    assert made.corrected.equals(rows["prediction"])
    assert made.bound.rate == honest.bound.rate
    assert made.errors.at[0, "high"] == honest.errors.loc[0, ["high", "found"]].sum()
    assert made.progress.unsure + made.progress.skipped == is_dodged.sum()
    assert "worst case" in made.methods


def test_a_review_stopped_early():
    rows = review()
    stopped = rows.assign(decision=rows["decision"].mask(rows["item"] > 70, ""))
    made = report.make(stopped, LABELS, bound=0.1)
    assert (made.progress.labelled, made.progress.skipped, made.progress.not_reached) == (70, 1, 39)
    assert made.bound.audited == ((rows["stratum"] == "audit") & (rows["item"] <= 71)).sum()
    assert "did not depend on the labels" in made.methods
    assert any("stopped with 39 rows" in each for each in made.warnings)


@pytest.mark.parametrize("rows", [review(audited=0), review().assign(decision="")])
def test_without_an_audit_nothing_is_estimated_or_certified(rows):
    made = report.make(rows, LABELS, bound=0.1)
    total = made.as_dict()["errors"][0]
    assert (total["estimate"], total["low"], total["high"]) == (None, 0, 400 - total["labelled"])
    assert (made.bound.rate, made.bound.more_at_this_rate) == (1, None)
    assert "95%" not in made.methods
    assert "no bound is certified" in made.markdown()


@pytest.mark.parametrize("sizes", [(30, 30, 0), (30, 10, 20), (30, 0, 30), (1, 1, 0)])
def test_a_census_is_counted(sizes):
    rows = review(*sizes)
    made = report.make(rows, LABELS, by="target", bound=0.5)
    assert not made.errors[["estimate", "low", "high"]].to_numpy().any()
    truth = [(rows["gold"] == label).mean() for label in LABELS]
    assert all(made.shares[end].head(4).tolist() == truth for end in ["estimate", "low", "high"])
    assert "No row is left unchecked" in made.summary and "left no row unchecked" in made.methods
    assert "95%" not in made.methods
    assert not made.warnings


def test_a_group_with_no_audited_row_gets_the_worst_case():
    rows = review()
    rows.loc[rows.index[rows["stratum"] == "rest"][:9], "target"] = None
    made = report.make(rows, LABELS, by=["target"])
    line = made.as_dict()["errors"][1]
    assert [line[key] for key in ["group", "estimate", "low", "high"]] == ["", None, 0, 9]
    assert any("In 1 group no audited row" in each for each in made.warnings)


def test_no_groups_range_is_wider_than_the_files_allows():
    rows = review(2000, 100, 200, rate=0.03)
    rows.loc[rows.index[rows["stratum"] == "rest"][:900], "target"] = "unseen"
    errors = report.make(rows, LABELS, by="target").errors
    assert errors.loc[1, ["group", "audited"]].tolist() == ["unseen", 0]
    assert errors["high"].max() == errors.at[0, "high"] == errors.at[1, "high"] < 200


@pytest.mark.parametrize(
    "values",
    [
        [2, 10],
        ["2", "10"],
        pd.Categorical(["May", "June"], ["May", "June"]),
        pd.to_datetime(["2026-09-01", "2026-10-01"]),
    ],
)
def test_groups_keep_their_natural_order(values):
    column = pd.Series(values)
    rows = review().assign(month=column.take(1 - np.arange(400) % 2).array)
    assert report.make(rows, LABELS, by="month").errors["group"][1:].tolist() == list(
        column.astype(str)
    )


def test_labels_outside_the_queue_correct_but_do_not_join_the_sample():
    rows = review()
    picked = rows.index[(rows["item"] == 0) & (rows["gold"] != rows["prediction"])][:10]
    before = report.make(rows, LABELS, bound=0.9)
    rows.loc[picked, "decision"] = rows["gold"]
    after = report.make(rows, LABELS, bound=0.9)
    assert after.corrected[picked].equals(rows.loc[picked, "gold"])
    change = (
        after.errors[["found", "low", "high"]] - before.errors[["found", "low", "high"]]
    ).iloc[0]
    assert change.tolist() == [10, -10, -10]
    assert after.bound == before.bound
    assert "outside the selection (10)" in after.methods


def test_any_mix_of_decisions_gives_json_and_limits_that_are_possible():
    generator = np.random.default_rng(0)
    for _ in range(6):
        rows = review(12, *generator.integers(7, size=2)).assign(priority=np.inf)
        rows["decision"] = generator.choice(
            [*LABELS, "?", ""], 12, p=generator.dirichlet([0.4] * 6)
        )
        made = report.make(rows, LABELS, by=["target"], bound=0.3)
        found = json.loads(json.dumps(made.as_dict(), allow_nan=False))
        for line in found["errors"]:
            assert 0 <= line["low"] <= line["high"] <= line["rows"] - line["labelled"]
        states = sum(
            found["progress"][key] for key in ["labelled", "unsure", "skipped", "not_reached"]
        )
        assert states == (rows["item"] > 0).sum()
        assert "nan" not in made.markdown() + wording.html(made, is_page=True)


def test_names_stay_text():
    names = ["<script>x</script>", "a|b", "a\\|b", "![x](y)", "*a* _b_ `c`", "&amp;", "www.a.test"]
    rows = review().assign(**{"<i>": np.resize([*names, "x\x1b[2J\n# y"], 400)})
    rows = rows.replace("refute", "**no**")
    text = report.make(rows, ["support", "**no**", *LABELS[2:]], by=["<i>"]).markdown()
    inline = [t.children for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    plain = {
        "".join(t.content for t in each) for each in inline if {t.type for t in each} == {"text"}
    }
    assert {*names, "**no**", "Wrong labels by <i>", "x [2J # y"} <= plain
    assert "un_related" in text


@pytest.mark.slow
def test_many_groups_are_all_in_the_tables_and_some_in_the_text():
    made = report.make(
        review(20_000, 1000, 2000).assign(key=np.arange(20_000) % 200), LABELS, by=["key"]
    )
    assert (len(made.errors), len(made.shares)) == (201, 804)
    assert "30 largest of 200 groups" in made.markdown()


@pytest.mark.slow
def test_prediction_powered_where_the_audit_allows():
    ppi_py = pytest.importorskip("ppi_py")
    rows = review(2000, 200, 200)
    is_said = rows["prediction"].to_numpy()[:, None] == np.array(LABELS)
    doubt = rows["priority"].to_numpy()[:, None]
    chances = np.where(is_said, 1 - doubt, doubt / 3)
    made = report.make(rows, LABELS, method="ppi", chances=chances, bound=0.5)
    below = rows[200:]
    seen, guess = below["item"].to_numpy() > 0, below["priority"].to_numpy()
    wrong = (below["gold"] != below["prediction"]).to_numpy(float)[seen]
    expected = np.ravel(ppi_py.ppi_mean_ci(wrong, guess[seen], guess[~seen], alpha=0.05)) * 1800
    low, estimate, high = made.errors.loc[0, ["low", "estimate", "high"]]
    assert [low, high] == pytest.approx(expected - wrong.sum(), abs=1)
    assert estimate == (low + high) / 2
    assert "prediction-powered" in made.methods
    assert made.bound == report.make(rows, LABELS, bound=0.5).bound

    small = review(audited=20)
    made = report.make(small, LABELS, method="ppi")
    assert made.shares.equals(report.make(small, LABELS).shares)
    assert "prediction-powered" not in made.methods
    assert any("5 of the 5 intervals fell back" in each for each in made.warnings)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ppi_py", None)
    with pytest.raises(UserError, match=r"bcare\[ppi\]"):
        report.make(review(), LABELS, method="ppi")


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"decision": "maybe"}, {}, "decision of ranked row 1 is 'maybe'"),
        ({"prediction": "?"}, {}, "prediction of ranked row 1"),
        ({"stratum": "top"}, {}, "stratum of ranked row 1"),
        ({"item": 0}, {}, "item 0"),
        ({}, {"by": ["topic"]}, "no column 'topic'"),
        ({}, {"level": 95}, "level must"),
        ({}, {"bound": 5}, "bound must"),
        ({}, {"method": "wald"}, "method must"),
    ],
)
def test_mistakes_are_named(change, options, said):
    with pytest.raises(UserError, match=said):
        report.make(review().assign(**change), LABELS, **options)


@pytest.mark.slow
def test_the_report_imports_nothing_heavy():
    code = "import sys, bcare.review.report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib", "ppi_py"} & set(loaded)
