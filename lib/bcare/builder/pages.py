"""The site's pages: a chapter's layout, and the parts that the prose pages include."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from myst_parser.mdit_to_docutils.base import default_slugify
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from bcare import paths
from bcare.builder.study_plan import PLAN
from bcare.chapter import parameters
from bcare.chapter.exercises import is_beginning, tags
from bcare.chapter.notebook import CLAIMS_KEY, FINDINGS_KEY, WIDTH_KEY, plain
from bcare.experiment import table_store
from bcare.inference import models
from bcare.review.wording import tabulated

TEMPLATES = Path(__file__).parent / "templates"
# On the cell whose outputs open the page.
ANSWER = "answer"
_HIDING = {"hide-input", "hide-cell", "remove-input", "remove-cell"}
Chapters = Mapping[Path, NotebookNode]
Entry = dict[str, str]
_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True
)
_JINJA.filters |= {"plain": plain, "slug": default_slugify}


def render(template: str, **values: Any) -> str:
    """One of the builder's templates, filled in."""
    return _JINJA.get_template(f"{template}.j2").render(values)


def for_site(notebook: NotebookNode) -> None:
    """Put a chapter's answer first, and fold its set-up away."""
    for name in ("papermill", "widgets"):  # these hold paths and texts
        notebook.metadata.pop(name, None)
    for cell in list(notebook.cells):
        if "parameters" in tags(cell):
            _fold(cell, "the parameters")
        elif is_beginning(cell):
            _fold(cell, "the imports")
        elif ANSWER in tags(cell):
            _fold(cell, "the code of the figure at the top")
            title, _, notebook.cells[0].source = notebook.cells[0].source.partition("\n")
            opening = new_code_cell("# From the Summary.", outputs=cell.outputs)
            opening.metadata.tags, cell.outputs = ["remove-input", "opening"], []
            notebook.cells[:0] = [new_markdown_cell(title), opening]
    for cell in notebook.cells:
        # MyST-NB reads a figure's alt text and width only from its cell.
        if figures := [x.metadata for x in _outputs(cell) if WIDTH_KEY in x.metadata]:
            cell.metadata.setdefault("mystnb", {})["image"] = {
                "alt": " ".join(each["image/png"]["alt"] for each in figures),
                "width": f"{max(each[WIDTH_KEY] for each in figures)}px",
            }
    collapse(notebook)


def _fold(cell: NotebookNode, name: str) -> None:
    cell.metadata["tags"] = sorted({*tags(cell), "hide-input"})
    prompts = {"code_prompt_show": f"Show {name}", "code_prompt_hide": f"Hide {name}"}
    cell.metadata["mystnb"] = prompts


def collapse(notebook: NotebookNode) -> None:
    """Have JupyterLab collapse the code that the site hides, but for the parameters."""
    for cell in notebook.cells:
        is_hidden = _HIDING & {*tags(cell)} or is_beginning(cell)
        if is_hidden and cell.cell_type == "code" and "parameters" not in tags(cell):
            cell.metadata["jupyter"] = {"source_hidden": True}


def _outputs(cell: NotebookNode) -> list[NotebookNode]:
    """What a cell displayed, as against what it printed."""
    return [each for each in cell.get("outputs", []) if "data" in each]


def gathered(chapters: Chapters, key: str) -> list[Entry]:
    """The findings or claims that executed notebooks left, each with its `chapter`."""
    return [
        entry | {"chapter": path.stem}
        for path, notebook in chapters.items()
        for cell in notebook.cells
        for output in _outputs(cell)
        for entry in output.metadata.get(key, [])
    ]


def write(folder: Path, chapters: Chapters, given: Mapping[str, Any]) -> None:
    """Write each part as a MyST file, whether or not its chapter was run."""
    parts = without_running(chapters, gathered(chapters, CLAIMS_KEY))
    parts |= {"build": render("build.md", chapters=chapters, given=given), "findings": ""}
    for path, notebook in chapters.items():
        found = gathered({path: notebook}, FINDINGS_KEY)
        said = "".join(f"{each['text']} See {_link(path, 'chapter ')}.\n\n" for each in found)
        parts[f"finding-{path.stem.partition('_')[0]}"] = said
        parts["findings"] += said
        for cell in notebook.cells:
            for tag in tags(cell):
                if tag.startswith("quote-"):
                    parts[tag.removeprefix("quote-")] = "\n\n".join(map(_quoted, _outputs(cell)))
    for name, text in parts.items():
        paths.replace(folder / f"{name}.txt", text + "\n")


def without_running(chapters: Chapters, claims: list[Entry]) -> dict[str, str]:
    """The parts that need only the chapters' sources, their claims and the recorded tables."""
    scorecard: Any = _JINJA.get_template("scorecard.md.j2").module
    parts = {"glance": scorecard.opening(claims), "parameters": _parameters(chapters)}
    kinds = {"": "B-CARE", "_competent": "competent", "_cue": "CUE", "_ours": "ours"}
    for suffix, whose in kinds.items():
        parts[f"scorecard{suffix}"] = scorecard.table([x for x in claims if x["whose"] == whose])
    planned = {part.name: part.rows for part in PLAN}
    rows = [(f"`{x}`", f"{table_store.covered(x):,}", f"{planned[x]:,}") for x in planned]
    parts["coverage"] = tabulated(rows, ["Part", "Rows per dataset recorded", "Planned"])
    return parts | {"tables": _costs()}


def _quoted(output: NotebookNode) -> str:
    if picture := output.data.get("image/png", "").strip():
        alt = json.dumps(output.metadata["image/png"]["alt"])
        return f"```{{image}} data:image/png;base64,{picture}\n:alt: {alt}\n:class: quoted\n```"
    if "text/html" in output.data:
        page = f'<div class="cell_output"><div class="output text_html">{output.data["text/html"]}'
        return f"```{{raw}} html\n{page}</div></div>\n```"
    return re.sub(r"\]\((?=\w+\.ipynb)", "](../notebooks/", output.data.get("text/markdown", ""))


def _link(chapter: Path, word: str = "") -> str:
    number = plain(chapter.stem.partition("_")[0].removeprefix("0"))
    return f"[{word}{number}](../notebooks/{chapter.name})"


def _parameters(chapters: Chapters) -> str:
    """A row for each parameter's default and comment, with the chapters that share them."""
    sharing = defaultdict(list)
    for path, notebook in chapters.items():
        source = parameters.cell(notebook)
        comments = parameters.comments(source)
        for name, default in parameters.assigned(source).items():
            shown = ", ".join(map(str, default)) if isinstance(default, list) else default
            key = (f"`{name}`", plain(shown) or "(empty)", plain(comments.get(name, "")))
            sharing[key].append(_link(path))
    rows = sorted((*key, ", ".join(links)) for key, links in sharing.items())
    return tabulated(rows, ["Parameter", "Default", "Meaning", "Chapters"])


def _costs() -> str:
    """What each stage and model cost to record, and on what, from the tables' manifests."""
    costs: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    hardware, libraries = set[str](), set[str]()
    for path in table_store.SHIPPED.glob("*/*.json"):
        manifest = json.loads(path.read_bytes())
        spec, stage = manifest.get("spec", {}), path.parent.name.replace("_", " ")
        model, revision = models.short_name(spec.get("model") or "–"), spec.get("revision") or "–"
        for run in manifest.get("runs", []):
            costs[stage, model, revision[:7], manifest["precision"] or "–"].update(run["cost"])
            hardware.add(run["setting"]["hardware"])
            libraries.update(map(" ".join, run["setting"].get("libraries", {}).items()))
    return render("costs.md", costs=costs, hardware=hardware, libraries=libraries)
