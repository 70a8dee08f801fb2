"""Reviews by several people, week after week: no decision is lost, and the intervals cover."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bcare import UserError, error_model, estimates
from bcare.commands import cli
from bcare.files import tables
from bcare.files.labels import LabelSet
from bcare.inference.cache import Cache
from bcare.review import drawing, weighting
from bcare.review.folder import Review
from bcare.review.outcome import Outcome
from bcare.triage import reopening
from reviewing import sample_file

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return sample_file(tmp_path_factory.mktemp("ranked") / "ranked.csv", rows=150)


@pytest.fixture(scope="module")
def ranked(file):
    return reopening.read(file)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert cli.main(list(map(str, words))) == status
        out, run.said = capsys.readouterr()
        return out

    return run


@pytest.fixture
def review(ranked, tmp_path):
    return Review.create(tmp_path / "review", ranked, 80, 40)


def truth(review):
    return dict(review.rows().query("item > 0")[["item", "gold"]].to_numpy())


def filled(review, name="queue.csv", upto=None):
    queue = pd.read_csv(review.folder / name, keep_default_na=False)
    return queue.assign(decision=queue["item"].map(truth(review))[:upto]).fillna("")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_header_that_was_sorted_among_the_rows_loses_none(review, suffix):
    queue = filled(review).astype(str)
    rows = pd.concat([queue[:70], pd.DataFrame([list(queue)], columns=list(queue)), queue[70:]])
    path = review.folder / f"queue{suffix}"
    tables.write(rows[1:].set_axis(list(rows.iloc[0]), axis=1), path)
    assert review.decisions() == truth(review)


def test_every_tab_column_and_file_is_read_or_named(review, run):
    book = openpyxl.load_workbook(review.folder / "queue.xlsx")
    book["queue"]["E1"], book["queue"]["E2"] = "decision 2", "pro"
    book["queue"]["F1"], book["queue"]["F5"] = "my guess", "against"
    for row in (["item", "decision"], [2, "none"]):
        (book["Tuesday"] if "Tuesday" in book else book.create_sheet("Tuesday")).append(row)
    book.save(review.folder / "returned.xlsx")
    (review.folder / "notes.txt").write_text("Ask about\nthe third one")
    run("report", review.folder, "--out", review.folder / "corrected.csv")
    run("report", review.folder)
    assert review.decisions() == {1: "FAVOR", 2: "NONE"}
    read, *left = run.said.splitlines()
    assert "'decision 2'" in read and "tab 'Tuesday' of returned.xlsx" in read
    assert [
        any(x in line for line in left) for x in ("'my guess'", "notes.txt", "corrected.csv")
    ] == [True] * 3


def test_rank_replaces_no_decision(review, ranked, file, run):
    tables.write(ranked.table.assign(Decision=["pro"] + [""] * 149), "marked.xlsx")
    for path in (Path("marked.xlsx"), review.folder / "queue.xlsx"):
        before = path.read_bytes()
        run("rank", file, "--out", path, status=2)
        assert path.read_bytes() == before and "choose another name" in run.said


@pytest.mark.parametrize("seed", [0, 1])
def test_a_half_done_review_is_continued_and_its_corrections_follow(review, file, run, seed):
    filled(review, upto=40).to_csv(review.folder / "queue.csv", index=False)
    command = ["queue", file, "--out", "more", "--budget", 100, "--audit", 60, "--seed", seed]
    run(*command, "--carry", review.folder)
    more = Review.open("more")
    assert more.decisions() == review.decisions() and "carried over: 40" in run.said
    pd.testing.assert_frame_equal(more.report().errors, review.report().errors)
    filled(review, upto=40).assign(decision=["?"] + [""] * 79).to_csv(review.folder / "queue.csv")
    run(*command, "--carry", review.folder)
    assert more.decisions() == {1: "?"} and len(filled(more)) == 99


def test_another_threshold_leaves_no_decision_behind_and_counts_none_as_progress(
    review, ranked, tmp_path
):
    filled(review).to_csv(review.folder / "queue.csv", index=False)
    other = Review.create(tmp_path / "other", ranked, 30, 20, seed=1, carry=[review])
    assert other.rows()["decision"].equals(review.rows()["decision"])
    assert other.report().progress.skipped == 0


def test_copies_are_one_item_and_next_week_they_are_free(ranked, tmp_path):
    table = ranked.table.iloc[[5] * 40 + [*range(40, 150)]].assign(
        id=range(150), rank=range(1, 151)
    )
    tables.write(table, tmp_path / "week1.csv")
    first = Review.create(tmp_path / "first", reopening.read(tmp_path / "week1.csv"), 20, 5)
    assert len(first.items) == 20 == len({item.text for item in first.items.values()})
    filled(first).to_csv(first.folder / "queue.csv", index=False)
    assert (first.rows()["decision"] != "").sum() == 20 + 39
    second = Review.create(tmp_path / "second", ranked, 20, 0, carry=[first])
    waiting = set(filled(second)["item"])
    assert len(waiting) == 20 and second.carried_rows() == 20
    assert not {second.items[i].text for i in waiting} & {x.text for x in first.items.values()}


def test_a_replaced_review_is_kept_and_an_open_or_fresh_one_is_not_replaced(review, ranked):
    saved_later, old = filled(review), truth(review)
    with pytest.raises(UserError, match="Another command has just drawn"):
        Review.create(review.folder, ranked, 10, since=time.time() - 60)
    (review.folder / "~$queue.xlsx").touch()
    with pytest.raises(UserError, match="is open"):
        Review.create(review.folder, ranked, 10)
    (review.folder / "~$queue.xlsx").unlink()
    new = Review.create(review.folder, ranked, 10)
    saved_later.to_csv(new.folder / "queue.csv", index=False)
    with pytest.raises(UserError, match="that review is in .*earlier"):
        new.decisions()
    (kept,) = (new.folder / "earlier").iterdir()
    assert Review.open(kept, new.folder / "queue.csv").decisions() == old


def test_a_crash_while_a_workbook_is_written_leaves_the_old_one(
    review, ranked, tmp_path, monkeypatch
):
    other, save = Review.create(tmp_path / "other", ranked, 80, 40), openpyxl.Workbook.save

    def killed(book, path):
        if book.write_only:
            return save(book, path)
        Path(path).write_bytes(b"")
        raise KeyboardInterrupt

    monkeypatch.setattr(openpyxl.Workbook, "save", killed)
    with pytest.raises(KeyboardInterrupt):
        other.carry(review)
    assert other.decisions() == {} and len(tables.read(other.folder / "queue.xlsx", ["item"])) == 80


def test_a_truncated_cache_is_named_with_its_cure(work):
    with Cache() as cache:
        cache.put({str(i): {"texts": ["x" * 99]} for i in range(999)})
    (work / "calls.sqlite").write_bytes((work / "calls.sqlite").read_bytes()[:9000])
    with (
        pytest.raises(UserError, match=r"calls.sqlite cannot be used.*delete it"),
        Cache() as cache,
    ):
        cache.get(["998"])


def test_two_reviewers_overlap_disagree_and_settle(file, run):
    run("queue", file, "--out", "team", "--budget", 40, "--reviewers", "A,B", "--overlap", 0.2)
    review = Review.open("team")
    a, b = (filled(review, f"queue-{name}.csv").set_index("item") for name in "AB")
    shared = a.index.intersection(b.index)
    assert len(shared) == 8 and len(a) == len(b) == 24 and {*a.index, *b.index} == {*range(1, 41)}
    right = b.at[shared[0], "decision"]
    b.loc[shared[0], "decision"] = "NONE" if right != "NONE" else "FAVOR"
    a.to_csv("team/queue-A.csv")
    b.to_csv("team/queue-B.csv")
    origin = json.loads(run("report", "team", "--json"))["origin"]
    counts = pd.concat([a.loc[shared], b.loc[shared]])["decision"].value_counts(normalize=True)
    chance = (counts**2).sum()
    assert origin["agreement"] == {
        "items": 8,
        "share": 7 / 8,
        "kappa": pytest.approx((7 / 8 - chance) / (1 - chance)),
    }
    assert review.decisions()[shared[0]] == "?" and "disputed.xlsx" in run.said
    tables.write(
        tables.read("team/disputed.xlsx", ["item"]).assign(decision=right), "team/disputed.xlsx"
    )
    assert "88% got the same label" in run("report", "team") and review.decisions() == truth(review)


def test_each_group_gets_its_minimum(ranked, tmp_path):
    review = Review.create(tmp_path / "review", ranked, 50, 40, by="target", minimum=6)
    audited = review.rows().query("stratum == 'audit'")
    assert len(audited) == 40 and audited["target"].value_counts().min() >= 6
    with pytest.raises(UserError, match="raise --audit, or lower --minimum"):
        Review.create(tmp_path / "other", ranked, 50, 10, by="target", minimum=6)


def test_a_small_audit_gives_a_range_and_no_guess_and_the_methods_say_how(ranked, tmp_path):
    review = Review.create(tmp_path / "review", ranked, 40, 10, seed=3)
    filled(review).to_csv(review.folder / "queue.csv", index=False)
    report, rows = review.report(by="target"), review.rows()
    text = report.markdown()
    assert text.split("\n\n")[1].startswith("Between ") and "best single guess" not in text
    assert "An audit of 10 rows is too small" in text and "would halve the range" in text
    assert "The order was by B-CARE's risk. The draw had the seed 3." in report.methods
    accuracy = (rows["prediction"] == rows["gold"]).mean()
    assert report.classifier.accuracy_low <= accuracy <= report.classifier.accuracy_high
    assert review.corrected()["review"].eq("True").equals(rows["item"] > 0)


def test_learning_takes_the_folder_and_refuses_its_corrected_file(review, run):
    filled(review).to_csv(review.folder / "queue.csv", index=False)
    run("report", review.folder, "--out", "corrected.csv")
    run("learn", "corrected.csv", "--column", "gold=corrected", "--out", "model.json", status=2)
    assert "name the review's folder" in run.said
    run("learn", review.folder, "--out", "model.json")
    assert error_model.load(Path("model.json").read_text()).rows == 80
    rows = review.rows().query("item > 0")
    weights = 1 / rows["inclusion_probability"]
    expected = roc_auc_score(
        rows["gold"] != rows["prediction"], rows["priority"], sample_weight=weights
    )
    assert json.loads(run("evaluate", review.folder, "--json"))[0]["estimate"] == pytest.approx(
        expected
    )


def test_format_2_opens_with_its_reviewers_carried_decisions_and_label_studios_export(tmp_path):
    review = Review.open(shutil.copytree(FORMATS / "2/review", tmp_path / "review"))
    assert review.decisions() == {1: "FAVOR", 2: "AGAINST", 3: "?", 4: "NONE"} | review.carried()
    assert review.carried_rows() == 1 and review.report().progress.labelled >= 3


@pytest.fixture(scope="module")
def world():
    """Rows riskiest first, some with up to 40 copies, and a small group that errs more."""
    generator = np.random.default_rng(0)
    text = np.repeat(
        np.arange(500), np.where(np.arange(500) % 25 == 3, generator.integers(2, 40, 500), 1)
    )
    group = generator.choice(3, 500, p=[0.6, 0.3, 0.1])[text]
    wrong = (generator.random(500) < np.linspace(0.7, 0.1, 500))[text] | (group == 2) & (
        text % 2 == 0
    )
    return pd.Series(text).astype(str), pd.Series(group), wrong


@pytest.mark.slow
@pytest.mark.parametrize("design", ["copies", "by group", "reviewers", "last week's", "continued"])
@pytest.mark.parametrize("stop", [0.4, 1])
def test_intervals_cover_in_every_design_also_when_the_review_stops_early(world, design, stop):
    key, group, wrong = world
    known = set(key[wrong & (key.astype(int) % 3 == 0)]) if design == "last week's" else set()
    reviewers, covered = 1 + (design == "reviewers"), []
    for seed in range(300):
        options = {"groups": group, "minimum": 15} if design == "by group" else {}
        options |= (
            {"earlier": drawing.draw(key, 60, 20, 999 - seed)} if design == "continued" else {}
        )
        rows = drawing.draw(key, 60, 60, seed, known, **options)
        item, free = rows["item"], set(rows["item"][key.isin(known)])
        # The second reviewer gets half as far as the first.
        seen = (
            set(item[(item > 0) & (item <= stop * item.max() / (1 + (item - 1) % reviewers))])
            - free
        )
        reached = drawing.reached(rows, seen, free, reviewers)
        answered = key.isin({*key[item.isin(seen)], *known}).to_numpy()
        below, line = (rows["stratum"] != "riskiest").to_numpy(), []
        for groups, used in [(0 * group, reached & ~rows["is_extra"]), (group, reached)]:
            sample = estimates.Sample(below, np.asarray(used), answered)
            limits = estimates.totals(sample, wrong, groups.to_numpy(), 0.025)
            line += [*pd.Series(np.bincount(groups, wrong)).between(limits["low"], limits["high"])]
        covered.append(line)
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("stop", [0.6, 1])
def test_weighting_recovers_the_files_auroc_and_its_number_of_errors(stop):
    generator = np.random.default_rng(0)
    risk = np.sort(generator.uniform(-3, 3, 2000))[::-1]
    wrong = generator.random(2000) < 1 / (1 + np.exp(1 - 0.6 * risk))
    cells = pd.DataFrame({"evidence_favor": 1.5 - risk / 2, "evidence_against": 1.5 + risk / 2})
    true, covered, expected = roc_auc_score(wrong, risk), [], []
    for seed in range(150):
        rows = drawing.draw(pd.Series(range(2000)).astype(str), 150, 200, seed)
        reached = rows["item"].between(1, 350 * stop)
        decision = np.where(reached, np.where(wrong, "AGAINST", "FAVOR"), "")
        rows = rows.assign(prediction="FAVOR", priority=risk, reached=reached, decision=decision)
        outcome = Outcome(cells.astype(str), rows, LabelSet(("FAVOR", "AGAINST")))
        found = weighting.evaluate(outcome, 400).dropna()[:1]
        covered += list(found["low"].le(true) & found["high"].ge(true))
        if seed < 20:
            expected.append(weighting.learn(outcome)(cells, np.zeros(2000, int)).sum())
    assert np.mean(covered) >= 0.9 and np.mean(expected) == pytest.approx(wrong.sum(), rel=0.07)
