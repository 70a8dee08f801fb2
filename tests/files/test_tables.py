"""Files as people save them, and tables that stay text when written."""

import csv
import io
import json
import random

import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from bcare import UserError
from bcare.files import tables

HEADER = ["id", "text", "prediction"]
ROWS = [
    ["1234567890123456789", 'He said "no", twice; then left', "None"],
    ["007", "NA", "NONE"],
    ["3", "two\nlines, café", "none"],
]


def delimited(rows, separator=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    return text.getvalue()


def read(folder, content, name="in.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tables.read(folder / name, HEADER, **options)


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "content",
    [
        delimited([HEADER, *ROWS]),
        "\ufeff" + delimited([HEADER, *ROWS]).replace("\n", "\r\n"),
        delimited([HEADER, *ROWS]).replace("\n", "\r"),
        "sep=;\n" + delimited([HEADER, *ROWS], ";"),
        delimited([HEADER, *ROWS], "\t"),
        delimited([["Predictions, by text"], [], HEADER, ROWS[0], [], ["", " ", ""], *ROWS[1:]]),
        delimited([HEADER, *([*row, "", ""] for row in ROWS)]),
        delimited([["", *row, ""] for row in [HEADER, *ROWS]]),
    ],
)
def test_delimited_files_give_the_clean_cells(tmp_path, content):
    table = read(tmp_path, content)
    assert (list(table), table.to_numpy().tolist()) == (HEADER, ROWS)


def test_other_formats_give_the_same_cells(tmp_path):
    typed = [[int(ROWS[0][0]), *ROWS[0][1:]], ROWS[1], [3, *ROWS[2][1:]]]
    lines = "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in typed)
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "in.parquet")
    book = workbook(
        tmp_path / "in.xlsx", [["Notes"]], [["A title"], [], HEADER, ROWS[0], *typed[1:]]
    )
    for table in [
        read(tmp_path, lines, "in.jsonl"),
        tables.read(tmp_path / "in.parquet", HEADER),
        tables.read(book, HEADER),
    ]:
        assert (list(table), table.to_numpy().tolist()) == (HEADER, ROWS)


def test_parquet_keeps_long_integers_beside_missing_ones(tmp_path):
    ids = pd.array([1234567890123456789, None], dtype="Int64")
    pd.DataFrame({"id": ids, "tags": [["a"], ["b", "c"]]}).to_parquet(tmp_path / "in.parquet")
    table = tables.read(tmp_path / "in.parquet", HEADER)
    assert table.to_numpy().tolist() == [["1234567890123456789", '["a"]'], ["", '["b", "c"]']]


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    table = read(tmp_path, delimited([["Title"], HEADER, ROWS[2], [], ROWS[1]]))
    assert list(table.index) == [3, 5]


@pytest.mark.parametrize("texts", [['"Quoted" and more', "plain"], ['"opens', 'closes"']])
def test_an_unquoted_tsv_keeps_its_quotation_marks(tmp_path, texts):
    lines = [f"{n}\t{text}\tNONE" for n, text in enumerate(texts)]
    assert list(read(tmp_path, "\n".join(["\t".join(HEADER), *lines]))["text"]) == texts


def test_a_text_that_pandas_saved_as_a_formula_is_read_as_typed(tmp_path):
    pd.DataFrame([["1", "=1+1", "NONE"]], columns=HEADER).to_excel(
        tmp_path / "in.xlsx", index=False
    )
    assert tables.read(tmp_path / "in.xlsx", HEADER)["text"].item() == "=1+1"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    content = delimited([HEADER, *ROWS]).encode(encoding)
    with pytest.raises(UserError, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding=encoding).to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "id,text,prediction\n1,yes, and no,NONE\n", "Row 2 has 4 cells"),
        ("in.csv", 'id,text,prediction\n1,a,NONE\n2,"open,NONE\n3,b,NONE\n', "Row 3 .* quotation"),
        ("in.csv", "id,text,text\n1,a,b\n", "two columns named 'text'"),
        ("in.csv", "note\n" * 51 + "id,text\n1,a\n", "row 52, past the limit of 50"),
        ("in.csv", "1,a,NONE\nid,text,prediction\n2,b,NONE\n", "Row 1 .* above the header"),
        ("in.csv", "", "no rows"),
        ("in.jsonl", "", "no rows"),
        ("in.csv", "id,text,prediction\n,,\n", "no rows"),
        ("in.jsonl", '{"id": 1}\n[1]\n', "Line 2"),
        ("in.xlsx", "id,text", "not an xlsx"),
        ("in.parquet", "id,text", "not a Parquet"),
        ("in.xls", "id,text", "save it as"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_by_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, name)


def test_two_sheets_with_a_table_are_ambiguous(tmp_path):
    with pytest.raises(UserError, match="both"):
        tables.read(workbook(tmp_path / "in.xlsx", [HEADER, *ROWS], [HEADER, *ROWS]), HEADER)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "in.csv").open("wb") as file:
        file.truncate(tables.TEXT_MEGABYTES * 10**6 + 1)
    with pytest.raises(UserError, match="limit of 500 MB"):
        tables.read(tmp_path / "in.csv", HEADER)


def test_a_small_parquet_file_that_unpacks_past_a_limit_is_refused(tmp_path, monkeypatch):
    parquet.write_table(pyarrow.table({"text": pyarrow.nulls(10**7)}), tmp_path / "in.parquet")
    with pytest.raises(UserError, match="limit of 5,000,000 rows"):
        tables.read(tmp_path / "in.parquet", HEADER)
    monkeypatch.setattr(tables, "TEXT_MEGABYTES", 1)
    pd.DataFrame({"text": ["a" * 1000] * 2000}).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(UserError, match="1 MB once unpacked"):
        tables.read(tmp_path / "in.parquet", HEADER)


def test_numbers_as_people_write_them():
    cells = pd.Series(["0,25", " 1 ", "−3", "85%", "1E-3", ".5", "inf", ""], name="p")
    assert tables.numbers(cells).fillna(9).tolist() == [
        0.25,
        1,
        -3,
        0.85,
        1e-3,
        0.5,
        float("inf"),
        9,
    ]
    with pytest.raises(UserError, match="Row 1, column 'p', holds 'high'"):
        tables.numbers(pd.Series(["1", "high"], name="p"))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl", ".parquet"])
def test_any_text_survives_saving_and_reloading(tmp_path, suffix):
    draw = random.Random(0)
    texts = ["".join(draw.choices("=+-@'\",;|\n1é<", k=draw.randint(1, 5))) for _ in range(300)]
    frame = pd.DataFrame({"id": "007", "text": [*texts, "NA", "null", "None"], "=note": "-3"})
    tables.write(frame, tmp_path / f"out{suffix}")
    table = tables.read(tmp_path / f"out{suffix}", HEADER)
    assert (list(table), table.to_numpy().tolist()) == (list(frame), frame.to_numpy().tolist())


def test_no_spreadsheet_meets_a_formula(tmp_path):
    frame = pd.DataFrame({"=head": ["=1+1", "@sam hi", "-2+3", "-3", "a\rb"], "risk": -3})
    tables.write(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        texts, risks = zip(*csv.reader(file), strict=True)
    assert texts == ("'=head", "'=1+1", "'@sam hi", "'-2+3", "-3", "a\nb")
    assert set(risks[1:]) == {"-3"}
    tables.write(frame, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert (sheet["A2"].value, sheet["B2"].value) == ("=1+1", -3)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (out := tmp_path / "out" / "old.xlsx").parent.mkdir()
    out.write_text("old")
    with pytest.raises(UserError, match="characters in a cell"):
        tables.write(pd.DataFrame({"text": ["a" * 40_000]}), out)
    assert (out.read_text(), list(out.parent.iterdir())) == ("old", [out])


def test_an_input_is_never_written_over_under_another_name(tmp_path):
    (source := tmp_path / "in.csv").write_text("kept")
    (tmp_path / "link.csv").symlink_to(source)
    with pytest.raises(UserError, match="is an input"):
        tables.check_destination(tmp_path / "link.csv", [source])
    assert source.read_text() == "kept"


def test_a_parquet_index_is_a_column_if_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"id": [101, 102, 103], "month": pd.Period("2020-01")})
    frame.set_index("id").to_parquet(tmp_path / "named.parquet")
    frame.iloc[[2, 0, 1]].to_parquet(tmp_path / "unnamed.parquet")
    for name in ("named.parquet", "unnamed.parquet"):
        table = tables.read(tmp_path / name, HEADER).sort_values("id")
        assert table.to_dict("list") == {"id": ["101", "102", "103"], "month": ["2020-01"] * 3}


def test_one_familiar_word_does_not_make_a_row_the_header(tmp_path):
    assert list(read(tmp_path, "Title\nBeitrag;Modell\nhallo;text\n")) == ["Beitrag", "Modell"]


def test_half_an_emoji_does_not_spoil_a_file(tmp_path):
    assert read(tmp_path, '{"text": "cut \\ud83d"}', "in.jsonl")["text"].item() == "cut ?"


def test_a_frames_lists_and_time_zones_go_into_a_workbook_as_text(tmp_path):
    frame = pd.DataFrame({"tags": [["a", "b"]], "at": pd.Timestamp("2020-01-02", tz="UTC")})
    tables.write(frame, tmp_path / "out.xlsx")
    cells = tables.read(tmp_path / "out.xlsx", []).iloc[0].tolist()
    assert cells == ['["a", "b"]', "2020-01-02 00:00:00+00:00"]


def test_read_whole_keeps_the_rows_that_a_sort_put_above_the_header(tmp_path):
    rows = [["A title"], ROWS[1], HEADER, [], ROWS[2]]
    (tmp_path / "in.csv").write_text(delimited(rows, ";"), encoding="utf-8")
    book = workbook(tmp_path / "in.xlsx", rows, [HEADER])
    for path in (tmp_path / "in.csv", book):
        (table,) = tables.read_whole(path, HEADER).values()
        assert (list(table.index), table.to_numpy().tolist()) == ([2, 5], ROWS[1:])


def test_a_header_with_a_wrapped_cell_still_gives_the_separator(tmp_path):
    (tmp_path / "in.csv").write_text('text;"my\nnote";prediction\nyes, do;a;FAVOR\n')
    table = tables.read(tmp_path / "in.csv", ["text", "prediction"])
    assert table.to_dict("records") == [{"text": "yes, do", "my note": "a", "prediction": "FAVOR"}]


def test_a_long_row_is_named_though_an_earlier_cell_holds_a_quoted_tab(tmp_path):
    (tmp_path / "in.tsv").write_text('text\tprediction\n"a\tb"\tFAVOR\nc\td\tNONE\n')
    with pytest.raises(UserError, match="Row 3 has 3 cells"):
        tables.read(tmp_path / "in.tsv", ["text", "prediction"])
