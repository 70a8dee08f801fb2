"""Review folders: the draw, the log, sheets as people save them, and the panel's state."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from scipy.stats import hypergeom

import bcare
import reviewing
from bcare.commands import cli
from bcare.errors import UserError
from bcare.files import tables
from bcare.review.folder import Review, queue
from bcare.review.panel import keys
from bcare.triage import reopening
from reviewing import AWKWARD, Window, sample_file, sheet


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
    return {item: gold for item, gold in reviewing.truth(fresh).items() if item <= 20}


def run(*words, status=0):
    assert cli.main(list(map(str, words))) == status


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def save(table, path):
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)


def test_the_design_is_exported_and_the_queue_hides_it(review, ranked):
    design = pd.read_csv(review.folder / "design.csv", dtype={"id": str})
    assert design["id"].tolist() == ranked.tidy["id"].tolist()
    assert design["stratum"].head(12).eq("riskiest").all()
    assert design["stratum"].value_counts().to_dict() == {"rest": 40, "riskiest": 12, "audit": 8}
    assert design["inclusion_probability"].tolist() == pytest.approx([1] * 12 + [8 / 48] * 48)
    assert list(sheet(review)) == ["item", "target", "text", "decision", "reviewer", "review"]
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
    assert ",'=1+1," in (review.folder / "queue.csv").read_text()
    (drop_down,) = queue.data_validations.dataValidation
    title, cells = drop_down.formula1.split("!")
    assert str(drop_down.sqref) == "D2:D21"
    assert [cell.value for (cell,) in queue.parent[title][cells]] == [*review.labels.names, "?"]


@pytest.mark.parametrize(
    ("budget", "audit", "sizes"),
    [(None, None, (12, 3)), ("50%", 0.5, (30, 15)), (10, 0, (10, 0)), (10, 1, (10, 1))],
)
@pytest.mark.slow
def test_shares_and_counts(ranked, tmp_path, budget, audit, sizes):
    review = Review.create(tmp_path / "review", ranked, budget, audit)
    assert (len(review.items), review.rows()["stratum"].eq("audit").sum()) == sizes


@pytest.mark.parametrize("options", [{"audit": 13}, {"audit": -1}, {"seed": -1}, {"show": ["x"]}])
def test_bad_options_make_nothing(ranked, tmp_path, options):
    with pytest.raises(UserError):
        Review.create(tmp_path / "review", ranked, **options)
    assert not (tmp_path / "review").exists()


@pytest.mark.slow
def test_the_same_review_reopens_and_is_completed(review, ranked, tmp_path):
    review.decide(1, "pro")
    save(sheet(review, {2: "none"}), review.folder / "queue.csv")
    for name in ("queue.xlsx", "rows.parquet", "plan.parquet"):
        (review.folder / name).unlink()
    with pytest.raises(UserError, match="run the same `bcare queue` again"):
        review.rows()
    tables.write(ranked.table.sort_values("id").assign(region="x"), tmp_path / "sorted.csv")
    again = queue(tmp_path / "sorted.csv", review.folder, 20, 8)
    assert again.decisions() == {1: "FAVOR", 2: "NONE"} and "region" in again.rows()
    assert len(sheet(again, name="queue.xlsx")) == len(sheet(again, name="queue.2.csv")) == 18


def test_a_lost_plan_is_not_replaced_by_another(review, ranked):
    review.decide(1, "pro")
    (review.folder / "plan.parquet").unlink()
    with pytest.raises(UserError, match="plan.parquet is missing"):
        queue(ranked.table.assign(priority=range(60)), review.folder)
    assert queue(ranked, review.folder).items == review.items


@pytest.mark.parametrize("place", ["decisions.jsonl", "queue.csv", "back/mine.csv", "design.csv"])
def test_another_review_never_replaces_work(review, ranked, place):
    if place == "decisions.jsonl":
        review.decide(1, "FAVOR")
    else:
        save(sheet(review).assign(notes="look again"), review.folder / place)
    before = contents(review.folder)
    with pytest.raises(UserError, match=f"differs in 'seed'.*work in {Path(place).name}"):
        queue(ranked, review.folder, 20, 8, seed=1)
    assert contents(review.folder) == before


@pytest.mark.slow
def test_a_review_not_begun_is_kept_unless_it_is_open_or_fresh(review, ranked, truth):
    saved_later = sheet(review, truth)
    with pytest.raises(UserError, match="just drawn"):
        queue(ranked, review.folder, 10, since=time.time() - 3600)
    (review.folder / "~$queue.xlsx").touch()
    with pytest.raises(UserError, match="work in queue.xlsx"):
        queue(ranked, review.folder, 10)
    (review.folder / "~$queue.xlsx").unlink()
    new = queue(ranked, review.folder, 10, show=["prediction", "Kind"])
    assert list(sheet(new))[3:6] == ["decision", "prediction", "kind"] and new.decisions() == {}
    with pytest.raises(UserError, match="now holds another review"):
        review.decide(1, "FAVOR")
    save(saved_later, new.folder / "queue.csv")
    with pytest.raises(UserError, match="belongs to another review.*earlier"):
        new.decisions()
    (kept,) = (new.folder / "earlier").iterdir()
    assert Review.open(kept, new.folder / "queue.csv").decisions() == truth


@pytest.mark.slow
def test_a_review_that_replaces_another_takes_the_audit_from_its_own_budget(review, ranked):
    new = queue(ranked, review.folder, audit=0.75)
    assert (new.budget, new.audited, len(new.items)) == (12, 9, 12)


@pytest.mark.slow
def test_a_namesake_in_the_folder_is_left_alone(ranked, tmp_path):
    for name in ("design.csv", "rows.parquet"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="rows.parquet is in the way"):
        queue(ranked, tmp_path)
    (tmp_path / "rows.parquet").unlink()
    queue(ranked, tmp_path)
    assert (tmp_path / "design.csv").read_text() == "mine"


def test_a_crash_while_a_workbook_is_written_leaves_the_old_one(review, monkeypatch):
    def killed(book, path):
        if book.write_only:
            return save_book(book, path)
        Path(path).write_bytes(b"")
        raise KeyboardInterrupt

    save_book = openpyxl.Workbook.save
    review.decide(1, "FAVOR")
    monkeypatch.setattr(openpyxl.Workbook, "save", killed)
    with pytest.raises(KeyboardInterrupt):
        review.write_sheets()
    assert len(sheet(review, name="queue.xlsx")) == 20 and review.decisions() == {1: "FAVOR"}


def test_a_kill_at_any_byte_loses_no_saved_decision(review):
    log = review.folder / "decisions.jsonl"
    review.decide(1, "FAVOR")
    saved = log.stat().st_size
    review.decide(2, "AGAINST")
    whole = log.read_bytes()
    for end in [*range(saved, len(whole), 9), len(whole) - 1]:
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


@pytest.mark.parametrize(("item", "label"), [(0, "FAVOR"), (61, "FAVOR"), (1, "FAVOURITE")])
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
    more = pd.DataFrame({"item": ["01", "３"], "decision": ["?", "NONE"]})
    save(more.assign(review=sheet(review)["review"].iloc[0]), tmp_path / "more.csv")
    copy = Review.open(shutil.copytree(fresh.folder, tmp_path / "copy"))
    for item, label in [(4, "NONE"), (4, "FAVOR"), (5, "NONE"), (5, "")]:
        copy.decide(item, label)
    merged = Review.open(review.folder, [tmp_path / "more.csv", copy.folder / "decisions.jsonl"])
    assert merged.decisions() == {1: "FAVOR", 2: "AGAINST", 3: "NONE", 4: "FAVOR"}
    shutil.copytree(copy.folder, review.folder / "returned")
    assert review.decisions() == {1: "FAVOR", 2: "AGAINST", 4: "FAVOR"}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_header_that_was_sorted_among_the_rows_loses_none(review, truth, suffix):
    table = sheet(review, truth).astype(str)
    rows = pd.concat([table[:15], pd.DataFrame([list(table)], columns=list(table)), table[15:]])
    tables.write(
        rows[1:].set_axis(list(rows.iloc[0].replace("", " ")), axis=1),
        review.folder / f"back{suffix}",
    )
    assert review.decisions() == truth


@pytest.mark.slow
def test_every_tab_column_file_and_subfolder_is_read_or_named(review, capsys):
    book = openpyxl.load_workbook(review.folder / "queue.xlsx")
    book["queue"]["G1"], book["queue"]["G2"] = "decision 2", "pro"
    book["queue"]["H1"], book["queue"]["H5"] = "my guess", "against"
    tab = book.create_sheet("Tuesday")
    for row in (["item", "text", "decision"], [2, review.items[2].text, "none"]):
        tab.append(row)
    (review.folder / "returned").mkdir()
    book.save(review.folder / "returned" / "mine.xlsx")
    (review.folder / "notes.txt").write_text("Ask about\nthe third item, and its decision")
    (review.folder / "report.json").touch()  # as the shell makes it for `> report.json`
    run("report", review.folder, "--json", "--out", review.folder / "corrected.csv")
    (review.folder / "report.json").write_text(capsys.readouterr().out)
    run("report", review.folder)
    assert review.decisions() == {1: "FAVOR", 2: "NONE"}
    read, *left = capsys.readouterr().err.splitlines()
    assert "'decision 2'" in read and f"tab 'Tuesday' of {Path('returned/mine.xlsx')}" in read
    for name in ("'my guess'", "notes.txt", "corrected.csv", "report.json"):
        assert any(name in line for line in left)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,decision\n61,NONE", "queue.csv: Row 2, column 'item', holds '61'"),
        ("item,decision\n,NONE", "Row 2, column 'item', is empty"),
        ("item,decision\n2,ok", "Row 2, column 'decision', holds 'ok': write one of FAVOR"),
        ("item,label\n2,NONE", "needs the columns 'item' and 'decision'"),
        ("id,decision\n2,NONE", "needs the columns 'item' and 'decision'"),
        ("item,text,decision\n2,Another file's text,NONE", "Row 2, .* not its item's text"),
        ("item,decision\n2,NONE", "could be any review's"),
    ],
)
def test_what_is_ambiguous_is_named(review, text, message):
    (review.folder / "queue.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        review.decisions()


def test_a_workbook_that_cannot_be_read_is_not_overlooked(review):
    (review.folder / "mine.ods").write_bytes(b"PK")
    with pytest.raises(UserError, match="mine.ods cannot be read"):
        review.decisions()


@pytest.mark.slow
def test_another_reviews_decisions_are_refused(review, ranked, tmp_path):
    other = queue(ranked, tmp_path / "other", 20, 8, seed=1)
    other.decide(1, "NONE")
    save(sheet(other, {1: "NONE"})[["item", "decision", "review"]], other.folder / "queue.csv")
    save(sheet(review, {1: "NONE"}).replace({"item": {1: 2, 2: 1}}), other.folder / "swapped.csv")
    for name in ("queue.csv", "decisions.jsonl", "swapped.csv"):
        with pytest.raises(UserError, match="not its item's|belongs to another review"):
            Review.open(review.folder, other.folder / name).decisions()


def test_texts_may_be_garbled_but_not_replaced(review, ranked, truth):
    queue = sheet(review, truth)
    garbled = queue["text"].map(lambda text: text.encode().decode("latin-1"))
    queue["text"] = garbled.replace({"007": "7", "=1+1": "2"})
    queue.to_csv(review.folder / "queue.csv", index=False)
    assert review.decisions() == truth
    # As in the sheet of a ranking that differs by one row at the edge of the budget.
    queue.loc[6, "text"] = ranked.tidy["text"][review.rows()["item"].to_numpy() == 0].iloc[0]
    queue.to_csv(review.folder / "queue.csv", index=False)
    with pytest.raises(UserError, match="Row 6, column 'text', .* not its item's text"):
        review.decisions()


@pytest.mark.slow
def test_from_the_queue_to_the_report(file, ranked, truth, tmp_path, capsys):
    folder, out = tmp_path / "review", tmp_path / "corrected.csv"
    run("queue", file, "--out", folder, "--budget", 20, "--audit", 8)
    assert capsys.readouterr().out == ""
    save(sheet(Review.open(folder), truth), tmp_path / "done.csv")
    done = ["--decisions", tmp_path / "done.csv"]
    run("report", folder, *done, "--by", "Kind", "--by", "target", "--json", "--out", out)
    report, corrected = json.loads(capsys.readouterr().out), tables.read(out, ["id"])
    own = ranked.table.drop(columns="review")
    assert corrected[list(own)].equals(own)
    seen, wrong = corrected["item"] != "0", corrected["prediction"] != corrected["gold"]
    assert corrected["corrected"].equals(corrected["gold"].where(seen, corrected["prediction"]))
    hits = (wrong & (corrected["stratum"] == "audit")).sum()
    most = max(total for total in range(49) if hypergeom.cdf(hits, 48, total, 8) > 0.025)
    overall = report["errors"][0]
    assert (overall["found"], overall["high"]) == ((wrong & seen).sum(), most - hits)
    for name in ("done.csv", "review/queue.xlsx", "review/decisions.jsonl", "review/design.csv"):
        run("report", folder, *done, "--out", tmp_path / name, status=2)
        assert "choose another" in capsys.readouterr().err


@pytest.mark.slow
def test_a_frame_keeps_its_index_and_types(tmp_path):
    frame = reviewing.simulated(40).set_axis([f"post {n}" for n in range(40)])
    frame["day"] = pd.date_range("2024-01-01", periods=40)
    review = queue(bcare.rank(frame, budget=8), tmp_path / "review")
    Window(review).work(reviewing.truth(review))
    table = review.corrected()
    pd.testing.assert_frame_equal(table.loc[frame.index, list(frame)], frame)
    decided = table[table["decision"] != ""]
    assert len(decided) == 8 and decided["decision"].tolist() == decided["gold"].tolist()
    joined = queue(bcare.rank(frame, budget=8, ranker="entropy"), review.folder).corrected()
    kept = [*frame, "decision"]
    pd.testing.assert_frame_equal(joined[kept], table[kept])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_a_saved_table_has_a_named_index_and_months(tmp_path, suffix):
    frame = reviewing.simulated(12).set_axis(pd.Index(list("abcdefghijkl"), name="post"))
    frame["month"] = pd.period_range("2024-01", periods=12, freq="M")
    review = queue(bcare.rank(frame, budget=2), tmp_path / "review")
    bcare.report(review, by=None, out=tmp_path / f"out{suffix}")
    saved = tables.read(tmp_path / f"out{suffix}", ["post"]).sort_values("post")
    assert saved["post"].tolist() == list(frame.index)
    assert saved["month"].tolist() == frame["month"].astype(str).tolist()


@pytest.mark.slow
def test_blank_texts_are_never_copies_and_near_copies_are_one_item(tmp_path):
    frame = reviewing.simulated(100)
    frame.loc[:29, "text"] = ""
    riskiest = bcare.rank(frame[30:]).sort_values("rank").index[0]
    copies = frame.loc[[riskiest] * 40].assign(id=range(100, 140))
    copies["text"] = [
        f"RT @user{n}: {x.upper()} https://t.co/{n}" for n, x in enumerate(copies["text"])
    ]
    review = queue(bcare.rank(pd.concat([frame, copies], ignore_index=True)), tmp_path, 20, 0)
    for item in review.items:
        review.decide(item, "NONE")
    decided = review.rows().query("decision != ''")
    assert len(review.items) == 20 and len(decided) == 20 + 40
    assert decided.query("text == ''")["item"].is_unique and (decided["text"] == "").any()


@pytest.mark.slow
def test_other_labels_and_namesake_columns(tmp_path):
    (tmp_path / "in.csv").write_text(
        "Tweet,pred,risk,item,decision\none,0,inf,a,x\ntwo,unclear,1,b,y\nthree,1,0,a,z\n"
    )
    labels = ["0=refute", "1=support", "unclear"]
    review = queue(tmp_path / "in.csv", tmp_path / "review", 3, labels=labels, target="a claim")
    logged = [review.decide(*each) for each in [(1, "Unclear"), (2, "?"), (3, "0")]]
    assert logged == ["unclear", "?", "refute"]
    assert review.corrected()["input_decision"].tolist() == ["x", "y", "z"]
    assert review.report(by="input_item").errors["rows"].tolist() == [3, 2, 1]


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


def test_the_model_is_revealed_only_by_a_label(review):
    window = Window(review)
    for action in ("skip", "unsure", "undo"):
        window.press(action)
        assert "prediction" not in json.dumps(window.state)
    window.press("decide", "NONE")
    assert f"prediction is {review.items[2].prediction}" in window.state["last"]
    assert list(window.state["row"]) == ["item", "target", "text"]
    assert review.items[1].prediction in Window(review, blind=False).state["row"]["model"]


@pytest.mark.slow
def test_skips_come_round_and_undo_outlives_the_window(review):
    done = dict.fromkeys(range(4, 21), "NONE")
    sheet(review, done).to_csv(review.folder / "queue.csv", index=False)
    window = Window(review)
    shown = [window.press("skip"), *(window.press("decide", "FAVOR") for _ in "abc")]
    assert shown == [2, 3, 1, None]
    reopened = Window(review)
    assert [reopened.press("undo") for _ in "abcd"] == [1, 3, 2, 2]
    assert review.decisions() == done


def test_a_late_key_and_a_second_window_change_nothing(review):
    first, second = Window(review.folder), Window(review.folder)
    before = first.state
    first.press("decide", "FAVOR")
    first.state = before
    assert first.press("decide", "NONE") == 2 and "Not saved" in first.state["notice"]
    assert second.press("decide", "AGAINST") == 2 and "item 1 FAVOR" in second.state["notice"]
    second.press("decide", "AGAINST")
    first.press("undo")
    assert review.decisions() == {2: "AGAINST"}


@pytest.mark.slow
def test_unsure_items_can_be_revisited_and_listeners_hear_of_the_last_decision(review, truth):
    save(sheet(review, {**truth, 1: "", 2: "?", 3: ""}), review.folder / "queue.csv")
    heard, window = [], Window(review)
    review.listeners.append(lambda: heard.append(review.decisions()))
    assert [window.press("unsure"), window.press("decide", truth[3])] == [3, None]
    assert window.state["unsure"] == 2 and heard == [{**truth, 1: "?", 2: "?"}]
    assert [window.press("revisit"), window.press("decide", "NONE")] == [1, 2]
    assert window.press("undo") == 1 and review.decisions()[1] == "?"
    assert window.work(truth) == [1, 2] and heard[-1] == truth
    assert review.report().summary in window.state["ending"] and not window.state["unsure"]
