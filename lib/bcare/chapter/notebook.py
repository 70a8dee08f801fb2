"""What a chapter puts on its page and in its exports: sentences, tables, figures and claims."""

import io
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, Image, Markdown, display
from matplotlib.text import Text

from bcare import paths, plots, stats, versioned
from bcare.chapter import parameters
from bcare.experiment import datasets, own, table_store
from bcare.experiment.study import KEY, Study
from bcare.files import tables
from bcare.inference import models

CLAIMS_KEY, FINDINGS_KEY = "bcare_claims", "bcare_findings"
# On a figure: the least width, in pixels, at which its smallest text is `LEGIBLE` pixels high.
WIDTH_KEY, LEGIBLE = "bcare_legible_width", 9
_VERIFIERS = {models.short_name(name): word for name, word in parameters.VERIFIERS.items()}
_VERIFIERS[own.NAME] = "your file's evidence"
_ORIGINS = {
    "recorded": "Loaded from the recorded tables",
    "earlier": "Loaded from an earlier run on this machine",
    "computed": "Computed in this run",
}
_OWN_DATA = (
    "**This run is on your own data.** Every computed figure is of your file, unless it is marked "
    "as the paper's, as a simulation or as the worked example."
)
_EXPORTED = re.compile(r"(table|figure|claims)-\d+(-\d+)?\.(csv|tex|pdf)")
EXPORT_FORMAT = 1


class Export:
    """Writes into `folder`, in place of an earlier run's files. One that was edited is kept.

    A file is numbered after its cell's place among the chapter's `cells` that show such a thing,
    so other parameters never give its name to another result.
    """

    def __init__(self, folder: Path, cells: Sequence[str], values: Mapping[str, Any]) -> None:
        self._folder, self._cells = folder, list(cells)
        self._seen = Counter[tuple[str, int]]()
        for path in folder.glob("*"):
            if _EXPORTED.fullmatch(path.name) and paths.is_ours(path):
                path.unlink()
        files = parameters.checksums(values)
        made = {"parameters": values, "files": files, **table_store.run(None)["setting"]}
        paths.write(folder / "run.json", versioned.dumps(EXPORT_FORMAT, made))

    def path(self, kind: str) -> Path:
        """Where the running cell's next table, figure or claims go, without a suffix."""
        history = get_ipython().user_ns["In"]
        if (cell := history[-1].strip()) not in self._cells:  # a reader's own, or an edited one
            self._cells.append(cell)
        earlier = self._cells[: self._cells.index(cell)]
        name = f"{kind}-{1 + sum(f'notebook.{kind}(' in each for each in earlier):02}"
        self._seen[name, len(history)] += 1
        count = self._seen[name, len(history)]
        return self._folder / (f"{name}-{count}" if count > 1 else name)


_export: Export | None = None


def begin(chapter: str = "") -> None:
    """Check and type the parameters, whether papermill or a person set them, and set the style.

    Call it in the first code cell after the parameters. With the name of one of the book's
    chapters, the parameters cell may assign no name that the book's own does not.
    """
    global _export
    namespace, path = get_ipython().user_ns, paths.HOME / "notebooks" / f"{chapter}.ipynb"
    cells = json.loads(path.read_bytes())["cells"] if path.is_file() else []
    code = ["".join(cell["source"]).strip() for cell in cells if cell["cell_type"] == "code"]
    values = parameters.in_force(code[0] if code else "", namespace["In"], namespace)
    namespace.update(values)
    if any(map(own.is_file, values.get("datasets", ()))):
        say(_OWN_DATA)
    if values.get("budget") == 1 and isinstance(values["budget"], int):
        say('**`budget = 1` is taken as one row.** For every row, write `1.0` or `"100%"`.')
    folder = values.get("export")
    _export = Export(Path(str(folder)).expanduser() / chapter, code, values) if folder else None
    warnings.filterwarnings("ignore", "IProgress not found")
    plots.set_style()


def share(budget: float, study: Study) -> float:
    """A budget as a share. A whole number counts all the study's rows together."""
    return min(1.0, budget / len(study.rows())) if isinstance(budget, int) else budget


def counted(count: float, noun: str, plural: str = "") -> str:
    """A count with its noun: "1 row", "1,200 rows", or with a `plural`, "3 classes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def say(markdown: str, finding: str = "") -> None:
    """Show sentences with computed numbers. Pass anything from a user's file through `plain`.

    A `finding` is not shown here, but in the book's introduction.
    """
    display(Markdown(markdown), metadata={FINDINGS_KEY: [{"text": finding}]} if finding else None)


def plain(text: object) -> str:
    """Text that stays text in Markdown, whatever markup it spells."""
    return re.sub(r"[^\w\s.,;'?!%/]|_", lambda m: f"&#{ord(m[0])};", " ".join(str(text).split()))


def listed(items: Iterable[object]) -> str:
    """Items as an English list: "a, b and c", or "none"."""
    *others, last = [str(item) for item in items] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def named(verifier: str) -> str:
    """A verifier's one name in the book, such as "laptop verifier", from its full or short name."""
    return _VERIFIERS.get(short := models.short_name(verifier), short)


def titled(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with display names in its `dataset` column."""
    return frame.assign(dataset=frame["dataset"].map(datasets.title))


def table(
    frame: pd.DataFrame, formats: Mapping[str, str] | str | None = None, na: str = "undefined"
) -> None:
    """Show a frame, to three decimals unless `formats` says otherwise, as in `{"EC": "{:.1%}"}`.

    One format serves for every column. Give an `Interval` as it is, so that an export is exact.
    An index with no name is left out.
    """
    forms = dict.fromkeys(frame, formats) if isinstance(formats, str) else formats or {}
    texts = frame.astype(object).apply(lambda x: x.map(_cell, form=forms.get(x.name), na=na))
    display(_table(frame, texts, "table"))


def _cell(value: Any, form: str | None, na: str) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return na
    if form is None and isinstance(value, float | stats.Interval):
        form = "{:,.3f}"
    elif form is None:
        form = "{:,}" if pd.api.types.is_integer(value) else "{}"
    return re.sub(r"^[+-](?=[0.%]+$)", "", form.format(value))  # zero has no sign


def _table(frame: pd.DataFrame, texts: pd.DataFrame, kind: str) -> HTML:
    """A frame's `texts` as HTML. An export gets them as LaTeX, and the frame itself as CSV."""
    if _export:
        path = _export.path(kind)
        tables.write(_exact(frame), path.with_suffix(".csv"))
        paths.write(path.with_suffix(".tex"), _styled(texts, "latex").to_latex(hrules=True))
    classes = 'class="dataframe tex2jax_ignore mathjax_ignore"'
    return HTML(_styled(texts, "html").to_html(table_attributes=classes))


def _styled(texts: pd.DataFrame, escape: str) -> Any:
    is_named = any(texts.index.names)
    if is_named and texts.index.nlevels == texts.columns.nlevels == 1:
        texts = texts.rename_axis(index=None, columns=texts.index.name)  # one row of headings
    style = texts.style.format(escape=escape)
    for axis in ("index", "columns"):
        style.format_index(escape=escape, axis=axis).format_index_names(escape=escape, axis=axis)
    return style if is_named else style.hide()


def _exact(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with one row of headings, no index, and an interval as three columns."""
    flat = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    found = {}
    for name, cells in flat.items():
        heading = ": ".join(map(str, name)).strip(": ") if isinstance(name, tuple) else name
        ends = pd.DataFrame(
            asdict(x) if isinstance(x, stats.Interval) else {"estimate": x} for x in cells
        )
        found[heading] = ends.get("estimate")
        found |= {f"{heading}, {end}": ends[end] for end in ("low", "high") if end in ends}
    return pd.DataFrame(found)


def figure(alt: str) -> None:
    """Show the current figure, with a description for readers who cannot see it."""
    if _export:  # with TrueType fonts, since publishers refuse Type 3
        path = _export.path("figure").with_suffix(".pdf")
        with plt.rc_context({"pdf.fonttype": 42}), paths.writing(path) as draft:
            plt.savefig(draft, format="pdf", bbox_inches="tight")
    picture = io.BytesIO()
    plt.savefig(picture, format="png", dpi=170, bbox_inches="tight", facecolor="white")
    sizes = [x.get_fontsize() for x in plt.gcf().findobj(Text) if x.get_visible() and x.get_text()]
    width = 72 * plt.gcf().get_figwidth() * LEGIBLE / min(sizes, default=12)
    plt.close()
    display(Image(picture.getvalue(), alt=alt), metadata={WIDTH_KEY: math.ceil(width)})


@dataclass(frozen=True)
class Claim:
    """One of the paper's claims, with its figure, and ours under one verifier.

    `section` is the heading above its evidence. `direction` says which way a claim failed.
    `glance` is a short wording, which puts the claim in the scorecard's opening rows.
    """

    statement: str
    paper: str
    verifier: str
    ours: str
    verdict: str
    rows: str
    section: str = ""
    direction: str = ""
    glance: str = ""


def claims(found: Sequence[Claim], source: str = "Verifier", whose: str = "B-CARE") -> None:
    """Show a chapter's verdicts, and leave them in the output for the book's scorecard.

    `whose` is "B-CARE", "competent", "CUE" or "ours": the scorecard has a table for each.
    """
    found = [replace(each, verifier=named(each.verifier)) for each in found]
    entries = [asdict(each) | {"whose": whose} for each in found]
    has_target = any(each.paper.startswith("Our") for each in found)
    against = "The paper, or our target" if has_target else "The paper"
    headings = ["Claim", against, source, "Ours", "Verdict", "Rows"]
    frame = pd.DataFrame([astuple(x)[: len(headings)] for x in found], columns=headings)
    frame["Verdict"] = [f"{x.verdict}: {x.direction}" if x.direction else x.verdict for x in found]
    display(_table(frame, frame, "claims"), metadata={CLAIMS_KEY: entries})


def extent(study: Study) -> str:
    """A sentence on how many of the datasets' rows the study covers."""
    rows, whole = study.rows()[KEY], len(study.but(limit="all").rows())
    covered = sum(key not in study.left_out for key in rows.itertuples(index=False))
    names = listed(plain(datasets.title(x)) for x in study.datasets)
    examples = f"{whole:,} {study.split} examples"
    if covered == whole:
        return f"These results cover all {examples} of {names}."
    reason = "are recorded" if study.limit == "recorded" else "were asked for"
    which = f"the rows that {reason}, drawn at random from each target in turn"
    if lost := len(rows) - covered:
        which = f"{counted(lost, 'example')} that a base model did not predict had to be left out"
    return f"**These results cover {covered:,} of the {examples}** of {names}: {which}."


def provenance(study: Study, large: bool = False) -> None:
    """Say which tables were loaded and which computed. `large` adds the large verifier."""
    lines = []
    for origin, opening in _ORIGINS.items():
        if found := {_made_by(use.spec) for use in study.uses if getattr(use, origin)}:
            lines.append(f"{opening}: {plain('; '.join(sorted(found)))}.")
    latest = {str(use.spec): use for use in study.uses}.values()
    if lost := len(study.left_out):
        lines.append(f"**Left out for lack of a prediction: {counted(lost, 'example')}.**")
    predicting = ("predictions", "classification")
    if failed := sum(use.failed for use in latest if use.spec["stage"] not in predicting):
        lines.append(
            f"**{counted(failed, 'row')} failed.** Such a row is kept, and ranked as riskiest."
        )
    if truncated := sum(use.truncated for use in latest if use.spec["stage"] != "predictions"):
        lines.append(f"{counted(truncated, 'text')} had to be cut to fit a model's context.")
    if large:
        lines.append("The large verifier's evidence is recorded and model-labelled.")
    body = "\n\n".join(lines or ["No stored table was needed."])
    kind = "warning" if lost or failed else "note dropdown"
    say(f":::{{admonition}} Where these numbers come from\n:class: {kind}\n\n{body}\n:::")


def _made_by(spec: Mapping[str, Any]) -> str:
    stage = spec["stage"].replace("_", " ")
    return f"{stage} by {models.short_name(spec['model'])}" if "model" in spec else stage
