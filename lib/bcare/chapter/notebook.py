"""What a chapter puts on the page: computed sentences, tables, figures, claims and provenance."""

import io
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, Image, Markdown, display

from bcare import compare, plots, stats
from bcare.chapter import parameters
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.inference import models
from bcare.stance import large_verifier

CLAIMS_KEY, FINDINGS_KEY = "bcare_claims", "bcare_findings"
# How a chapter words a verdict on a difference, as in "the hybrid is clearly above both".
STANDINGS = {
    "holds": "clearly above",
    "does not hold": "clearly below",
    "inconclusive": "neither clearly above nor below",
}
_SIGNED_ZERO = re.compile(r"(?<![\w.%-])[+-](?=0(?:\.0+)?(?!\.?\w))")
_NUMERIC_CELL = re.compile(r"(?<=>)[-+\d.,%\[\] ]+(?=</td>)")


def begin() -> None:
    """Check and type the parameters that papermill injected, and set the figure style.

    Call it in the first code cell after the parameters.
    """
    namespace = get_ipython().user_ns
    declared, injected = _cells_before(namespace)
    given = {name: namespace[name] for name in re.findall(r"^(\w+) = ", injected, re.MULTILINE)}
    if given:
        namespace.update(parameters.resolve(parameters.assigned(declared), given))
    warnings.filterwarnings("ignore", "IProgress not found")
    plots.set_style()


def _cells_before(namespace: Mapping[str, Any]) -> tuple[str, str]:
    """The source of the parameters cell, and of the one that papermill put after it, or "".

    This alone relies on IPython's history, and on the comment with which papermill's cell opens.
    """
    *_, earlier, last, _ = ["", "", *namespace["In"]]
    return (earlier, last) if last.startswith("# Parameters\n") else (last, "")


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


def titled(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with display names in its `dataset` column."""
    return frame.assign(dataset=frame["dataset"].map(datasets.title))


def table(
    frame: pd.DataFrame, formats: Mapping[str, str] | None = None, na: str = "undefined"
) -> None:
    """Show a frame, to three decimals unless `formats` says otherwise, as in `{"EC": "{:.1%}"}`.

    An index with no name is left out.
    """
    is_named, is_flat = any(frame.index.names), frame.index.nlevels == frame.columns.nlevels == 1
    if is_named and is_flat:  # so that the index's name shares the heading row
        frame = frame.rename_axis(index=None, columns=frame.index.name)
    style = frame.style.format(formats, precision=3, thousands=",", na_rep=na, escape="html")
    style = style.format_index(escape="html").format_index(escape="html", axis=1)
    if not is_named:
        style = style.hide()
    page = style.set_table_attributes('class="dataframe"').to_html()
    display(HTML(_NUMERIC_CELL.sub(lambda cell: _SIGNED_ZERO.sub("", cell[0]), page)))


def figure(alt: str) -> None:
    """Show the current figure, with a description for readers who cannot see it."""
    picture = io.BytesIO()
    plt.savefig(picture, format="png", dpi=130, bbox_inches="tight", facecolor="white")
    plt.close()
    display(Image(picture.getvalue(), alt=alt))


@dataclass(frozen=True)
class Claim:
    """One of the paper's claims, with its figure, and ours under one verifier."""

    statement: str
    paper: str
    verifier: str
    ours: str
    verdict: str
    rows: str


def claims(found: Sequence[Claim], source: str = "Verifier", whose: str = "") -> None:
    """Show a chapter's verdicts, and leave them in the output for the book's scorecard.

    `whose` is "B-CARE", "CUE" or "ours": the scorecard has a table for each.
    """
    has_target = any(each.paper.startswith("Our") for each in found)
    # A copy of the book from an earlier release does not say whose.
    whose = whose or ("CUE" if source == "Answers" else "ours" if has_target else "B-CARE")
    entries = [asdict(each) | {"whose": whose} for each in found]
    against = "The paper, or our target" if has_target else "The paper"
    headings = ["Claim", against, source, "Ours", "Verdict", "Rows"]
    page = pd.DataFrame(map(astuple, found), columns=headings).to_html(index=False, border=0)
    display(HTML(page), metadata={CLAIMS_KEY: entries})


def extent(study: Study) -> str:
    """A sentence on how many of the datasets' rows the study covers."""
    covered, whole = len(study.rows()), len(study.but(limit="all").rows())
    names = listed(map(datasets.title, study.datasets))
    if covered == whole:
        return f"These results cover all {whole:,} {study.split} examples of {names}."
    reason = "are recorded" if study.limit == "recorded" else "were asked for"
    return (
        f"**These results cover {covered:,} of the {whole:,} {study.split} examples** of {names}: "
        f"the rows that {reason}, drawn at random from each target in turn."
    )


def provenance(study: Study, large: bool = False) -> None:
    """Say which tables were loaded and which computed. `large` adds the large verifier's origin."""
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
            stages.setdefault(spec["stage"], set()).add(plain(detail.replace("_", " ")))
        named = [
            f"{stage} ({listed(sorted(d))})" if any(d) else stage for stage, d in stages.items()
        ]
        lines += [f"{opening}: {'; '.join(named)}."] if named else []
    latest = {str(use.spec): use for use in study.uses}.values()
    if failed := sum(use.failed for use in latest if use.spec["stage"] != "predictions"):
        lines.append(
            f"**{counted(failed, 'row')} failed.** Such a row is kept, and ranked as riskiest."
        )
    if truncated := sum(use.truncated for use in latest if use.spec["stage"] != "predictions"):
        lines.append(f"{counted(truncated, 'text')} had to be cut to fit a model's context.")
    lines += [large_verifier.PROVENANCE] if large else []
    body = "\n\n".join(lines or ["No stored table was needed."])
    say(f":::{{admonition}} Where these numbers come from\n:class: note\n\n{body}\n:::")
