"""A review and its `Report` in words, by the templates. Limits are rounded outwards."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jinja2
import pandas as pd
from tabulate import tabulate

from bcare import estimates

# With fewer labelled rows in its audit, an estimate is mostly luck, and only its range is shown.
ENOUGH = 30
GROUPS_SHOWN = 30
tabulated = partial(tabulate, tablefmt="pipe", disable_numparse=True)
_MARKUP = re.compile(r"[^\w\s.,'%/()?-]|(?<![^\W_])_|_(?![^\W_])|\.(?=[^\W\d])")


def _visible(name: object) -> str:
    """A user's name for something, on one line and harmless in a terminal."""
    printable = "".join(char if char.isprintable() else " " for char in str(name))
    return " ".join(printable.split()) or "(blank)"


def _escaped(name: object) -> str:
    """The same, harmless in Markdown too, and still legible."""
    return _MARKUP.sub(
        lambda mark: f"\\{mark[0]}" if mark[0].isascii() else mark[0], _visible(name)
    )


def _count(number: float, noun: str = "") -> str:
    if not noun:
        return f"{number:,.0f}"
    return f"1 {noun}" if number == 1 else f"{number:,.0f} {noun}s"


def _up(share: float) -> str:
    return f"{math.ceil(1000 * share - 1e-6) / 10:.1f}%"


def _between(low: float, high: float) -> str:
    return (
        f"{low:.1%}" if low == high else f"{math.floor(1000 * low + 1e-6) / 10:.1f}% to {_up(high)}"
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bcare.review"),
    autoescape=jinja2.select_autoescape(["html", "xml"]),
    undefined=jinja2.StrictUndefined,
    extensions=["jinja2.ext.do"],
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"count": _count, "up": _up, "percent": lambda share: f"{100 * share:g}%"}
_TEMPLATES.globals |= {"between": _between, "known": pd.notna, "tabulated": tabulated}
_TEMPLATES.globals |= {"estimates": estimates, "enough": ENOUGH}


def _facts(report: Any, name: Callable[[object], str]) -> dict[str, Any]:
    progress = report.progress
    return vars(report) | {
        "name": name,
        "total": report.errors.iloc[0],
        "groups": report.errors.iloc[1:],
        "used": [*report.errors["method"], *report.shares["method"]],
        "unanswered": progress.unsure + progress.skipped,
        "stopped_early": progress.labelled + progress.unsure and progress.not_reached,
    }


def prose(report: Any, name: Callable[[object], str] = _visible) -> dict[str, list[str]]:
    """The paragraphs of each block of `prose.txt`. `name` makes a user's words safe to show."""
    template = _TEMPLATES.get_template("prose.txt")
    context = template.new_context(_facts(report, name))
    blocks = {key: "".join(block(context)).split("\n\n") for key, block in template.blocks.items()}
    return {key: [" ".join(x.split()) for x in block if x.strip()] for key, block in blocks.items()}


def _sections(report: Any) -> Iterator[dict[str, Any]]:
    """The lines to show for the whole file, and then for each column's largest groups."""
    for by, every in report.errors.groupby("by", sort=False, dropna=False):
        errors = every.nlargest(GROUPS_SHOWN, "rows").sort_index()
        errors["is_luck"] = (errors["audited"] < ENOUGH) & (errors["method"] != "counted")
        shares = report.shares.merge(errors[["by", "group", "is_luck"]])
        for lines in (errors, shares):
            lines["estimate"] = lines["estimate"].mask(lines["is_luck"])
        yield {"by": pd.notna(by) and by, "groups": len(every), "errors": errors, "shares": shares}


def render(report: Any, template: str, is_page: bool = False) -> str:
    """The report for a terminal, or in HTML: a page that loads nothing, or a part of a notebook."""
    name = _escaped if template.endswith(".md") else _visible
    shown = {"prose": prose(report, name), "sections": list(_sections(report)), "is_page": is_page}
    return fill(template, **_facts(report, name), **shown).lstrip()


def fill(template: str, **values: Any) -> str:
    """One of the templates, filled in."""
    return _TEMPLATES.get_template(template).render(values)
