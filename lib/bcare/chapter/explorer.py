"""The explorer's numbers. They are all computed here, and `explorer.js` only draws them."""

import html
import json
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from IPython.display import Markdown, display

from bcare import metrics, paths
from bcare.chapter import notebook
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.stance import baselines, evidence, risk_frames

KEY = "bcare_explorer"
BUDGETS = np.arange(1, 101) / 100


def queues(frame: pd.DataFrame, methods: Sequence[str], note: str = "") -> list[dict[str, Any]]:
    """For each setting and verifier, the errors that each method catches at each of `BUDGETS`.

    A setting with no error is left out, and so is a method that lacks any of a setting's rows.
    """
    found = []
    for (dataset, model, verifier), rows in frame.groupby(
        ["dataset", "model", "verifier"], sort=False
    ):
        if not (errors := int(rows["is_error"].sum())):
            continue
        reviewed = np.array([metrics.review_size(len(rows), budget) for budget in BUDGETS])
        caught = {
            method: errors * metrics.capture_curve(rows["is_error"], rows[method])[reviewed - 1]
            for method in dict.fromkeys(methods)
            if rows[method].notna().all()
        }
        found.append(
            {
                "setting": f"{datasets.title(dataset)}, {model}{note}",
                "verifier": notebook.named(verifier),
                "rows": len(rows),
                "errors": errors,
                "reviewed": reviewed.tolist(),
                "caught": {method: each.round(3).tolist() for method, each in caught.items()},
            }
        )
    return found


def recorded() -> list[dict[str, Any]]:
    """The queues of the default study: on all its rows, then on the costly methods' panel."""
    frame = baselines.load(Study(), risk_frames.BASE_MODELS, evidence.LAPTOP)
    panel = frame[frame["in_panel"]]
    return queues(frame, baselines.METHODS) + queues(panel, baselines.METHODS, " (panel)")


def show(found: Sequence[dict[str, Any]] | None = None) -> None:
    """Show a working explorer in a notebook, of these queues or else of the `recorded` ones."""
    static = paths.HOME / "book" / "static"
    page = jinja2.Template((static.parent / "explorer.html.j2").read_text(encoding="utf-8")).render(
        style=(static / "book.css").read_text(encoding="utf-8"),
        data=element([{"queues": json.dumps(recorded() if found is None else found)}]),
        script=(static / "explorer.js").read_text(encoding="utf-8"),
    )
    frame = '<iframe title="Explorer" width="100%" frameborder="0" allowfullscreen srcdoc="{}">'
    display({"text/html": frame.format(html.escape(page)) + "</iframe>"}, raw=True)


def offer(found: Sequence[dict[str, Any]]) -> None:
    """Point to the explorer, and leave these queues in the output for the builder to gather."""
    invitation = "The [explorer](../book/explorer.md) draws a queue for any method and budget."
    # As one string, since a notebook file gives every number in a list its own line.
    display(Markdown(invitation), metadata={KEY: [{"queues": json.dumps(found)}]})


def element(entries: Iterable[dict[str, str]]) -> str:
    """The gathered queues as an HTML element, which needs no request to read."""
    found = [each for entry in entries for each in json.loads(entry["queues"])]
    data = json.dumps(found, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="explorer-data">{data}</script>'
