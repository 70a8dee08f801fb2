"""Users' tables: CSV, TSV, xlsx, JSON Lines and Parquet, with every cell read as text."""

import codecs
import csv
import json
import math
import os
import re
import sys
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")
UNQUOTED = (".xlsx", ".xlsm", ".jsonl", ".ndjson", ".parquet")  # any other is delimited text
SEPARATORS = ",;\t|"
# The most megabytes in a file. The packed formats grow several times over in memory.
MEGABYTES = {".xlsx": 50, ".xlsm": 50, ".parquet": 200}
TEXT_MEGABYTES, MOST_ROWS = 500, 5_000_000
HEADER_ROWS = 50  # the header must be among this many
MOST_COLUMNS = 1000  # of a workbook, in which one far cell widens every row
SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767
_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # what a workbook would read as a character's code
UNSCORED = "score the row, or write inf so that it is reviewed first"

Rows = Iterable[Sequence[str]]
Source: TypeAlias = Path | str | pd.DataFrame


def title(source: Source) -> str:
    """A file or a data frame, as the subject of a message."""
    return "The table" if isinstance(source, pd.DataFrame) else str(source)


def key(header: str) -> str:
    """A column's name without its case, spaces and punctuation: `Tweet ID` gives `tweetid`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def quoted(text: object) -> str:
    """A cell's text for a message: on one line, and short."""
    return repr(text if len(str(text)) <= 40 else str(text)[:40] + "…")


def refuse(cells: pd.Series, wrong: pd.Series | np.ndarray, cure: str) -> None:
    """Stop at the first `wrong` cell of a column, naming its row, its text and the cure."""
    if len(found := cells[wrong]):
        state = f"holds {quoted(found.iloc[0])}" if found.iloc[0].strip() else "is empty"
        others = f" (the first of {len(found):,} such rows)" if len(found) > 1 else ""
        raise UserError(f"Row {found.index[0]}, column {cells.name!r}, {state}{others}: {cure}.")


def numbers(cells: pd.Series, strict: bool = True) -> pd.Series:
    """A column as floats, with NaN for an empty cell, and unless `strict` for any other text.

    A comma is a decimal comma, since no score or probability reaches a thousand.
    """
    text = cells.str.strip().str.replace(",", ".").str.replace("−", "-").str.lower()
    is_percent, text = text.str.endswith("%"), text.str.removesuffix("%").str.rstrip()
    is_number = text.str.fullmatch(f"{_NUMBER}|[+-]?inf(?:inity)?")
    if strict:
        is_missing = text.isin(["", "nan", "na", "n/a", "#n/a", "null"])
        refuse(cells, ~is_number & ~is_missing, "write a number such as 0.5")
    values = text.where(is_number).astype("float64[pyarrow]").astype(float)
    return values.mask(is_percent, values / 100)


def _is_formula(cells: pd.Series) -> pd.Series:
    opens_one = cells.str.lstrip("' \t\r\n").str.startswith(("=", "+", "-", "@"))
    return opens_one & ~cells.str.fullmatch(_NUMBER) if opens_one.any() else opens_one


def _guarded(cells: pd.Series) -> pd.Series:
    """Text for a CSV file, with an apostrophe before what a spreadsheet would run as a formula."""
    risky = _is_formula(cells)
    return cells.mask(risky, "'" + cells) if risky.any() else cells


def _unguarded(cells: pd.Series) -> pd.Series:
    """The inverse of `_guarded`."""
    if not (marked := cells.str.startswith("'")).any():
        return cells
    return cells.mask(marked & _is_formula(cells.str[1:]), cells.str[1:])


def read(source: Source, expect: Collection[str], encoding: str = "utf-8") -> pd.DataFrame:
    """A file's cells as text, without blank rows, indexed by the row number that a person sees.

    The header is the first row with the most of the column names in `expect`, so it may have a
    title above it. A file with an unfamiliar suffix is read as delimited text.
    """
    if isinstance(source, pd.DataFrame):
        return _trimmed(_as_text(source), source)
    (table,) = _read(source, expect, encoding, whole=False).values()
    return _trimmed(table, source)


def read_whole(
    path: Path, expect: Collection[str], encoding: str = "utf-8"
) -> dict[str, pd.DataFrame]:
    """Like `read`, but passing nothing over: each tab by its title, or else one table under "".

    Rows above the header count too, since a sort may have put the header anywhere among them.
    """
    found = _read(path, expect, encoding, whole=True).items()
    return {tab: _trimmed(x, path) for tab, x in found if (x.map(str.strip) != "").any(axis=None)}


def _read(
    path: Path | str, expect: Collection[str], encoding: str, whole: bool
) -> dict[str, pd.DataFrame]:
    path, wanted = Path(path).expanduser(), {key(name) for name in expect}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"There is no file {path}: check its name and folder.")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise UserError(f"{path} cannot be read: save it as CSV, TSV, xlsx, JSON Lines or Parquet.")
    if path.stat().st_size > (most := MEGABYTES.get(suffix, TEXT_MEGABYTES)) * 10**6:
        raise UserError(f"{path} is over the limit of {most} MB for its format: split it.")
    with path.open("rb") as file:  # a file that says what it is, as ours do, is believed
        is_marked = file.read(3) == codecs.BOM_UTF8
    try:
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" or is_marked else encoding
        "".encode(encoding)
    except LookupError:
        raise UserError(f"There is no encoding {encoding!r}: try cp1252 or utf-16.") from None
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path, wanted, whole)
        if suffix == ".parquet":
            table = _parquet(path)
        elif suffix in (".jsonl", ".ndjson"):
            table = _json_lines(path, encoding)
        else:
            table = _delimited(path, wanted, encoding, whole)
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding.removesuffix('-sig')} text: name its encoding with "
            "--encoding, such as cp1252 (Excel on Windows) or utf-16, or save it as UTF-8."
        ) from None
    return {"": table}


def _trimmed(table: pd.DataFrame, source: Source) -> pd.DataFrame:
    """A table with distinct column names, and no unnamed empty column. A file loses blank rows."""
    columns, is_filled = {}, pd.Series(isinstance(source, pd.DataFrame), index=table.index)
    for position, (header, cells) in enumerate(table.items(), 1):
        name, filled = " ".join(str(header).split()), cells.str.strip() != ""
        if name in columns:
            raise UserError(f"{title(source)} has two columns named {quoted(name)}: rename one.")
        if name or filled.any():
            columns[name or f"column {position}"] = cells
            is_filled |= filled
    if not is_filled.any():
        raise UserError(f"{title(source)} has no rows: it needs a header, then one row per text.")
    return pd.DataFrame(columns)[is_filled]


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header(rows: Rows, wanted: set[str], whole: bool) -> tuple[int, int]:
    """How much the best of the first rows looks like a header, and how many rows lie above it.

    One wanted name may be a word in the data, so it takes two to beat the first row of two cells.
    """

    def score(row: Sequence[str]) -> int:
        names = len(wanted & set(map(key, row)))
        return 1 + names if names > 1 else min(2, _filled(row))

    scores = list(map(score, islice(rows, None if whole else 10 * HEADER_ROWS))) or [0]
    return max(scores), scores.index(max(scores))


def _framed(rows: Rows, above: int, whole: bool) -> pd.DataFrame:
    """The rows under the header, and if `whole`, those above it that are more than a title."""
    rest = iter(rows)
    upper, header = list(islice(rest, above)), list(next(rest, []))
    if whole:
        kept = [row if _filled(row) > 1 else [] for row in upper]
        table = _framed([header, *kept, *rest], 0, whole=False)
        return table.set_axis(table.index - (table.index <= above + 1))
    if above >= HEADER_ROWS:
        raise UserError(
            f"The header is in row {above + 1}, past the limit of {HEADER_ROWS}: move it up."
        )
    for number, row in enumerate(upper, 1):
        if _filled(row) > max(1, _filled(header) * 2 / 3):
            raise UserError(
                f"Row {number} looks like a row of the table, but is above the header in row "
                f"{above + 1}: move the header to the top, or remove the row."
            )
    blocks, start = [pd.DataFrame(columns=range(len(header)), dtype=str)], above + 2
    while block := list(islice(rest, 20_000)):
        even = [_fitted(row, len(header), number) for number, row in enumerate(block, start)]
        blocks.append(pd.DataFrame(even, index=range(start, start + len(block)), dtype=str))
        start += len(block)
        if start - above - 2 > MOST_ROWS:
            raise UserError(f"The file is over the limit of {MOST_ROWS:,} rows: split it.")
    return pd.concat(blocks).set_axis(header, axis=1)


def _fitted(row: Sequence[str], width: int, number: int) -> Sequence[str]:
    """A row at the header's width. It may stop short, but may not go past the header's end."""
    if "".join(row[width:]).strip():
        raise UserError(
            f"Row {number} has {len(row)} cells, but the header has {width}: put quotes around any "
            "cell that holds the separator, or head the first cell if it is a row name, as R "
            "writes it."
        )
    return row if len(row) == width else [*row[:width], *[""] * (width - len(row))]


def _delimited(path: Path, wanted: set[str], encoding: str, whole: bool) -> pd.DataFrame:
    with path.open(encoding=encoding) as file:
        opening = file.read(-1 if whole else 100_000).split("\n")
    found = {
        each: _header(csv.reader(opening, delimiter=each, skipinitialspace=True), wanted, whole)
        for each in SEPARATORS
    }
    separator = max(found, key=lambda each: found[each][0])
    above = found[separator][1]

    def rows(**dialect: Any) -> Iterator[list[str]]:
        number = 0
        with path.open(encoding=encoding) as file:
            try:
                for row in csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect):
                    if separator == "\t" and any("\t" in x and "\n" in x for x in row):
                        raise csv.Error("a quotation runs over several rows")
                    number += 1
                    yield row
            except csv.Error as error:
                raise _Misquoted(
                    f"Row {number + 1} of {path} has a stray quotation mark, or a cell of over "
                    f"{csv.field_size_limit():,} characters: put the cell in quotes and double "
                    "those inside it, or shorten it."
                ) from error

    try:
        table = _framed(rows(strict=True), above, whole)
    except _Misquoted:
        # Stance benchmarks are tab-separated with no quoting, and a tweet may open with a quote.
        # That cannot be so if the header is quoted, and the quotes would then join its names.
        if separator != "\t" or '"' in opening[above]:
            raise
        table = _framed(rows(quoting=csv.QUOTE_NONE), above, whole)
    return table.apply(_unguarded).set_axis(_unguarded(pd.Series(table.columns, dtype=str)), axis=1)


class _Misquoted(UserError):
    """A delimited file whose quotation marks do not pair up."""


def _text(value: object) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=_text)
    # JSON can spell half an emoji, as where a tweet was cut, and UTF-8 cannot.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _workbook(path: Path, wanted: set[str], whole: bool) -> dict[str, pd.DataFrame]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def shown(cell: Any, results: bool) -> str | None:
        """A cell's text. For a formula, that is its result, or None if it was never run."""
        if cell.value is None:
            return None if results and cell.data_type == "n" else ""
        # An array formula is an object, and Excel writes a control character as _x000D_.
        text = _text(getattr(cell.value, "text", cell.value))
        return unescape(text) if "_x" in text else text

    def cells(row: Sequence[Any], results: bool) -> list[Any]:
        """A row without its blank end, which one stray space can make 16,384 cells long."""
        end = len(row)
        while end and not results and not _text(row[end - 1].value).strip():
            end -= 1
        return [shown(cell, results) for cell in row[: MOST_COLUMNS if results else end]]

    def sheets(results: bool) -> dict[str, list[list[Any]]]:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size
            return {s.title: [cells(row, results) for row in s.rows] for s in book.worksheets}

    try:
        typed = sheets(results=False)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not an xlsx workbook: save it again as one.") from error
    found = {tab: _header(rows, wanted, whole) for tab, rows in typed.items()}
    best, *rivals = [tab for tab in found if found[tab][0] == max(found.values())[0]]
    if rivals and found[best][0] > 2 and not whole:
        raise UserError(f"{path} has a table on both {best!r} and {rivals[0]!r}: keep one sheet.")
    chosen = typed if whole else {best: typed[best]}
    if any(cell.startswith("=") for rows in chosen.values() for row in rows for cell in row):
        # A formula stands for its result. One that was never run is a text that began with "=".
        for tab, rows in sheets(results=True).items():
            for results, row in zip(rows, chosen.get(tab, ()), strict=False):
                row[:] = [cell if x is None else x for x, cell in zip(results, row, strict=False)]
    tables = {}
    for tab, rows in chosen.items():
        width = max(map(len, rows), default=0)
        if width > MOST_COLUMNS:
            raise UserError(
                f"Row {1 + list(map(len, rows)).index(width)} of {path} reaches column {width:,}, "
                f"past the limit of {MOST_COLUMNS:,}: clear the cells to the right of the table."
            )
        even = ([*row, *[""] * (width - len(row))] for row in rows)
        tables[tab] = _framed(even, found[tab][1], whole)
    return tables


def _json_lines(path: Path, encoding: str) -> pd.DataFrame:
    records = {}
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line.strip() or "{}")
                records[number] = {name: _text(value) for name, value in record.items()}
            except (ValueError, AttributeError):
                raise UserError(
                    f"Line {number} of {path} is not a JSON object: put one whole object per line."
                ) from None
    return pd.DataFrame(list(records.values()), index=list(records), dtype=str).fillna("")


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            sizes = accumulate(batch.nbytes / 10**6 for batch in file.iter_batches(1000))
            if file.metadata.num_rows > MOST_ROWS or any(x > TEXT_MEGABYTES for x in sizes):
                raise UserError(
                    f"{path} is over the limit of {MOST_ROWS:,} rows, or of {TEXT_MEGABYTES} MB "
                    "once unpacked: split it."
                )
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except ArrowException as error:
        raise UserError(f"{path} is not a Parquet file: save it again as one.") from error
    return _as_text(frame).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame's cells as text, under its own index if that tells its rows apart."""
    is_usable = frame.index.nlevels == 1 and frame.index.is_unique
    index = frame.index.rename(None) if is_usable else pd.RangeIndex(len(frame))
    # An index with a name is a column, such as the ids.
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named or None, drop=not named).reset_index(drop=True)
    texts = frame.apply(
        lambda x: x.map(_text, na_action="ignore") if x.dtype == object else x.astype(str)
    )
    return texts.astype(str).fillna("").set_axis(index)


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


def write(frame: pd.DataFrame, path: Path | str | None) -> None:
    """Write a frame in the format of the path's suffix. With no path, CSV to standard output."""
    if path is None:
        sys.stdout.flush()
        _write_delimited(frame, sys.stdout.buffer, ",", "utf-8")
        sys.stdout.buffer.flush()
        return
    path = check_destination(path)
    check_size(frame, path.suffix)
    with paths.writing(path) as draft:
        match path.suffix.lower():
            case ".xlsx":
                _write_workbook(frame, draft)
            case ".parquet":
                frame.to_parquet(draft, index=False)
            case ".jsonl":  # JSON has no infinity, and null would read as "not scored"
                finite = frame.replace({math.inf: "inf"})
                finite.to_json(
                    draft, orient="records", lines=True, force_ascii=False, double_precision=15
                )
            case suffix:
                # Without a byte-order mark, Excel garbles accents.
                _write_delimited(frame, draft, "\t" if suffix == ".tsv" else ",", "utf-8-sig")


def _write_delimited(
    frame: pd.DataFrame, file: Path | IO[bytes], separator: str, encoding: str
) -> None:
    safe = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        # The csv module leaves a lone carriage return unquoted, which would end the row.
        cells = frame[name].astype(str).fillna("").str.replace("\r\n", "\n")
        safe[name] = _guarded(cells.str.replace("\r", "\n"))
    header = list(_guarded(pd.Series(frame.columns, dtype=str)))
    safe.to_csv(
        file, sep=separator, header=header, index=False, lineterminator="\n", encoding=encoding
    )


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("bcare")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if not pd.api.types.is_scalar(value) or getattr(value, "tzinfo", None):
            value = _text(value)  # a workbook has no lists and no time zones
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
