"""The explorer's numbers. They are all computed here, and `explorer.js` only draws them."""

import html
import json
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from IPython.display import HTML, display

from bcare import metrics, paths
from bcare.chapter import notebook
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.stance import baselines, evidence, risk_frames

BUDGETS = np.arange(1, 101) / 100


def queues(frame: pd.DataFrame, methods: Sequence[str]) -> list[dict[str, Any]]:
    """For each setting and verifier, the errors that each method catches at each of `BUDGETS`.

    A panel of fewer rows is a setting of its own. A setting with no error is left out, and so is a
    method that lacks any of a setting's rows.
    """
    if not frame["in_panel"].all():
        panel = frame[frame["in_panel"]]
        frame = pd.concat([frame, panel.assign(model=panel["model"] + " (panel)")])
    found, settings = [], frame.groupby(["dataset", "model", "verifier"], sort=False)
    for (dataset, model, verifier), rows in settings:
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
                "setting": f"{datasets.title(dataset)}, {model}",
                "verifier": notebook.named(verifier),
                "rows": len(rows),
                "errors": errors,
                "reviewed": reviewed.tolist(),
                "caught": {method: each.round(3).tolist() for method, each in caught.items()},
            }
        )
    return found


def show() -> None:
    """Show a working explorer of the default study's queues in a notebook."""
    rows = baselines.load(Study(), risk_frames.BASE_MODELS, evidence.LAPTOP)
    static = paths.HOME / "book" / "static"
    page = jinja2.Template((static.parent / "explorer.html.j2").read_text(encoding="utf-8")).render(
        style=(static / "book.css").read_text(encoding="utf-8"),
        data=offer(queues(rows, baselines.METHODS)).data,
        script=(static / "explorer.js").read_text(encoding="utf-8"),
    )
    frame = '<iframe title="Explorer" width="100%" frameborder="0" allowfullscreen srcdoc="{}">'
    display({"text/html": frame.format(html.escape(page)) + "</iframe>"}, raw=True)


def offer(found: Sequence[dict[str, Any]]) -> HTML:
    """Queues as an unseen element, which the explorer's page quotes and so needs no request."""
    data = json.dumps(found, separators=(",", ":")).replace("<", "\\u003c")
    return HTML(f'<script type="application/json" id="explorer-data">{data}</script>')
