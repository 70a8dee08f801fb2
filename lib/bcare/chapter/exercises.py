"""A chapter's exercises without their solutions, and the check that a student runs instead.

An exercise says what to put in `answer`, and may hold a block of Python to fill in. Its solution
lies between `{solution-start} LABEL` and `{solution-end}`, opens with a comment `# Hint: ...`,
assigns `answer`, and changes nothing of the chapter's. The tag `graded` makes it count.
"""

import copy
import functools
import itertools
import re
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
_HINT = re.compile(r"# (Hint: .*(?:\n# .*)?)")
EXERCISE = re.compile(r"^(`{3,})\{exercise\} *(.*)\n(?::.*\n)*((?s:.*?))\n\1$", re.MULTILINE)
_SCAFFOLD = re.compile(r"\n*```python\n(.*?)\n```(?=\n.*````$)", re.DOTALL)
# This opens the cell that a student works in.
WORK = "answer = None  # so that no earlier answer is checked\n"
_SETUP = """\
# Run this too: it prepares the checks below from what the chapter has computed.
from bcare.chapter.exercises import check, prepare_check
"""
# Only the teacher's copy has this, and nbgrader puts it into each submission, in a folder that
# bears the student's name.
_OTHER_ROWS = """\
import pathlib, random
limit = random.Random("{secret}" + pathlib.Path.cwd().parent.name).randint(60, 120)
"""
_LOCKED = {"grade": False, "solution": False, "locked": True, "schema_version": 3}
# By each prepared exercise's label: the right answer, and the hint.
_prepared: dict[str, tuple[Any, str]] = {}


def tags(cell: NotebookNode) -> list[str]:
    """A cell's tags."""
    return cell.metadata.get("tags", [])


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


def for_students(path: Path, secret: str = "") -> NotebookNode:
    """The notebook with a cell to work in and a cell that checks it, in place of each solution.

    With a `secret` it is the teacher's copy, whose locked cells nbgrader puts into a submission.
    They run the chapter on rows that the secret picks for each student, and fail a wrong answer.
    """
    notebook = nbformat.read(path, as_version=4)
    cells: list[NotebookNode] = []
    for label, group in itertools.groupby(pieces(notebook), key=lambda piece: piece[0]):
        own = [cell for _, cell in group]
        if not label:
            cells += own
            continue
        asked = cells.pop()
        # Exercises in a row are prepared together, so that work on one cannot spoil the next.
        code = [cell for cell in cells if cell.cell_type == "code"]
        if not code[-1].source.startswith("check("):
            setup = new_code_cell(_SETUP, metadata={"tags": ["hide-input"]})
            cells.append(setup)
        setup.source += f'\nprepare_check("{path.stem}", "{label}", globals())'
        is_graded = any("graded" in tags(cell) for cell in own)
        cells += _to_answer(asked.source, label, is_graded, bool(secret))
    for position, cell in enumerate(cells):
        cell["id"] = f"cell-{position}"
        if cell.cell_type == "code":
            role = cell.metadata.get("nbgrader", {})
            cell.metadata["nbgrader"] = _LOCKED | role | {"grade_id": cell.id}
        if secret and is_beginning(cell):
            cell["source"] = _OTHER_ROWS.format(secret=secret) + cell.source
    notebook.cells = cells
    return notebook


def _to_answer(asked: str, label: str, is_graded: bool, is_teachers: bool) -> list[NotebookNode]:
    """An exercise, the cell to work in, and the check."""
    scaffold = _SCAFFOLD.search(asked)
    work = new_code_cell(WORK + (scaffold[1] if scaffold else "# Your work goes here."))
    work.metadata["nbgrader"] = {"solution": True, "locked": False}
    checking = new_code_cell(f'check("{label}", answer)')
    if is_graded:
        checking.metadata["nbgrader"] = {"grade": True, "points": 1}
    if is_graded and is_teachers:
        checking.source = f'check("{label}", answer, graded=True)'
    text = plainly(_SCAFFOLD.sub("", asked), " *(graded)*" if is_graded else "")
    return [new_markdown_cell(text), work, checking]


def _unless_blank(lines: list[str]) -> list[str]:
    """A cell's code or, for a work cell that still has a blank, a reminder and no traceback."""
    if lines[:1] == [WORK] and any("..." in line.partition("#")[0] for line in lines):
        return [WORK, 'print("Put your own code in place of each ... in this cell.")\n']
    return lines


def prepare_check(chapter: str, label: str, namespace: Mapping[str, Any]) -> None:
    """Run the installed book's solution now, so that the student may reuse the chapter's names."""
    path = paths.HOME / "notebooks" / f"{chapter}.ipynb"
    solved = solutions(path) if path.is_file() else {}
    if label not in solved:
        raise UserError(f"The installed book has no exercise {label!r}: see this copy's README.")
    names = dict(namespace)
    with capture_output():
        exec(solved[label], names)
    hint = _HINT.match(solved[label])
    _prepared[label] = copy.deepcopy(names["answer"]), hint[1].replace("\n#", "") if hint else ""
    if (shell := get_ipython()) and _unless_blank not in shell.input_transformers_post:
        shell.input_transformers_post.append(_unless_blank)


def check(label: str, answer: Any, graded: bool = False) -> None:
    """Say whether the answer is right and, if not, what to look at. A `graded` one fails."""
    if label not in _prepared:
        raise UserError(f"The exercise {label!r} is not prepared: run the cells above it first.")
    verdict = feedback(answer, *_prepared[label])
    if graded and verdict != "Correct.":
        raise UserError(verdict)
    print(verdict)


def feedback(given: Any, expected: Any, advice: str = "") -> str:
    """A verdict that shows no expected value. Each is a number or a list of them.

    Two Series with the same labels are matched by label, and anything else by position. The
    `advice` follows a mistake of content, and not one of format.
    """
    if given is None:
        return "Not answered yet: put your result in `answer`, and run both cells again."
    wanted = np.asarray(expected, dtype=float).ravel()
    if not wanted.size:
        return "With these parameters the chapter has no rows for this exercise: use the defaults."
    labelled = isinstance(expected, pd.Series) and not isinstance(expected.index, pd.RangeIndex)
    if labelled and isinstance(given, pd.Series):
        same_labels = given.index.is_unique and set(given.index) == set(expected.index)
        given = given.reindex(expected.index) if same_labels else given
    try:
        values = np.asarray(given, dtype=float).reshape(wanted.shape)
    except (TypeError, ValueError):
        shape = "one number" if wanted.size == 1 else f"a Series or list of {wanted.size} numbers"
        return f"Not yet: `answer` should be {shape}, and this {type(given).__name__} is not."
    matches = functools.partial(np.isclose, rtol=0, atol=TOLERANCE, equal_nan=True)
    if (right := matches(values, wanted)).all():
        return "Correct."
    if matches(np.sort(values), np.sort(wanted)).all():
        return "Not yet: these are the right numbers in another order."
    if matches(values / 100, wanted).all():
        return "Not yet: give a share between 0 and 1, not a percentage."
    if matches(values, wanted.round(2)).all():
        return "Not yet: `answer` is rounded too far. Keep at least three decimals."
    fault = "`answer` differs from the solution"
    if matches(abs(values), abs(wanted)).all():
        fault = "the size is right, but the sign is flipped"
    if wanted.size > 1:
        names = expected.index if labelled else range(wanted.size)
        fault += f" at {np.sum(~right)} of {wanted.size} places, first at {names[right.argmin()]!r}"
    return f"Not yet: {fault}.\n{advice}".strip()
