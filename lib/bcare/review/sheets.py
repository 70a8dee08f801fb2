"""The queue as a spreadsheet or as Label Studio's tasks, and the decisions that come back.

A sheet names its review and its reviewer in every row, so its file's name and place mean nothing.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet
from bcare.review import decisions
from bcare.review.decisions import Decision

COLUMNS = ("item", "target", "text", "decision")
# A sheet that shows what the reviewers `said` is one in which their disputes are settled.
MARKS = ("said", "reviewer", "review")
# Some of these cannot be read. They are listed so that they are refused, not overlooked.
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
_WIDTHS = {"item": 7, "target": 24, "text": 90, "said": 32}


class Item(NamedTuple):
    """A row of the queue. `evidence` is by label, and empty if there is none."""

    target: str
    text: str
    prediction: str
    evidence: dict[str, float]


def write(table: pd.DataFrame, labels: LabelSet, path: Path) -> None:
    """Write a sheet. A workbook has wrapped texts, and a drop-down of the choices."""
    tables.write(table, path)
    if path.suffix != ".xlsx":
        return
    import openpyxl
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.load_workbook(path)
    sheet, choices = book.worksheets[0], book.create_sheet("choices")
    sheet.title, choices.column_dimensions["A"].width = "queue", 20
    for number, row in enumerate(_choices(labels).items(), 1):
        for place, text in enumerate(row, 1):
            choices.cell(number, place, text).data_type = "s"
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cells in sheet.columns:
        sheet.column_dimensions[cells[0].column_letter].width = _WIDTHS.get(cells[0].value, 18)
        cells[0].font = Font(bold=True)
        for cell in cells:
            cell.alignment = wrapped
    drop_down = DataValidation("list", f"choices!$A$1:$A${choices.max_row}", allow_blank=True)
    drop_down.add(f"D2:D{len(table) + 1}")
    sheet.add_data_validation(drop_down)
    book.save(path)


def _choices(labels: LabelSet) -> dict[str, str]:
    return {name: labels.meanings.get(name, "") for name in labels.names} | {"?": "unsure"}


def for_label_studio(table: pd.DataFrame, labels: LabelSet) -> dict[str, str]:
    """The texts of `tasks.json` and `config.xml` for a sheet."""
    tasks = [{"data": x} for x in table[["review", *COLUMNS[:3]]].to_dict("records")]
    view, add = ElementTree.Element("View"), ElementTree.SubElement
    add(view, "Header", value="$target")
    add(view, "Text", name="text", value="$text")
    choices = add(view, "Choices", name="decision", toName="text", required="true")
    for name, hint in _choices(labels).items():
        add(choices, "Choice", {"value": name, "hint": hint} if hint else {"value": name})
    ElementTree.indent(view)
    config = ElementTree.tostring(view, "unicode")
    return {"tasks.json": json.dumps(tasks, indent=1) + "\n", "config.xml": config + "\n"}


@dataclass
class Returned:
    """The `decisions` in a file, the places that were `read`, and those that were `left`."""

    decisions: list[Decision] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reader:
    """Reads what people hand back to the review of this `manifest`.

    `items` has every number that an item may have, and `dealt` the queue's with their reviewers.
    """

    manifest: Mapping[str, Any]
    labels: LabelSet
    items: Mapping[int, Item]
    dealt: Mapping[int, Collection[str]]
    encoding: str

    def read(self, path: Path, name: str, is_meant: bool, time: float) -> Returned:
        """The decisions in a file of this `time`. It may have none, unless it `is_meant` to."""
        data, suffix, review = path.read_bytes(), path.suffix.lower(), self.manifest["review"]
        if data.startswith(b'{"review":'):
            return Returned(decisions.latest(decisions.history(path, review)), [name])
        if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", data) and b'"review"' in data:
            return Returned(self._annotations(path, name), [name])
        plain = data.replace(b"\0", b"").lower()
        is_meant |= review.encode() in plain
        try:
            tabs = tables.read_whole(path, COLUMNS, self.encoding)
        except UserError:
            is_sheet = suffix in (".csv", ".tsv") and b"item" in plain and b"decision" in plain
            if is_meant or is_sheet or suffix in _WORKBOOKS:
                raise
            tabs = {}
        found = Returned()
        if suffix in _WORKBOOKS:
            time = min(time, _saved(path))
        tabs.pop("choices", None)
        for title, table in tabs.items():
            where = f"tab {title!r} of {name}" if len(tabs) > 1 else name
            is_meant |= bool(table.isin([review]).any(axis=None))
            if {"corrected", "stratum"} <= set(table):
                return Returned(left=[f"{name}, which is a report's output"])
            try:
                own = table.drop(columns=self.manifest["shown"], errors="ignore")
                self._add(found, own, where, path, time)
            except UserError as error:
                raise UserError(f"{where}: {error}") from None
        if is_meant and not found.read:
            raise UserError(f"{path} needs the columns 'item' and 'decision': restore their names.")
        return found if found.read else Returned(left=[f"{name}, which holds no decisions"])

    def _add(
        self, found: Returned, table: pd.DataFrame, where: str, path: Path, time: float
    ) -> None:
        """Read a table's decision columns. Its rows may have been sorted or deleted."""
        matches = {name: columns.matching(table, [name], name) for name in (*COLUMNS[:3], *MARKS)}
        own = {name: header for name, header in matches.items() if header}
        headers = [x for x in table if tables.key(x).startswith("decision") and "item" in own]
        for header in headers:
            place = f"column {header!r} of {where}" if len(headers) > 1 else where
            decided = decisions.column(table, self.labels, header)
            numbers = self._numbers(table, own, decided != "")
            people = self._people(table, own, path)
            found.decisions += [
                Decision(item, decided[row], people[row], "said" in own, time, place)
                for row, item in numbers.items()
            ]
            found.read.append(place)
        found.left += [
            f"column {header!r} of {where}, which holds labels"
            for header in table.columns.difference([*own.values(), *headers])
            if self.labels.recognise(table[header]).ne("").any()
        ]

    def _numbers(self, table: pd.DataFrame, own: Mapping[str, str], used: pd.Series) -> pd.Series:
        """The item of each row that is `used`, once it is clear that it is this review's."""
        marks = table.get(own.get("review", ""), pd.Series(dtype=str)).str.strip().str.lower()
        marks = set(marks[marks.str.fullmatch("r?[0-9a-f]{16}")])
        if other := marks - {self.manifest["review"]}:
            raise UserError(
                f"This sheet belongs to another review, {min(other)}: use it with that review's "
                "folder, which is in earlier/ if this one replaced it."
            )
        cells = table[own["item"]][used]
        numbers = _whole(cells)
        tables.refuse(cells, ~numbers.map(self.items.__contains__), "restore the item's number")
        for role in {"text", "target"} & set(own):
            wanted = [getattr(self.items[number], role) for number in numbers]
            tables.refuse(
                table[own[role]][used],
                ~pd.Series(map(_is_same, table[own[role]][used], wanted), cells.index, bool),
                f"that is not its item's {role}, so use the review that the sheet came from, undo "
                "a sort that left out some columns, or clear the cell if it was only edited",
            )
        if not marks and self.manifest["format"] >= 3:
            texts = table.get(own.get("text", ""), pd.Series("", table.index))[used]
            review = self.manifest["review"]
            cure = f"it could be any review's, so add a column 'review' that holds {review}"
            tables.refuse(cells, ~texts.str.contains(r"\S"), cure)
        return numbers

    def _people(self, table: pd.DataFrame, own: Mapping[str, str], path: Path) -> pd.Series:
        """Who decided each row. A row that does not say has the sheet's one name."""
        team = self.manifest["reviewers"]
        names = table.get(own.get("reviewer", ""), pd.Series("", table.index)).str.strip()
        found = set(names) - {""}
        if not found and "said" not in own:  # as in format 2: whose items, or else whose file?
            held = set(_whole(table[own["item"]])) - {0}
            found = set(team).intersection(*(self.dealt.get(x, ()) for x in held))
            words = re.findall(r"(?<=queue-)[\w-]+", path.name.casefold())
            found = found if len(found) == 1 else {x for x in team if x.casefold() in words}
        return names.replace("", found.pop()) if len(found) == 1 else names

    def _annotations(self, path: Path, name: str) -> list[Decision]:
        """The choices in Label Studio's export. A task that was skipped has none."""
        try:
            chosen = [
                (task["data"], each["completed_by"], each["updated_at"], part["from_name"], choice)
                for task in json.loads(path.read_bytes())
                for each in (task.get("annotations", ()) if "data" in task else task["annotations"])
                for part in each["result"]
                for choice in part["value"].get("choices", ())
                if not each.get("was_cancelled")
            ]
        except (ValueError, LookupError, TypeError):
            raise UserError(f'{path} must be exported in Label Studio\'s format "JSON".') from None
        found, controls = [], {each[3] for each in chosen}
        for data, user, updated, control, choice in chosen:
            if control != "decision" and "decision" in controls:
                continue
            if data.get("review") != self.manifest["review"] or data.get("item") not in self.items:
                raise UserError(f"{path} belongs to another review: use it with that one's folder.")
            if not (label := decisions.meaning(choice, self.labels)):
                cure = decisions.cure(self.labels)
                raise UserError(f"{path} has {choice!r} for item {data['item']}: {cure}.")
            person = f"user {user['id'] if isinstance(user, dict) else user}"
            time = datetime.fromisoformat(updated).timestamp()
            found.append(Decision(data["item"], label, person, False, time, name))
        return found


def _saved(path: Path) -> float:
    """The latest that a workbook can have been saved. It knows that to the second."""
    import openpyxl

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
