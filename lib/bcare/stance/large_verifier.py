"""Recorded evidence from a large verifier, which the book can read but not make again."""

import pandas as pd

from bcare import paths
from bcare.errors import UserError

NAME = "large"
CONDITIONS = ("blind", "repeat", "continuous", "aware")


def evidence(rows: pd.DataFrame, condition: str = "blind", split: str = "test") -> pd.DataFrame:
    """`evidence_<label>` for those of the rows that were rated under this condition.

    "blind" covers the benchmarks' test splits, `semeval_trump` and 400 dev rows per benchmark.
    The others cover the test splits of `semeval` and `covid19`: "repeat" is the same request
    again, "continuous" allows decimals, and "aware" also showed the TF-IDF model's prediction,
    which is in `shown_prediction`.
    """
    if condition not in CONDITIONS:
        raise UserError(f"There is no condition {condition!r}: use {', '.join(CONDITIONS)}.")
    name = "ablations" if condition != "blind" else "dev" if split == "dev" else "test"
    table = pd.read_csv(paths.DATA / "large_verifier" / f"{name}.csv", dtype={"text_check": str})
    if condition != "blind":
        table = table[table["condition"] == condition]
    if split != "test" and name != "dev":
        table = table.head(0)
    keys = rows.filter(items=["dataset", "row", "text_check"]).drop_duplicates()
    found = keys.merge(table, on=["dataset", "row"], suffixes=("", "_rated"), validate="one_to_one")
    if "text_check_rated" in found and (found["text_check"] != found["text_check_rated"]).any():
        raise UserError("The large verifier rated other texts than these rows hold: restore data/.")
    names = ["dataset", "row", *found.filter(regex="^evidence_")]
    kept = [*names, "shown_prediction"] if condition == "aware" else names
    return found[kept].assign(truncated=False, failure="")
