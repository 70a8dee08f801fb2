"""What a student meets in Chromium: the lab in a real JupyterLab, graded by the real nbgrader."""

import copy
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from unittest import mock

import nbformat
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from bcare import paths
from bcare.builder import book, edition
from bcare.chapter import exercises, explorer
from bcare.experiment.study import Study
from bcare.stance import risk_frames
from lab_server import SLOW, jupyterlab

pytestmark = pytest.mark.full
QUICKSTART, RANKING = (paths.HOME / "notebooks" / f"{name}.ipynb" for name in book.LAB)


@pytest.fixture(autouse=True)
def no_models(tmp_path, monkeypatch):
    """Every kernel is as on a student's laptop: no PyTorch, and no source file."""
    paths.replace(tmp_path / "absent" / "torch.py", "raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "absent"), prepend=os.pathsep)
    monkeypatch.setenv("BCARE_WORK", str(tmp_path / "empty"))
    monkeypatch.setenv("BCARE_DATA_MIRROR", str(tmp_path / "absent"))


@pytest.fixture
def page():
    assert shutil.which("chromium"), "install Chromium, and put `chromium` on the PATH"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(SLOW)
        yield page


@pytest.fixture
def lab(tmp_path):
    """The address and token of a JupyterLab that was started in a student's copy."""
    edition.write(tmp_path / "class", student=True)
    with jupyterlab(tmp_path / "class", tmp_path) as server:
        yield server


def work_cells(notebook):
    return [x for x in notebook.cells if x.metadata.get("nbgrader", {}).get("solution")]


def grades(tmp_path, submissions):
    """Each student's marks for the lab's chapters, by the commands of the teaching guide."""
    with mock.patch("secrets.token_hex", return_value="seeded"):
        edition.write_course(course := tmp_path / "course")
    for (student, chapter), notebook in submissions.items():
        place = course / "submitted" / student / chapter.stem / chapter.name
        paths.replace(place, nbformat.writes(notebook))
    steps = [[verb, name] for name in book.LAB for verb in ("generate_assignment", "autograde")]
    # As in an activated environment: nbgrader calls `alembic` by name.
    env = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    for words in [*steps, ["export"]]:
        subprocess.run([sys.executable, "-m", "nbgrader", *words], cwd=course, env=env, check=True)
    return pd.read_csv(course / "grades.csv").set_index(["student_id", "assignment"])


def test_the_lab_runs_in_jupyterlab_through_to_its_marks(lab, page, tmp_path):
    def run_all():
        page.wait_for_function(
            "jupyterapp.shell.currentWidget.sessionContext.session?.kernel?.status == 'idle'"
        )
        command("notebook:run-all-cells")

    def solve(chapter):
        """Type each solution into its cell, run everything, save, and return what was saved."""
        page.evaluate(
            """solutions => [...jupyterapp.shell.currentWidget.model.cells]
            .filter(cell => cell.metadata.nbgrader?.solution)
            .forEach((cell, i) => cell.sharedModel.setSource(solutions[i]))""",
            solutions := list(exercises.solutions(chapter).values()),
        )
        run_all()
        command("docmanager:save")
        saved = nbformat.read(tmp_path / "class" / "notebooks" / chapter.name, as_version=4)
        checks = [
            "".join(o.text for o in x.outputs) for x in saved.cells if x.source.startswith("check(")
        ]
        assert checks == ["Correct.\n"] * len(solutions)
        return saved

    def command(name, **arguments):
        page.evaluate("async x => { await jupyterapp.commands.execute(...x) }", [name, arguments])

    def tab():
        return page.locator(f"[id='{page.evaluate('jupyterapp.shell.currentWidget.id')}']")

    def follow(path, heading):
        # A link points into /files once JupyterLab has taken charge of it.
        tab().locator(f"a[href*='/files/{path}']").first.click()
        page.wait_for_function("x => jupyterapp.shell.currentWidget.context.path == x", arg=path)
        tab().locator("h1, h2, .myst-fm-block").get_by_text(heading).first.wait_for()

    site = (lab["url"], f"blob:{lab['url']}")
    page.route(lambda url: not url.startswith(site), lambda route: route.abort())
    page.goto(f"{lab['url']}lab?token={lab['token']}")
    page.locator(".jp-Launcher").wait_for()
    page.add_style_tag(content=".Toastify { display: none }")  # its question would cover links
    command("markdownviewer:open", path="README.md")
    follow("notebooks/00_quickstart.ipynb", re.compile(r"^0\. "))
    tab().locator("strong", has_text="Exercise 0.1").wait_for(state="attached")
    assert tab().locator(".jp-InputPlaceholder").count()  # hidden code is collapsed
    submissions = {("right", QUICKSTART): solve(QUICKSTART)}
    follow("notebooks/04_ranking_errors.ipynb", re.compile(r"^4\. "))
    submissions["right", RANKING] = solve(RANKING)
    follow("book/glossary.md", "Notation")

    command("markdownviewer:open", path="README.md")
    follow("explorer.ipynb", "The explorer")
    run_all()
    shown = tab().frame_locator("iframe[title=Explorer]")
    shown.get_by_label("Verifier").select_option("large verifier")
    shown.get_by_role("slider").fill("100")
    expect(shown.locator("tr[data-kind=method] td").last).to_have_text("100.0%")
    assert shown.locator("html").evaluate("page => page.offsetHeight <= innerHeight + 1")
    follow("book/explorer.md", "Things to try")
    expect(tab()).not_to_contain_text("<script")

    # The second student types the number that the book prints; the third breaks a cell.
    rows = risk_frames.load(Study(["classroom"]), ["google/flan-t5-base"], "google/flan-t5-large")
    printed = rows["is_error"][rows["B-CARE"] > 0].sum() / rows["is_error"].sum()
    for student, place, source in [
        ("partly", 1, f"answer = {printed}"),
        ("broken", 2, "answer = ("),
    ]:
        submissions[student, QUICKSTART] = copy.deepcopy(submissions["right", QUICKSTART])
        work_cells(submissions[student, QUICKSTART])[place].source = source
    marks = grades(tmp_path, submissions)
    first = marks.xs(QUICKSTART.stem, level="assignment")
    assert first["score"].to_dict() == {"right": 2, "partly": 1, "broken": 1}
    assert (
        marks.loc[("right", RANKING.stem), "score"]
        == marks.loc[("right", RANKING.stem), "max_score"]
        >= 2
    )


def test_chapter_4_runs_unsolved_on_the_values_that_the_guide_suggests(execute_notebook, tmp_path):
    nbformat.write(exercises.for_students(RANKING), tmp_path / RANKING.name)
    given = {"datasets": ["classroom"], "models": "TF-IDF,flan-t5-base", "seed": 7, "budget": 1}
    ran = execute_notebook(tmp_path / RANKING.name, None, given | {"resamples": 50})
    checks = [
        "".join(x.text for x in cell.outputs)
        for cell in ran.cells
        if cell.source.startswith("check(")
    ]
    assert checks and all(each.startswith("Not answered yet") for each in checks)
    assert "is taken as one row" in nbformat.writes(ran)


def test_the_explorers_numbers_follow_its_controls_after_back(page, tmp_path):
    def queue(setting, errors):
        caught = {"B-CARE": [min(n, errors) for n in range(1, 101)]}
        sizes = {"rows": 100, "errors": errors, "reviewed": list(range(1, 101))}
        return {"setting": setting, "verifier": "v", "caught": caught} | sizes

    data = explorer.offer([queue("first", 50), queue("second", 70)]).data
    script = (paths.HOME / "book" / "static" / "explorer.js").as_uri()
    paths.replace(
        tmp_path / "explorer.html",
        f'<div id="explorer"></div>{data}<script src="{script}"></script><a href="on.html">On</a>',
    )
    paths.replace(tmp_path / "on.html", "Another page")
    page.goto((tmp_path / "explorer.html").as_uri())
    page.get_by_label("Setting").select_option("second")
    page.get_by_role("slider").fill("60")
    page.get_by_role("link").click()
    page.get_by_text("Another page").wait_for()
    page.go_back()
    expect(page.get_by_label("Setting")).to_have_value("second")
    expect(page.get_by_role("slider")).to_have_value("60")
    expect(page.get_by_role("status")).to_have_text(
        "Reviewing 60 of the 100 rows by B-CARE catches 60 of the 70 errors."
    )
