"""Which column of a user's table holds what."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.special import softmax

from bcare.errors import UserError
from bcare.files import tables
from bcare.files.labels import STANCES, LabelSet, is_code, spelling, stance
from bcare.scores import Floats

# The usual names for each role, in tiers: a later tier counts only if no earlier one is there.
NAMES = {
    "id": ("id", "tweet_id post_id comment_id status_id id_str text_id example_id"),
    "target": ("target", "target_1 topic claim question motion proposition stance_target"),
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
    "confidence": (
        "confidence confidence_score conf score probability prob proba prediction_score pred_prob",
    ),
}
_CONFIDENCE = NAMES["confidence"][0].split()
_LABEL = r"(?:[\s_.:(]+|-)(.+?)\)?"
# The headers of the kinds of column that come one per class.
_PER_CLASS = {
    "evidence": f"evidence{_LABEL}",
    "p": rf"(?:pred(?:ict|icted)?_proba?|p(?:rob|roba|robability)?|\.pred(?!_class$)){_LABEL}"
    r"|(.+?)[\s_.-]+prob(?:a|ability)?",
    "logit": rf"log(?:it|_?prob)s?{_LABEL}|(.+?)[\s_.-]+logit",
}
# What ranking adds. A user's own column of such a name is kept as `input_<name>`.
RESULTS = ("risk", "priority", "rank", "review", "suggested")
RATED_BY = "rated_by"
# Holds the roles that were named for a ranked file, where its headers would not tell them.
READ_AS = "read_as"
_SLACK = 0.001  # by which rounding may take a probability past 1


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
    shown = [tables.quoted(header) for header in headers[:12]]
    return ", ".join(shown if len(headers) <= 12 else [*shown, "…"])


def roles(
    table: pd.DataFrame, chosen: Mapping[str, str], taken: Iterable[str] = ()
) -> dict[str, str]:
    """The header for each role that has one. A role chosen as "" has none."""
    if unknown := sorted(set(chosen) - set(NAMES)):
        raise UserError(f"A column cannot be the {unknown[0]!r}: choose from {', '.join(NAMES)}.")
    found = {role: named(list(table), name, role) for role, name in chosen.items() if name}
    free = [header for header in table if header not in {*found.values(), *taken}]
    for role in (role for role in NAMES if role not in chosen):
        offered = _confidences(table, free) if role == "confidence" else free
        candidates = (matching(offered, tier.split(), role) for tier in NAMES[role])
        found[role] = next(filter(None, candidates), "")
    return {role: header for role, header in found.items() if header}


def _confidences(table: pd.DataFrame, free: list[str]) -> list[str]:
    """The columns with a confidence's name and numbers. Whole ones, such as votes, are none."""
    if len(classes(table, "p")) > 1 or len(classes(table, "logit")) > 1:
        return []
    alike = [x for x in free if matching([x], _CONFIDENCE, "")]
    found = {x: _shares(table[x], strict=False).dropna() for x in alike}
    # A few cells out of range are mistakes, which reading the column then names.
    in_range = [x for x in alike if found[x].between(0, 1 + _SLACK).mean() > 0.8]
    return [x for x in in_range if (found[x] % 1).any()]


def beside(cells: pd.DataFrame, added: Collection[str]) -> pd.DataFrame:
    """A file's columns, with `input_` before the name of any that an added one would hide."""
    keys, names = {tables.key(name) for name in added}, {header: header for header in cells}
    for header in (header for header in cells if tables.key(str(header)) in keys):
        while names[header] in cells:
            names[header] = f"input_{names[header]}"
    return cells.rename(columns=names)


def per_class(names: Iterable[str], kind: str) -> dict[str, str]:
    """Headers such as `evidence_favor`, `P(favor)` or `favor_prob`, each with its label."""
    pattern = re.compile(_PER_CLASS[kind], re.IGNORECASE)
    found = {
        header: pattern.fullmatch(header) for header in names if not header.startswith("input_")
    }
    return {header: match[match.lastindex or 0] for header, match in found.items() if match}


def declared(table: pd.DataFrame, kind: str) -> dict[str, str]:
    """The per-class columns that hold anything."""
    found = per_class(table, kind)
    return {header: label for header, label in found.items() if (table[header] != "").any()}


def _has_numbers(cells: pd.Series) -> bool:
    return bool(tables.numbers(cells[cells != ""].head(100), strict=False).notna().any())


def classes(table: pd.DataFrame, kind: str) -> list[str]:
    """The labels that have a column of numbers, unlike, say, `evidence_url`."""
    found = declared(table, kind).items()
    return [label for header, label in found if stance(label) or _has_numbers(table[header])]


def unused(table: pd.DataFrame, labels: LabelSet, taken: Collection[str]) -> list[str]:
    """The other columns that look like evidence, probabilities or a confidence."""

    def is_alike(header: str) -> bool:
        words = {word for word in re.split(r"[\W_]+", header.lower()) if not is_code(word)}
        is_named = words & {*_CONFIDENCE, "logprob"} or any(map(labels.find, words))
        is_per_class = any(per_class([header], kind) for kind in _PER_CLASS)
        return "confidence" in words or ((is_named or is_per_class) and _has_numbers(table[header]))

    return [header for header in table if header not in taken and is_alike(header)]


def label_set(rated: pd.DataFrame, table: pd.DataFrame, predicted: pd.Series) -> LabelSet:
    """The labels that have columns, or else the three stances.

    They are never taken from the rows, which may happen to lack one.
    """
    is_ranked = {*RESULTS} <= {*table}
    written = pd.concat([predicted, table["suggested"]]) if is_ranked else predicted
    counts = written.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spelt = {spelling(each): each.strip() for each in counts.index[::-1]}
    names = classes(rated, "evidence")
    if is_ranked and not names:  # ranked with no verifier, so these columns are empty
        names = [x for h, x in per_class(table, "evidence").items() if (table[h] == "").all()]
    if len(names) < 2:
        names = classes(table, "p") or classes(table, "logit")
        stances = [name for name in names if stance(name)]
        is_own = any(spelling(name) in spelt for name in names if name not in stances)
        names = names if is_own and not any(map(is_code, names)) else stances
    if len(names) < 2:
        return LabelSet()
    # A ranked file keeps the words that it was ranked with.
    if (found := LabelSet(tuple(names)).stances) and not is_ranked:
        return LabelSet(tuple(each for each in STANCES if each in found.values()))
    # A column's name is in lower case, so the cells give the spelling.
    case = str.upper if "".join(spelt.values()).isupper() else str
    return LabelSet(tuple(spelt.get(spelling(name), case(name)) for name in names))


def _of_labels(table: pd.DataFrame, kind: str, labels: LabelSet) -> list[str]:
    """One header of this kind for each label, or none."""
    found = {header: labels.find(label) for header, label in declared(table, kind).items()}
    if not any(found.values()):
        return []
    for name in labels.names:
        if (count := list(found.values()).count(name)) != 1:
            raise UserError(
                f"With the labels {labels}, there must be one filled column {kind}_{name.lower()}, "
                f"not {count}: mend the columns, or name the labels with --labels."
            )
    return [header for name in labels.names for header in found if found[header] == name]


def _within(cells: pd.Series, values: pd.Series, top: int) -> pd.Series:
    tables.refuse(cells, (values < 0) | (values > top + _SLACK), f"it must be from 0 to {top}")
    return values.clip(upper=top)


def evidence(table: pd.DataFrame, labels: LabelSet) -> Floats | None:
    """The evidence, shape (n, k) with NaN for an empty cell, if the table has any."""
    found = [table[header] for header in _of_labels(table, "evidence", labels)]
    return np.column_stack([_within(x, tables.numbers(x), 3) for x in found]) if found else None


def probability_headers(table: pd.DataFrame, labels: LabelSet) -> list[str]:
    """Each label's column of probabilities, or else of logits, if the table has them."""
    return _of_labels(table, "p", labels) or _of_labels(table, "logit", labels)


def probabilities(table: pd.DataFrame, labels: LabelSet) -> Floats | None:
    """The class probabilities, shape (n, k), if the table has them or their logits."""
    if not (given := probability_headers(table, labels)):
        return None
    values = table[given].apply(tables.numbers)
    for header, numbers in values.items():
        is_gap = numbers.isna() | (numbers == np.inf)
        tables.refuse(table[header], is_gap, "give it a number, or remove those columns")
    if per_class(given, "logit"):
        return np.asarray(softmax(values, axis=1))
    values = values.apply(lambda numbers: _within(table[numbers.name], numbers, 1))
    totals = values.sum(axis=1)
    # Wide enough for probabilities that were rounded to one or two decimals.
    if len(off := totals[(totals - 1).abs() > 0.101]):
        raise UserError(
            f"In row {off.index[0]}, {listed(given)} add up to {off.iloc[0]:.3g}: "
            "make them add up to 1, or name every class with --labels."
        )
    return np.asarray(values.div(totals, axis=0))


def _shares(cells: pd.Series, strict: bool) -> pd.Series:
    values = tables.numbers(cells, strict)
    # A language model often states its confidence out of 100, and not always on every row.
    is_over = values > 1 + _SLACK
    is_percent = tables.key(str(cells.name)) != "score" and values[is_over].median() > 10
    return values.mask(is_over & is_percent, values / 100)


def from_confidence(
    cells: pd.Series, predicted: np.ndarray, classes: int, is_sure: bool
) -> Floats | None:
    """Class probabilities from the predicted class's, with the rest shared among the others.

    Of two classes, a column that is low wherever one is predicted is the other's probability.
    No likeliest class has less than an even chance. So a lower confidence counts as a guess, and
    a column with many is something else, such as a toxicity score, unless it `is_sure` to be one.
    """
    own = _within(cells, _shares(cells, strict=True), 1).where(predicted >= 0)
    means = own.groupby(predicted).mean().dropna()
    # A file of two stances is read with three labels, unless it names them.
    is_binary = classes == 2 or (len(means) == 2 and own.count() >= 20 and not is_sure)
    if is_binary and means.min() < 0.5:
        is_low = predicted == means.idxmin()
        if not own[is_low].max() > own[~is_low].min():
            own = own.mask(is_low, 1 - own)
    if not is_sure and (own.dropna() < 1 / classes - 0.05).mean() > 0.1:
        return None
    column = own.clip(lower=1 / classes).to_numpy()[:, None]
    return np.where(predicted[:, None] == range(classes), column, (1 - column) / (classes - 1))
