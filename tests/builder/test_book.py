"""The builder and the notebooks' parameters, on a one-chapter book and on a real chapter."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from filelock import FileLock
from jupyter_client.connect import LocalPortCache
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from bcare import UserError, paths, stats
from bcare.builder import book, edition, running
from bcare.chapter import notebook, parameters
from bcare.commands.cli import main
from bcare.experiment import table_store
from bcare.experiment.study import Study

CHAPTERS = sorted(paths.HOME.glob("notebooks/*.ipynb"))
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def write_chapter(code, prose="", name="only"):
    cells = [
        new_markdown_cell(f"# Only\n{prose}"),
        new_code_cell(
            "budget = 0.2  # A share.\nfile = ''  # A file.", metadata={"tags": ["parameters"]}
        ),
        new_code_cell(code),
    ]
    nbformat.write(new_notebook(cells=cells, metadata=KERNEL), f"notebooks/{name}.ipynb")


@pytest.fixture
def small_book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notebooks").mkdir()
    shutil.copytree(paths.HOME / "book", "book")
    shutil.copy(paths.HOME / "_config.yml", ".")
    (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: notebooks/only\n")
    return tmp_path / "_build" / "html"


@pytest.mark.slow
def test_a_build_has_its_parameters_and_buttons_and_no_path_or_stale_page(small_book, capsys):
    write_chapter("print('doubled:', 2 * budget, 'from', file)")
    commit = ["-c", "user.name=a", "-c", "user.email=", "commit", "--allow-empty", "-m", "a"]
    for words in (["init"], commit):
        subprocess.run(["git", *words], check=True, capture_output=True)
    given = ["-p", "budget", "0.35", "-p", "file", "/private/client/mine.csv"]
    assert main(["book", *given, "--repository", "a/b"]) == 0
    page = (small_book / "notebooks" / "only.html").read_text()
    assert "doubled: 0.7 from mine.csv" in page
    files = [path for path in small_book.rglob("*") if path.is_file()]
    assert not [path for path in files if b"/private/client" in path.read_bytes()]
    assert "mybinder.org/v2/gh/a/b/launch?urlpath=lab/tree/notebooks/only.ipynb" in page
    assert "colab.research.google.com/github/a/b/blob/launch/notebooks/only.ipynb" in page
    launch = small_book.parent / "launch"
    archive = (launch / "requirements.txt").read_text().removeprefix("bcare[lab] @ ").strip()
    assert re.fullmatch(r"https://github.com/a/b/archive/\w{40}.zip", archive)
    for path in CHAPTERS:
        assert archive in nbformat.read(launch / "notebooks" / path.name, 4).cells[0].source

    write_chapter("1 / 0")
    assert main(["book"]) == 2
    assert "only failed: ZeroDivisionError" in capsys.readouterr().err
    assert not list(small_book.parent.glob("html*"))


@pytest.mark.slow
def test_chapters_run_side_by_side_but_compute_one_at_a_time(small_book, monkeypatch):
    # Each waits to meet the other, and holds the file `busy` from its turn until its exit.
    code = """
import atexit, os, pathlib, time
from bcare.inference import calls
pathlib.Path(f"{os.getpid()}.here").touch()
for _ in range(600):
    time.sleep(0.1 * (len(list(pathlib.Path().glob("*.here"))) < 2))
assert len(list(pathlib.Path().glob("*.here"))) == 2
calls.take_turn()
calls.take_turn()
open("busy", "x").close()
atexit.register(os.remove, "busy")
time.sleep(0.3)"""
    for name in ("first", "second"):
        write_chapter(code, name=name)
    monkeypatch.setattr(running, "JOBS", 2)
    running.execute_all([(x, small_book / x.name, {}) for x in edition.read(book.home())])
    assert sorted(path.stem for path in small_book.iterdir()) == ["first", "second"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="only there do kernels use no ports")
def test_a_chapter_runs_though_its_ports_are_taken_and_tmpdir_is_long(small_book, monkeypatch):
    write_chapter("1")
    folder = Path("long" * 30).resolve()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(
            LocalPortCache, "find_available_port", lambda *_: taken.getsockname()[1]
        )
        running.execute_all([(x, small_book / x.name, {}) for x in edition.read(book.home())])
    assert [path.name for path in small_book.iterdir()] == ["only.ipynb"]


@pytest.mark.slow
def test_a_failure_ends_the_other_runs_and_leaves_no_result(small_book, monkeypatch):
    write_chapter("import filelock\nwith filelock.FileLock('held'):\n    while True: pass")
    code = "import os, time\nwhile not os.path.exists('held'): time.sleep(0.1)\n1 / 0"
    write_chapter(code, name="failing")
    monkeypatch.setattr(running, "JOBS", 2)
    with pytest.raises(UserError, match="failing failed: ZeroDivisionError.*unfinished.ipynb"):
        running.execute_all([(x, small_book / x.name, {}) for x in edition.read(book.home())])
    with FileLock("held", timeout=60):  # the endless chapter's kernel has let go
        assert [path.name for path in small_book.iterdir()] == ["failing.unfinished.ipynb"]


@pytest.mark.slow
def test_summaries_are_replaced_only_once_all_are_made(small_book, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "HOME", tmp_path)
    monkeypatch.setattr(table_store, "SHIPPED", tmp_path / "recorded")
    monkeypatch.setattr(edition, "CLAIMS", tmp_path / "claims.json")
    paths.replace(table_store.SHIPPED / "summaries" / "old.csv", "old")
    code = """
from bcare.experiment.study import Study
import pandas as pd
def counted():
    return pd.DataFrame({"n": [3]})
Study(["classroom"]).summary(counted)"""
    write_chapter(code + "\n1 / 0")
    with pytest.raises(UserError, match="only failed"):
        book.record_summaries()
    assert [path.name for path in table_store.SHIPPED.glob("*/*")] == ["old.csv"]
    write_chapter(code)
    book.record_summaries()
    table, manifest = sorted(table_store.SHIPPED.glob("*/*"))
    assert table.read_text() == "n\n3\n"
    spec = table_store.read(manifest).spec
    assert table_store.find(table_store.SHIPPED, spec)
    with book.fresh_summaries(book.plan(tmp_path, {})) as work:
        book.check_summaries(work)
        table.write_text("n\n4\n")
        with pytest.raises(UserError, match="counted-.* is stale"):
            book.check_summaries(work)
    monkeypatch.setenv(table_store.IGNORE_SHIPPED, "summaries")
    assert not table_store.find(table_store.SHIPPED, spec)


@pytest.mark.slow
def test_a_broken_link_fails_the_build(small_book, capsys):
    write_chapter("pass", "{doc}`nowhere`")
    write_chapter("1 / 0", name="skipped")
    with pytest.raises(UserError, match="no chapter 'olny': did you mean 'only'"):
        book.build(small_book.parent, {}, only=["olny"])
    with pytest.raises(UserError, match="could not be rendered"):
        book.build(small_book.parent, {}, only=["only"])
    assert "unknown document: 'nowhere'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "budgt", "0.1"], "no parameter 'budgt': did you mean 'budget'?"),
        (["-p", "budget", "lots"], "budget must be a share"),
        (["--profile", "lve"], "no profile 'lve'"),
        (["--profile", "book/lab_opening.txt"], "must be YAML, with lines `name: value`"),
        (["--profile", "notebooks/only.ipynb"], "no parameter 'cells'"),
    ],
)
def test_a_mistake_is_one_line_before_anything_runs(small_book, capsys, arguments, message):
    write_chapter("pass")
    assert main(["book", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.fixture
def no_rendering(monkeypatch):
    def render(staging):
        paths.replace(staging / "site" / "index.html", "ours")
        return staging / "site"

    monkeypatch.setattr(book, "_render", render)
    monkeypatch.setattr(edition, "slides", lambda chapters: "")
    monkeypatch.setattr(book.pages, "_costs", str)


def test_a_chapter_that_is_not_run_shows_no_folder_or_widget(small_book, no_rendering, monkeypatch):
    monkeypatch.setattr(running, "execute_all", list)
    cell = new_code_cell("file = '/private/client/mine.csv'", metadata={"tags": ["parameters"]})
    saved = new_notebook(cells=[cell], metadata={"widgets": {"state": "a private text"}})
    nbformat.write(saved, "notebooks/only.ipynb")
    assert main(["book"]) == 0
    staging = small_book.with_name(".staging")
    assert "| mine.csv " in (staging / "book/generated/parameters.txt").read_text()
    page = (staging / "notebooks/only.ipynb").read_text()
    assert "file = 'mine.csv'" in page and "private" not in page


def test_a_site_that_someone_added_to_is_kept(small_book, no_rendering, capsys):
    for _ in range(2):
        assert main(["book"]) == 0
    assert "kept" not in capsys.readouterr().err
    paths.replace(small_book / "mine.html", "mine")
    assert main(["book"]) == 0
    assert "kept as html.kept-1" in capsys.readouterr().err
    assert (small_book.with_name("html.kept-1") / "mine.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("typed", "default", "expected"),
    [
        ("a,b", ["x"], ["a", "b"]),
        ("['a', 'b']", ["x"], ["a", "b"]),
        ("a", ["x"], ["a"]),
        ("2, 4", [1], [2, 4]),
        ("true", False, True),
        ("false", True, False),
        ("True", False, True),
        ("10_000", 1, 10_000),
        ("1e-3", 0.2, 0.001),
        ("2", "1", "2"),
        (1, 0.2, 1),
        (50, "recorded", 50),
        ("50", "recorded", 50),
        ("all", "recorded", "all"),
    ],
)
def test_values_as_people_type_them(typed, default, expected):
    assert parameters.typed("name", typed, default) == expected


CELL = 'seed = 0\nbudget = 0.2\nrefresh = False\nmodels = ["x"]\nverifier = "y"'


def in_force(*history):
    namespace = {}
    for cell in history:
        exec(cell, namespace)
    return parameters.in_force(CELL, history, namespace)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sead = 7", "no parameter 'sead': did you mean 'seed'"),
        ("Seed = 7", "no parameter 'Seed'"),
        ("BUDGET = 0.5", "no parameter 'BUDGET'"),
        ("seed = -1", "seed must be a whole number from 0"),
        ('seed = "one"', "seed must be a whole number"),
        ('refresh = "maybe"', "refresh must be true or false"),
        ("verifier = None", "verifier has no value"),
        ('verifier = "None"', "verifier has no value"),
    ],
)
def test_a_slip_is_refused_by_hand_and_through_papermill_until_it_is_mended(line, message):
    for history in ([f"{CELL}\n{line}"], [CELL, f"# Parameters\n{line}"]):
        with pytest.raises(UserError, match=message):
            in_force(*history, "imports = 1", "imports = 1")
        assert in_force(*history, CELL, "mine = 1")["seed"] == 0


def test_a_model_may_be_named_as_the_book_prints_it():
    named = (
        'models = ["flan-t5-base", "TF-IDF", "SmolLM2-360M", "a/b"]\nverifier = "Large verifier"'
    )
    values = in_force(f"{CELL}\n{named}")
    full = ["google/flan-t5-base", "tfidf", "HuggingFaceTB/SmolLM2-360M-Instruct", "a/b"]
    assert values["models"] == full and values["verifier"] == "large"
    assert notebook.named(values["verifier"]) == "large verifier"


def test_a_budget_of_one_is_one_row():
    study = Study(["classroom"])
    assert [notebook.share(x, study) for x in (1, 30, 1.0)] == [1 / 150, 0.2, 1.0]


def test_a_sentence_is_shown_as_it_was_written(capsys, monkeypatch):
    monkeypatch.setattr(notebook, "display", lambda shown, metadata: print(shown.data))
    notebook.say(f"nan-7b has {notebook.counted(3, 'class', 'classes')}, and won 3-0")
    assert capsys.readouterr().out == "nan-7b has 3 classes, and won 3-0\n"
    assert [notebook.counted(n, "row") for n in (1, 1200)] == ["1 row", "1,200 rows"]


def test_zero_has_no_minus_sign(capsys, monkeypatch):
    monkeypatch.setattr(notebook, "display", lambda shown, **_: print(shown.data))
    assert f"{stats.Interval(-1e-5, -0.001, 1e-5, 1):+.3f}" == "0.000 [-0.001, 0.000]"
    notebook.table(pd.DataFrame({"gap": [-1e-5, -0.01], "text": ["-0", "it is -0"]}), "{:+.3f}")
    cells = re.findall(">([^<>]*)</td>", capsys.readouterr().out)
    assert cells == ["0.000", "-0", "-0.010", "it is -0"]


def test_markup_in_a_text_stays_text():
    text = "<script>x</script> *a* [b](c) `d` _e_ $f$"
    page = MarkdownIt().renderInline(notebook.plain(text))
    assert page == text.replace("<", "&lt;").replace(">", "&gt;")


@pytest.mark.slow
def test_plain_papermill_obeys_parameters_and_refuses_a_misspelt_one(execute_notebook, tmp_path):
    chapter, out = paths.HOME / "notebooks" / "04_ranking_errors.ipynb", tmp_path / "out.ipynb"
    given = {"datasets": "covid19,pstance", "models": "tfidf", "verifier": "large", "limit": "all"}
    execute_notebook(chapter, out, given | {"budget": 0.1, "resamples": 50, "refresh": "false"})
    page = out.read_text()
    assert "all 2,957 test examples" in page
    assert "27.5%" in page  # the reference EC@10 on covid19
    with pytest.raises(papermill.PapermillExecutionError, match="no parameter 'budgt'"):
        execute_notebook(chapter, out, {"budgt": 0.1})


@pytest.mark.slow
def test_papermill_sees_every_parameter():
    for chapter in paths.HOME.glob("notebooks/*.ipynb"):
        assert set(papermill.inspect_notebook(str(chapter))) == set(parameters.declared(chapter))


@pytest.mark.parametrize("profile", [path.stem for path in book.PROFILES.glob("*.yml")])
def test_shipped_profiles_name_real_parameters(profile):
    assert list(book.plan(paths.HOME, book.read_profile(profile))) == CHAPTERS


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_a_chapter_has_no_outputs_and_explains_and_checks_its_parameters(path):
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    assert "parameters" in code[0].metadata.tags
    assert f'notebook.begin("{path.stem}")' in code[1].source
    comments = parameters.comments(code[0].source)
    assert all(comments[name] for name in parameters.declared(path))
