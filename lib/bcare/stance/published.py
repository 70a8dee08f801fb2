"""Figures published by Sabbaghan and Caragea (arXiv 2610.29350). None of them is ours."""

import pandas as pd

from bcare import paths


def aurocs() -> pd.DataFrame:
    """`AUROC` by `method`, `dataset` and `model`, with the setting's `error rate`."""
    return pd.read_csv(paths.DATA / "published" / "auroc.csv")


def means() -> pd.DataFrame:
    """Means over the 12 settings, indexed by method, with B-CARE's wins and losses against it."""
    return pd.read_csv(paths.DATA / "published" / "means.csv", index_col="method")
