"""The queue as a spreadsheet: writing it, and reading it back once people have filled it in."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet
from bcare.review import decisions
from bcare.review.decisions import Decision

COLUMNS = ("item", "target", "text", "decision")
# Some of these cannot be read. They are listed so that they are refused, not overlooked.
_SUFFIXES = (*tables.writing.SUFFIXES, ".txt", ".xls", ".xlsm", ".ods", ".numbers")
_WIDTHS = {"item": 7, "target": 24, "text": 90}


class Item(NamedTuple):
    """A row of the queue. `evidence` is by label, and empty if there is none."""

    target: str
    text: str
    prediction: str
    evidence: dict[str, float]


def is_sheet(path: Path) -> bool:
    """Whether a file in a review folder counts as a copy of the queue."""
    return (
        "queue" in path.name.lower()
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

    tables.write(queue, path)
    book = openpyxl.load_workbook(path)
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
    drop_down.add(f"D2:D{len(queue) + 1}")
    sheet.add_data_validation(drop_down)
    book.save(path)


def read(
    path: Path, items: Mapping[int, Item], labels: LabelSet, encoding: str = "utf-8"
) -> list[Decision]:
    """The decisions in a copy of the queue, whose rows may have been sorted or deleted."""
    table = tables.read(path, COLUMNS, encoding)
    try:
        decided = decisions.column(table, labels)
        table = table[decided != ""]
        numbers = _numbers(table, items)
        for role in ("text", "target"):
            if header := columns.matching(table, [role], role):
                own = {number: getattr(items[number], role) for number in numbers}
                _check_texts(table[header], numbers, own)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return [Decision(item, decided[row], f"row {row} of {path}") for row, item in numbers.items()]


def _numbers(table: pd.DataFrame, items: Mapping[int, Item]) -> pd.Series:
    """Each row's item."""
    if not (header := columns.matching(table, ["item"], "item")):
        raise UserError("There is no 'item' column: fill in a copy of the review's own queue.")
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
