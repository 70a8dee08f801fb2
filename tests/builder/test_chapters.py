"""The two runs of the chapters besides the default book's. Each checks several things at once."""

import copy

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from bcare import paths
from bcare.builder import book, edition, running
from bcare.chapter import exercises, parameters

pytestmark = pytest.mark.full
CHEAPER = {"resamples": 200, "repeats": 20, "label_draws": 2}
# Between them, these chapters run every model stage that the classroom sample allows.
LIVE = ("02", "03", "05", "12", "13", "14", "18")
STAGES = {
    *("classification", "greedy", "tfidf", "evidence", "aware_evidence", "direct_evidence"),
    *("samples", "meanings", "p_true", "self_verification", "entailment", "profiles", "corrector"),
    *("qa_answers", "qa_samples", "qa_meanings", "qa_self_reports", "qa_forecasts", "qa_verdicts"),
}


def solved_with_each_cell_twice(path):
    """A student's notebook, in which each exercise is first run blank and then solved."""
    notebook, solutions = exercises.for_students(path), iter(exercises.solutions(path).values())
    cells = []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.source.startswith(exercises.WORK):
            solution = next(solutions)
            cells += [new_code_cell(solution), new_code_cell(solution)]
        elif cell.cell_type == "code" and "parameters" not in exercises.tags(cell):
            cells.append(copy.deepcopy(cell) | {"id": f"{cell.id}-again"})
    notebook.cells = cells
    return nbformat.from_dict(notebook)


@pytest.mark.parametrize("path", edition.chapters(paths.HOME), ids=lambda path: path.stem)
def test_a_student_can_rerun_any_cell_with_another_budget_and_the_shipped_summaries(
    path, tmp_path, monkeypatch
):
    """Every summary is computed anew, and must be shipped already and equal.

    So none is stale, and none depends on the budget, which thus needs no source file.
    """
    monkeypatch.chdir(tmp_path)
    notebook = solved_with_each_cell_twice(path)
    nbformat.write(notebook, path.name)
    summarising = "".join(cell.source for cell in notebook.cells if ".summary(" in cell.source)
    given = {"budget": 0.1} | {x: value for x, value in CHEAPER.items() if x not in summarising}
    given = {name: given[name] for name in given if name in parameters.declared(path)}
    with book.fresh_summaries({tmp_path / path.name: given}) as work:
        cells = nbformat.read(work / "notebooks" / path.name, as_version=4).cells
        verdicts = [
            "".join(x.text for x in cell.outputs)
            for cell in cells
            if cell.source.startswith("check(")
        ]
        assert verdicts == ["Correct.\n"] * 2 * len(exercises.solutions(path))
        book.check_summaries(work)


def test_the_live_profile_runs_real_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planned = book.plan(paths.HOME, book.read_profile("live"))
    monkeypatch.setattr(running, "JOBS", 1)
    chosen = [path for path in planned if path.stem.startswith(LIVE)]
    running.execute_all([(path, tmp_path / path.name, planned[path]) for path in chosen])
    computed = {path.parent.name for path in paths.work().glob("tables/*/*.json")}
    assert len(chosen) == len(LIVE)
    assert computed >= STAGES
