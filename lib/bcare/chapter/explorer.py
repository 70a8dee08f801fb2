"""The explorer's numbers. They are all computed here, and `explorer.js` only draws them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import Markdown, display

from bcare import metrics
from bcare.experiment import datasets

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
                "verifier": verifier,
                "rows": len(rows),
                "errors": errors,
                "reviewed": reviewed.tolist(),
                "caught": {method: each.round(3).tolist() for method, each in caught.items()},
            }
        )
    return found


def offer(found: Sequence[dict[str, Any]]) -> None:
    """Point to the explorer, and leave these queues in the output for the builder to gather."""
    invitation = (
        "The [explorer](../book/explorer.md) in the rendered book draws these queues for any "
        "setting, method and budget."
    )
    # As one string, since a notebook file gives every number in a list its own line.
    display(Markdown(invitation), metadata={KEY: [{"queues": json.dumps(found)}]})


def element(entries: Iterable[dict[str, str]]) -> str:
    """The gathered queues as an HTML element, which needs no request to read."""
    found = [each for entry in entries for each in json.loads(entry["queues"])]
    data = json.dumps(found, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="explorer-data">{data}</script>'
