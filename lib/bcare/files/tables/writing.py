"""Writing a table in one step, so that its texts stay texts in a spreadsheet."""

import math
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files.tables.cells import guarded, key
from bcare.files.tables.reading import read_whole

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # what a workbook would read as a character's code


def check_destination(path: Path | str, sources: Iterable[Path | str] = ()) -> Path:
    """The file to write, once it is clear that it can be written and is none of the `sources`."""
    path = Path(path).expanduser()
    if path.exists() and any(path.samefile(each) for each in sources if Path(each).exists()):
        raise UserError(f"{path} is an input, and is never written over: choose another name.")
    if path.suffix.lower() not in SUFFIXES or (path.exists() and not path.is_file()):
        raise UserError(f"Cannot write {path}: name a file that ends in {', '.join(SUFFIXES)}.")
    folder = next(each for each in path.resolve().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write in {folder}: choose another folder.")
    return path


def check_undecided(path: Path) -> None:
    """Refuse to replace a file that holds a person's decisions, or is a review's own."""
    if not path.is_file():
        return
    try:
        found = list(read_whole(path, ["item", "decision", "text", "risk"]).values())
    except UserError:
        # What cannot be read may hold anything, if it has the word.
        found = [pd.DataFrame({"decision": ["?"]})] * (b"decision" in path.read_bytes().lower())
    is_decided = any((x[y] != "").any() for x in found for y in x if key(y).startswith("decision"))
    own = path.stem.lower().startswith(("queue", "design", "rows", "disputed"))
    if is_decided or (own and (path.parent / "review.json").exists()):
        raise UserError(f"{path} holds decisions, or is a part of a review: choose another name.")


def check_size(frame: pd.DataFrame, suffix: str) -> None:
    """Refuse a frame that a file with this suffix cannot hold."""
    longest = (cells.astype(str).str.len().max() for _, cells in frame.items())
    if suffix.lower() == ".xlsx" and (
        len(frame) > SHEET_ROWS or any(length > CELL_CHARACTERS for length in longest)
    ):
        raise UserError(
            f"A workbook holds {SHEET_ROWS:,} rows, and {CELL_CHARACTERS:,} characters in a cell: "
            "write CSV or Parquet instead."
        )


def write(frame: pd.DataFrame, path: Path | str | None, sources: Iterable[Path | str] = ()) -> None:
    """Write a frame in the format of the path's suffix. With no path, CSV to standard output."""
    if path is None:
        sys.stdout.flush()
        _delimited(frame, sys.stdout.buffer, ",", "utf-8")
        sys.stdout.buffer.flush()
        return
    path = check_destination(path, sources)
    with paths.drafting(path.resolve()) as draft:
        match path.suffix.lower():
            case ".xlsx":
                _workbook(frame, draft)
            case ".parquet":
                frame.to_parquet(draft, index=False)
            case ".jsonl":  # JSON has no infinity, and null would read as "not scored"
                finite = frame.replace({math.inf: "inf"})
                finite.to_json(
                    draft, orient="records", lines=True, force_ascii=False, double_precision=15
                )
            case suffix:
                # Without a byte-order mark, Excel garbles accents.
                _delimited(frame, draft, "\t" if suffix == ".tsv" else ",", "utf-8-sig")


def _delimited(frame: pd.DataFrame, file: Path | IO[bytes], separator: str, encoding: str) -> None:
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        # The csv module leaves a lone carriage return unquoted, which would end the row.
        cells = frame[name].astype(str).fillna("").str.replace("\r\n", "\n")
        safe[name] = guarded(cells.str.replace("\r", "\n"))
    header = list(guarded(pd.Series(frame.columns, dtype=str)))
    safe.to_csv(
        file, sep=separator, header=header, index=False, lineterminator="\n", encoding=encoding
    )


def _workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    check_size(frame, ".xlsx")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("bcare")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if pd.isna(value) or value == "":
            return None
        if not isinstance(value, str) and value not in (math.inf, -math.inf):
            return value
        text = WriteOnlyCell(sheet, _ESCAPE.sub("_x005F_", _NOT_XML.sub("\ufffd", str(value))))
        text.data_type, text.number_format = "s", "@"
        return text

    for row in [frame.columns, *frame.itertuples(index=False)]:
        sheet.append([cell(value) for value in row])
    book.save(path)
