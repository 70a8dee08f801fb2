"""The parts of the prose pages that are written at each build, as MyST files to include."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import nbformat
import pandas as pd
from myst_parser.mdit_to_docutils.base import default_slugify

from bcare import paths
from bcare.builder import layout
from bcare.builder.study_plan import PLAN
from bcare.chapter import explorer, parameters
from bcare.chapter.notebook import CLAIMS_KEY, FINDINGS_KEY, plain
from bcare.experiment import table_store
from bcare.inference import models
from bcare.stance import large_verifier

Entry = dict[str, str]


def _by_claim(claims: Iterable[Entry]) -> list[list[Entry]]:
    """Each claim's verdicts, one for each verifier, in the order of the book."""
    found: dict[tuple[str, str], list[Entry]] = {}
    for claim in claims:
        found.setdefault((claim["chapter"], claim["statement"]), []).append(claim)
    return list(found.values())


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(layout.TEMPLATES), trim_blocks=True, keep_trailing_newline=True
)
_JINJA.filters |= {"plain": plain, "slug": default_slugify, "by_claim": _by_claim}


def render(template: str, **values: Any) -> str:
    """One of the builder's templates, filled in."""
    return _JINJA.get_template(f"{template}.j2").render(values)


def write(
    folder: Path, chapters: list[Path], seconds: Mapping[Path, float], given: Mapping[str, Any]
) -> None:
    """Write every generated part. `seconds` names the chapters that were run."""
    parts = without_running(chapters, gathered(chapters, CLAIMS_KEY))
    findings = gathered(chapters, FINDINGS_KEY)
    for path in chapters:
        number, link = path.stem.partition("_")[0], f"[chapter {_number(path)}]({_page(path)})"
        said = [f"{x['text']} See {link}." for x in findings if x["chapter"] == path.stem]
        parts[f"finding-{number}"] = " ".join(said)
        parts |= _quotes(path, number, folder)
    changed = ", ".join(f"`{name}` = {plain(value)}" for name, value in given.items())
    opening = f"It was built with {changed or 'every default'}."
    if skipped := len(chapters) - len(seconds):
        opening += f" **{skipped} of its chapters were not run**, and show no results."
    timings = {f"{{doc}}`/notebooks/{path.stem}`": f"{x:.0f}" for path, x in seconds.items()}
    table = _markdown(pd.DataFrame(timings.items(), columns=["Chapter", "Seconds"]))
    parts["build"] = f"{opening}\n\n{table}"
    parts["findings"] = "\n\n".join(x for name, x in parts.items() if name.startswith("finding-"))
    parts["explorer"] = explorer.element(gathered(chapters, explorer.KEY))
    for name, text in parts.items():
        paths.replace(folder / f"{name}.txt", text + "\n")


def without_running(chapters: Iterable[Path], claims: list[Entry]) -> dict[str, str]:
    """The parts that need only the chapters' sources, their claims and the recorded tables."""
    scorecard: Any = _JINJA.get_template("scorecard.md.j2").module
    kinds = {"": "B-CARE", "_competent": "competent", "_cue": "CUE", "_ours": "ours"}
    tables = {
        f"scorecard{suffix}": scorecard.table([x for x in claims if x["whose"] == whose])
        for suffix, whose in kinds.items()
    }
    return {
        **tables,
        "glance": scorecard.opening(claims),
        "provenance": large_verifier.PROVENANCE,
        "parameters": _markdown(_parameters(chapters)),
        "coverage": _markdown(_coverage()),
        "tables": _costs(),
    }


def gathered(notebooks: Iterable[Path], key: str) -> list[Entry]:
    """The findings, claims or queues that executed notebooks left, each with its `chapter`."""
    return [
        entry | {"chapter": path.stem}
        for path in notebooks
        for cell in json.loads(path.read_bytes())["cells"]
        for output in cell.get("outputs", [])
        for entry in output.get("metadata", {}).get(key, [])
    ]


def _quotes(chapter: Path, number: str, folder: Path) -> dict[str, str]:
    """The outputs of each cell tagged `quote-NAME`, and of the answer, for a prose page."""
    found = {}
    for cell in nbformat.read(chapter, as_version=4).cells:
        outputs = [each for each in cell.get("outputs", []) if "data" in each]
        for tag in layout.tags(cell):
            if tag == layout.ANSWER:
                found[f"answer-{number}"] = outputs
                found[f"figure-{number}"] = [x for x in outputs if "image/png" in x.data]
            elif tag.startswith("quote-"):
                found[tag.removeprefix("quote-")] = outputs
    return {
        name: "\n\n".join(_quoted(each, folder / f"{name}.png") for each in outputs)
        for name, outputs in found.items()
    }


def _quoted(output: nbformat.NotebookNode, picture: Path) -> str:
    if "image/png" in output.data:
        with paths.drafting(picture) as draft:
            draft.write_bytes(base64.b64decode(output.data["image/png"]))
        alt = json.dumps(output.metadata["image/png"]["alt"])
        return f"```{{image}} generated/{picture.name}\n:alt: {alt}\n:class: quoted\n```"
    if "text/html" in output.data:
        page = f'<div class="cell_output"><div class="output text_html">{output.data["text/html"]}'
        return f"```{{raw}} html\n{page}</div></div>\n```"
    return re.sub(r"\]\((?=\w+\.ipynb)", "](../notebooks/", output.data.get("text/markdown", ""))


def _markdown(frame: pd.DataFrame) -> str:
    return frame.to_markdown(index=False, disable_numparse=True)


def _number(chapter: Path) -> str:
    return plain(chapter.stem.partition("_")[0].removeprefix("0"))


def _page(chapter: Path) -> str:
    return f"../notebooks/{chapter.name}"


def _parameters(notebooks: Iterable[Path]) -> pd.DataFrame:
    """A row for each parameter's default and comment, with the chapters that share them."""
    chapters: dict[tuple[str, str, str], list[str]] = {}
    for path in notebooks:
        source = parameters.cell(path)
        comments = parameters.comments(source)
        for name, default in parameters.assigned(source).items():
            shown = ", ".join(map(str, default)) if isinstance(default, list) else default
            key = (f"`{name}`", plain(shown) or "(empty)", plain(comments[name]))
            chapters.setdefault(key, []).append(f"[{_number(path)}]({_page(path)})")
    rows = sorted((*key, ", ".join(links)) for key, links in chapters.items())
    return pd.DataFrame(rows, columns=["Parameter", "Default", "Meaning", "Chapters"])


def _coverage() -> pd.DataFrame:
    rows = {
        x.name: (f"`{x.name}`", f"{table_store.covered(x.name):,}", f"{x.rows:,}") for x in PLAN
    }
    return pd.DataFrame(rows.values(), columns=["Part", "Rows per dataset recorded", "Planned"])


def _costs() -> str:
    """What each stage and model cost to record, and on what, from the tables' manifests."""
    runs, hardware, libraries = [], set[str](), set[str]()
    for path in sorted(table_store.SHIPPED.glob("*/*.json")):
        manifest = json.loads(path.read_bytes())
        spec = manifest.get("spec", {})
        for run in manifest.get("runs", []):
            hardware.add(run["setting"]["hardware"])
            libraries.update(map(" ".join, run["setting"].get("libraries", {}).items()))
            runs.append(
                {
                    "Stage": path.parent.name.replace("_", " "),
                    "Model": models.short_name(spec.get("model") or "–"),
                    "Revision": (spec.get("revision") or "–")[:7],
                    "Precision": manifest.get("precision") or "–",
                    "Rows": run["cost"].get("rows", 0),
                    "Calls": run["cost"].get("calls", 0),
                    "Minutes": run["cost"].get("seconds", 0) / 60,
                }
            )
    sums = pd.DataFrame(runs).groupby(["Stage", "Model", "Revision", "Precision"]).sum()
    shown = sums.map("{:,.0f}".format).assign(Minutes=sums["Minutes"].map("{:,.1f}".format))
    return (
        f"{_markdown(shown.reset_index())}\n\n"
        f"- Hardware: {plain('; '.join(sorted(hardware)))}.\n"
        f"- Libraries: {plain('; '.join(sorted(libraries)))}."
    )
