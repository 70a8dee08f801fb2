"""From predictions and their evidence to a ranked table. `reopening.read` reads one back."""

import functools
import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bcare import error_model, metrics, priorities, scores
from bcare.errors import UserError
from bcare.files import columns, per_class, typed
from bcare.files.columns import RESULTS, beside
from bcare.files.labels import LabelSet, spelling
from bcare.files.prediction_file import NO_LABEL, Predictions, spaced
from bcare.scores import Floats

# (evidence, predicted, probabilities or None) -> priority
Ranker = Callable[[Floats, np.ndarray, Floats | None], Floats]


@dataclass(frozen=True)
class Ranking:
    """The table to write, riskiest first, the sentences that go with it, and its new columns."""

    table: pd.DataFrame
    notes: tuple[str, ...]
    added: tuple[str, ...] = ()


def budget_size(rows: int, budget: float | str) -> int:
    """The rows that a budget pays for. 0.2, "20%" and 1.0 are shares; 1 and 500 are counts."""
    wanted = typed.amount(budget)
    return min(rows, wanted) if isinstance(wanted, int) else metrics.review_size(rows, wanted)


def ranker(
    name: str, given: Predictions, coming: tuple[Collection[str], str] | None = None
) -> Ranker:
    """The ranker with this name, or the error model in this JSON file, if it suits the file.

    `coming` gives the verifiers and the scale of evidence that the file does not have yet.
    """
    score: Ranker = functools.partial(priorities.priority, ranker=name)
    if model := _learnt(name):
        if coming:
            model.check(*coming)
        elif given.evidence is not None:
            model.check(given.verifiers, error_model.scale_of(given.evidence))
        score = functools.partial(model, labels=given.labels.names)
    sample = None if given.probabilities is None else given.probabilities[:1]
    for probabilities in [sample, None] if given.others.shape[1] else [sample]:
        score(np.zeros((1, len(given.labels.names))), np.zeros(1, int), probabilities)
    return score


def _learnt(name: str) -> error_model.ErrorModel | None:
    if not name.lower().endswith(".json"):
        return None
    return error_model.load(Path(name).expanduser().read_text(encoding="utf-8", errors="replace"))


def lots(given: Predictions, seed: int) -> list[np.ndarray]:
    """Sort keys that break ties whatever the order of the file, least significant first.

    The main one is a seeded hash of id, target and text. Twins differ by their other cells.
    """
    key = hashlib.sha256(str(seed).encode()).hexdigest()[:16]

    def hashed(frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(pd.util.hash_pandas_object(frame, False, hash_key=key, categorize=False))

    identity = given.tidy["id"] + "\n" + given.tidy["target"] + "\n" + spaced(given.tidy["text"])
    main = np.concatenate(
        [hashed(identity.iloc[i : i + 10**5]) for i in range(0, len(identity), 10**5)]
    )
    spare, is_twin = np.zeros_like(main), pd.Series(main).duplicated(keep=False).to_numpy()
    spare[is_twin] = hashed(given.table[is_twin])
    return [spare, main]


def rank(
    given: Predictions,
    budget: float | str = 0.2,
    by: str = priorities.DEFAULT,
    seed: int = 0,
    flags: Sequence[str] = (),
) -> Ranking:
    """Every input column, then the evidence and `RESULTS`, riskiest first.

    A further prediction column `b` adds `risk_b` and so on. A row with no evidence gets an infinite
    risk. If any row has a reason in `flags`, or lacks evidence, a last column `flag` says so.
    """
    if given.evidence is None:
        raise UserError("These predictions have no evidence yet: get it from verifying.verify.")
    score, size = ranker(by, given), budget_size(len(given.table), budget)
    ties = lots(given, seed)
    added = {
        f"evidence_{name.lower()}": _plain(values)
        for name, values in zip(given.labels.names, given.evidence.T, strict=True)
    }
    if any(given.verifiers):
        added[columns.RATED_BY] = given.verifiers
    notes = _basis(given, by)
    if (model := _learnt(by)) and bool(model.verifiers) != any(given.verifiers):
        notes.append("Nothing shows that the error model learnt from this file's verifier.")
    for suffix, predicted in {"": given.tidy["prediction"], **given.others.add_prefix("_")}.items():
        probabilities = None if suffix else given.probabilities
        results = _results(
            given.evidence, predicted, probabilities, given.labels, score, ties, size
        )
        added |= {name + suffix: values for name, values in results.items()}
        opening = f"By the column {suffix[1:]!r}, " if suffix else ""
        notes.append(opening + _edge(results["priority"], results["review"]))
    is_unrated = np.isnan(given.evidence).any(axis=1)
    is_blank = (given.tidy["prediction"] == "") | (given.others == "").any(axis=1)
    if is_unrated.any() or is_blank.any() or any(flags):
        reasons = pd.Series(flags if len(flags) else "", index=given.table.index, dtype=str)
        reasons = reasons.mask(is_unrated & (reasons == ""), "no evidence")
        added["flag"] = reasons.mask(
            is_blank, (NO_LABEL + "; " + reasons).str.rstrip("; ")
        ).to_numpy()
    if is_blank.any():
        notes.append(f"In {is_blank.sum():,} of the rows {NO_LABEL}: they are ranked as riskiest.")
    if is_unrated.any():
        notes.append(
            f"Evidence is missing for {is_unrated.sum():,} of the rows, first for row "
            f"{given.table.index[is_unrated][0]}: they are flagged, and ranked as riskiest."
        )
    table = _inputs(given, added)
    if roles := _to_remember(given, [*table, *added]):
        table = table.assign(**{columns.READ_AS: roles})
    table = table.assign(**added).take(np.argsort(added["rank"]))
    return Ranking(table, (*given.notes, *notes), tuple(added))


def _to_remember(given: Predictions, headers: list[str]) -> str:
    """The roles whose columns a later command would not find by itself, or would mistake."""
    lost = []
    for role in columns.NAMES:
        others = {other: given.headers.get(other, "") for other in columns.NAMES if other != role}
        try:
            found = columns.roles(headers, others).get(role, "")
        except UserError:  # two columns could have the role
            found = None
        if found != (header := given.headers.get(role, "")):
            lost.append(
                f"{role}={header if header in headers or not header else 'input_' + header}"
            )
    return " | ".join(lost)


def _plain(values: Floats) -> Floats | np.ndarray:
    """Whole numbers as integers, so that they are written without a decimal point."""
    is_whole = np.isfinite(values).all() and (values % 1 == 0).all()
    return values.astype(int) if is_whole else values + 0.0  # no negative zero


def _results(
    evidence: Floats,
    names: pd.Series,
    probabilities: Floats | None,
    labels: LabelSet,
    score: Ranker,
    ties: list[np.ndarray],
    size: int,
) -> dict[str, np.ndarray]:
    predicted = labels.indices(names)
    is_unrated = np.isnan(evidence).any(axis=1)
    is_blank, predicted = predicted < 0, predicted.clip(min=0)
    risk, priority = (
        np.where(is_unrated | is_blank, np.inf, scores.rounded(values))
        for values in (scores.risk(evidence, predicted), score(evidence, predicted, probabilities))
    )
    ranks = np.empty(len(risk), int)
    ranks[np.lexsort([*ties, -priority])] = np.arange(1, len(risk) + 1)
    best = np.where(is_unrated, -1, np.where(risk > 0, evidence.argmax(axis=1), predicted))
    suggested = pd.array([*labels.names, ""], dtype=str).take(best)
    return dict(
        zip(RESULTS, (_plain(risk), _plain(priority), ranks, ranks <= size, suggested), strict=True)
    )


def _edge(priority: np.ndarray, review: np.ndarray) -> str:
    """How many rows are to be reviewed, and how many tie at the edge of the budget."""
    tied = priority == priority[review].min()
    opening = f"{review.sum():,} of {len(review):,} rows are marked for review."
    if review[tied].all():
        return f"{opening} No rows tie across the edge of the budget."
    return (
        f"{opening} {tied.sum():,} rows tie at the edge of the budget, and a seeded draw chose "
        f"{review[tied].sum():,} of them."
    )


def _basis(given: Predictions, by: str) -> list[str]:
    """What the user should know about the probabilities that the ranker had."""
    if given.probabilities is None:
        return ["With no p_<label> columns, the order is by risk alone."] * (
            by == priorities.DEFAULT
        )
    likeliest = np.take(given.labels.names, given.probabilities.argmax(axis=1))
    share = np.mean(likeliest != given.tidy["prediction"].to_numpy())
    return [
        f"In {share:.0%} of the rows, {given.headers['prediction']!r} is not the likeliest label: "
        "if the probabilities are another classifier's, use --ranker bcare."
    ] * bool(share > 0.1 and by != "bcare")


def _inputs(given: Predictions, added: Collection[str]) -> pd.DataFrame:
    """The file's own columns, with labels spelt as in the label set and with decimal points.

    Evidence and an earlier ranking make way for the new. Any other namesake is renamed.
    """
    table, labels = given.table.assign(**given.others), given.labels
    for role in ("target", "prediction", "gold"):
        if header := given.headers.get(role):
            table[header] = given.tidy[role].where(given.tidy[role] != "", table[header])
    for header, label in per_class.headers(table, "p").items():
        if name := labels.find(label):
            table[header] = table[header].str.replace(",", ".")
            if spelling(label) in labels.codes:  # the codes are gone from the rows too
                table = table.rename(columns={header: f"p_{name.lower()}"})
    evidence, rated = per_class.headers(table, "evidence"), per_class.classes(table, "evidence")
    old = [header for header, label in evidence.items() if labels.find(label)]
    table = table.drop(columns=columns.READ_AS, errors="ignore")
    old += [columns.matching(table, [columns.RATED_BY], "verifier")] * bool(old)
    if {*RESULTS} <= {*table}:
        suffixes = ["", *(f"_{header}" for header in table if f"risk_{header}" in table)]
        old += [name + suffix for name in RESULTS for suffix in suffixes]
        old += ["flag"] * (table.columns[-1] == "flag")
    # Evidence for a label outside the set would bring that label back when the file is read.
    spare = [header for header, label in evidence.items() if label in rated]
    return beside(table.drop(columns=old, errors="ignore"), [*added, *spare])
