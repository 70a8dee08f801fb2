"""The queue as a spreadsheet or as Label Studio's tasks, and the decisions that come back.

A sheet names its review and its reviewer in every row, so its file's name and place mean nothing.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.styles import Alignment, Font
from openpyxl.worksheet.datavalidation import DataValidation

from bcare import paths
from bcare.errors import UserError
from bcare.files import tables
from bcare.review import decisions, wording
from bcare.review.decisions import Decision

COLUMNS = ("item", "target", "text", "decision")
# A sheet that shows what the reviewers `said` is one in which their disputes are settled.
MARKS = ("said", "reviewer", "review")
# Some of these cannot be read. They are listed so that they are refused, not overlooked.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
_WIDTHS = {"item": 7, "target": 24, "text": 90, "said": 32}


def write(table: pd.DataFrame, labels: list[str], meanings: Mapping[str, str], path: Path) -> None:
    """Write a sheet in the form that the file's ending asks for."""
    choices = {name: meanings.get(name, "") for name in labels} | {"?": "unsure"}
    if path.suffix == ".json":
        tasks = [{"data": x} for x in table[["review", *COLUMNS[:3]]].to_dict("records")]
        paths.replace(path, json.dumps(tasks, indent=1) + "\n")
    elif path.suffix == ".xml":
        paths.replace(path, wording.fill("label_studio.xml", choices=choices))
    else:
        tables.write(table, path)
    if path.suffix == ".xlsx":
        _style(path, choices)


def _style(path: Path, meanings: Mapping[str, str]) -> None:
    """Give a workbook wrapped texts, and a drop-down of the choices."""
    book = openpyxl.load_workbook(path)
    sheet, choices = book.worksheets[0], book.create_sheet("choices")
    sheet.title, choices.column_dimensions["A"].width = "queue", 20
    for number, row in enumerate(meanings.items(), 1):
        for place, text in enumerate(row, 1):
            choices.cell(number, place, text).data_type = "s"
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cells in sheet.columns:
        sheet.column_dimensions[cells[0].column_letter].width = _WIDTHS.get(cells[0].value, 18)
        cells[0].font = Font(bold=True)
        for cell in cells:
            cell.alignment = wrapped
    drop_down = DataValidation("list", f"choices!$A$1:$A${choices.max_row}", allow_blank=True)
    drop_down.add(f"D2:D{sheet.max_row}")
    sheet.add_data_validation(drop_down)
    book.save(path)


@dataclass
class Returned:
    """The `decisions` in a file, the places that were `read`, and those that were `left`."""

    decisions: list[Decision] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def read(review: Any, path: Path, name: str, is_meant: bool, time: float) -> Returned:
    """The decisions in a file of this `time`. It may have none, unless it `is_meant` to."""
    data, suffix = path.read_bytes(), path.suffix.lower()
    if data.startswith(b'{"review":'):
        return Returned(decisions.latest(decisions.history(path, review.id)), [name])
    if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", data) and b'"review"' in data:
        return Returned(_annotations(review, path, name), [name])
    plain = data.replace(b"\0", b"").lower()
    is_meant |= review.id.encode() in plain
    try:
        tabs = tables.read_whole(path, COLUMNS, review.encoding)
    except UserError:
        is_sheet = suffix in (".csv", ".tsv") and b"item" in plain and b"decision" in plain
        if is_meant or is_sheet or suffix in _WORKBOOKS:
            raise
        tabs = {}
    if suffix in _WORKBOOKS:
        time = min(time, _saved(path))
    tabs.pop("choices", None)
    found = Returned()
    for title, table in tabs.items():
        if {"corrected", "stratum"} <= set(table):
            return Returned(left=[f"{name}, which is a report's output"])
        where = f"tab {title!r} of {name}" if len(tabs) > 1 else name
        is_meant |= table.isin([review.id]).any(axis=None)
        try:
            _add(found, review, table, where, path, time)
        except UserError as error:
            raise UserError(f"{where}: {error}") from None
    if is_meant and not found.read:
        raise UserError(f"{path} needs the columns 'item' and 'decision': restore their names.")
    return found if found.read else Returned(left=[f"{name}, which holds no decisions"])


def _add(
    found: Returned, review: Any, table: pd.DataFrame, where: str, path: Path, time: float
) -> None:
    """Read a table's decision columns. Its rows may have been sorted or deleted."""
    table = table.drop(columns=review.options["shown"], errors="ignore")
    own = {name: tables.matching(table, [name], name) for name in (*COLUMNS[:3], *MARKS)}
    cells = pd.DataFrame({name: table.get(own[name], "") for name in own}, table.index)
    headers = [x for x in table if tables.key(x).startswith("decision") and own["item"]]
    settles = bool(own["said"])
    for header in headers:
        place = f"column {header!r} of {where}" if len(headers) > 1 else where
        decided = decisions.meanings(table[header], review.labels)
        people = _people(review, cells, settles, path)
        found.decisions += [
            Decision(item, decided[row], people[row], settles, time, place)
            for row, item in _numbers(review, cells, decided != "").items()
        ]
        found.read.append(place)
    found.left += [
        f"column {header!r} of {where}, which holds labels"
        for header in table.columns.difference([*own.values(), *headers])
        if review.labels.recognise(table[header]).ne("").any()
    ]


def _numbers(review: Any, cells: pd.DataFrame, is_used: pd.Series) -> pd.Series:
    """The item of each row that `is_used`, once it is clear that it is this review's."""
    marks = cells["review"].str.strip().str.lower()
    marks = set(marks[marks.str.fullmatch("r?[0-9a-f]{16}")])
    if other := marks - {review.id}:
        raise UserError(
            f"This sheet belongs to another review, {min(other)}: use it with that review's "
            "folder, which is in earlier/ if this one replaced it."
        )
    cells = cells[is_used]
    numbers = _whole(cells["item"])
    tables.refuse(cells["item"], ~numbers.isin(review.entries.index), "restore the item's number")
    for role in ("text", "target"):
        is_same = np.fromiter(map(_is_same, cells[role], review.entries[role][numbers]), bool)
        cure = (
            f"that is not its item's {role}, so use the review that the sheet came from, undo a "
            "sort that left out some columns, or clear the cell if it was only edited"
        )
        tables.refuse(cells[role], ~is_same, cure)
    if not marks and review.options["format"] >= 3:
        cure = f"it could be any review's, so add a column 'review' that holds {review.id}"
        tables.refuse(cells["item"], cells["text"].str.strip() == "", cure)
    return numbers


def _people(review: Any, cells: pd.DataFrame, settles: bool, path: Path) -> pd.Series:
    """Who decided each row. A row that does not say has the sheet's one name."""
    names = cells["reviewer"].str.strip()
    found = set(names) - {""}
    if not found and not settles:  # as in format 2: whose items, or else whose file?
        dealt = review.dealt()
        hands = [dealt.get(item, ()) for item in _whole(cells["item"]) if item]
        found = set(review.reviewers).intersection(*hands)
        if len(found) != 1:
            words = re.findall(r"(?<=queue-)[\w-]+", path.name.casefold())
            found = {name for name in review.reviewers if name.casefold() in words}
    return names.replace("", found.pop()) if len(found) == 1 else names


def _annotations(review: Any, path: Path, name: str) -> list[Decision]:
    """The choices in Label Studio's export. A task that was skipped has none."""
    chosen = []
    try:
        for task in json.loads(path.read_bytes()):
            data = task["data"]
            chosen += [
                (data, each["completed_by"], each["updated_at"], part["from_name"], choice)
                for each in task.get("annotations", ())
                for part in each["result"]
                for choice in part["value"].get("choices", ())
                if not each.get("was_cancelled")
            ]
    except (ValueError, LookupError, TypeError):
        raise UserError(f'{path} must be exported in Label Studio\'s format "JSON".') from None
    ours = [each for each in chosen if each[3] == "decision"]
    found = []
    for data, user, updated, _, choice in ours or chosen:  # the control may have been renamed
        if data.get("review") != review.id or data.get("item") not in review.entries.index:
            raise UserError(f"{path} belongs to another review: use it with that one's folder.")
        if not (label := decisions.meaning(choice, review.labels)):
            cure = decisions.cure(review.labels)
            raise UserError(f"{path} has {choice!r} for item {data['item']}: {cure}.")
        person = f"user {user['id'] if isinstance(user, dict) else user}"
        time = datetime.fromisoformat(updated).timestamp()
        found.append(Decision(data["item"], label, person, False, time, name))
    return found


def _saved(path: Path) -> float:
    """The latest that a workbook can have been saved. It knows that to the second."""
    with path.open("rb") as file:
        modified = openpyxl.load_workbook(file, read_only=True).properties.modified
    return float(modified.replace(tzinfo=UTC).timestamp() + 2)


def _whole(cells: pd.Series) -> pd.Series:
    """Item numbers, or 0. 12, 12.0 and 12,00 are 12. 1,200 and 1.200 are 1200."""
    digits = cells.str.normalize("NFKC").str.strip().str.replace(r"[.,]00?$", "", regex=True)
    is_whole = digits.str.fullmatch("[0-9]{1,9}|[1-9][0-9]{0,2}([.,' ][0-9]{3}){1,2}")
    return digits.where(is_whole, "0").str.replace(r"\D", "", regex=True).astype(int)


def _is_same(cell: str, text: str) -> bool:
    """Whether a cell is the text, allowing for what a spreadsheet does to one."""
    if tables.key(cell) in ("", tables.key(text)):
        return True
    if not any(map(str.isalpha, text)):  # taken for a number, a date or a formula
        return not any(map(str.isalpha, cell))
    # Saving in another encoding loses or garbles all but ASCII, which must then be most of it.
    found, wanted = (tables.key(each.encode("ascii", "ignore").decode()) for each in (cell, text))
    return found == wanted and 2 * len(wanted) > len(tables.key(text))
