"""A chapter's exercises without their solutions, and the check that a student runs instead.

An exercise says what to put in `answer`. Its solution lies between `{solution-start} LABEL` and
`{solution-end}`, opens with a comment `# Hint: ...`, assigns `answer`, and uses only names defined
before the first exercise.
"""

import copy
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import numpy as np
import pandas as pd
from IPython.utils.capture import capture_output
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from bcare import paths
from bcare.errors import UserError

# An answer rounded to three decimals passes.
TOLERANCE = 0.00051
_FENCE = re.compile(r"^```\{solution-(?:start|end)\} *(\S*)\n(?::.*\n)*```$", re.MULTILINE)
_HINT = re.compile(r"# Hint: .*(?:\n# .*)?")
_SETUP = """\
# Run this once, before the exercises. It notes what the chapter has computed so far.
from bcare.chapter.exercises import Checker

check = Checker("{chapter}", globals())"""


def _pieces(path: Path) -> tuple[NotebookNode, list[tuple[str, NotebookNode]]]:
    """A notebook, and its cells cut at the fences, each with its solution's label or ""."""
    notebook = nbformat.read(path, as_version=4)
    pieces, label = [], ""
    for cell in notebook.cells:
        first, *rest = _FENCE.split(cell.source) if cell.cell_type == "markdown" else [cell.source]
        pieces.append((label, NotebookNode(cell, source=first.strip())))
        for label, text in zip(rest[::2], rest[1::2], strict=True):
            pieces.append((label, new_markdown_cell(text.strip())))
    return notebook, [(label, cell) for label, cell in pieces if cell.source]


def solutions(path: Path) -> dict[str, str]:
    """The code of each solution in a notebook, by its exercise's label."""
    found: dict[str, str] = {}
    for label, cell in _pieces(path)[1]:
        if label and cell.cell_type == "code":
            found[label] = f"{found.get(label, '')}{cell.source}\n"
    return found


def hint(solution: str) -> str:
    """The comment of one or two lines that opens a solution's code, as "Hint: ...", or ""."""
    found = _HINT.match(solution)
    return found[0].removeprefix("# ").replace("\n#", "") if found else ""


def for_students(path: Path) -> NotebookNode:
    """The notebook with a cell to work in and a cell that checks it, in place of each solution."""
    notebook, pieces = _pieces(path)
    notebook.cells, seen = [], set[str]()
    for label, cell in pieces:
        if not label:
            notebook.cells.append(cell)
        elif label not in seen:
            if not seen:  # before the exercise that was just added
                notebook.cells.insert(-1, new_code_cell(_SETUP.format(chapter=path.stem)))
            seen.add(label)
            work, check = "# Your work goes here.\nanswer = None", f'check("{label}", answer)'
            notebook.cells += [new_code_cell(work), new_code_cell(check)]
    for position, cell in enumerate(notebook.cells):
        cell["id"] = f"cell-{position}"
    return notebook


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


class Checker:
    """Checks answers against the installed book's solutions, under this run's parameters.

    It keeps a copy of the namespace, so a student may reuse the chapter's names.
    """

    def __init__(self, chapter: str, namespace: Mapping[str, Any]) -> None:
        path = paths.HOME / "notebooks" / f"{chapter}.ipynb"
        if not path.is_file():
            raise UserError(f"The installed book has no chapter {chapter!r} to check against.")
        self._solutions, self._namespace = solutions(path), _copied(namespace)

    def __call__(self, label: str, answer: Any) -> None:
        """Say whether the answer is right and, if not, what to look at."""
        if label not in self._solutions:
            raise UserError(f"There is no exercise {label!r}: use {', '.join(self._solutions)}.")
        if answer is None:
            print("Not answered yet: put your result in `answer`, and run both cells again.")
            return
        namespace = _copied(self._namespace)
        with capture_output():
            exec(self._solutions[label], namespace)
        print(verdict := feedback(answer, namespace["answer"]))
        if verdict.startswith("Not yet") and (advice := hint(self._solutions[label])):
            print(advice)


def _is_rounded(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where a value is the wanted one to fewer than three decimals. 0 or 1 for a share is not."""
    rounded = [
        np.isclose(values, values.round(places)) & (abs(values - wanted) <= 0.501 * 10.0**-places)
        for places in range(3)
    ]
    return np.any(rounded, axis=0) & ((values != values.round()) | (abs(wanted) > 1))


def feedback(given: Any, expected: Any) -> str:
    """A verdict that shows no expected value. Each is a number or a list of them.

    Two Series with the same labels are matched by label, and anything else by position.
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
    if np.isnan(values[~right]).any():
        return "Not yet: `answer` holds a NaN where there should be a number."
    where = ""
    if wanted.size > 1:
        names = expected.index if labelled else range(wanted.size)
        where = f" at {np.sum(~right)} of {wanted.size} places, first at {names[right.argmin()]!r}"
    if matches(abs(values), abs(wanted)).all():
        return f"Not yet: the size is right, but the sign is flipped{where}."
    if _is_rounded(values[~right], wanted[~right]).all():
        return "Not yet: `answer` is rounded too far. Keep at least three decimals."
    return f"Not yet: `answer` differs from the solution{where}."
