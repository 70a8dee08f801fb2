"""The two runs of the chapters besides the default book's. Each checks several things at once."""

import pytest
from IPython import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from bcare import paths
from bcare.builder import book, edition, running
from bcare.chapter import exercises, parameters
from bcare.experiment import table_store

pytestmark = pytest.mark.full
CHEAPER = {"resamples": 200, "repeats": 20, "label_draws": 2}
# Between them, these chapters run every model stage that the classroom sample allows.
LIVE = ("02", "03", "05", "12", "13", "14", "18")
STAGES = {
    *("classification", "greedy", "tfidf", "evidence", "aware_evidence", "direct_evidence"),
    *("samples", "meanings", "p_true", "self_verification", "entailment", "profiles", "corrector"),
    *("qa_answers", "qa_samples", "qa_meanings", "qa_self_reports", "qa_forecasts", "qa_verdicts"),
}


@pytest.fixture
def run():
    """Runs a cell, and gives what it printed. With no new kernel, the libraries load only once."""
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def run(source):
        with capture_output() as captured:
            shell.run_cell(source, store_history=True).raise_error()
        return captured.stdout

    yield run
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("path", edition.read(paths.HOME), ids=lambda path: path.stem)
def test_a_student_can_rerun_any_cell_with_another_budget_and_the_shipped_summaries(
    path, run, work, tmp_path, monkeypatch
):
    """Each exercise is first run blank and then solved, and every other cell is run twice.

    Every summary is computed anew, and must be shipped already and equal. So none is stale, and
    none depends on the budget, which thus needs no source file.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(table_store.IGNORE_SHIPPED, "summaries")
    cells = exercises.for_students(path).cells
    first, *code = [cell.source for cell in cells if cell.cell_type == "code"]
    summarising = "".join(source for source in code if ".summary(" in source)
    given = {"budget": 0.1} | {x: value for x, value in CHEAPER.items() if x not in summarising}
    run(first + "".join(f"\n{x} = {given[x]}" for x in given if x in parameters.declared(path)))
    solutions, verdicts = iter(exercises.solutions(path).values()), []
    for source in code:
        if source.startswith(exercises.WORK):
            run(source)
            source = next(solutions)
        printed = [run(source), run(source)]
        if source.startswith("check("):
            verdicts += printed
    assert verdicts == ["Correct.\n"] * 2 * len(exercises.solutions(path))
    monkeypatch.delenv(table_store.IGNORE_SHIPPED)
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
