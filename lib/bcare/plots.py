"""The book's look, and the figures that several chapters draw."""

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.ticker import PercentFormatter

from bcare import metrics

BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = sns.color_palette("colorblind")
# In inches: at this width, a figure's text can be read on a phone.
WIDTH = 5.8
# A verifier has one colour in every chapter, under the name that `notebook.named` gives it.
VERIFIERS = {
    "default verifier": GREEN,
    "large verifier": (0.2, 0.2, 0.2),
    "laptop verifier": BLUE,
    "compact verifier": SKY,
}
# So has a class, and each method that a figure draws.
COLOURS = {
    **VERIFIERS,
    "B-CARE": BLUE,
    "Predictive Entropy": ORANGE,
    **dict.fromkeys(["MSP", "Own confidence"], BROWN),
    **dict.fromkeys(["Priority", "Combined"], GREEN),
    "FAVOR": GREEN,
    "AGAINST": RED,
    "NONE": GREY,
}


def set_style() -> None:
    """One theme and one colour-blind-safe palette."""
    settings = {
        "figure.figsize": (WIDTH, 3.6),
        **dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize"], 12),
        "figure.constrained_layout.use": True,
        "grid.color": ".92",
    }
    sns.set_theme("notebook", "whitegrid", "colorblind", rc=settings)


def palette(names: Sequence[str]) -> dict[str, Any]:
    """Each name's colour. One that has none of its own takes grey, then another that is free."""
    taken = [COLOURS.get(name) for name in names]
    spare = itertools.cycle([x for x in (GREY, PURPLE, RED, SKY, PINK) if x not in taken] or [GREY])
    return {name: COLOURS.get(name) or next(spare) for name in names}


def panels(count: int, columns: int = 2, height: float = 3.0, **options: Any) -> list[Any]:
    """`count` axes in a grid as wide as the page."""
    columns = min(columns, count)
    rows = -(-count // columns)
    _, grid = plt.subplots(rows, columns, figsize=(WIDTH, height * rows), squeeze=False, **options)
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def _curves(ax: Any, frame: pd.DataFrame, methods: Sequence[str], curve: Any, best: str) -> None:
    errors, share = frame["is_error"], np.arange(1, len(frame) + 1) / len(frame)
    for method, colour in palette(methods).items():
        ax.plot(share, curve(errors, frame[method]), color=colour, label=method, linewidth=2)
    ax.plot(share, curve(errors, errors), "--", color=".25", linewidth=1, label=best)
    ax.plot(share, curve(errors, np.zeros(len(frame))), ":", color=".25", label="Chance")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def capture(
    ax: Any, frame: pd.DataFrame, methods: Sequence[str], budget: float | None = None
) -> None:
    """Errors found against rows reviewed, for one setting, between chance and the ceiling."""
    _curves(ax, frame, methods, metrics.capture_curve, "Ceiling")
    if budget:
        ax.axvline(budget, color=".6", linewidth=1, label="Budget")
    ax.set(xlabel="Rows reviewed, riskiest first", ylabel="Errors found", xlim=(0, 1))


def risk_coverage(ax: Any, frame: pd.DataFrame, methods: Sequence[str]) -> None:
    """The error rate among the rows kept, for one setting, between chance and a perfect ranking."""
    _curves(ax, frame, methods, metrics.risk_coverage_curve, "Perfect ranking")
    ax.set(xlabel="Rows kept, safest first", ylabel="Error rate of rows kept", xlim=(0, 1))


def forest(
    ax: Any, intervals: pd.DataFrame, label: str, hue: str | None = None, zero: float = 0.0
) -> None:
    """Each row's `estimate`, from `low` to `high`, on the line named by its `label` column."""
    names = list(intervals[label].unique())
    groups = list(intervals.groupby(hue, sort=False)) if hue else [(None, intervals)]
    for position, (name, rows) in enumerate(groups):
        y = rows[label].map(names.index) + (position - (len(groups) - 1) / 2) * 0.6 / len(groups)
        colour = COLOURS.get(str(name), (PURPLE, GREY, BROWN, RED)[position % 4] if hue else BLUE)
        ax.hlines(y, rows["low"], rows["high"], color=colour, linewidth=1.5)
        ax.plot(rows["estimate"], y, "osD^"[position % 4], color=colour, markersize=4.5, label=name)
    ax.axvline(zero, color=".25", linestyle=":", linewidth=1)
    ax.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))


def legend(ax: Any) -> None:
    """One legend for the whole figure, below it, from the lines of `ax`."""
    handles, labels = ax.get_legend_handles_labels()
    columns = max(1, 60 // (max(map(len, labels), default=0) + 6))
    ax.figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
