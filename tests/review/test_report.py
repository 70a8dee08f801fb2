"""The report on a review: its figures, and that its words are true in each odd case."""

import json
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.stats import hypergeom

from bcare import audit
from bcare.errors import UserError
from bcare.review import report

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
            assert [share.low, share.high] == list(
                interval(part, part["gold"] == label) / len(part)
            )
            assert share.predicted == (part["prediction"] == label).mean()
            assert share.corrected == (made.corrected[part.index] == label).mean()
    assert made.shares["estimate"].head(4).sum() == pytest.approx(1)
    assert "simple random sample of 50 of the 340" in made.methods
    assert not any(word in made.methods for word in ["unsure", "skipped", "stopped", "powered"])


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
    made = report.make(rows.assign(decision=rows["decision"].mask(is_dodged, dodge)), LABELS)
    honest = report.make(rows, LABELS)
    assert made.corrected.equals(rows["prediction"])
    assert made.bound.rate == honest.bound.rate
    assert made.errors.at[0, "high"] == honest.errors.loc[0, ["high", "found"]].sum()
    assert made.progress.unanswered == is_dodged.sum()
    assert "worst case" in made.methods


def test_a_review_stopped_early():
    rows = review()
    made = report.make(rows.assign(decision=rows["decision"].mask(rows["item"] > 70, "")), LABELS)
    assert (made.progress.labelled, made.progress.skipped, made.progress.not_reached) == (70, 0, 40)
    assert made.bound.audited == ((rows["stratum"] == "audit") & (rows["item"] <= 71)).sum()
    assert "did not depend on the labels" in made.methods
    assert any("stopped with 40 rows" in each for each in made.warnings)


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
    assert "No row is left unchecked" in made.methods
    assert "95%" not in made.methods
    assert not made.warnings


def test_a_group_with_no_audited_row_gets_the_worst_case():
    rows = review()
    rows.loc[rows.index[rows["stratum"] == "rest"][:9], "target"] = None
    made = report.make(rows, LABELS, by=["target"])
    line = made.as_dict()["errors"][1]
    assert [line[key] for key in ["group", "estimate", "low", "high"]] == ["", None, 0, 9]
    assert any("In 1 group no audited row" in each for each in made.warnings)


def test_labels_outside_the_queue_correct_but_do_not_join_the_sample():
    rows = review()
    picked = rows.index[(rows["item"] == 0) & (rows["gold"] != rows["prediction"])][:10]
    before = report.make(rows, LABELS)
    rows.loc[picked, "decision"] = rows["gold"]
    after = report.make(rows, LABELS)
    assert after.corrected[picked].equals(rows.loc[picked, "gold"])
    change = (
        after.errors[["found", "low", "high"]] - before.errors[["found", "low", "high"]]
    ).iloc[0]
    assert change.tolist() == [10, -10, -10]
    assert after.bound == before.bound
    assert "outside the selection (10)" in after.methods


def test_any_mix_of_decisions_gives_json_and_limits_that_are_possible():
    generator = np.random.default_rng(0)
    for _ in range(12):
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
        assert "nan" not in made.markdown()


def test_names_stay_text():
    names = ["<script>x</script>", "a|b", "a\\|b", "![x](y)", "*a* _b_ `c`", "&amp;", "www.a.test"]
    rows = review().assign(**{"<i>": np.resize([*names, "x\x1b[2J\n# y"], 400)})
    rows = rows.replace("refute", "**no**")
    text = report.make(rows, ["support", "**no**", *LABELS[2:]], by=["<i>"]).markdown()
    inline = [t.children for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    plain = {
        "".join(t.content for t in each) for each in inline if {t.type for t in each} == {"text"}
    }
    assert {*names, "**no**", "Errors by <i>", "x [2J # y"} <= plain
    assert "un_related" in text


def test_many_groups_are_all_in_the_tables_and_some_in_the_text():
    made = report.make(
        review(20_000, 1000, 2000).assign(key=np.arange(20_000) % 200), LABELS, by=["key"]
    )
    assert (len(made.errors), len(made.shares)) == (201, 804)
    assert "30 largest of 200 groups" in made.markdown()


def test_prediction_powered_where_the_audit_allows():
    ppi_py = pytest.importorskip("ppi_py")
    rows = review(2000, 200, 200)
    made = report.make(rows, LABELS, method="ppi")
    below = rows[200:]
    seen, guess = below["item"].to_numpy() > 0, below["priority"].rank(pct=True).to_numpy() / 2
    wrong = (below["gold"] != below["prediction"]).to_numpy(float)[seen]
    expected = np.ravel(ppi_py.ppi_mean_ci(wrong, guess[seen], guess[~seen], alpha=0.05)) * 1800
    assert made.errors.loc[0, ["low", "high"]].tolist() == pytest.approx(
        expected - wrong.sum(), abs=1
    )
    assert "prediction-powered" in made.methods
    assert made.bound == report.make(rows, LABELS).bound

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
