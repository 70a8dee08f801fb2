"""Figures published by Sabbaghan and Caragea (arXiv 2610.29350). None of them is ours."""

import pandas as pd

from bcare import paths

CAUTION = (
    "The paper's per-setting AUROCs for the ten methods from MSP to Cross-Model Disagreement were "
    "transcribed from its Figure 2, with their row labels restored from the order of its Table 1, "
    "so they and their means may hold errors."
)


def aurocs() -> pd.DataFrame:
    """`AUROC` by `method`, `dataset` and `model`, with the setting's `error rate`."""
    return pd.read_csv(paths.DATA / "published" / "auroc.csv")


def means() -> pd.DataFrame:
    """Means over the 12 settings, indexed by method, with B-CARE's wins and losses against it."""
    return pd.read_csv(paths.DATA / "published" / "means.csv", index_col="method")


def figure(name: str) -> float:
    """One of the figures that the paper gives in its text, by its name in `figures.csv`."""
    return float(
        pd.read_csv(paths.DATA / "published" / "figures.csv", index_col=0).at[name, "value"]
    )


def reuse() -> str:
    """The paper's count of blind profiles, against that of aware ones with a cache."""
    blind, aware = figure("blind profiles"), figure("cached aware profiles")
    return f"{blind:,.0f} against {aware:,.0f}, {1 - blind / aware:.1%} fewer"
