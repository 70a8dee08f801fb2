"""The exercises' convention, the student edition and `bcare init`."""

import ast
import builtins
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import bcare
from bcare import UserError, paths
from bcare.builder import edition
from bcare.chapter import exercises
from bcare.commands.cli import main

CHAPTERS = sorted(paths.HOME.glob("notebooks/*.ipynb"))


def source(cells, kind):
    return "\n".join(cell.source for cell in cells if cell.cell_type == kind)


def names(code):
    """The names that code reads, and those that it binds."""
    nodes = list(ast.walk(ast.parse(code)))
    read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    bound |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    bound |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    bound |= {n.asname or n.name.partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    bound |= {n.name for n in nodes if isinstance(n, ast.ExceptHandler)}
    return read, bound


def changed(code):
    """The names whose items or attributes code assigns."""
    parts = (n for n in ast.walk(ast.parse(code)) if isinstance(n, ast.Subscript | ast.Attribute))
    return {re.match(r"\w+", ast.unparse(n))[0] for n in parts if isinstance(n.ctx, ast.Store)}


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapters_exercises_can_be_checked_and_it_needs_none_of_them(path):
    whole, student = nbformat.read(path, as_version=4), exercises.for_students(path)
    prose, solved = source(whole.cells, "markdown"), exercises.solutions(path)
    asked = [found[3] for found in exercises.EXERCISE.finditer(prose)]
    assert re.findall(r"\{exercise\}.*\n:label: (\S+)", prose) == list(solved)
    assert 1 <= len(asked) == len(solved) and all(
        re.search("`answer`|answer =", each) for each in asked
    )

    nbformat.validate(student)
    assert not re.search(r"\{(solution|exercise)", source(student.cells, "markdown"))
    code = source(student.cells, "code")
    assert re.findall(r'^check\("(.*)", answer\)$', code, re.MULTILINE) == list(solved)
    assert re.findall(r'^prepare_check\(".*", "(.*)", ', code, re.MULTILINE) == list(solved)
    known, chapters_own = set(dir(builtins)), ""
    for label, cell in exercises.pieces(whole):
        if cell.cell_type == "code" and label:
            read, bound = names(solved[label])
            assert sorted(read - bound - known) == []
            assert changed(solved[label]) <= bound
            assert "answer" in bound and solved[label].strip() not in code
        elif cell.cell_type == "code":
            known |= names(cell.source)[1]
            chapters_own += f"{cell.source}\n"
    assert sorted(names(chapters_own)[0] - known) == [] and "check" not in known


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_exercises_bear_their_chapters_number_and_each_has_its_own_hint(path):
    prose, number = source(nbformat.read(path, as_version=4).cells, "markdown"), int(path.stem[:2])
    assert prose.startswith(f"# {number}. ")
    openings = re.findall(r"```\{exercise\}(.*)\n((?::.*\n)*)", prose)
    for place, (title, options) in enumerate(openings, 1):
        assert title.startswith(f" {number}.{place} ") and ":nonumber:" in options
    solved = exercises.solutions(path).values()
    hints = {exercises._HINT.match(code)[0] for code in solved}
    assert len(hints) == len(solved) and all(hint.endswith((".", "?")) for hint in hints)


BY_KIND = pd.Series({"sarcasm": 0.61234, "plain": 0.25, "empty": np.nan})


@pytest.mark.parametrize(
    ("given", "expected", "said"),
    [
        (0.612, 0.61234, "Correct."),
        (np.array([3]), 3, "Correct."),
        (BY_KIND.sort_index(), BY_KIND, "Correct."),
        ([0.612, 0.25, np.nan], BY_KIND, "Correct."),
        (BY_KIND.to_frame(), BY_KIND, "Correct."),
        (0.61, 0.61234, "three decimals"),
        (BY_KIND.round(2), BY_KIND, "three decimals"),
        (12, 12.4, "differs from the solution."),
        (0.62, 0.61234, "differs from the solution."),
        (0.615, 0.61234, "differs from the solution."),
        (1, 0.61234, "differs from the solution."),
        ([0.61, 0.9, np.nan], BY_KIND, "differs from the solution at 2 of 3"),
        (-0.612, 0.61234, "sign is flipped."),
        (BY_KIND * [1, -1, 1], BY_KIND, "sign is flipped at 1 of 3 places, first at 'plain'"),
        (5205, 5206, "differs from the solution."),
        (61.234, 0.61234, "not a percentage"),
        (np.nan, 0.61234, "differs from the solution."),
        ([0.25, 0.612, np.nan], BY_KIND, "another order"),
        (BY_KIND.set_axis(["plain", "sarcasm", "empty"]), BY_KIND, "another order"),
        (BY_KIND.replace(0.25, 0.4), BY_KIND, "at 1 of 3 places, first at 'plain'"),
        (0.25, BY_KIND, "3 numbers, and this float is not"),
        (np.ones((3, 2)), BY_KIND, "3 numbers, and this ndarray is not"),
        ("most", 0.61234, "one number, and this str is not"),
        (BY_KIND.to_dict(), BY_KIND, "this dict is not"),
        (1, pd.Series(dtype=float), "no rows for this exercise"),
    ],
)
def test_feedback_helps_and_gives_no_value_away(given, expected, said):
    feedback = exercises.feedback(given, expected)
    assert said in feedback
    assert ("decimals" in feedback) == ("decimals" in said)
    assert not re.search(r"61|25|5206", feedback)


def test_a_check_is_quiet_and_shares_no_state_with_the_student(tmp_path, monkeypatch, capsys):
    cells = [
        new_markdown_cell("```{solution-start} sum\n:class: dropdown\n```"),
        new_code_cell("rows = rows['x'] * 2\nanswer = rows + total()\nprint(answer)"),
        new_markdown_cell("Why.\n\n```{solution-end}\n```"),
    ]
    paths.replace(tmp_path / "notebooks" / "one.ipynb", nbformat.writes(new_notebook(cells=cells)))
    monkeypatch.setattr(paths, "HOME", tmp_path)
    namespace = {"rows": pd.DataFrame({"x": [1, 2]})}
    exec("def total(): return rows['x'].sum()", namespace)
    exercises.prepare_check("one", "sum", namespace)
    exercises.check("sum", [5, 7])
    assert namespace["rows"]["x"].tolist() == [1, 2]
    assert "answer" not in namespace
    namespace["rows"].loc[0, "x"] = 100
    exercises.check("sum", [5, 7])
    assert capsys.readouterr().out == "Correct.\nCorrect.\n"
    with pytest.raises(UserError, match="no exercise 'product'"):
        exercises.prepare_check("one", "product", namespace)
    with pytest.raises(UserError, match="'product' is not prepared"):
        exercises.check("product", 1)


def test_only_a_mistake_of_content_gets_the_hint(tmp_path, monkeypatch, capsys):
    cells = [
        new_markdown_cell("```{solution-start} two\n```"),
        new_code_cell("# Hint: Count both\n# ends.\nanswer = 2\n# Hint: It is two."),
        new_markdown_cell("```{solution-end}\n```"),
    ]
    paths.replace(tmp_path / "notebooks" / "one.ipynb", nbformat.writes(new_notebook(cells=cells)))
    monkeypatch.setattr(paths, "HOME", tmp_path)
    exercises.prepare_check("one", "two", {})
    for answer, hints in [
        (None, []),
        (2, []),
        ([2, 2], []),
        ("two", []),
        (200, []),
    ] + [(1, ["Hint: Count both ends."])]:
        exercises.check("two", answer)
        assert capsys.readouterr().out.splitlines()[1:] == hints


@pytest.mark.slow
def test_a_copy_is_the_book_and_a_second_one_keeps_what_was_changed(tmp_path, capsys):
    copy = tmp_path / "copy"
    assert main(["init", str(copy)]) == 0
    for name in ["_toc.yml", "book/static/book.css", "docs/ranking.md"]:
        assert (copy / name).read_bytes() == (paths.HOME / name).read_bytes()
    for path in CHAPTERS:
        assert exercises.solutions(copy / "notebooks" / path.name) == exercises.solutions(path)
    assert f"needs **bcare {bcare.__version__}**" in (copy / "README.md").read_text()
    (copy / "notebooks" / CHAPTERS[0].name).write_text("mine")
    edition.write(copy)
    (kept,) = copy.rglob("*.kept-*")
    assert kept.read_text() == "mine" and kept.name in capsys.readouterr().err
    assert [path.name for path in edition.read(copy)] == [path.name for path in CHAPTERS]
    with pytest.raises(UserError, match="is the book itself"):
        edition.write(paths.HOME)


@pytest.mark.slow
def test_a_students_copy_has_whole_pages_and_working_links_and_no_guide(tmp_path):
    edition.write(copy := tmp_path / "class", student=True)
    prose = [copy / "README.md", *copy.glob("book/*.md")]
    pages = {path: path.read_text(encoding="utf-8") for path in prose}
    for path in copy.rglob("*.ipynb"):
        cells = nbformat.read(path, as_version=4).cells
        pages[path] = "\n".join(cell.source for cell in cells)
        for cell in cells:
            if {"hide-input", "remove-input"} & set(cell.metadata.get("tags", [])):
                assert cell.metadata.jupyter.source_hidden
    for path, text in pages.items():
        assert not re.search(r"\{(doc|term|ref|cite:\w)\}`|\{(include|raw)\}", text), path.name
        for link in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))[#)]", text):
            assert (path.parent / link).is_file(), (path.name, link)
    assert all(f"(notebooks/{path.name})" in pages[copy / "README.md"] for path in CHAPTERS)
    assert pages[copy / "book" / "scorecard.md"].count('"verdict holds"') > 5
    assert "| `budget` " in pages[copy / "book" / "parameters.md"]
    assert not list(copy.rglob("teaching*"))
