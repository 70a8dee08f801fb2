"""A chapter laid out for each medium: the site, JupyterLab and slides."""

import functools
import json
import os
import re
from collections.abc import Collection, Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

import nbformat
import pybtex.database
from nbconvert import SlidesExporter
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from bcare import paths
from bcare.chapter import exercises
from bcare.chapter.notebook import WIDTH_KEY

TEMPLATES = Path(__file__).parent / "templates"
# On the cell whose outputs open the page.
ANSWER = "answer"
_HIDING = {"hide-input", "hide-cell", "remove-input", "remove-cell"}
_CITATION = re.compile(r"\{cite:([pt])\}`(.*?)`")


def tags(cell: NotebookNode) -> list[str]:
    """A cell's tags."""
    return cell.metadata.get("tags", [])


def without_folders(text: str, folders: Iterable[Path]) -> str:
    """Text in which no path starts with one of these folders."""
    for folder in sorted((each for each in folders if each.name), reverse=True):
        text = re.sub(rf"(?<![\w/+]){re.escape(f'{folder}{os.sep}')}", "", text)
    return text


def strip_folders(path: Path, folders: Collection[Path]) -> None:
    """Rewrite an executed notebook without these folders, or a widget's state, which has texts."""

    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: stripped(each) for key, each in value.items()}
        if isinstance(value, list):
            return [stripped(each) for each in value]
        return without_folders(value, folders) if isinstance(value, str) else value

    notebook = json.loads(path.read_bytes())
    for name in ("papermill", "widgets"):
        notebook["metadata"].pop(name, None)
    paths.replace(path, json.dumps(stripped(notebook)))


def for_site(path: Path) -> None:
    """Rewrite an executed notebook with its answer first, and its set-up folded away."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells = _answer_first(notebook.cells)
    for cell in notebook.cells:
        if "parameters" in tags(cell):
            _fold(cell, "the parameters")
        elif exercises.is_beginning(cell):
            _fold(cell, "the imports")
        if picture := _picture(cell):
            cell.metadata.setdefault("mystnb", {})["image"] = picture
    collapse(notebook)
    nbformat.write(notebook, path)


def _answer_first(cells: list[NotebookNode]) -> list[NotebookNode]:
    answer = next((cell for cell in cells if ANSWER in tags(cell)), None)
    if answer is None:
        return cells
    title, _, cells[0].source = cells[0].source.partition("\n")
    marks = {"tags": ["remove-input", "opening"]}
    opening = new_code_cell("# From the Summary.", outputs=answer.outputs, metadata=marks)
    answer.outputs = []
    _fold(answer, "the code of the figure at the top")
    return [new_markdown_cell(title), opening, *cells]


def _fold(cell: NotebookNode, name: str) -> None:
    cell.metadata["tags"] = sorted({*tags(cell), "hide-input"})
    prompts = {"code_prompt_show": f"Show {name}", "code_prompt_hide": f"Hide {name}"}
    cell.metadata["mystnb"] = prompts


def _picture(cell: NotebookNode) -> dict[str, str]:
    """The figures' alt text and least legible width: MyST-NB reads them only from the cell."""
    figures = [x.metadata for x in cell.get("outputs", []) if WIDTH_KEY in x.get("metadata", {})]
    if not figures:
        return {}
    alt = " ".join(each["image/png"]["alt"] for each in figures)
    return {"alt": alt, "width": f"{max(each[WIDTH_KEY] for each in figures)}px"}


def collapse(notebook: NotebookNode) -> None:
    """Have JupyterLab collapse the code that the site hides, but for the parameters."""
    for cell in notebook.cells:
        is_hidden = _HIDING & {*tags(cell)} or exercises.is_beginning(cell)
        if is_hidden and cell.cell_type == "code" and "parameters" not in tags(cell):
            cell.metadata["jupyter"] = {"source_hidden": True}


@functools.cache
def _references() -> dict[str, tuple[str, str, str]]:
    """Each reference's authors, year and address."""
    found = {}
    for key, entry in pybtex.database.parse_file(
        paths.HOME / "book/references.bib"
    ).entries.items():
        names = [" ".join(person.last_names) for person in entry.persons["author"]]
        authors = (
            f"{names[0]} et al." if len(names) > 2 or "others" in names else " and ".join(names)
        )
        forms = {"url": "{}", "doi": "https://doi.org/{}", "eprint": "https://arxiv.org/abs/{}"}
        links = [form.format(entry.fields[x]) for x, form in forms.items() if x in entry.fields]
        found[key] = (authors, entry.fields["year"], next(iter(links), "../book/references.md"))
    return found


def cited(markdown: str) -> str:
    """Markdown whose citations are plain links, since JupyterLab reads no bibliography."""

    def links(match: re.Match[str]) -> str:
        form = "[{} ({})]({})" if match[1] == "t" else "[{}, {}]({})"
        text = "; ".join(form.format(*_references()[key.strip()]) for key in match[2].split(","))
        return text if match[1] == "t" else f"({text})"

    return _CITATION.sub(links, markdown)


def slides(chapters: Iterable[Path]) -> str:
    """A page of slides from executed chapters: each exercise, figure and cell tagged `slide`."""
    start = {"slideshow": {"slide_type": "slide"}}
    opening = (paths.HOME / "book" / "lab_opening.txt").read_text(encoding="utf-8")
    cells = [new_markdown_cell(f"## Label these, alone\n\n{opening}", metadata=start)]
    for path in chapters:
        pieces = exercises.pieces(nbformat.read(path, as_version=4))
        title = heading = pieces[0][1].source.partition("\n")[0].lstrip("# ")
        for cell in (
            cell for solved, cell in pieces if not solved and "hide-cell" not in tags(cell)
        ):
            if cell.cell_type == "markdown":
                heading = [heading, *re.findall(r"(?m)^##+ (.*)", cell.source)][-1]
            if shown := _on_slide(cell):
                words = title if ANSWER in tags(cell) else heading
                cells += [new_markdown_cell(f"## {words}", metadata=start), shown]
    exporter = SlidesExporter(template_file=str(TEMPLATES / "slides.html.j2"))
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
        return new_markdown_cell(re.sub(r"\[([^][]+)\]\([^)]+\)", r"\1", cited(text)))
    if figures := [each for each in cell.outputs if "image/png" in each.get("data", {})]:
        return new_code_cell(outputs=figures)
    if "slide" in tags(cell):
        return new_code_cell("" if cell.outputs else cell.source, outputs=cell.outputs)
    return None
