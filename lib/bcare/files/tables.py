"""Users' tables: CSV, TSV, xlsx, JSON Lines and Parquet, with every cell read as text."""

import codecs
import csv
import json
import math
import os
import re
import sys
import textwrap
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice, product
from pathlib import Path
from typing import Any, TypeAlias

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
MOST_COLUMNS = 1000  # of a workbook, in which one long row widens all the others
SHEET_ROWS, CELL_CHARACTERS = 1_048_575, 32_767
_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # what a workbook would read as a character's code
SLACK = 0.001  # by which rounding may take a probability past 1
UNSCORED = "score the row, or write inf so that it is reviewed first"

Source: TypeAlias = Path | str | pd.DataFrame


def title(source: Source) -> str:
    """A file or a data frame, as the subject of a message."""
    return str(source) if isinstance(source, Path | str) else "The table"


def key(header: str) -> str:
    """A column's name without its case, spaces and punctuation: `Tweet ID` gives `tweetid`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def quoted(text: str) -> str:
    """A cell's text for a message: on one line, and short."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listed(headers: Iterable[str]) -> str:
    """Some headers, for a message."""
    return textwrap.shorten(", ".join(map(quoted, headers)), 250, placeholder=" …")


def matching(headers: Iterable[str], names: list[str], role: str, cure: str = "rename one") -> str:
    """The one header that is one of the names, whatever its case and spacing; "" if none is."""
    keys = set(map(key, names))
    found = [header for header in headers if key(header) in keys]
    if len(found) > 1:
        raise UserError(f"{found[0]!r} and {found[1]!r} could both be the {role}: {cure}.")
    return found[0] if found else ""


def column(table: pd.DataFrame, header: str | None) -> pd.Series:
    """The cells under a header, or empty ones if there is none."""
    return table[header] if header else pd.Series("", table.index, str)


def beside(cells: pd.DataFrame, added: Collection[str]) -> pd.DataFrame:
    """A file's columns, with `input_` before the name of any that an added one would hide."""
    keys, names = set(map(key, added)), {header: header for header in cells}
    for header in (header for header in cells if key(str(header)) in keys):
        while names[header] in cells:
            names[header] = f"input_{names[header]}"
    return cells.rename(columns=names)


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


def within(cells: pd.Series, top: int, read: Callable[..., pd.Series] = numbers) -> pd.Series:
    """A column as floats, which must run from 0 to `top`."""
    values = read(cells)
    refuse(cells, (values < 0) | (values > top + SLACK), f"it must be from 0 to {top}")
    return values.clip(upper=top)


def _guarded(cells: pd.Series) -> pd.Series:
    """Text for a CSV file, with an apostrophe before what a spreadsheet would run as a formula."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    # The csv module leaves a lone carriage return unquoted, which would end the row.
    cells = cells.astype(str).fillna("").str.replace("\r\n", "\n").str.replace("\r", "\n")
    return cells.mask(_is_formula(cells), "'" + cells)


def _unguarded(cells: pd.Series) -> pd.Series:
    """The inverse of `_guarded`."""
    bare = cells.str.removeprefix("'")
    return cells.mask(_is_formula(bare), bare)


def _throughout(change: Callable[[pd.Series], pd.Series], table: pd.DataFrame) -> pd.DataFrame:
    return table.apply(change).set_axis(change(pd.Series(table.columns, dtype=str)), axis=1)


def _is_formula(cells: pd.Series) -> pd.Series:
    return cells.str.match("[' \t\n]*[-=+@]") & ~cells.str.fullmatch(_NUMBER)


def read(source: Source, expect: Collection[str], encoding: str = "utf-8") -> pd.DataFrame:
    """A file's cells as text, without blank rows, indexed by the row number that a person sees.

    The header is the first row with the most of the column names in `expect`, so it may have a
    title above it. A file with an unfamiliar suffix is read as delimited text.
    """
    if isinstance(source, pd.DataFrame):
        return _trimmed(_as_text(source), source)
    if not isinstance(source, Path | str):
        raise UserError(f"Give a data frame, a Dataset or a file, not a {type(source).__name__}.")
    wanted = set(map(key, expect))
    tabs = _tabs(source, wanted, encoding, 10 * HEADER_ROWS)
    likeness = {name: _likeness(table.columns, wanted) for name, table in tabs.items()}
    best, *rivals = [name for name in tabs if likeness[name] == max(likeness.values())]
    if rivals and likeness[best] > 2:
        raise UserError(f"{source} has a table on both {best!r} and {rivals[0]!r}: keep one sheet.")
    table, at = tabs[best], tabs[best].columns.name or 0
    if at > HEADER_ROWS:
        raise UserError(f"The header is in row {at}, past the limit of {HEADER_ROWS}: move it up.")
    for number, row in table[table.index < at].iterrows():
        if _filled(row) > max(1, _filled(table.columns) * 2 / 3):
            raise UserError(
                f"Row {number} looks like a row of the table, but is above the header in row "
                f"{at}: move the header to the top, or remove the row."
            )
    return _trimmed(table[table.index > at], source)


def read_whole(
    path: Path, expect: Collection[str], encoding: str = "utf-8"
) -> dict[str, pd.DataFrame]:
    """Like `read`, but passing nothing over: each tab by its title, or else one table under "".

    Rows above the header count too, since a sort may have put the header anywhere among them.
    """
    found = {}
    for name, table in _tabs(path, set(map(key, expect)), encoding, MOST_ROWS).items():
        fewest = np.where(table.index < (table.columns.name or 0), 2, 1)  # one cell is a title
        if len(rows := table[(table.map(str.strip) != "").sum(axis=1) >= fewest]):
            found[name] = _trimmed(rows, path)
    return found


def _tabs(path: Path | str, wanted: set[str], encoding: str, depth: int) -> dict[str, pd.DataFrame]:
    """A file's tables, each headed by the best of its first `depth` rows.

    That row's number is the name of the columns. The rows above it are in the table too.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"There is no file {path}: check its name and folder.")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise UserError(f"{path} cannot be read: save it as CSV, TSV, xlsx, JSON Lines or Parquet.")
    if path.stat().st_size > (most := MEGABYTES.get(suffix, TEXT_MEGABYTES)) * 10**6:
        raise UserError(f"{path} is over the limit of {most} MB for its format: split it.")
    if suffix in (".xlsx", ".xlsm"):
        return {name: _framed(rows, wanted, depth) for name, rows in _workbook(path).items()}
    if suffix == ".parquet":
        return {"": _parquet(path)}
    if suffix in (".jsonl", ".ndjson"):
        return {"": _json_lines(path, encoding)}
    return {"": _delimited(path, encoding, wanted, depth)}


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open("rb") as file:  # a file that says what it is, as ours do, is believed
        is_marked = file.read(3) == codecs.BOM_UTF8
    try:
        with path.open(encoding="utf-8-sig" if is_marked else encoding) as text:
            yield from text
    except (UnicodeError, LookupError):
        raise UserError(
            f"{path} is not {encoding} text: name its encoding with --encoding, such as cp1252 "
            "(Excel on Windows) or utf-16, or save it as UTF-8."
        ) from None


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


def _filled(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _likeness(row: Collection[str], wanted: set[str]) -> int:
    """How much a row looks like a header.

    One wanted name may be a word in the data, so it takes two to beat the first row of two cells.
    """
    names = len(wanted & set(map(key, row)))
    return 1 + names if names > 1 else min(2, _filled(row))


def _framed(rows: Iterator[list[str]], wanted: set[str], depth: int) -> pd.DataFrame:
    """Rows as a table. One may stop short of the header's end, but may not go past it."""
    opening = list(islice(rows, depth)) or [[]]
    header = max(opening, key=partial(_likeness, wanted=wanted))
    at, width = opening.index(header) + 1, len(header)
    numbered, blocks = enumerate(chain(opening, rows), 1), []
    while block := dict(islice(numbered, 20_000)):  # as Python's strings, all would fill the memory
        for number, row in block.items():
            if "".join(row[width:]).strip():
                raise UserError(
                    f"Row {number} has {len(row)} cells, but the header has {width}: put quotes "
                    "around any cell that holds the separator, or head the first cell if it is a "
                    "row name, as R writes it."
                )
            row[:] = row[:width] + [""] * (width - len(row))
        if number - at > MOST_ROWS:
            raise UserError(f"The file is over the limit of {MOST_ROWS:,} rows: split it.")
        blocks.append(pd.DataFrame(block.values(), block, header, str))
    return pd.concat(blocks).drop(index=at).rename_axis(columns=at)


def _delimited(path: Path, encoding: str, wanted: set[str], depth: int) -> pd.DataFrame:
    opening = [line[:30_000] for line in islice(_lines(path, encoding), depth)] or [""]
    split = partial(csv.reader, skipinitialspace=True)

    def likeness(choice: tuple[str, int]) -> int:
        separator, at = choice  # a header whose cells wrap takes several lines
        return _likeness(next(split(opening[at : at + 4], delimiter=separator)), wanted)

    separator, at = max(product(SEPARATORS, range(len(opening))), key=likeness)

    def rows(**dialect: Any) -> Iterator[list[str]]:
        number = 1
        try:
            for row in split(_lines(path, encoding), delimiter=separator, **dialect):
                if separator == "\t" and any("\t" in x and "\n" in x for x in row):
                    raise csv.Error("a quotation runs over several rows")
                yield row
                number += 1
        except csv.Error as error:
            raise UserError(
                f"Row {number} of {path} has a stray quotation mark, or a cell of over "
                f"{csv.field_size_limit():,} characters: put the cell in quotes and double "
                "those inside it, or shorten it."
            ) from error

    try:
        table = _framed(rows(strict=True), wanted, depth)
    except UserError as error:
        # Stance benchmarks are tab-separated with no quoting, and a tweet may open with a quote.
        # That cannot be so if the header is quoted, and the quotes would then join its names.
        if separator != "\t" or '"' in opening[at] or not isinstance(error.__cause__, csv.Error):
            raise
        table = _framed(rows(quoting=csv.QUOTE_NONE), wanted, depth)
    return _throughout(_unguarded, table)


def _text(value: object) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=_text)
    # JSON can spell half an emoji, as where a tweet was cut, and UTF-8 cannot.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _workbook(path: Path) -> dict[str, Iterator[list[str]]]:
    """Each tab's rows. A formula stands for its result, or for itself if it was never run."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def filled(row: Sequence[Any]) -> dict[int, str]:
        # An array formula is an object, and Excel writes a control character as _x000D_.
        cells = (cell for cell in row if cell.value is not None or cell.data_type != "n")
        return {x.column: unescape(_text(getattr(x.value, "text", x.value))) for x in cells}

    def sheets(results: bool) -> dict[str, list[dict[int, str]]]:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size
            return {sheet.title: list(map(filled, sheet.rows)) for sheet in book.worksheets}

    def even(rows: list[dict[int, str]]) -> Iterator[list[str]]:
        used = sorted({at for row in rows for at in row if row[at].strip()})
        if len(used) > MOST_COLUMNS:
            raise UserError(f"{path} is over the limit of {MOST_COLUMNS:,} columns: clear some.")
        return ([row.get(at, "") for at in used] for row in rows)

    try:
        tabs = sheets(results=False)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not an xlsx workbook: save it again as one.") from error
    if any(x.startswith("=") for rows in tabs.values() for row in rows for x in row.values()):
        for name, rows in sheets(results=True).items():
            tabs[name] = [typed | run for typed, run in zip(tabs[name], rows, strict=True)]
    return {name: even(rows) for name, rows in tabs.items()}


def _json_lines(path: Path, encoding: str) -> pd.DataFrame:
    records = {}
    for number, line in enumerate(_lines(path, encoding), 1):
        try:
            record = json.loads(line.strip() or "{}")
            records[number] = {name: _text(value) for name, value in record.items()}
        except (ValueError, AttributeError):
            raise UserError(f"Line {number} of {path} must be a whole JSON object.") from None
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
    frame = frame.reset_index(named).reset_index(drop=True)
    texts = frame.apply(
        lambda x: x.map(_text, na_action="ignore") if x.dtype == object else x.astype(str)
    )
    return texts.astype(str).fillna("").set_axis(index)


def check_destination(
    path: Path | str, sources: Iterable[object] = (), rows: pd.DataFrame | None = None
) -> Path:
    """The file to write, once it is clear that it can be, is no source, and can hold the rows."""
    path = Path(path).expanduser()
    files = [Path(each).expanduser() for each in sources if isinstance(each, Path | str)]
    if path.exists() and any(map(path.samefile, filter(Path.exists, files))):
        raise UserError(f"{path} is an input, and is never written over: choose another name.")
    if path.suffix.lower() not in SUFFIXES or (path.exists() and not path.is_file()):
        raise UserError(f"Cannot write {path}: name a file that ends in {', '.join(SUFFIXES)}.")
    folder = next(filter(Path.exists, path.resolve().parents))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write in {folder}: choose another folder.")
    if rows is not None and path.suffix.lower() == ".xlsx":
        longest = (cells.astype(str).str.len().max() for _, cells in rows.items())
        if len(rows) > SHEET_ROWS or any(length > CELL_CHARACTERS for length in longest):
            raise UserError(
                f"A workbook holds {SHEET_ROWS:,} rows, and {CELL_CHARACTERS:,} characters in a "
                "cell: write CSV or Parquet instead."
            )
    return path


def write(frame: pd.DataFrame, path: Path | str | None) -> None:
    """Write a frame in the format of the path's suffix. With no path, CSV to standard output."""
    to_csv = partial(pd.DataFrame.to_csv, index=False, lineterminator="\n")
    if path is None:
        to_csv(_throughout(_guarded, frame), sys.stdout.buffer)
        sys.stdout.flush()
        return
    path = check_destination(path, rows=frame)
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
            case suffix:  # without a byte-order mark, Excel garbles accents
                separator = "\t" if suffix == ".tsv" else ","
                to_csv(_throughout(_guarded, frame), draft, sep=separator, encoding="utf-8-sig")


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
