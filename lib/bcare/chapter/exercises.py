"""A chapter's exercises without their solutions, and the check that a student runs instead.

An exercise says what to put in `answer`, and may hold a block of Python to fill in. Its solution
lies between `{solution-start} LABEL` and `{solution-end}`, opens with a comment `# Hint: ...`,
assigns `answer`, and shares no name of its own with the chapter. The tag `graded` makes it count.
"""

import copy
import itertools
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.utils.capture import capture_output
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from bcare import paths
from bcare.errors import UserError

# An answer rounded to three decimals passes.
TOLERANCE = 0.00051
_FENCE = re.compile(r"^```\{solution-(?:start|end)\} *(\S*)\n(?::.*\n)*```$", re.MULTILINE)
_HINT = re.compile(r"# Hint: .*(?:\n# .*)?")
EXERCISE = re.compile(r"^(`{3,})\{exercise\} *(.*)\n(?::.*\n)*((?s:.*?))\n\1$", re.MULTILINE)
_SCAFFOLD = re.compile(r"\n*```python\n(.*?)\n```(?=\n.*````$)", re.DOTALL)
# This opens the cell that a student works in.
WORK = "answer = None  # so that no earlier answer is checked\n"
_SETUP = """\
# Run this too: it notes what the chapter has computed, for the check below.
from bcare.chapter.exercises import Checker

check = Checker("{chapter}", globals())"""
# Only the teacher's copy has this, and nbgrader puts it into each submission, in a folder that
# bears the student's name.
_OTHER_ROWS = """\
import pathlib, random
limit = random.Random("{secret}" + pathlib.Path.cwd().parent.name).randint(60, 120)
"""


def is_beginning(cell: NotebookNode) -> bool:
    """Whether this is the cell with a chapter's imports."""
    return cell.cell_type == "code" and "notebook.begin(" in cell.source


def pieces(notebook: NotebookNode) -> list[tuple[str, NotebookNode]]:
    """A notebook's cells cut at the solutions' fences, each with its solution's label or ""."""
    found, label = [], ""
    for cell in notebook.cells:
        first, *rest = _FENCE.split(cell.source) if cell.cell_type == "markdown" else [cell.source]
        found.append((label, NotebookNode(cell, source=first.strip())))
        for label, text in zip(rest[::2], rest[1::2], strict=True):
            found.append((label, new_markdown_cell(text.strip())))
    return [(label, cell) for label, cell in found if cell.source]


def solutions(path: Path) -> dict[str, str]:
    """The code of each solution in a notebook, by its exercise's label."""
    found: dict[str, str] = {}
    for label, cell in pieces(nbformat.read(path, as_version=4)):
        if label and cell.cell_type == "code":
            found[label] = f"{found.get(label, '')}{cell.source}\n"
    return found


def plainly(markdown: str, note: str = "") -> str:
    """Markdown with each exercise as plain text, which Colab and slides can show too."""
    return EXERCISE.sub(lambda x: f"**Exercise {x[2]}**{note}\n\n{x[3]}", markdown)


def hint(solution: str) -> str:
    """The comment of one or two lines that opens a solution's code, as "Hint: ...", or ""."""
    found = _HINT.match(solution)
    return found[0].removeprefix("# ").replace("\n#", "") if found else ""


def for_students(path: Path, secret: str = "") -> NotebookNode:
    """The notebook with a cell to work in and a cell that checks it, in place of each solution.

    With a `secret` it is the teacher's copy, whose locked cells nbgrader puts into a submission.
    They run the chapter on rows that the secret picks for each student, and fail a wrong answer.
    """
    notebook = nbformat.read(path, as_version=4)
    found = pieces(notebook)
    graded = {label for label, cell in found if "graded" in cell.metadata.get("tags", [])}
    cells: list[NotebookNode] = []
    is_noted = False  # whether `check` knows all that the chapter has computed
    for label, group in itertools.groupby(found, key=lambda piece: piece[0]):
        if not label:
            own = [cell for _, cell in group]
            is_noted = is_noted and all(cell.cell_type != "code" for cell in own)
            cells += own
            continue
        asked = cells.pop()
        if not is_noted:
            hidden = {"tags": ["hide-input"]}
            cells.append(new_code_cell(_SETUP.format(chapter=path.stem), metadata=hidden))
            is_noted = True
        cells += _to_answer(asked.source, label, label in graded, bool(secret))
    for position, cell in enumerate(cells):
        cell["id"] = f"cell-{position}"
        if cell.cell_type == "code" and graded:
            role = {"grade": False, "solution": False, "locked": True, "grade_id": cell["id"]}
            cell.metadata["nbgrader"] = role | {"schema_version": 3} | cell.metadata.pop("role", {})
        cell.metadata.pop("role", None)
        if secret and is_beginning(cell):
            cell["source"] = _OTHER_ROWS.format(secret=secret) + cell.source
    notebook.cells = cells
    return notebook


def _to_answer(asked: str, label: str, is_graded: bool, is_teachers: bool) -> list[NotebookNode]:
    """An exercise, the cell to work in, and the check."""
    scaffold = _SCAFFOLD.search(asked)
    start = scaffold[1] if scaffold else "# Your work goes here."
    role = {"solution": True, "locked": False}
    work = new_code_cell(WORK + start, metadata={"role": role})
    check = new_code_cell(f'check("{label}", answer)')
    if is_graded:
        check.metadata["role"] = {"grade": True, "points": 1}
    if is_graded and is_teachers:
        check.source = f'check("{label}", answer, graded=True)'
    text = plainly(_SCAFFOLD.sub("", asked), " *(graded)*" if is_graded else "")
    return [new_markdown_cell(text), work, check]


def _copied(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """A namespace whose tables, arrays and generators can change without changing the original."""
    fresh: dict[str, Any] = {}

    def apart(value: Any) -> Any:
        if type(value) is dict:
            return {key: apart(each) for key, each in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(apart, value))
        if isinstance(value, pd.DataFrame | pd.Series | np.ndarray | np.random.Generator):
            return copy.deepcopy(value)
        if isinstance(value, types.FunctionType) and value.__globals__ is namespace:
            moved = types.FunctionType(
                value.__code__, fresh, None, value.__defaults__, value.__closure__
            )
            moved.__kwdefaults__ = value.__kwdefaults__
            return moved
        return value

    for name, value in namespace.items():
        is_history = name in ("In", "Out") or name.startswith("_")  # IPython's own
        fresh[name] = value if is_history else apart(value)
    return fresh


def _unless_blank(lines: list[str]) -> list[str]:
    """A cell's code or, for a work cell that still has a blank, a reminder and no traceback."""
    if lines[:1] == [WORK] and any("..." in line.partition("#")[0] for line in lines):
        return [WORK, 'print("Put your own code in place of each ... in this cell.")\n']
    return lines


class Checker:
    """Checks answers against the installed book's solutions, under this run's parameters.

    It keeps a copy of the namespace, so a student may reuse the chapter's names.
    """

    def __init__(self, chapter: str, namespace: Mapping[str, Any]) -> None:
        path = paths.HOME / "notebooks" / f"{chapter}.ipynb"
        if not path.is_file():
            raise UserError(f"The installed book has no chapter {chapter!r} to check against.")
        self._solutions, self._namespace = solutions(path), _copied(namespace)
        if (shell := get_ipython()) and _unless_blank not in shell.input_transformers_post:
            shell.input_transformers_post.append(_unless_blank)

    def __call__(self, label: str, answer: Any, graded: bool = False) -> None:
        """Say whether the answer is right and, if not, what to look at. A `graded` one fails."""
        if label not in self._solutions:
            raise UserError(f"There is no exercise {label!r}: use {', '.join(self._solutions)}.")
        if answer is None:
            verdict = "Not answered yet: put your result in `answer`, and run both cells again."
        else:
            namespace = _copied(self._namespace)
            with capture_output():
                exec(self._solutions[label], namespace)
            verdict = feedback(answer, namespace["answer"], hint(self._solutions[label]))
        if graded and verdict != "Correct.":
            raise UserError(verdict)
        print(verdict)


def _is_rounded(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where a value is the wanted one to fewer than three decimals. 0 or 1 for a share is not."""
    rounded = [
        np.isclose(values, values.round(places)) & (abs(values - wanted) <= 0.501 * 10.0**-places)
        for places in range(3)
    ]
    return np.any(rounded, axis=0) & ((values != values.round()) | (abs(wanted) > 1))


def feedback(given: Any, expected: Any, advice: str = "") -> str:
    """A verdict that shows no expected value. Each is a number or a list of them.

    Two Series with the same labels are matched by label, and anything else by position. The
    `advice` follows a mistake of content, and not one of format.
    """
    wanted = np.asarray(expected, dtype=float).ravel()
    if not wanted.size:
        return "With these parameters the chapter has no rows for this exercise: use the defaults."
    labelled = isinstance(expected, pd.Series) and not isinstance(expected.index, pd.RangeIndex)
    if labelled and isinstance(given, pd.Series):
        same_labels = given.index.is_unique and set(given.index) == set(expected.index)
        given = given.reindex(expected.index) if same_labels else given
    shape = "one number" if wanted.size == 1 else f"a Series or list of {wanted.size} numbers"
    try:
        values = np.asarray(given, dtype=float).squeeze()
    except (TypeError, ValueError):
        return f"Not yet: `answer` should be {shape}, and this {type(given).__name__} is not."
    if values.ndim > 1 or values.size != wanted.size:
        held = " by ".join(map(str, values.shape or [1]))
        return f"Not yet: `answer` should be {shape}, and yours has {held}."
    values = values.ravel()

    def matches(ours: Any, theirs: Any = wanted) -> Any:
        return np.isclose(ours, theirs, rtol=0, atol=TOLERANCE, equal_nan=True)

    if (right := matches(values)).all():
        return "Correct."
    if matches(np.sort(values), np.sort(wanted)).all():
        return "Not yet: these are the right numbers in another order."
    if matches(values / 100).all():
        return "Not yet: give a share between 0 and 1, not a percentage."
    if _is_rounded(values[~right], wanted[~right]).all():
        return "Not yet: `answer` is rounded too far. Keep at least three decimals."
    fault = "`answer` differs from the solution"
    if np.isnan(values[~right]).any():
        fault = "`answer` holds a NaN where there should be a number"
    elif matches(abs(values), abs(wanted)).all():
        fault = "the size is right, but the sign is flipped"
    if wanted.size > 1:
        names = expected.index if labelled else range(wanted.size)
        fault += f" at {np.sum(~right)} of {wanted.size} places, first at {names[right.argmin()]!r}"
    return f"Not yet: {fault}.\n{advice}".strip()
