"""The report on a review: its figures, and that its words are true in each odd case."""

import json
import shutil
import subprocess
import sys
import types
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright
from scipy.stats import hypergeom

import bcare
from bcare import audit, estimates, paths
from bcare.commands import cli
from bcare.errors import UserError
from bcare.files.labels import STANCES
from bcare.label_model import LabelModel
from bcare.review import report, wording
from bcare.review.folder import Review
from lab_server import SLOW, jupyterlab

CHAPTER = paths.HOME / "notebooks/16_your_own_data.ipynb"
LABELS = ("support", "refute", "None", "un_related")


def review(size=400, riskiest=60, audited=50, rate=0.3):
    """A finished review by someone who gives the `gold` label."""
    generator = np.random.default_rng(0)
    priority = audit.assumed_probabilities(size, rate, 0.85)
    predicted = generator.integers(4, size=size)
    gold = np.take(LABELS, (predicted + (generator.random(size) < priority)) % 4)
    rows = audit.draw(size, riskiest, audited).assign(
        prediction=np.take(LABELS, predicted),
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
    assert made.table["corrected"].equals(rows["gold"].where(rows["item"] > 0, rows["prediction"]))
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
            assert share.corrected == (made.table["corrected"][part.index] == label).mean()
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
    rows = pd.DataFrame({"prediction": np.where(is_said, "a", "b"), "priority": 0})
    rows = rows.assign(gold=np.where(is_gold, "a", "b"), group=group.astype(str))
    # Each review is a set of groups in one large file, so that all take one call.
    drawn = pd.concat(audit.draw(1800, 100, 300, seed) for seed in range(repeats))
    rows = rows.loc[drawn.index].reset_index(drop=True).join(drawn.reset_index(drop=True))
    rows["reached"] = rows["item"] > 0
    rows["decision"] = rows["gold"].where(rows["reached"], "")
    rows["key"] = 3 * (rows.index // 1800) + np.tile(group, repeats)
    shares = report.make(rows, ["a", "b"], by="key").shares.query("by == 'key' and label == 'a'")
    low, guess, high = (
        shares[x].to_numpy().reshape(repeats, 3) for x in ("low", "estimate", "high")
    )
    truth = np.bincount(group, is_gold) / np.bincount(group)
    assert guess.mean(axis=0) == pytest.approx(truth, abs=0.004)
    assert ((low <= truth) & (truth <= high)).mean(axis=0).min() >= 0.95
    assert ((low < guess) & (guess < high)).all()


@pytest.mark.slow
def test_a_stratified_audits_methods_say_what_the_figures_rest_on():
    rows = review(audited=125)
    rows["is_extra"] = (rows["stratum"] == "audit") & ((rows["stratum"] == "audit").cumsum() > 75)
    agreement = types.SimpleNamespace(items=8, share=0.75, kappa=0.61)
    origin = {"agreement": agreement, "reviewers": 2, "settled": 1, "disputed": 1, "replanned": 3}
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
@pytest.mark.slow
def test_dodging_the_errors_buys_no_better_bound(dodge):
    rows = review()
    is_dodged = (rows["item"] > 0) & (rows["gold"] != rows["prediction"])
    dodged = rows.assign(decision=rows["decision"].mask(is_dodged, dodge))
    made, honest = (report.make(each, LABELS, bound=0.1) for each in (dodged, rows))
    assert made.table["corrected"].equals(rows["prediction"])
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


@pytest.mark.slow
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
@pytest.mark.slow
def test_groups_keep_their_natural_order(values):
    column = pd.Series(values)
    rows = review().assign(month=column.take(1 - np.arange(400) % 2).array)
    assert report.make(rows, LABELS, by="month").errors["group"][1:].tolist() == list(
        column.astype(str)
    )


@pytest.mark.slow
def test_labels_outside_the_queue_correct_but_do_not_join_the_sample():
    rows = review()
    picked = rows.index[(rows["item"] == 0) & (rows["gold"] != rows["prediction"])][:10]
    before = report.make(rows, LABELS, bound=0.9)
    rows.loc[picked, "decision"] = rows["gold"]
    after = report.make(rows, LABELS, bound=0.9)
    assert after.table["corrected"][picked].equals(rows.loc[picked, "gold"])
    change = (
        after.errors[["found", "low", "high"]] - before.errors[["found", "low", "high"]]
    ).iloc[0]
    assert change.tolist() == [10, -10, -10]
    assert after.bound == before.bound
    assert "outside the selection (10)" in after.methods


@pytest.mark.slow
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
        assert "nan" not in made.markdown() + wording.render(made, "report.html")


@pytest.mark.slow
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

    by_order = report.make(rows.assign(priority=1e6 * rows["priority"] - 5), LABELS, method="ppi")
    assert by_order.errors.equals(report.make(rows, LABELS, method="ppi").errors)
    assert by_order.errors.at[0, "method"] == "ppi"

    small = review(audited=20)
    made = report.make(small, LABELS, method="ppi")
    assert made.shares.equals(report.make(small, LABELS).shares)
    assert "prediction-powered" not in made.methods
    assert any("5 of the 5 intervals fell back" in each for each in made.warnings)


def test_the_missing_extra_is_named_before_an_interval_needs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ppi_py", None)
    with pytest.raises(UserError, match=r"bcare\[ppi\]"):
        report.make(review(audited=5), LABELS, method="ppi")


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"decision": "maybe"}, {}, "Row 7, column 'decision', holds 'maybe'"),
        ({"prediction": "?"}, {}, "Row 7, column 'prediction'"),
        ({"stratum": "top"}, {}, "Row 7, column 'stratum'"),
        ({"item": 0}, {}, "item 0"),
        ({"stratum": "", "item": 1}, {}, "item 0"),
        ({}, {"by": ["topic"]}, "no column 'topic'"),
        ({}, {"level": 95}, "level must"),
        ({}, {"bound": 5}, "bound must"),
        ({}, {"method": "wald"}, "no method"),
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


@pytest.fixture(scope="module")
def frame():
    """Predictions of which a third are wrong, with good evidence, an odd index and many types."""
    generator, size = np.random.default_rng(0), 400
    gold = generator.integers(3, size=size)
    predicted = (gold + (generator.random(size) < 0.35)) % 3
    evidence = (1.5 * np.eye(3)[gold] + generator.uniform(0, 1.5, (size, 3))).round(2)
    columns = {
        "target": "lanes",
        "text": [f"private words {row}" for row in range(size)],
        "prediction": pd.Categorical(np.take(STANCES, predicted)),
        "gold": np.take(STANCES, gold),
        "month": pd.to_datetime(["2026-09-01", "2026-10-01"] * (size // 2)),
        "likes": pd.array([None, *range(size - 1)], dtype="Int64"),
        "kind": np.resize(["<script>document.title = 'broken'</script>", "a & b"], size),
        **{f"evidence_{name.lower()}": evidence[:, code] for code, name in enumerate(STANCES)},
    }
    return pd.DataFrame(columns, pd.Index([f"post {row // 2}" for row in range(size)], name="key"))


@pytest.fixture(scope="module")
def ranked(frame):
    return bcare.rank(frame, budget=80)


def finish(review):
    """Decide every item by its gold label, in a sheet."""
    gold = review.rows().query("item > 0").set_index("item")["gold"]
    sheet = pd.read_csv(review.folder / "queue.csv")
    sheet.assign(decision=sheet["item"].map(gold)).to_csv(review.folder / "queue.csv", index=False)
    return review


@pytest.fixture(scope="module")
def finished(ranked, tmp_path_factory):
    return finish(bcare.queue(ranked, tmp_path_factory.mktemp("done") / "review", audit=40))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert cli.main(list(map(str, words))) == status
        return capsys.readouterr()

    return run


def test_the_table_keeps_the_frames_index_and_types(ranked, finished):
    result = bcare.report(finished, by="month")
    table, kept = result.table, ranked.drop(columns="review")
    pd.testing.assert_frame_equal(table[list(kept)], kept)
    assert table["review"].dtype == bool and table["review"].equals(table["item"] > 0)
    assert result.errors["group"][1:].tolist() == ["2026-09-01", "2026-10-01"]
    assert table["review_weight"].sum() == pytest.approx(400)
    is_reviewed = table["review"].to_numpy()
    assert (table["corrected"] == np.where(is_reviewed, table["gold"], table["prediction"])).all()
    assert (table["likeliest"] == table["gold"])[is_reviewed].all()
    assert not table["chance_wrong"][is_reviewed].any()
    wrong = {name: (table[name] != table["gold"]).sum() for name in ("corrected", "likeliest")}
    assert result.likeliest.low <= wrong["likeliest"] <= result.likeliest.high < wrong["corrected"]
    assert '"likeliest" is the better column' in result.markdown()
    assert "private words" not in repr(result) + result.markdown() + wording.render(
        result, "report.html", is_page=True
    )


@pytest.mark.slow
def test_the_model_never_sees_an_audited_label(finished, tmp_path):
    before, changed = finished.corrected(), {}
    for stratum in ("audit", "riskiest"):
        other = Review.open(shutil.copytree(finished.folder, tmp_path / stratum))
        sheet = pd.read_csv(other.folder / "queue.csv")
        is_changed = sheet["item"].isin(before["item"][before["stratum"] == stratum])
        sheet.loc[is_changed, "decision"] = "NONE"
        sheet.to_csv(other.folder / "queue.csv", index=False)
        changed[stratum] = not np.array_equal(
            other.corrected()["chance_wrong"], before["chance_wrong"]
        )
    assert changed == {"audit": False, "riskiest": True}


@pytest.mark.slow
@pytest.mark.parametrize("stop", [0.6, 1])
def test_the_errors_left_in_likeliest_are_covered(stop):
    """The model has a weight for each of 40 targets, so it fits the picked rows too well."""
    generator, size, covered, misses = np.random.default_rng(0), 600, [], []
    gold = generator.integers(3, size=size)
    predicted = (gold + (generator.random(size) < 0.3)) % 3
    evidence = np.eye(3)[gold] + generator.uniform(0, 2, (size, 3))
    model = LabelModel(predicted, None, evidence, targets=generator.integers(40, size=size))
    for seed in range(100):
        drawn = audit.draw(size, 100, 100, seed)
        is_decided = drawn["item"].between(1, 200 * stop)
        chances = model.chances(np.where(is_decided & (drawn["stratum"] == "riskiest"), gold, -1))
        rows = pd.DataFrame({"prediction": predicted})
        rows["corrected"] = np.where(is_decided, gold, predicted)
        reached = estimates.reached(drawn["item"], is_decided)
        sample = estimates.Sample(np.arange(size) >= 100, reached, is_decided.to_numpy())
        guess, doubt = chances.argmax(axis=1), 1 - chances.max(axis=1)
        found = report._likeliest(rows, sample, guess, doubt, 0.95)
        truth = (chances.argmax(axis=1) != gold)[~is_decided].sum()
        covered.append(found.low <= truth <= found.high)
        misses.append(found.estimate - truth)
    assert np.mean(covered) >= 0.93 and abs(np.mean(misses)) < 6


@pytest.mark.slow
def test_the_result_its_display_and_its_files_follow_the_panel(ranked, tmp_path, monkeypatch):
    shown = []
    handle = types.SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: handle)
    review = bcare.queue(ranked, tmp_path / "review")
    result = bcare.report(review, out=[tmp_path / "report.html", tmp_path / "corrected.csv"])
    result._ipython_display_()
    assert "No row has been labelled yet" in result.summary
    for listener in finish(review).listeners:
        listener()
    for text in (result.summary, shown[0]["text/html"], (tmp_path / "report.html").read_text()):
        assert "labelled 80 of 400" in text
    assert pd.read_csv(tmp_path / "corrected.csv")["decision"].count() == 80


@pytest.mark.slow
def test_edits_to_the_corrected_file_survive_the_next_report(finished, run):
    for _ in range(2):
        run("report", finished.folder, "--out", "corrected.csv")
    assert [path.name for path in Path().glob("corrected*")] == ["corrected.csv"]
    edited = Path("corrected.csv").read_bytes().replace(b"NONE", b"FAVOR", 1)
    Path("corrected.csv").write_bytes(edited)
    assert "corrected.kept-1.csv" in run("report", finished.folder, "--out", "corrected.csv").err
    assert Path("corrected.kept-1.csv").read_bytes() == edited
    said = run("report", finished.folder, "--out", finished.folder / "queue.csv", status=2)
    assert "choose another" in said.err


@pytest.mark.slow
def test_a_reports_own_output_may_lie_in_the_folder(finished, run, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "review")
    (folder / "report.json").touch()  # as the shell does for `> review/report.json`
    files = ["--out", folder / "report.html", "--out", folder / "corrected.csv"]
    first = run("report", folder, "--json", *files).out
    (folder / "report.json").write_text(first)
    assert run("report", folder, "--json", *files).out == first
    assert json.loads(first)["progress"]["labelled"] == 80


@pytest.mark.slow
def test_a_file_with_decisions_claims_no_sample(ranked, run):
    decided = ranked["gold"].str.lower().where(np.arange(400) < 12)
    ranked.assign(Decision=decided).to_csv("marked.csv", index=False)
    found = json.loads(run("report", "marked.csv", "--json", "--out", "out.csv").out)
    wrong = (ranked["gold"] != ranked["prediction"]).head(12).sum()
    figures = [found["errors"][0][name] for name in ("found", "estimate", "low", "high")]
    assert figures == [wrong, None, 0, 388]
    assert "without a random audit" in found["methods"]
    assert list(pd.read_csv("out.csv"))[-4:] == [
        "decision",
        "corrected",
        "likeliest",
        "chance_wrong",
    ]
    said = run("report", "marked.csv", "--bound", 0.05)
    assert "no bound is certified" in said.out and "need an audit" in said.err
    ranked.to_csv("ranked.csv", index=False)
    assert "no column 'decision'" in run("report", "ranked.csv", status=2).err


@pytest.mark.slow
def test_a_sheet_or_a_frame_is_no_review(ranked, finished, run):
    assert "--decisions" in run("report", finished.folder / "queue.csv", status=2).err
    with pytest.raises(UserError, match="name of a review's folder"):
        bcare.report(finished, decisions="more.csv")
    with pytest.raises(UserError, match="leave out --labels"):
        bcare.report(finished.folder, labels="A,B")
    with pytest.raises(UserError, match=r"bcare\.queue"):
        bcare.report(ranked)


@pytest.mark.slow
def test_the_plan_names_the_split_for_estimates(ranked, run):
    ranked.to_csv("ranked.csv", index=False)
    lines = json.loads(run("plan", "ranked.csv", "--json").out)
    assert [(line["riskiest"], line["audited"]) for line in lines][::2] == [
        (80, 0),
        (60, 20),
        (20, 60),
    ]
    said = run("plan", "ranked.csv", "--error-rate", 0.4).out
    margins = [f"± {50 * lines[at]['share_width']:.1f}" for at in (2, 5)]
    assert "--audit 80" in said and f"from {margins[0]} to {margins[1]}" in said
    assert "an error rate of 40%" in said


@pytest.mark.slow
def test_the_recipes_run_on_a_reports_table(finished):
    chapter = json.loads((paths.HOME / "notebooks/15_after_review.ipynb").read_bytes())
    names = {"np": np, "pd": pd, "sm": pytest.importorskip("statsmodels.api")}
    for cell in chapter["cells"]:
        if "recipe" in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), names)
    table = bcare.report(finished).table
    is_late, is_favor = table["month"] > "2026-09-15", table["gold"] == "FAVOR"
    for fit in (names["difference"], names["logistic"]):
        low, high = fit(names["adjusted"](table, "FAVOR"), 1.0 * is_late).conf_int().iloc[1]
        assert low < fit(1.0 * is_favor, 1.0 * is_late).params.iloc[1] < high


@pytest.mark.full
def test_the_page_loads_nothing_runs_nothing_and_fits_a_phone(finished, tmp_path):
    result = bcare.report(finished, by="kind", out=tmp_path / "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, asked = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len(asked) == 1 and page.title() == "What the review found"
        assert page.locator("p").first.inner_text() == result.summary
        assert set(result.table["kind"]) <= set(page.locator(".name").all_inner_texts())
        assert page.locator("script").count() == 0 and page.locator("figure").count() == 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        ends = [
            float(page.locator(".range").nth(3 + 2).get_attribute(x)[:-1]) for x in ("x1", "x2")
        ]
    assert ends == pytest.approx(100 * result.shares.loc[0, ["low", "high"]].to_numpy(), abs=0.01)


@pytest.mark.slow
def test_the_chapter_joins_a_teams_review_and_saves_no_text_or_path(
    execute_notebook, frame, tmp_path
):
    frame.rename(columns={"text": "Body"}).to_csv(tmp_path / "mine.csv", index=False)
    ranked = bcare.rank(tmp_path / "mine.csv", budget=50, column="text=Body")
    options = {"audit": 20, "seed": 3, "reviewers": "A,B", "overlap": 0.5, "column": "text=Body"}
    team = bcare.queue(ranked, tmp_path / "team/review", **options)
    shared = next(item for item, hand in team.dealt().items() if len(hand) == 2)
    team.decide(shared, "FAVOR", reviewer="A")
    team.decide(shared, "NONE", reviewer="B")
    manifest = json.loads((team.folder / "review.json").read_text())
    values = {"file": "mine.csv", "columns": ["text=Body"], "out": "team", "reviewer": "A"}
    done = execute_notebook(CHAPTER, None, values, cwd=tmp_path, progress_bar=False)
    saved = json.dumps([cell.get("outputs") for cell in done.cells])
    assert "A review of 50 of 400 rows" in saved and "disputed.xlsx" in saved
    assert "private words" not in saved and str(tmp_path) not in saved
    assert json.loads((team.folder / "review.json").read_text())["review"] == manifest["review"]
    assert pd.read_csv(tmp_path / "team/corrected.csv")["decision"].dropna().tolist() == ["?"]


@pytest.mark.full
def test_the_chapters_report_is_current_after_the_last_key(tmp_path):
    chapter = nbformat.read(CHAPTER, 4)
    last = next(at for at, cell in enumerate(chapter.cells) if "out=files" in cell.source)
    chapter.cells = [cell for cell in chapter.cells[: last + 1] if cell.cell_type == "code"]
    chapter.cells[0].source = chapter.cells[0].source.replace("budget = 0.2", "budget = 4")
    nbformat.write(chapter, tmp_path / "mine.ipynb")
    with jupyterlab(tmp_path, tmp_path) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 3600})
        page.set_default_timeout(SLOW)
        page.goto(f"{server['url']}lab/tree/mine.ipynb?token={server['token']}")
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        page.wait_for_function(f"{kernel}?.status == 'idle'")
        page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-all-cells') }")
        panel, shown = page.get_by_role("group", name="Review panel"), page.locator(".bcare-report")
        expect(shown).to_contain_text("No row has been labelled yet", timeout=SLOW)
        for item in range(1, 5):
            expect(panel.locator(".bcare-item")).to_have_text(f"Item {item}", timeout=SLOW)
            expect(panel).to_have_attribute("data-ready", "true", timeout=SLOW)
            panel.locator(".bcare-text").click()
            page.keyboard.press("f")
        expect(shown).to_contain_text("labelled 4 of 150 rows", timeout=SLOW)
        page.evaluate("async () => { await jupyterapp.commands.execute('docmanager:save') }")
    table, saved = (
        pd.read_csv(tmp_path / "example-results/corrected.csv"),
        (tmp_path / "mine.ipynb").read_text(),
    )
    assert table["decision"].dropna().tolist() == ["FAVOR"] * 4
    assert "labelled 4 of 150" in saved and str(tmp_path) not in saved
    assert not any(text in saved for text in table["text"])
