"""Options as people type them, in commands, keywords or notebooks, and what they are told."""

import difflib
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from bcare.errors import UserError


def check_names(given: Collection[str], declared: Collection[str], kind: str = "parameter") -> None:
    """Refuse a name that nothing declares."""
    for name in given:
        if name not in declared:
            close = difflib.get_close_matches(name, declared, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(sorted(declared))}."
            raise UserError(f"There is no {kind} {name!r}: {hint}")


def listed(value: Any) -> list[Any]:
    """A list, from "a,b", from one value, or from a dictionary, whose items become "key=value"."""
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, str):
        items = (item.strip(" '\"") for item in value.strip("[] ").split(","))
        return [item for item in items if item]
    return list(value) if isinstance(value, Iterable) else [value]


def pairs(value: Any, example: str) -> list[Any]:
    """The two sides of each `name=value` in a list. A value may hold commas."""
    # An item with no equals sign is the rest of the value before it.
    whole = re.sub("\n(?![^\n]*=)", ", ", "\n".join(listed(value))).splitlines()
    if bare := [item for item in whole if "=" not in item]:
        raise UserError(f"{bare[0]!r} needs an equals sign, as in {example!r}.")
    return [re.split(r"\s*=\s*", item.strip(), maxsplit=1) for item in whole]


def amount(budget: float | str) -> int | float:
    """A count of rows, such as 1 or "1,500", or as a float a share, such as 0.2, "20%" or 1.0."""
    text = str(budget).strip()
    if re.fullmatch(r"[1-9]\d*|[1-9]\d{0,2}(,\d{3})+", text):
        return int(text.replace(",", ""))
    if found := re.fullmatch(r"(\d*[.,]?\d+(?:e-\d+)?) ?(%?)", text):
        share = float(found[1].replace(",", ".")) / (100 if found[2] else 1)
        if 0 < share <= 1:
            return share
    raise UserError(
        f"The budget must be a share such as 0.2 or 20%, or a count such as 500, not {text!r}."
    )


def tell(notes: Iterable[str]) -> None:
    """Print messages to standard error, which keeps standard output for results."""
    for note in notes:
        print(note, file=sys.stderr)
