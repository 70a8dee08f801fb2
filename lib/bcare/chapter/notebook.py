"""What a chapter puts on the page: computed sentences, tables, figures, claims and provenance."""

import contextlib
import functools
import io
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, Image, Markdown, display
from matplotlib.text import Text

from bcare import compare, paths, plots, stats
from bcare.chapter import parameters
from bcare.chapter.export import Export
from bcare.errors import UserError
from bcare.experiment import datasets, own
from bcare.experiment.study import KEY, Study
from bcare.inference import models

CLAIMS_KEY, FINDINGS_KEY = "bcare_claims", "bcare_findings"
# On a figure: the least width, in pixels, at which its smallest text is `LEGIBLE` pixels high.
WIDTH_KEY, LEGIBLE = "bcare_legible_width", 9
_VERIFIERS = {models.short_name(name): word for name, word in parameters.VERIFIERS.items()}
_VERIFIERS[own.NAME] = "your file's evidence"
# How a chapter words a verdict on a difference, as in "the hybrid is clearly above both".
STANDINGS = {
    "holds": "clearly above",
    "does not hold": "clearly below",
    "inconclusive": "neither clearly above nor below",
}
_VERIFYING = ("evidence", "profiles", "adapted")
_DPI = 170
_OWN_DATA = (
    "**This run is on your own data.** Every computed figure is of your file, unless it is marked "
    "as the paper's, as a simulation or as the worked example."
)
_SIGNED_ZERO = re.compile(r"(?<![\w.%-])[+-](?=0(?:\.0+)?(?!\.?\w))")
_NUMERIC_CELL = re.compile(r"(?<=>)[-+\d.,%\[\] ]+(?=</td>)")


_export: list[Export] = []


def begin(chapter: str = "") -> None:
    """Check and type the parameters, whether papermill or a person set them, and set the style.

    Call it in the first code cell after the parameters. With the name of one of the book's
    chapters, the parameters cell may assign no name that the book's own does not.
    """
    namespace, path = get_ipython().user_ns, paths.HOME / "notebooks" / f"{chapter}.ipynb"
    cells = json.loads(path.read_bytes())["cells"] if path.is_file() else []
    code = ["".join(cell["source"]).strip() for cell in cells if cell["cell_type"] == "code"]
    values = parameters.in_force(code[0] if code else "", namespace["In"], namespace)
    namespace.update(values)
    if any(map(own.is_file, values.get("datasets", ()))):
        say(_OWN_DATA)
    if values.get("budget") == 1 and isinstance(values["budget"], int):
        say('**`budget = 1` is taken as one row.** For every row, write `1.0` or `"100%"`.')
    _export.clear()
    if values.get("export"):
        _export.append(Export(Path(str(values["export"])).expanduser() / chapter, code, values))
    warnings.filterwarnings("ignore", "IProgress not found")
    plots.set_style()


@contextlib.contextmanager
def advising(parameter_of: Mapping[str, str]) -> Iterator[None]:
    """Where a refusal advises one of these command-line flags, name the parameter for it too."""
    try:
        yield
    except UserError as error:
        named = [f"{name} for {flag}" for flag, name in parameter_of.items() if flag in str(error)]
        hint = f" In this notebook, set the parameter {listed(named)}." if named else ""
        raise UserError(f"{error}{hint}") from None


def share(budget: float, study: Study) -> float:
    """A budget as a share. A whole number counts all the study's rows together."""
    return min(1.0, budget / len(study.rows())) if isinstance(budget, int) else budget


def counted(count: float, noun: str, plural: str = "") -> str:
    """A count with its noun: "1 row", "1,200 rows", or with a `plural`, "3 classes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def standing(verdict: str | stats.Interval) -> str:
    """The `STANDINGS` words for a verdict, or for a difference."""
    return STANDINGS[verdict if isinstance(verdict, str) else compare.verdict(verdict)]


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
    for export in _export:
        export.table(frame, _styled(frame, formats, na, "latex"))
    page = (
        _styled(frame, formats, na, "html")
        .set_table_attributes('class="dataframe tex2jax_ignore mathjax_ignore"')
        .to_html()
    )
    display(HTML(_NUMERIC_CELL.sub(lambda cell: _SIGNED_ZERO.sub("", cell[0]), page)))


def _styled(
    frame: pd.DataFrame, formats: Mapping[str, str] | str | None, na: str, escape: str
) -> Any:
    is_named, is_flat = any(frame.index.names), frame.index.nlevels == frame.columns.nlevels == 1
    if is_named and is_flat:  # so that the index's name shares the heading row
        frame = frame.rename_axis(index=None, columns=frame.index.name)

    def shown(value: Any, form: str | None) -> str:
        if form is None and isinstance(value, float | stats.Interval):
            form = "{:,.3f}"
        elif form is None:
            is_count = isinstance(value, int | np.integer) and not isinstance(value, bool)
            form = "{:,}" if is_count else "{}"
        text = value if isinstance(value, str) else form.format(value)
        return text.replace("%", r"\%") if escape == "latex" and text is not value else text

    formats = dict.fromkeys(frame, formats) if isinstance(formats, str) else formats
    forms = {name: functools.partial(shown, form=(formats or {}).get(name)) for name in frame}
    style = frame.style.format(forms, na_rep=na, escape=escape)
    style = style.format_index(escape=escape).format_index(escape=escape, axis=1)
    style = style.format_index_names(escape=escape).format_index_names(escape=escape, axis=1)
    return style if is_named else style.hide()


def figure(alt: str) -> None:
    """Show the current figure, with a description for readers who cannot see it."""
    for export in _export:
        export.figure()
    picture = io.BytesIO()
    plt.savefig(picture, format="png", dpi=_DPI, bbox_inches="tight", facecolor="white")
    texts = [x for x in plt.gcf().findobj(Text) if x.get_visible() and x.get_text()]
    smallest = min((x.get_fontsize() for x in texts), default=12) * _DPI / 72
    width = plt.imread(io.BytesIO(picture.getvalue())).shape[1] * LEGIBLE / smallest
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
    has_target = any(each.paper.startswith("Our") for each in found)
    if source == "Verifier":
        found = [replace(each, verifier=named(each.verifier)) for each in found]
    entries = [asdict(each) | {"whose": whose} for each in found]
    against = "The paper, or our target" if has_target else "The paper"
    headings = ["Claim", against, source, "Ours", "Verdict", "Rows"]
    said = [replace(x, verdict=": ".join(filter(None, [x.verdict, x.direction]))) for x in found]
    frame = pd.DataFrame([astuple(each)[: len(headings)] for each in said], columns=headings)
    for export in _export:
        export.table(frame, _styled(frame, None, "", "latex"), "claims")
    page = frame.to_html(index=False, border=0)
    display(HTML(page), metadata={CLAIMS_KEY: entries})


def extent(study: Study) -> str:
    """A sentence on how many of the datasets' rows the study covers."""
    covered, whole = len(study.rows()), len(study.but(limit="all").rows())
    names = listed(
        plain(datasets.title(x)) if own.is_file(x) else datasets.title(x) for x in study.datasets
    )
    if lost := sum(key in study.left_out for key in study.rows()[KEY].itertuples(False, None)):
        return (
            f"**These results cover {covered - lost:,} of the {whole:,} {study.split} examples** "
            f"of {names}: {counted(lost, 'example')} that a base model did not predict had to be "
            "left out."
        )
    if covered == whole:
        return f"These results cover all {whole:,} {study.split} examples of {names}."
    reason = "are recorded" if study.limit == "recorded" else "were asked for"
    return (
        f"**These results cover {covered:,} of the {whole:,} {study.split} examples** of {names}: "
        f"the rows that {reason}, drawn at random from each target in turn."
    )


def provenance(study: Study, large: bool = False) -> None:
    """Say which tables were loaded and which computed. `large` adds the large verifier."""
    origins = {
        "recorded": "Loaded from the recorded tables",
        "earlier": "Loaded from an earlier run on this machine",
        "computed": "Computed in this run",
    }
    lines = []
    for origin, opening in origins.items():
        stages: dict[str, set[str]] = {}
        for spec in (use.spec for use in study.uses if getattr(use, origin)):
            detail = models.short_name(spec["model"]) if "model" in spec else spec.get("name", "")
            detail = named(detail) if spec["stage"].endswith(_VERIFYING) else detail
            stages.setdefault(spec["stage"], set()).add(plain(detail.replace("_", " ")))
        found = [
            f"{stage} ({listed(sorted(d))})" if any(d) else stage for stage, d in stages.items()
        ]
        lines += [f"{opening}: {'; '.join(found)}."] if found else []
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
