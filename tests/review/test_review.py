"""Review folders: the draw, the log, sheets as people save them, and the three commands."""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from scipy.stats import hypergeom

from bcare.commands import review as commands
from bcare.errors import UserError
from bcare.files import tables
from bcare.files.prediction_file import Layout
from bcare.review.folder import Review
from bcare.review.sitting import Sitting, keys
from bcare.triage import reopening
from reviewing import AWKWARD, sample_file


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return sample_file(tmp_path_factory.mktemp("ranked") / "ranked.csv")


@pytest.fixture(scope="module")
def ranked(file):
    return reopening.read(file)


@pytest.fixture(scope="module")
def fresh(ranked, tmp_path_factory):
    return Review.create(tmp_path_factory.mktemp("fresh"), ranked, budget=20, audit=8)


@pytest.fixture
def review(fresh, tmp_path):
    return Review.open(shutil.copytree(fresh.folder, tmp_path / "review"))


@pytest.fixture(scope="module")
def truth(fresh):
    return dict(fresh.rows().query("item > 0")[["item", "gold"]].to_numpy())


def run(*words):
    parser = argparse.ArgumentParser()
    commands.add(parser.add_subparsers())
    arguments = parser.parse_args(map(str, words))
    arguments.run(arguments)


def sheet(review, decided=()):
    """The queue as a spreadsheet holds it, with some decisions filled in."""
    queue = pd.read_csv(review.folder / "queue.csv", keep_default_na=False)
    return queue.assign(decision=[dict(decided).get(item, "") for item in queue["item"]])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_the_design_is_exported_and_the_queue_hides_it(review, ranked):
    design = pd.read_csv(review.folder / "design.csv", dtype={"id": str})
    assert design["id"].tolist() == ranked.tidy["id"].tolist()
    assert design["stratum"].head(12).eq("riskiest").all()
    assert design["stratum"].value_counts().to_dict() == {"rest": 40, "riskiest": 12, "audit": 8}
    assert design["inclusion_probability"].tolist() == pytest.approx([1] * 12 + [8 / 48] * 48)
    assert list(sheet(review)) == ["item", "target", "text", "decision"]
    assert sheet(review)["item"].tolist() == list(range(1, 21))
    in_order = design.query("item > 0").sort_values("item")
    assert in_order["stratum"].head(12).eq("audit").any()
    assert [item.text for item in review.items.values()] == list(
        ranked.tidy["text"].iloc[in_order.index]
    )


def test_texts_stay_texts_in_both_sheets(review):
    queue = openpyxl.load_workbook(review.folder / "queue.xlsx")["queue"]
    assert {cell.data_type for cell in queue["C"]} == {"s"}
    assert {*AWKWARD} <= {cell.value for cell in queue["C"]}
    assert "'=1+1" in sheet(review)["text"].tolist()
    (drop_down,) = queue.data_validations.dataValidation
    title, cells = drop_down.formula1.split("!")
    assert str(drop_down.sqref) == "D2:D21"
    assert [cell.value for (cell,) in queue.parent[title][cells]] == [*review.labels.names, "?"]


@pytest.mark.parametrize(
    ("budget", "audit", "sizes"),
    [(None, None, (12, 3)), ("50%", 0.5, (30, 15)), (10, 0, (10, 0)), (10, 1, (10, 1))],
)
def test_shares_and_counts(ranked, tmp_path, budget, audit, sizes):
    review = Review.create(tmp_path / "review", ranked, budget, audit)
    assert (len(review.items), review.rows()["stratum"].eq("audit").sum()) == sizes


@pytest.mark.parametrize("options", [{"audit": 13}, {"audit": -1}, {"seed": -1}, {"show": ["x"]}])
def test_bad_options_make_nothing(ranked, tmp_path, options):
    with pytest.raises(UserError):
        Review.create(tmp_path / "review", ranked, **options)
    assert not (tmp_path / "review").exists()


def test_the_same_review_reopens_and_is_completed(review, ranked, tmp_path):
    review.decide(1, "pro")
    sheet(review, {2: "none"}).to_csv(review.folder / "queue.csv", index=False)
    for name in ("queue.xlsx", "rows.parquet"):
        (review.folder / name).unlink()
    with pytest.raises(UserError, match="run the same `bcare queue` again"):
        review.rows()
    tables.write(ranked.table.sort_values("id").assign(region="x"), tmp_path / "sorted.csv")
    again = Review.create(review.folder, reopening.read(tmp_path / "sorted.csv"), 20, 8)
    assert again.decisions() == {1: "FAVOR", 2: "NONE"}
    assert [path.name for path in again.sheets()] == ["queue.csv"]
    assert (review.folder / "queue.xlsx").exists() and "region" in again.rows()


@pytest.mark.parametrize("place", ["decisions.jsonl", "queue.csv", "Queue (2).csv", "design.csv"])
def test_another_review_never_replaces_work(review, ranked, place):
    if place == "decisions.jsonl":
        review.decide(1, "FAVOR")
    else:
        sheet(review).assign(notes="look again").to_csv(review.folder / place, index=False)
    before = contents(review.folder)
    with pytest.raises(UserError, match="another seed.*--budget 20 --audit 8 --seed 0"):
        Review.create(review.folder, ranked, 20, 8, seed=1)
    assert contents(review.folder) == before


def test_a_review_not_begun_makes_way_and_its_open_window_is_stopped(review, ranked):
    assert len(review.items) == 20
    other = Review.create(review.folder, ranked, 10, show=["prediction", "Kind"])
    assert list(sheet(other))[3:] == ["decision", "prediction", "kind"]
    with pytest.raises(UserError, match="now holds another review"):
        review.decide(1, "FAVOR")
    assert other.decisions() == {}


def test_a_namesake_in_the_folder_is_left_alone(ranked, tmp_path):
    (tmp_path / "design.csv").write_text("mine")
    with pytest.raises(UserError, match="design.csv is in the way"):
        Review.create(tmp_path, ranked)
    assert (tmp_path / "design.csv").read_text() == "mine"


def test_a_kill_at_any_byte_loses_no_saved_decision(review):
    log = review.folder / "decisions.jsonl"
    review.decide(1, "FAVOR")
    saved = log.stat().st_size
    review.decide(2, "AGAINST")
    whole = log.read_bytes()
    for end in range(saved, len(whole)):
        log.write_bytes(whole[:end])
        review.decide(3, "?")
        second = {2: "AGAINST"} if end == len(whole) - 1 else {}
        assert review.logged() == {1: "FAVOR", 3: "?"} | second
        assert log.read_bytes().startswith(whole[:end])
    log.write_bytes(whole.replace(b'"item": 2', b'"item": two'))
    with pytest.raises(UserError, match="Line 2 of .* is damaged"):
        review.decisions()


def test_writers_at_the_same_time_lose_nothing(review, truth):
    def decide(items):
        own = Review.open(review.folder)
        for item in items:
            own.decide(item, truth[item])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decide, [range(start, 21, 4) for start in range(1, 5)]))
    assert review.decisions() == truth


@pytest.mark.parametrize(("item", "label"), [(0, "FAVOR"), (21, "FAVOR"), (1, "FAVOURITE")])
def test_a_bad_decision_is_not_logged(review, item, label):
    with pytest.raises(UserError):
        review.decide(item, label)
    assert review.logged() == {}


def test_a_sheet_as_a_person_saves_it(review):
    written = {1: " favour", 2: "Neutral", 3: "None", 4: "?", 5: "Not sure", 6: "skip", 9: "anti"}
    queue = sheet(review, written).sort_values("text").query("item not in [7, 8]")
    queue.loc[queue["item"] == 1, "text"] = ""
    queue = queue.astype({"item": float}).rename(columns=lambda name: f" {name.title()}")
    text = "Relevé\r\n" + queue.to_csv(index=False, sep=";", decimal=",") + ";;to be continued;"
    (review.folder / "queue.csv").write_text(text, encoding="cp1252", errors="replace")
    with pytest.raises(UserError, match="--encoding"):
        review.decisions()
    expected = {1: "FAVOR", 2: "NONE", 3: "NONE", 4: "?", 5: "?", 9: "AGAINST"}
    assert Review.open(review.folder, encoding="cp1252").decisions() == expected


def test_the_log_and_every_sheet_are_merged(review, fresh, tmp_path):
    review.decide(1, "FAVOR")
    review.decide(2, "unsure")
    book = openpyxl.load_workbook(review.folder / "queue.xlsx")
    book["queue"]["D2"], book["queue"]["D3"] = "pro", "against"
    book.save(review.folder / "queue - Copy.xlsx")
    (tmp_path / "more.csv").write_text("item,decision\n01,?\n３,NONE\n", encoding="utf-8")
    copy = Review.open(shutil.copytree(fresh.folder, tmp_path / "copy"))
    for item, label in [(4, "NONE"), (4, "FAVOR"), (5, "NONE"), (5, "")]:
        copy.decide(item, label)
    merged = Review.open(review.folder, [tmp_path / "more.csv", copy.folder / "decisions.jsonl"])
    assert merged.decisions() == {1: "FAVOR", 2: "AGAINST", 3: "NONE", 4: "FAVOR"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,decision\n21,NONE", "queue.csv: Row 2, column 'item', holds '21'.*items 1 to 20"),
        ("item,decision\n,NONE", "Row 2, column 'item', is empty"),
        ("item,decision\n2,ok", "Row 2, column 'decision', holds 'ok': write one of FAVOR"),
        ("item,label\n2,NONE", "no 'decision' column"),
        ("id,decision\n2,NONE", "no 'item' column"),
        ("item,text,decision\n2,Another file's text,NONE", "Row 2, .* is not this review's item 2"),
    ],
)
def test_what_is_ambiguous_is_named(review, text, message):
    review.decide(1, "FAVOR")
    (review.folder / "queue.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        review.decisions()


def test_another_reviews_decisions_are_refused(review, ranked, tmp_path):
    other = Review.create(tmp_path / "other", ranked, 20, 8, seed=1)
    other.decide(1, "NONE")
    sheet(other, {1: "NONE"}).to_csv(other.folder / "queue.csv", index=False)
    swapped = sheet(review, {1: "NONE"}).replace({"item": {1: 2, 2: 1}})
    swapped.to_csv(other.folder / "swapped.csv", index=False)
    for name in ("queue.csv", "decisions.jsonl", "swapped.csv"):
        with pytest.raises(UserError, match="not this review's|belongs to another review"):
            Review.open(review.folder, other.folder / name).decisions()


def test_texts_may_be_garbled_but_not_replaced(review, ranked, truth):
    queue = sheet(review, truth)
    garbled = queue["text"].map(lambda text: text.encode().decode("latin-1"))
    queue["text"] = garbled.replace({"007": "7", "'=1+1": "2"})
    queue.to_csv(review.folder / "queue.csv", index=False)
    assert review.decisions() == truth
    # As in the sheet of a ranking that differs by one row at the edge of the budget.
    queue.loc[4, "text"] = ranked.tidy["text"][review.rows()["item"] == 0].iloc[0]
    queue.to_csv(review.folder / "queue.csv", index=False)
    with pytest.raises(UserError, match="Row 6, column 'text', is not this review's item 5"):
        review.decisions()


def test_from_the_queue_to_the_report(file, ranked, truth, tmp_path, capsys):
    folder, out = tmp_path / "review", tmp_path / "corrected.csv"
    run("queue", file, "--out", folder, "--budget", 20, "--audit", 8)
    assert capsys.readouterr().out == ""
    sheet(Review.open(folder), truth).to_csv(tmp_path / "done.csv", index=False)
    done = ["--decisions", tmp_path / "done.csv"]
    run("report", folder, *done, "--by", "Kind", "--by", "target", "--json", "--out", out)
    report, corrected = json.loads(capsys.readouterr().out), tables.read(out, ["id"])
    assert (
        corrected[list(ranked.table)]
        .drop(columns="review")
        .equals(ranked.table.drop(columns="review"))
    )
    seen, wrong = corrected["item"] != "0", corrected["prediction"] != corrected["gold"]
    assert corrected["corrected"].equals(corrected["gold"].where(seen, corrected["prediction"]))
    hits = (wrong & (corrected["stratum"] == "audit")).sum()
    most = max(total for total in range(49) if hypergeom.cdf(hits, 48, total, 8) > 0.025)
    overall = report["errors"][0]
    assert (overall["found"], overall["high"]) == ((wrong & seen).sum(), most - hits)
    assert {line["by"] for line in report["errors"]} == {None, "kind", "target"}
    with pytest.raises(UserError, match="is a review's queue: run"):
        run("report", tmp_path / "done.csv")
    for name in ("done.csv", "review/queue.xlsx", "review/decisions.jsonl", "review/design.csv"):
        with pytest.raises(UserError, match="choose another"):
            run("report", folder, *done, "--out", tmp_path / name)


def test_a_larger_audit_carries_the_decisions_over(review, file, truth, tmp_path):
    sheet(review, truth).to_csv(review.folder / "queue.csv", index=False)
    larger = tmp_path / "larger"
    run("queue", file, "--out", larger, "--budget", 30, "--audit", 18, "--carry", review.folder)
    rows = Review.open(larger).rows()
    assert rows["decision"].equals(review.rows()["decision"])
    assert rows.query("item > 0 and decision == ''")["stratum"].tolist() == ["audit"] * 10


def test_a_sample_file_with_decisions_claims_no_sample(ranked, file, tmp_path, capsys):
    decided = ranked.table["gold"].head(12).str.lower()
    tables.write(ranked.table.assign(Decision=decided), tmp_path / "marked.xlsx")
    run("report", tmp_path / "marked.xlsx", "--json", "--out", tmp_path / "out.csv")
    report = json.loads(capsys.readouterr().out)
    wrong = (ranked.tidy["gold"] != ranked.tidy["prediction"]).head(12).sum()
    found = [report["errors"][0][name] for name in ("found", "estimate", "low", "high")]
    assert found == [wrong, None, 0, 48]
    assert "without a random audit" in report["methods"]
    assert list(tables.read(tmp_path / "out.csv", []))[-3:] == [
        "suggested",
        "decision",
        "corrected",
    ]
    run("report", tmp_path / "marked.xlsx", "--bound", "0.05")
    assert "need an audit" in capsys.readouterr().out
    assert not any("need an audit" in each for each in report["warnings"])
    with pytest.raises(UserError, match="no 'decision' column"):
        run("report", file)


def test_the_plan_offers_the_split_that_the_queue_takes(file, capsys):
    run("plan", file, "--json")
    lines = json.loads(capsys.readouterr().out)
    assert [(line["riskiest"], line["audited"]) for line in lines][::2] == [(12, 0), (9, 3), (3, 9)]
    run("plan", file, "--error-rate", 0.4)
    said = capsys.readouterr()
    assert len(said.out.splitlines()) == 7 and "an error rate of 40%" in said.err


def test_other_labels_and_namesake_columns(tmp_path):
    (tmp_path / "in.csv").write_text(
        "Tweet,pred,risk,item,decision\none,0,inf,a,x\ntwo,unclear,1,b,y\nthree,1,0,a,z\n"
    )
    layout = Layout(labels=["0=refute", "1=support", "unclear"], target="a claim")
    review = Review.create(tmp_path / "review", reopening.read(tmp_path / "in.csv", layout), 3)
    logged = [review.decide(*each) for each in [(1, "Unclear"), (2, "?"), (3, "0")]]
    assert logged == ["unclear", "?", "refute"]
    assert review.corrected()["input_decision"].tolist() == ["x", "y", "z"]
    assert review.report(by="input_item").errors["rows"].tolist() == [3, 2, 1]


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/1/review", tmp_path / "review")
    review = Review.open(folder)
    assert review.decisions() == {1: "FAVOR", 3: "?", 4: "AGAINST"}
    assert review.rows()["inclusion_probability"].tolist() == [1] * 3 + [0.4] * 5
    assert review.report().progress.labelled == 2
    manifest = json.loads((folder / "review.json").read_text())
    (folder / "review.json").write_text(json.dumps(manifest | {"format": 3}))
    with pytest.raises(UserError, match="upgrade bcare"):
        Review.open(folder)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["FAVOR", "AGAINST", "NONE"], ["f1", "a2", "n3"]),
        (["PRO_LIFE", "PRO_CHOICE", "con"], ["p1", "r2", "c3"]),
        (["pro life", "pro choice"], ["p1", "c2"]),
        (["2 stars", "1 star"], ["2", "1"]),
        (["за", "против"], ["a1", "b2"]),
    ],
)
def test_keys(labels, expected):
    assert ["".join(own) for own in keys(labels)] == expected


def test_thirty_labels_have_distinct_keys():
    assert len({own[0] for own in keys([f"label {n}" for n in range(30)])}) == 30


class Window:
    """The browser's side of a sitting."""

    def __init__(self, review, blind=True):
        self.sitting = Sitting(Review.open(review.folder), blind)
        self.state = self.sitting.answer({"action": "show"})

    def press(self, action, label=None):
        message = {"action": action, "label": label, "turn": self.state["turn"]}
        self.state = self.sitting.answer(message)
        return self.state["row"] and self.state["row"]["item"]


def test_the_model_is_revealed_only_by_a_label(review):
    window = Window(review)
    for action in ("skip", "unsure", "undo"):
        window.press(action)
        assert "prediction" not in json.dumps(window.state)
    window.press("decide", "NONE")
    assert f"prediction is {review.items[2].prediction}" in window.state["last"]
    assert list(window.state["row"]) == ["item", "target", "text"]
    assert review.items[1].prediction in Window(review, blind=False).state["row"]["model"]


def test_skips_come_round_and_undo_outlives_the_window(review):
    done = dict.fromkeys(range(4, 21), "NONE")
    sheet(review, done).to_csv(review.folder / "queue.csv", index=False)
    window = Window(review)
    assert [window.press("skip"), *(window.press("decide", "FAVOR") for _ in "abc")] == [
        2,
        3,
        1,
        None,
    ]
    reopened = Window(review)
    assert [reopened.press("undo") for _ in "abcd"] == [1, 3, 2, 2]
    assert review.decisions() == done


def test_a_late_key_and_a_second_window_change_nothing(review):
    first, second = Window(review), Window(review)
    before = first.state
    first.press("decide", "FAVOR")
    first.state = before
    assert first.press("decide", "NONE") == 2 and "Not saved" in first.state["notice"]
    assert second.press("decide", "AGAINST") == 2 and "item 1 FAVOR" in second.state["notice"]
    second.press("decide", "AGAINST")
    first.press("undo")
    assert review.decisions() == {2: "AGAINST"}
