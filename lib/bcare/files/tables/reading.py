"""Reading a table as people save it."""

import codecs
import csv
import json
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files.tables.cells import key, quoted, unguarded

# The most megabytes in a file. The packed formats grow several times over in memory.
MEGABYTES = {".xlsx": 50, ".parquet": 200}
TEXT_MEGABYTES = 500
# The header is looked for in this many rows.
HEADER_ROWS = 50

Rows = Iterable[Sequence[str]]


def read(path: Path | str, expect: Collection[str], encoding: str = "utf-8") -> pd.DataFrame:
    """A file's cells as text, without blank rows, indexed by the row number that a person sees.

    The header is the first row with the most of the column names in `expect`, so it may have a
    title above it. A file with an unfamiliar suffix is read as delimited text.
    """
    path, wanted = Path(path).expanduser(), {key(name) for name in expect}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"There is no file {path}: check its name and folder.")
    if suffix in (".xls", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise UserError(f"{path} cannot be read: save it as CSV, TSV, xlsx, JSON Lines or Parquet.")
    if path.stat().st_size > (most := MEGABYTES.get(suffix, TEXT_MEGABYTES)) * 10**6:
        raise UserError(f"{path} is over the limit of {most} MB for its format: split it.")
    try:
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        "".encode(encoding)
    except LookupError:
        raise UserError(f"There is no encoding {encoding!r}: try cp1252 or utf-16.") from None
    try:
        if suffix == ".xlsx":
            table = _workbook(path, wanted)
        elif suffix == ".parquet":
            table = _parquet(path)
        elif suffix in (".jsonl", ".ndjson"):
            table = _json_lines(path, encoding)
        else:
            table = _delimited(path, wanted, encoding)
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding.removesuffix('-sig')} text: name its encoding with "
            "--encoding, such as cp1252 (Excel on Windows) or utf-16, or save it as UTF-8."
        ) from None
    return _trimmed(table, path)


def _trimmed(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """A table without blank rows and unnamed empty columns, and with distinct column names."""
    columns, is_filled = {}, pd.Series(False, index=table.index)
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


def _header(rows: Rows, wanted: set[str]) -> tuple[int, int]:
    """How much the best of the first rows looks like a header, and how many rows lie above it.

    One wanted name may be a word in the data, so it takes two to beat the first row of two cells.
    """

    def score(row: Sequence[str]) -> int:
        names = len(wanted & set(map(key, row)))
        return 1 + names if names > 1 else min(2, sum(bool(cell.strip()) for cell in row))

    scores = list(map(score, islice(rows, HEADER_ROWS))) or [0]
    return max(scores), scores.index(max(scores))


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
                        "put quotes around any cell that holds the separator."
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


def _delimited(path: Path, wanted: set[str], encoding: str) -> pd.DataFrame:
    with path.open(encoding=encoding) as file:
        opening = file.read(100_000).split("\n")
    found = {each: _header(_records(opening, each, True, False), wanted) for each in ",;\t|"}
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

    try:
        table = _framed(rows(quoting=True), found[separator][1])
    except _Misquoted:
        if separator != "\t":
            raise
        # Stance benchmarks are tab-separated with no quoting, and a tweet may open with a quote.
        table = _framed(rows(quoting=False), found[separator][1])
    return table.apply(unguarded).set_axis(unguarded(pd.Series(table.columns, dtype=str)), axis=1)


class _Misquoted(UserError):
    """A delimited file whose quotation marks do not pair up."""


def _text(value: object) -> str:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=_text)
    # JSON can spell half an emoji, as where a tweet was cut, and UTF-8 cannot.
    return "" if value is None else str(value).encode(errors="replace").decode()


def _workbook(path: Path, wanted: set[str]) -> pd.DataFrame:
    import openpyxl

    def sheets(results: bool) -> dict[str, list[list[str]]]:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write a wrong size
            return {s.title: [list(map(_text, row)) for row in s.values] for s in book.worksheets}

    try:
        typed = sheets(results=False)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not an xlsx workbook: save it again as one.") from error
    found = {title: _header(rows, wanted) for title, rows in typed.items()}
    best, *rivals = [title for title in found if found[title][0] == max(found.values())[0]]
    if rivals and found[best][0] > 2:
        raise UserError(f"{path} has a table on both {best!r} and {rivals[0]!r}: keep one sheet.")
    rows = typed[best]
    if any(cell.startswith("=") for row in rows for cell in row):
        # A formula stands for its result. One that was never run is a text that began with "=".
        rows = [
            [result or cell for result, cell in zip(results, row, strict=True)]
            for results, row in zip(sheets(results=True)[best], rows, strict=True)
        ]
    width = max(map(len, rows), default=0)
    return _framed(([*row, *[""] * (width - len(row))] for row in rows), found[best][1])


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
    # An index with a name is a column, such as the ids.
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    texts = frame.apply(
        lambda x: x.map(_text, na_action="ignore") if x.dtype == object else x.astype(str)
    )
    return texts.astype(str).fillna("").set_axis(frame.index + 1)
