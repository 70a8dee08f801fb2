"""What a cell's text stands for: a column's name, a number, or text that looks like a formula."""

import re
import unicodedata

import numpy as np
import pandas as pd

from bcare.errors import UserError

_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"


def key(header: str) -> str:
    """A column's name without its case, spaces and punctuation: `Tweet ID` gives `tweetid`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())


def quoted(text: object) -> str:
    """A cell's text for a message: on one line, and short."""
    return repr(text if len(str(text)) <= 40 else str(text)[:40] + "…")


def refuse(cells: pd.Series, wrong: pd.Series | np.ndarray, cure: str) -> None:
    """Stop at the first `wrong` cell of a column, naming its row, its text and the cure."""
    if len(found := cells[wrong]):
        state = f"holds {quoted(found.iloc[0])}" if found.iloc[0].strip() else "is empty"
        others = f" (the first of {len(found):,} such rows)" if len(found) > 1 else ""
        raise UserError(f"Row {found.index[0]}, column {cells.name!r}, {state}{others}: {cure}.")


def numbers(cells: pd.Series) -> pd.Series:
    """A column as floats, with NaN for an empty cell.

    A comma is a decimal comma, since no score or probability reaches a thousand.
    """
    text = cells.str.strip().str.replace(",", ".").str.replace("−", "-").str.lower()
    is_percent, text = text.str.endswith("%"), text.str.removesuffix("%").str.rstrip()
    is_number = text.str.fullmatch(f"{_NUMBER}|[+-]?inf(?:inity)?")
    is_missing = text.isin(["", "nan", "na", "n/a", "#n/a", "null"])
    refuse(cells, ~is_number & ~is_missing, "write a number such as 0.5")
    values = text.where(is_number).astype("float64[pyarrow]").astype(float)
    return values.mask(is_percent, values / 100)


def _is_formula(cells: pd.Series) -> pd.Series:
    opens_one = cells.str.lstrip("' \t\r\n").str.startswith(("=", "+", "-", "@"))
    return opens_one & ~cells.str.fullmatch(_NUMBER) if opens_one.any() else opens_one


def guarded(cells: pd.Series) -> pd.Series:
    """Text for a CSV file, with an apostrophe before what a spreadsheet would run as a formula."""
    risky = _is_formula(cells)
    return cells.mask(risky, "'" + cells) if risky.any() else cells


def unguarded(cells: pd.Series) -> pd.Series:
    """The inverse of `guarded`."""
    if not (marked := cells.str.startswith("'")).any():
        return cells
    return cells.mask(marked & _is_formula(cells.str[1:]), cells.str[1:])
