"""What was released still resolves, under the names that it was released with."""

import importlib

import nbformat
import pytest

import bcare
from bcare import _moved, paths
from bcare.chapter.exercises import Checker

RELEASED = (paths.HOME / "tests" / "released_names.txt").read_text().splitlines()


@pytest.mark.slow
def test_every_released_name_resolves_to_the_one_copy_of_its_module():
    for path, *names in map(str.split, RELEASED):
        module = importlib.import_module(path)
        assert module is importlib.import_module(_moved.current(path) or path)
        assert module.__spec__.name == module.__name__
        assert [name for name in names if not hasattr(module, name)] == [], path


def test_an_old_name_works_in_every_form_of_import():
    from bcare.tables.cells import key

    from bcare import settings
    from bcare.stance import risk_frames

    assert settings is risk_frames is bcare.settings
    assert key is bcare.files.tables.key
    with pytest.raises(ImportError):
        importlib.import_module("bcare.tables.nothing")


def test_a_renamed_module_changes_no_summarys_key():
    code = "risk_frames.load(own.risk_frames.x, risk_frames)"
    assert _moved.as_released(code) == "settings.load(own.risk_frames.x, risk_frames)"


def test_a_students_earlier_copy_is_checked_against_todays_solution(tmp_path, monkeypatch, capsys):
    new = nbformat.v4
    cells = [
        new.new_markdown_cell("```{solution-start} count\n```"),
        new.new_code_cell("answer = len(risk_frames.LLMS)"),
        new.new_markdown_cell("```{solution-end}\n```"),
    ]
    paths.replace(tmp_path / "notebooks/one.ipynb", nbformat.writes(new.new_notebook(cells=cells)))
    monkeypatch.setattr(paths, "HOME", tmp_path)
    Checker("one", {"settings": bcare.settings})("count", 3)
    assert capsys.readouterr().out == "Correct.\n"
