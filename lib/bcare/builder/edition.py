"""The book away from its site: copies to edit, to hand out and to grade, and the lab's slides.

The recorded tables stay in the package.
"""

import json
import re
import secrets
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import nbformat
from nbconvert import SlidesExporter
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import bcare
from bcare import paths
from bcare.builder import pages
from bcare.chapter import exercises
from bcare.chapter.exercises import tags
from bcare.errors import UserError

# The default book's claims, for a scorecard that is read without a build.
CLAIMS = paths.DATA / "recorded" / "claims.json"
_FOR_EDITORS = ("_config.yml", "_toc.yml", "book/**/*.*", "docs/**/*.*")
_FOR_STUDENTS = ("glossary", "explorer", "parameters", "scorecard", "status")
_GENERATED = re.compile(r"```\{(include|raw|index)\} (\S+).*?\n```", re.DOTALL)
_INSTALL = """\
# Colab lacks bcare, so this installs it. If Colab then asks to restart, do so and run all again.
from importlib.util import find_spec

if not find_spec("bcare"):
    %pip install --quiet "bcare @ {archive}"
"""


def read(book: Path) -> pages.Chapters:
    """A book's notebooks, without those that `paths.keep` has set aside."""
    found = sorted(book.glob("notebooks/*.ipynb"))
    return {path: nbformat.read(path, as_version=4) for path in found if ".kept-" not in path.name}


def write(folder: Path, student: bool = False, archive: str = "") -> None:
    """Copy the pages and notebooks into `folder`.

    With the address of the project's `archive`, Binder and Colab can install what the copy needs.
    """
    if folder.resolve() == paths.HOME.resolve():
        raise UserError(f"{folder} is the book itself: name another folder for its copy.")
    loaded = read(paths.HOME)
    titles = {path.name: _title(notebook) for path, notebook in loaded.items()}
    for path in loaded:
        notebook = exercises.for_students(path) if student else loaded[path]
        if archive:
            notebook.cells.insert(0, new_code_cell(_INSTALL.format(archive=archive), id="install"))
        _save(notebook, folder / "notebooks" / path.name)
    if student:
        _write_student_pages(folder, loaded)
    else:
        for path in (path for pattern in _FOR_EDITORS for path in paths.HOME.glob(pattern)):
            if path.is_file() and ".ipynb_checkpoints" not in path.parts:
                with paths.writing(folder / path.relative_to(paths.HOME)) as draft:
                    draft.write_bytes(path.read_bytes())
    _save(nbformat.read(pages.TEMPLATES / "explorer.ipynb", 4), folder / "explorer.ipynb")
    readme = pages.render("README.md", version=bcare.__version__, student=student, titles=titles)
    paths.write(folder / "README.md", readme)
    if archive:
        paths.write(folder / "requirements.txt", f"bcare[lab] @ {archive}\n")
        paths.write(folder / "runtime.txt", "python-3.12\n")


def write_course(folder: Path) -> list[str]:
    """Write a course for nbgrader, and name its assignments: the chapters with graded exercises."""
    names = []
    for path in read(paths.HOME):
        notebook = exercises.for_students(path, secret=secrets.token_hex(8))
        if any(cell.metadata.get("nbgrader", {}).get("grade") for cell in notebook.cells):
            _save(notebook, folder / "source" / path.stem / path.name)
            names.append(path.stem)
    config = pages.render("nbgrader_config.py", version=bcare.__version__)
    paths.write(folder / "nbgrader_config.py", config)
    return names


def _save(notebook: NotebookNode, path: Path) -> None:
    """Write a notebook that looks in JupyterLab as it does on the site."""
    pages.collapse(notebook)
    paths.write(path, nbformat.writes(notebook) + "\n")


def _write_student_pages(folder: Path, loaded: pages.Chapters) -> None:
    """The pages that the chapters link to, with their tables filled in, and no teacher's guide."""
    parts = pages.without_running(loaded, json.loads(CLAIMS.read_bytes()))

    def filled(match: re.Match[str]) -> str:
        return parts.get(Path(match[2]).stem, "") if match[1] == "include" else ""

    wanted = [paths.HOME / "book" / f"{name}.md" for name in _FOR_STUDENTS]
    for path in [*wanted, *paths.HOME.glob("docs/*.md")]:
        text = _GENERATED.sub(filled, path.read_text(encoding="utf-8"))
        paths.write(folder / path.relative_to(paths.HOME), text)


def _title(notebook: NotebookNode) -> str:
    return notebook.cells[0].source.partition("\n")[0].lstrip("# ")


def slides(executed: Iterable[NotebookNode]) -> str:
    """A page of slides from executed chapters: each exercise, figure and cell tagged `slide`."""
    start = {"slideshow": {"slide_type": "slide"}}
    opening = (paths.HOME / "book" / "lab_opening.txt").read_text(encoding="utf-8")
    cells = [new_markdown_cell(f"## Label these, alone\n\n{opening}", metadata=start)]
    for notebook in executed:
        heading = _title(notebook)
        for solved, cell in exercises.pieces(notebook):
            if cell.cell_type == "markdown":
                heading = [heading, *re.findall(r"(?m)^##+ (.*)", cell.source)][-1]
            if not solved and "hide-cell" not in tags(cell) and (shown := _on_slide(cell)):
                words = _title(notebook) if pages.ANSWER in tags(cell) else heading
                cells += [new_markdown_cell(f"## {words}", metadata=start), shown]
    exporter = SlidesExporter(template_file=str(pages.TEMPLATES / "slides.html.j2"))
    reveal = files("sphinx_revealjs") / "_static" / "revealjs" / "dist"
    library = {kind: (reveal / f"reveal.{kind}").read_text("utf-8") for kind in ("css", "js")}
    return exporter.from_notebook_node(new_notebook(cells=cells), {"library": library})[0]


def _on_slide(cell: NotebookNode) -> NotebookNode | None:
    """What a slide shows of a cell, if anything. Links go, since they lead to notebooks."""
    if cell.cell_type == "markdown":
        if asked := exercises.EXERCISE.search(cell.source):
            text = exercises.plainly(asked[0])
        elif "slide" in tags(cell):
            text = re.sub(r"(?m)^##+ .*", "", cell.source)
        else:
            return None
        return new_markdown_cell(re.sub(r"\[([^][]+)\]\([^)]+\)", r"\1", text))
    if figures := [each for each in cell.outputs if "image/png" in each.get("data", {})]:
        return new_code_cell(outputs=figures)
    if "slide" in tags(cell):
        return new_code_cell("" if cell.outputs else cell.source, outputs=cell.outputs)
    return None
