"""Which column of a user's table holds what."""

from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from bcare.errors import UserError
from bcare.files import tables

# The usual names for each role, in tiers: a later tier counts only if no earlier one is there.
NAMES = {
    "id": ("id", "tweet_id post_id comment_id status_id id_str text_id example_id"),
    "target": ("target", "target_1 topic claim stance_target"),
    "text": ("text", "tweet tweet_text full_text post comment sentence content body message"),
    "prediction": (
        "prediction",
        "predicted pred predictions predicted_label predicted_stance pred_label y_pred pred_class",
    ),
    "gold": (
        "gold",
        "gold_label gold_stance true_label truth ground_truth y_true",
        "stance stance_1 label",
    ),
}
# What ranking adds. A user's own column of such a name is kept as `input_<name>`.
RESULTS = ("risk", "priority", "rank", "review", "suggested")
RATED_BY = "rated_by"
# Holds the roles that were named for a ranked file, where its headers would not tell them.
READ_AS = "read_as"


def expected(named: Iterable[str] = ()) -> list[str]:
    """Every name by which a header can be recognised."""
    usual = [name for tiers in NAMES.values() for tier in tiers for name in tier.split()]
    return [*usual, *named, "risk", "evidence_favor", "evidence_against"]


def matching(headers: Iterable[str], names: Iterable[str], role: str) -> str:
    """The one header that is one of the names, whatever its case and spacing; "" if none is."""
    keys = {tables.key(name) for name in names}
    found = [header for header in headers if tables.key(header) in keys]
    if len(found) > 1:
        raise UserError(
            f"Both {found[0]!r} and {found[1]!r} could be the {role}: rename one"
            + (f", or choose with --column {role}=NAME." if role in NAMES else ".")
        )
    return found[0] if found else ""


def named(headers: list[str], name: str, role: str) -> str:
    """The header that a user named for a role."""
    if tables.key(name) in RESULTS and (kept := matching(headers, [f"input_{name}"], role)):
        return kept
    found = name if name in headers else matching(headers, [name], role)
    if not found:
        raise UserError(
            f"There is no column {name!r} for the {role}: the file has {listed(headers)}."
        )
    return found


def listed(headers: list[str]) -> str:
    """Some headers, for a message."""
    return ", ".join(map(tables.cells.quoted, headers[:12])) + ", …" * (len(headers) > 12)


def roles(
    headers: list[str], chosen: Mapping[str, str], taken: Iterable[str] = ()
) -> dict[str, str]:
    """The header for each role that has one. A role chosen as "" has none."""
    if unknown := sorted(set(chosen) - set(NAMES)):
        raise UserError(f"A column cannot be the {unknown[0]!r}: choose from {', '.join(NAMES)}.")
    found = {role: named(headers, name, role) for role, name in chosen.items() if name}
    free = [header for header in headers if header not in {*found.values(), *taken}]
    for role in (role for role in NAMES if role not in chosen):
        candidates = (matching(free, tier.split(), role) for tier in NAMES[role])
        found[role] = next(filter(None, candidates), "")
    return {role: header for role, header in found.items() if header}


def beside(cells: pd.DataFrame, added: Collection[str]) -> pd.DataFrame:
    """A file's columns, with `input_` before the name of any that an added one would hide."""
    keys, names = {tables.key(name) for name in added}, {header: header for header in cells}
    for header in (header for header in cells if tables.key(header) in keys):
        while names[header] in cells:
            names[header] = f"input_{names[header]}"
    return cells.rename(columns=names)
