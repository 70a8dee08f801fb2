"""Reading a table as people save it."""

import codecs
import csv
import json
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files.tables.cells import key, quoted, unguarded

# The most megabytes in a file. The packed formats grow several times over in memory.
MEGABYTES = {".xlsx": 50, ".xlsm": 50, ".parquet": 200}
TEXT_MEGABYTES = 500
# The header is looked for in this many rows.
HEADER_ROWS = 50
MOST_COLUMNS = 1000  # of a workbook, in which one far cell widens every row

Rows = Iterable[Sequence[str]]


@dataclass(frozen=True)
class Frame:
    """A data frame in a file's place."""

    frame: pd.DataFrame

    def __str__(self) -> str:
        return "The table"


def read(
    path: Path | str | Frame, expect: Collection[str], encoding: str = "utf-8"
) -> pd.DataFrame:
    """A file's cells as text, without blank rows, indexed by the row number that a person sees.

    The header is the first row with the most of the column names in `expect`, so it may have a
    title above it. A file with an unfamiliar suffix is read as delimited text.
    """
    if isinstance(path, Frame):
        return _trimmed(_as_text(path.frame), path, keeps_rows=True)
    (table,) = _read(path, expect, encoding, whole=False).values()
    return _trimmed(table, Path(path).expanduser())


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


def _trimmed(table: pd.DataFrame, path: object, keeps_rows: bool = False) -> pd.DataFrame:
    """A table without blank rows and unnamed empty columns, and with distinct column names."""
    columns, is_filled = {}, pd.Series(keeps_rows, index=table.index)
    for position, (header, cells) in enumerate(table.items(), 1):
        name, filled = " ".join(str(header).split()), cells.str.strip() != ""
        if name in columns:
            raise UserError(f"{path} has two columns named {quoted(name)}: rename or remove one.")
        if name or filled.any():
            columns[name or f"column {position}"] = cells
            is_filled |= filled
    if not is_filled.any():
        raise UserError(f"{path} has no rows: it needs a header, then one row per text.")
    return pd.DataFrame(columns)[is_filled]


def _header(rows: Rows, wanted: set[str], whole: bool = False) -> tuple[int, int]:
    """How much the best of the first rows looks like a header, and how many rows lie above it.

    One wanted name may be a word in the data, so it takes two to beat the first row of two cells.
    """

    def score(row: Sequence[str]) -> int:
        names = len(wanted & set(map(key, row)))
        return 1 + names if names > 1 else min(2, sum(bool(cell.strip()) for cell in row))

    scores = list(map(score, islice(rows, None if whole else HEADER_ROWS))) or [0]
    return max(scores), scores.index(max(scores))


def _around(rows: Rows, wanted: set[str]) -> pd.DataFrame:
    """The rows under the header, and those above it that are more than a title."""
    every = list(rows)
    above = _header(every, wanted, whole=True)[1]
    upper = [row if sum(bool(x.strip()) for x in row) > 1 else [] for row in every[:above]]
    table = _framed([*every[above : above + 1], *upper, *every[above + 1 :]], 0)
    return table.set_axis(table.index - (table.index <= above + 1))


def _framed(rows: Rows, above: int) -> pd.DataFrame:
    """The rows under the header. A row may stop short, but may not go past the header's end."""
    rest = islice(rows, above, None)
    header, start = list(next(rest, [])), above + 2
    blocks, width = [pd.DataFrame(columns=range(len(header)), dtype=str)], len(header)
    while block := list(islice(rest, 20_000)):
        for position, row in enumerate(block):
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise UserError(
                        f"Row {start + position} has {len(row)} cells, but the header has {width}: "
                        + "if the first cell is a row name, as R writes it, give it a name in the "
                        "header; else "
                        * (len(row) == width + 1 and start + position == above + 2)
                        + "put quotes around any cell that holds the separator."
                    )
                block[position] = [*row[:width], *[""] * (width - len(row))]
        blocks.append(pd.DataFrame(block, index=range(start, start + len(block)), dtype=str))
        start += len(block)
    return pd.concat(blocks).set_axis(header, axis=1)


def _records(
    lines: Iterable[str], separator: str, quoting: bool, strict: bool
) -> Iterator[list[str]]:
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        strict=strict,
        skipinitialspace=True,
    )


def _delimited(path: Path, wanted: set[str], encoding: str, whole: bool) -> pd.DataFrame:
    with path.open(encoding=encoding) as file:
        opening = file.read(-1 if whole else 100_000).split("\n")
    found = {each: _header(_records(opening, each, True, False), wanted, whole) for each in ",;\t|"}
    separator = max(found, key=lambda each: found[each][0])

    def rows(quoting: bool) -> Iterator[list[str]]:
        number = 0
        with path.open(encoding=encoding) as file:
            try:
                for row in _records(file, separator, quoting, strict=True):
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

    def framed(quoting: bool) -> pd.DataFrame:
        return (
            _around(rows(quoting), wanted) if whole else _framed(rows(quoting), found[separator][1])
        )

    try:
        table = framed(quoting=True)
    except _Misquoted:
        if separator != "\t":
            raise
        # Stance benchmarks are tab-separated with no quoting, and a tweet may open with a quote.
        # That cannot be so if the header is quoted, and the quotes would then join its names.
        if '"' in opening[found[separator][1]]:
            raise
        table = framed(quoting=False)
    return table.apply(unguarded).set_axis(unguarded(pd.Series(table.columns, dtype=str)), axis=1)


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
    found = {title: _header(rows, wanted) for title, rows in typed.items()}
    best, *rivals = [title for title in found if found[title][0] == max(found.values())[0]]
    if rivals and found[best][0] > 2 and not whole:
        raise UserError(f"{path} has a table on both {best!r} and {rivals[0]!r}: keep one sheet.")
    chosen = typed if whole else {best: typed[best]}
    if any(cell.startswith("=") for rows in chosen.values() for row in rows for cell in row):
        # A formula stands for its result. One that was never run is a text that began with "=".
        for title, rows in sheets(results=True).items():
            for results, row in zip(rows, chosen.get(title, ()), strict=False):
                row[:] = [cell if x is None else x for x, cell in zip(results, row, strict=False)]
    tables = {}
    for title, rows in chosen.items():
        width = max(map(len, rows), default=0)
        if width > MOST_COLUMNS:
            raise UserError(
                f"Row {1 + list(map(len, rows)).index(width)} of {path} reaches column {width:,}, "
                f"past the limit of {MOST_COLUMNS:,}: clear the cells to the right of the table."
            )
        even = ([*row, *[""] * (width - len(row))] for row in rows)
        tables[title] = _around(even, wanted) if whole else _framed(even, found[title][1])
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
    import pyarrow

    try:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except pyarrow.ArrowException as error:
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
