"""Files as other tools write them."""

import codecs
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.formula import ArrayFormula

import bcare
from bcare import UserError
from bcare.commands import cli
from bcare.files import prediction_file, tables
from bcare.triage import reopening

E = "evidence_favor,evidence_against,evidence_none"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, content=None, status=0):
        if content:
            (tmp_path / arguments[1]).write_text(content, encoding="utf-8")
        assert cli.main(list(arguments)) == status
        run.out, run.said = capsys.readouterr()
        return run.out

    return run


def ranked(run, content, *options, name="in.csv"):
    return pd.read_csv(io.StringIO(run("rank", name, *options, content=content)))


def test_the_columns_taken_and_left_are_named_and_a_named_one_is_remembered(run):
    content = f"id,data,comment,prediction,{E},score_favor\n1,post,remark,FAVOR,3,0,0,0.9\n"
    ranked(run, content)
    assert "'comment' as the text" in run.said and "--column ROLE=NAME" in run.said
    assert "Not used: 'score_favor'" in run.said
    run("rank", "in.csv", "--column", "text=data", "--out", "out.xlsx")
    run("queue", "out.xlsx", "--out", "review", "--audit", "0")
    assert pd.read_csv("review/queue.csv")["text"].tolist() == ["post"]


def test_one_escaped_quote_in_rs_tsv_is_refused_by_row(run):
    rows = [
        ["text", "prediction", *E.split(",")],
        ["ok", "FAVOR", *"300"],
        [r"a \" b", "NONE", *"003"],
    ]
    content = "".join("\t".join(f'"{cell}"' for cell in row) + "\n" for row in rows)
    run("rank", "in.tsv", content=content, status=2)
    assert "Row 3 " in run.said and "quotation mark" in run.said


def test_rs_row_names_are_named_as_the_cause(run):
    run("rank", "in.csv", content=f"prediction,{E}\n1,FAVOR,3,0,0\n", status=2)
    assert "row name, as R writes it" in run.said


@pytest.mark.parametrize("missing", ["NA", "#NULL!", "-1"])
def test_missing_gold_counts_as_unlabelled(run, missing):
    content = f"prediction,gold,risk,{E}\nFAVOR,FAVOR,-3,3,0,0\nFAVOR,{missing},-3,3,0,0\n"
    result = json.loads(run("evaluate", "in.csv", "--json", content=content))
    assert (result["n"], result["unlabelled"]) == (1, 1) and "unlabelled" in run.said
    run("learn", "in.csv", "--out", "model.json")
    assert "from 1 rows" in run.said and "unlabelled" in run.said


CODES = ["--labels", "0=FAVOR,1=AGAINST,2=NONE"]
P = np.array([[0.5, 0.25, 0.25], [0.05, 0.9, 0.05], [0.15, 0.15, 0.7]])


@pytest.mark.parametrize(
    ("headers", "values"),
    [
        ("score", P.max(axis=1)),
        ("Confidence", 100 * P.max(axis=1)),
        ("probability", ["50%", "0,9", "7e-1"]),
        ("prob_0 prob_1 prob_2", P),
        ("pred_proba_0 pred_proba_1 pred_proba_2", P),
        (".pred_FAVOR .pred_AGAINST .pred_NONE", P),
        ("logit_0 logit_1 logit_2", np.log(P) + 4),
        ("logit_none logit_against logit_favor", np.log(P)[:, ::-1]),
    ],
)
def test_probabilities_are_used_in_any_form_and_the_ranked_file_reads_back_the_same(
    run, headers, values
):
    frame = pd.DataFrame(values, columns=headers.split())
    frame = frame.assign(id=[1, 2, 3], pred=["LABEL_0", "LABEL_1", "LABEL_2"])
    frame[E.split(",")] = [2, 1, 0]
    run("rank", "in.csv", *CODES, "--out", "out.csv", content=frame.to_csv(index=False))
    assert "Not used" not in run.said
    again = reopening.read("out.csv")
    assert np.allclose(again.probabilities[np.argsort(again.tidy["id"])], P)
    assert np.allclose(again.tidy["priority"], again.model().wrong())


@pytest.mark.parametrize("values", [[0.9, 0.8, 0.6], [0.9, 0.2, 0.4], [0.1, 0.8, 0.6]])
def test_a_probability_of_two_classes_may_be_the_predictions_or_one_fixed_class(values):
    frame = pd.DataFrame({"prediction": ["pro", "con", "con"], "probability": values})
    given = prediction_file.read(frame, labels="pro,con")
    assert np.allclose(given.probabilities[:, 0], [0.9, 0.2, 0.4])


def test_a_score_in_votes_is_no_confidence_and_rounding_past_one_is_no_fault():
    frame = pd.DataFrame({"prediction": "FAVOR", "score": [1, 57]})
    given = prediction_file.read(frame)
    assert given.probabilities is None and "Not used: 'score'" in given.notes[0]
    given = prediction_file.read(frame.assign(p_favor=1.00001, p_against=0))
    assert given.probabilities.tolist() == [[1, 0]] * 2


def test_logits_come_before_a_confidence_that_is_named_like_one_labels_probability():
    frame = pd.DataFrame(np.log(P), columns=["logit_favor", "logit_against", "logit_none"])
    frame = frame.assign(prediction=["FAVOR", "AGAINST", "NONE"], pred_prob=np.max(P, axis=1))
    assert np.allclose(prediction_file.read(frame).probabilities, P)


def test_rows_that_a_table_of_evidence_leaves_empty_call_no_model(capsys):
    rated = pd.DataFrame({"id": [1, 2], "evidence_favor": [None, 1], "evidence_against": [None, 2]})
    frame = pd.DataFrame({"id": [1], "prediction": "FAVOR"})
    bcare.rank(frame, evidence=rated, dry_run=True)
    assert "is to rate" not in capsys.readouterr().err


def test_an_unknown_code_is_named(run):
    run("rank", "in.csv", *CODES, content=f"prediction,{E}\nLABEL_7,3,0,0\n", status=2)
    assert CODES[1] not in run.said and "no such code" in run.said


def test_exchanged_probabilities_are_refused_with_the_swap(run):
    rows = "FAVOR,.1,.8,.1,3,0,0\nAGAINST,.8,.1,.1,0,3,0\nNONE,.1,.1,.8,0,0,3\n" * 5
    run("rank", "in.csv", content=f"prediction,p_favor,p_against,p_none,{E}\n{rows}", status=2)
    assert "'p_favor' and 'p_against' exchanged" in run.said


def test_an_export_whose_label_is_the_prediction_is_not_taken_for_gold(run):
    content = "prediction,label,answer,risk\nFAVOR,FAVOR,accept,1\nNONE,NONE,reject,2\n"
    run("evaluate", "in.csv", content=content, status=2)
    assert "'label' equals the prediction on every row" in run.said
    run("evaluate", "in.csv", "--column", "gold=label")


def test_predictions_in_another_order_than_their_texts_get_a_warning(run):
    generator = np.random.default_rng(0)
    truth = generator.integers(3, size=300)
    frame = pd.DataFrame(3 * np.eye(3)[truth], columns=E.split(","))
    weak = np.where(generator.random(300) < 0.3, truth, generator.integers(3, size=300))
    for predicted, is_warned in [(weak, False), (generator.permutation(truth), True)]:
        ranked(run, frame.assign(prediction=predicted).to_csv(index=False), *CODES)
        assert ("agree only by chance" in run.said) == is_warned


@pytest.mark.parametrize("line", ["{text},FAVOR,3,0,0", "3,0,0,pro,{text}"])
def test_two_stray_quotation_marks_are_refused_by_their_line(run, line):
    header = f"text,prediction,{E}" if line.startswith("{") else f"{E},prediction,text"
    texts = [f"text {n}" for n in range(20)]
    texts[4], texts[13] = '"So he said', 'and so on"'
    content = "\n".join([header, *(line.format(text=text) for text in texts)])
    run("rank", "in.csv", content=content, status=2)
    assert "Row 6," in run.said and "stray quotation mark" in run.said
    honest = line.format(text='"Two lines, in FAVOR,\nof NONE, really"')
    assert len(ranked(run, f"{header}\n{honest}")) == 1


def test_a_list_of_one_label_is_that_label(run):
    row = {"prediction": ["FAVOR"], "evidence_favor": 3, "evidence_against": 0}
    assert ranked(run, json.dumps(row), name="in.jsonl")["prediction"].tolist() == ["FAVOR"]
    both = json.dumps(row | {"prediction": ["FAVOR", "AGAINST"]})
    run("rank", "in.jsonl", content=both, status=2)
    assert "Row 1" in run.said and "one label" in run.said


@pytest.mark.parametrize("odd", ["NO_LABEL", ""])
def test_a_row_that_got_no_label_can_be_kept_on_top_and_reviewed(run, odd):
    content = f"text,prediction,{E}\na,**None**,0,0,3\nb,{odd},3,0,0\nc,AGAINST,3,0,0\n"
    run("rank", "in.csv", content=content, status=2)
    assert "--keep-unlabelled" in run.said
    run("rank", "in.csv", "--keep-unlabelled", "--budget", "2", "--out", "out.csv")
    rows = pd.read_csv("out.csv")
    assert rows["text"].tolist() == ["b", "c", "a"] and "no label" in rows["flag"][0]
    run("queue", "out.csv", "--out", "review", "--audit", "0")
    pd.read_csv("review/queue.csv").assign(decision="FAVOR").to_csv("review/queue.csv")
    run("report", "review", "--out", "done.csv")
    assert pd.read_csv("done.csv")["corrected"].tolist() == ["FAVOR", "FAVOR", "NONE"]


def test_a_row_per_annotator_is_named_as_the_cause(run):
    rows = "".join(f"7,FAVOR,{gold},3,0,0\n" for gold in ("FAVOR", "NONE", "AGAINST"))
    run("rank", "in.csv", content=f"id,prediction,gold,{E}\n{rows}", status=2)
    assert "a row per annotator" in run.said


def workbook(path, cells, replacing=()):
    book = openpyxl.Workbook()
    for place, value in ({"A1": "id", "B1": "text", "A2": 1} | cells).items():
        book.active[place] = value
    book.save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            new.writestr(name, content.replace(*replacing) if replacing else content)
    return tables.read(path, ["id", "text"])


@pytest.mark.parametrize(
    ("value", "replacing", "expected"),
    [
        ('=IF(A2,"","x")', (b'<c r="B2">', b'<c r="B2" t="str">'), ""),
        ("=never run", (), "=never run"),
        (ArrayFormula("B2", "=SUM(A2:A2)"), (b"<v></v>", b"<v>1</v>"), "1"),
        ("two_x000D_\nlines", (), "two\r\nlines"),
    ],
)
def test_a_cell_is_read_as_a_person_sees_it(tmp_path, value, replacing, expected):
    assert workbook(tmp_path / "in.xlsm", {"B2": value}, replacing)["text"].tolist() == [expected]


def test_a_far_cell_widens_nothing(tmp_path):
    assert list(workbook(tmp_path / "in.xlsx", {"B2": "a", "XFD2": " "})) == ["id", "text"]
    stray = workbook(tmp_path / "in.xlsx", {"B2": "a", "XFD2": "stray"})
    assert stray.to_numpy().tolist() == [["1", "a", "stray"]]
    with pytest.raises(UserError, match="limit of 1,000 columns"):
        workbook(tmp_path / "in.xlsx", {f"{get_column_letter(n)}2": n for n in range(1, 1002)})


def test_what_a_workbook_cannot_spell_does_not_corrupt_it(tmp_path):
    tables.write(pd.DataFrame({"text": ["a\ufffe\uffff", "_x0041_"]}), tmp_path / "out.xlsx")
    assert tables.read(tmp_path / "out.xlsx", [])["text"].tolist() == ["a\ufffd\ufffd", "_x0041_"]


def test_our_csv_is_marked_and_the_mark_outranks_the_option(tmp_path):
    tables.write(pd.DataFrame({"id": [1], "text": ["café"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert tables.read(tmp_path / "out.csv", [], "cp1252")["text"].tolist() == ["café"]


@pytest.mark.slow
def test_output_redirected_under_cp1252_is_whole(tmp_path, monkeypatch):
    rows = "target,prediction,risk,decision\n自転車,FAVOR,1,NONE\n"
    (tmp_path / "in.csv").write_text(rows, encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "bcare", "report", tmp_path / "in.csv", "--by", "target"]
    assert "自転車" in subprocess.run(command, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("score", [1, 1, 0, 1, 1, 1, 1, 1, 7]),
        ("score", [0.02, 0.9, 0.11, 0.5, 0.03, 0.07, 0.3, 0.8, 0.01]),
        ("confidence", ["high", "low", "high"] * 3),
        ("logprob", [-0.1, -0.2, -0.7] * 3),
    ],
)
def test_what_is_not_the_predictions_probability_is_named_and_left(header, values):
    frame = pd.DataFrame({"prediction": ["FAVOR", "AGAINST", "NONE"] * 3, header: values})
    given = prediction_file.read(frame)
    assert given.probabilities is None and given.notes[0].startswith(f"Not used: '{header}'")


@pytest.mark.parametrize(
    ("header", "values", "own"),
    [
        ("confidence", ["90", "0.8", "85%", "70"], [0.9, 0.8, 0.85, 0.7]),
        ("confidence_score", [0.9, 0.8, 0, 0.7], [0.9, 0.8, 1 / 3, 0.7]),
        ("probability", [0.9, 0.2, 0.6, 0.3], [0.9, 0.8, 0.6, 0.7]),
    ],
)
def test_a_confidence_in_mixed_units_of_zero_or_of_one_class_is_read_rightly(header, values, own):
    frame = pd.DataFrame({"prediction": ["FAVOR", "AGAINST"] * 10, header: values * 5})
    given = prediction_file.read(frame)
    assert np.allclose(given.probabilities[range(20), given.predicted], own * 5)


def test_numbered_gold_is_no_target_and_a_partly_filled_echo_is_no_gold():
    frame = pd.DataFrame({"prediction": ["FAVOR", "NONE", "NONE"]})
    with pytest.raises(UserError, match="--column gold=target"):
        prediction_file.read(frame.assign(target=[0, 2, 1]))
    with pytest.raises(UserError, match="equals the prediction"):
        prediction_file.read(frame.assign(label=["FAVOR", "", "NONE"]), ["prediction", "gold"])


def test_joined_evidence_brings_its_verifier():
    rated = pd.DataFrame({"id": [2, 1], "rated_by": ["b", "a"]} | dict.fromkeys(E.split(","), 1))
    frame = pd.DataFrame({"id": [1, 2], "prediction": "NONE"})
    assert prediction_file.read(frame, evidence=rated).verifiers.tolist() == ["a", "b"]


def test_a_confidence_never_passes_to_the_second_classifier(run):
    content = f"a,b,score,{E}\nFAVOR,NONE,0.9,3,0,0\n"
    run("rank", "in.csv", "--prediction=a", "--prediction=b", "--out", "both.csv", content=content)
    run("rank", "both.csv", "--prediction", "b", "--out", "b.csv")
    assert reopening.read("b.csv").probabilities is None


def test_the_file_written_from_a_frame_keeps_its_ids_target_and_labels(tmp_path):
    cells = {"Words": ["x", "y"], "pred": [0, 1], "tags": [[1, 2], []]}
    frame = pd.DataFrame(cells | dict.fromkeys(E.split(","), 1), pd.Index([7, 8], name="id"))
    options = {"target": "lanes", "column": {"text": "Words"}, "labels": CODES[1]}
    bcare.rank(frame, out=tmp_path / "out.xlsx", **options)
    again = reopening.read(tmp_path / "out.xlsx").tidy.sort_values("id").iloc[:, :4]
    assert again.to_numpy().tolist() == [
        ["7", "lanes", "x", "FAVOR"],
        ["8", "lanes", "y", "AGAINST"],
    ]
