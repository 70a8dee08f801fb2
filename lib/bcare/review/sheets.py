"""The queue as a spreadsheet: writing it, and reading it back once people have filled it in."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet
from bcare.review import decisions
from bcare.review.decisions import Decision

COLUMNS = ("item", "target", "text", "decision")
# Some of these cannot be read. They are listed so that they are refused, not overlooked.
_SUFFIXES = (*tables.writing.SUFFIXES, ".txt", ".xls", ".xlsm", ".ods", ".numbers")
DISPUTED = "disputed"
_WIDTHS = {"item": 7, "target": 24, "text": 90}


class NoQueue(UserError):
    """A file that is not a table with a column of decisions and one of items."""


class Item(NamedTuple):
    """A row of the queue. `evidence` is by label, and empty if there is none."""

    target: str
    text: str
    prediction: str
    evidence: dict[str, float]


def is_sheet(path: Path) -> bool:
    """Whether a file in a review folder counts as a copy of the queue."""
    return (
        ("queue" in path.name.lower() or path.name.startswith(DISPUTED))
        and path.name[0] not in ".~"
        and path.suffix.lower() in _SUFFIXES
    )


def write_csv(queue: pd.DataFrame, path: Path) -> None:
    """Write the queue as text."""
    tables.write(queue, path)


def write_workbook(queue: pd.DataFrame, path: Path, labels: LabelSet) -> None:
    """Write the queue with wrapped texts, and a drop-down of the choices on a second sheet."""
    import openpyxl
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    with paths.draft_folder(path.parent) as drafts:
        tables.write(queue, drafts / path.name)
        book = openpyxl.load_workbook(drafts / path.name)
    sheet, choices = book.worksheets[0], book.create_sheet("choices")
    sheet.title = "queue"
    offered = {name: labels.meanings.get(name, "") for name in labels.names} | {"?": "unsure"}
    for row in offered.items():
        choices.append(row)
    for row in choices.rows:
        for cell in row:
            cell.data_type = "s"
    choices.column_dimensions["A"].width = 20
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cells in sheet.columns:
        sheet.column_dimensions[cells[0].column_letter].width = _WIDTHS.get(cells[0].value, 16)
        cells[0].font = Font(bold=True)
        for cell in cells:
            cell.alignment = wrapped
    drop_down = DataValidation("list", f"choices!$A$1:$A${len(offered)}", allow_blank=True)
    drop_down.add(f"D2:D{max(2, len(queue) + 1)}")
    sheet.add_data_validation(drop_down)
    with paths.drafting(path) as draft:
        book.save(draft)


def read(
    path: Path, items: Mapping[int, Item], labels: LabelSet, encoding: str = "utf-8"
) -> list[Decision]:
    """The decisions in a copy of the queue, whose rows may have been sorted or deleted."""
    return read_all(path, items, labels, encoding)[0]


def read_all(
    path: Path,
    items: Mapping[int, Item],
    labels: LabelSet,
    encoding: str = "utf-8",
    shown: Collection[str] = (),
) -> tuple[list[Decision], list[str], list[str]]:
    """The decisions in every tab's decision columns; the places read; and the places left.

    A place is left if it holds labels under another name than those `shown` with the queue.
    """
    try:
        tabs = tables.read_whole(path, COLUMNS, encoding)
    except UserError as error:
        raise NoQueue(str(error)) from None
    found, read, left = [], [], []
    for tab, table in tabs.items():
        where = f"tab {tab!r} of " * (len(tabs.keys() - {"choices"}) > 1)
        headers = [x for x in table if tables.key(x).startswith("decision") and x not in shown]
        if "corrected" in table and "stratum" in table:
            raise NoQueue(f"{path} is a report's output: put new decisions in a copy of the queue.")
        for header in headers if columns.matching(table, ["item"], "item") else []:
            source = f"column {header!r} of " * (len(headers) > 1) + where
            try:
                decided = _decided(table, header, items, labels)
            except UserError as error:
                raise UserError(f"{where}{path}: {error}") from None
            found += [
                Decision(*x, f"row {row} of {source}{path}", source + path.name)
                for row, x in decided.items()
            ]
            read.append(source + path.name)
        known = [*COLUMNS, *shown, *headers * ("item" in map(tables.key, table))]
        others = [x for x in table if x not in known and tables.key(x) not in COLUMNS[:3]]
        left += [
            f"column {header!r} of {where}{path.name}, which holds labels"
            for header in (others if tab != "choices" else [])
            if labels.recognise(table[header]).ne("").any()
        ]
    if not read and tabs:
        table = next(iter(tabs.values()))
        lacks = (
            "item" if any(x.startswith("decision") for x in map(tables.key, table)) else "decision"
        )
        raise NoQueue(
            f"{path}: There is no {lacks!r} column, only {columns.listed(list(table))}: fill in "
            "the decision column of a copy of the review's own queue."
        )
    return found, read, left


def _decided(
    table: pd.DataFrame, header: str, items: Mapping[int, Item], labels: LabelSet
) -> dict[int, tuple[int, str]]:
    """Each decided row's item and decision."""
    decided = decisions.column(table, labels, header)
    table = table[decided != ""]
    numbers = _numbers(table, items)
    for role in ("text", "target"):
        if found := columns.matching(table, [role], role):
            own = {number: getattr(items[number], role) for number in numbers}
            _check_texts(table[found], numbers, own)
    return {row: (item, decided[row]) for row, item in numbers.items()}


def _numbers(table: pd.DataFrame, items: Mapping[int, Item]) -> pd.Series:
    """Each row's item."""
    header = columns.matching(table, ["item"], "item")
    # 12, 12.0 and 12,00 are item 12. 1,200 and 1.200 are item 1200, since items are whole.
    digits = table[header].str.normalize("NFKC").str.strip()
    digits = digits.str.replace(r"[.,]00?$", "", regex=True)
    is_grouped = digits.str.fullmatch("[1-9][0-9]{0,2}([.,' ][0-9]{3})+")
    digits = digits.mask(is_grouped, digits.str.replace(r"\D", "", regex=True)).str.lstrip("0")
    numbers = digits.map({str(item): item for item in items})
    tables.refuse(
        table[header],
        numbers.isna(),
        f"this review has items 1 to {len(items):,}, so restore the number, or check that the "
        "sheet is not another review's",
    )
    return numbers.astype(int)


def _check_texts(cells: pd.Series, numbers: pd.Series, own: Mapping[int, str]) -> None:
    """Refuse a decision that was made on another text than its item's."""
    for (row, cell), number in zip(cells.items(), numbers, strict=True):
        if not _is_same(cell, own[number]):
            raise UserError(
                f"Row {row}, column {cells.name!r}, is not this review's item {number}, which has "
                f"{tables.cells.quoted(own[number])}: use the review that the sheet came from, "
                "undo a sort that left out some columns, or clear the cell if it was only edited."
            )


def _is_same(cell: str, text: str) -> bool:
    """Whether a cell is the text, allowing for what a spreadsheet does to one."""
    if tables.key(cell) in ("", tables.key(text)):
        return True
    if not any(map(str.isalpha, text)):  # taken for a number, a date or a formula
        return not any(map(str.isalpha, cell))
    # Saving in another encoding loses or garbles all but ASCII, which must then be most of it.
    found, wanted = (tables.key(each.encode("ascii", "ignore").decode()) for each in (cell, text))
    return found == wanted and 2 * len(wanted) > len(tables.key(text))
