"""From predictions and their evidence to a ranked table. `reopening.read` reads one back."""

import hashlib
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcare import metrics, scores
from bcare.error_model import ErrorModel
from bcare.errors import UserError
from bcare.files import prediction_file, tables, typed
from bcare.files.labels import classes
from bcare.files.prediction_file import NO_LABEL, READ_AS, RESULTS, Predictions, spaced
from bcare.scores import Floats

RANKERS = ("combined", "bcare", "entropy")
Ranker = str | ErrorModel
# A file of up to this many rows is rated whole.
SMALL = 2000
# The chapter 12_verifier_strength compares it with other shares on dev rows.
INSIDE = 0.5
_FLAGS = f"$|no evidence|text cut|second verifier|copy of rank|{NO_LABEL}"


def budget_size(rows: int, budget: float | str) -> int:
    """The rows that a budget pays for. 0.2, "20%" and 1.0 are shares; 1 and 500 are counts."""
    wanted = typed.amount(budget)
    return min(rows, wanted) if isinstance(wanted, int) else metrics.review_size(rows, wanted)


def shortlist_size(rows: int, budget: int) -> int:
    """How many rows are rated for a queue of `budget` rows: ten times as many, within bounds."""
    if rows <= SMALL:
        return rows
    return min(rows, max(budget, min(10 * budget, max(SMALL, round(0.3 * rows)))))


def at_edge(ranks: ArrayLike, budget: int, count: int, inside: float = INSIDE) -> NDArray[np.bool_]:
    """Which `count` rows a second verifier rates, from their `ranks`, where 1 is the riskiest.

    They are the rows around the edge of a queue of `budget` rows, with the share `inside` taken
    from within it. A row far from that edge would stay on its side of it.
    """
    places = np.asarray(ranks)
    above = max(0, min(budget - round(inside * count), places.max() - count))
    return np.asarray((places > above) & (places <= above + count))


def risk(given: Predictions) -> Floats:
    """B-CARE's risk. It is NaN for an unrated row, and infinite if the prediction is no label."""
    values = scores.risk(given.ratings, given.predicted.clip(min=0))
    return np.where(given.predicted < 0, np.inf, scores.rounded(values))


def priority(given: Predictions, ranker: Ranker = "combined") -> Floats:
    """Each row's score under a ranker, `filled` where it has none, as for want of evidence."""
    model = given.model()
    wrong = model.wrong()
    if isinstance(ranker, ErrorModel):
        score = ranker.wrong(model)
    elif ranker == "entropy":
        if given.probabilities is None:
            raise UserError("--ranker entropy needs probabilities or a confidence: give them.")
        score = scores.entropy(given.probabilities)
    else:
        score = risk(given) if ranker == "bcare" else wrong
    return np.where(given.predicted < 0, np.inf, scores.rounded(filled(score, wrong)))


def filled(score: Floats, wrong: Floats) -> Floats:
    """A score with no gap: a row that lacks it goes among the rows that are as likely `wrong`."""
    known = np.isfinite(score)
    alike = np.interp(wrong, np.sort(wrong[known]), np.sort(score[known])) if known.any() else wrong
    return np.where(np.isnan(score), alike, score)


def ranker_of(ranked: Predictions) -> str:
    """Which of the `RANKERS` gives the priorities of a reopened file, or "" if none does."""
    for name in RANKERS if ranked.probabilities is not None else RANKERS[:-1]:
        if np.allclose(ranked.tidy["priority"], priority(ranked, name), atol=1e-3):
            return name
    return ""


def order(given: Predictions, score: ArrayLike, seed: int) -> NDArray[np.intp]:
    """The rows' positions, highest score first.

    So that the file's own order never matters, ties go by a seeded hash of id, target and text,
    and then of the other cells.
    """
    key = hashlib.sha256(str(seed).encode()).hexdigest()[:16]
    hashed = partial(pd.util.hash_pandas_object, index=False, hash_key=key, categorize=False)
    identity = given.tidy["id"] + "\n" + given.tidy["target"] + "\n" + spaced(given.tidy["text"])
    main = hashed(identity)
    spare = hashed(given.table[main.duplicated(keep=False)]).reindex(main.index, fill_value=0)
    return np.lexsort([spare, main, -np.asarray(score)])


def results(given: Predictions, size: int, ranker: Ranker, seed: int) -> pd.DataFrame:
    """Each row's `RESULTS`, and its `place` in a queue of which `size` are reviewed.

    Near copies share the place of the riskiest of them, whose rank is their `first`.
    """
    risks, score = risk(given), priority(given, ranker)
    rank = pd.Series(np.argsort(order(given, score, seed)) + 1)
    first = rank.groupby(pd.factorize(given.copies())[0]).transform("min")
    place = first.rank(method="dense")
    best = np.where(risks > 0, given.ratings.argmax(axis=1), given.predicted)
    return pd.DataFrame(
        {
            "risk": _plain(risks),
            "priority": _plain(score),
            "rank": rank,
            "review": (rank == first) & (place <= size),
            "suggested": np.where(given.is_rated, np.take(given.labels.names, best), ""),
            "first": first,
            "place": place,
        }
    )


def columns(given: Predictions, found: dict[str, pd.DataFrame], flags: np.ndarray) -> pd.DataFrame:
    """What ranking adds, row for row: the evidence, each classifier's `results`, and any `flag`.

    `flags` are the verifiers' own.
    """
    added = pd.DataFrame(given.ratings, columns=given.labels.names).apply(_plain)
    added = added.rename(columns=str.lower).add_prefix("evidence_")
    if any(given.verifiers):
        added[prediction_file.RATED_BY] = given.verifiers
    added = added.join([each[list(RESULTS)].add_suffix(suffix) for suffix, each in found.items()])
    if given.evidence is not None:
        flags = np.where(given.is_rated | (flags != ""), flags, "no evidence")
    first, is_blank = found[""]["first"], (given.predicted < 0) | (given.others == "").any(axis=1)
    copies = np.where(first == added["rank"], "", "copy of rank " + first.astype(str))
    reasons = zip(np.where(is_blank, NO_LABEL, ""), flags, copies, strict=True)
    if any(flag := ["; ".join(filter(None, each)) for each in reasons]):
        added["flag"] = flag
    return added


def each_classifier(given: Predictions) -> dict[str, Predictions]:
    """The rows under each column of predictions, by the suffix that its results get."""
    return {"": given} | {
        f"_{name}": replace(given, tidy=given.tidy.assign(prediction=names), probabilities=None)
        for name, names in given.others.items()
    }


def _plain(values: Floats) -> Floats | np.ndarray:
    """Whole numbers as integers, so that they are written without a decimal point."""
    is_whole = np.isfinite(values).all() and (values % 1 == 0).all()
    return values.astype(int) if is_whole else values + 0.0  # no negative zero


def table(given: Predictions, added: pd.DataFrame) -> pd.DataFrame:
    """The source's own columns and then the `added` ones, riskiest first.

    Evidence and an earlier ranking make way for the new. Any other namesake is renamed.
    """
    cells, rows = given.table, _respelt(given) if given.frame is None else given.frame
    new = {name: values.array for name, values in added.items()}
    old = list(given.labels.headers(cells, "evidence"))
    for name in {*old} & {*new} & {*rows}:
        if np.array_equal(rows[name], new[name]):  # it keeps its type
            new[name] = rows[name].array
    if old:
        old.append(prediction_file.RATED_BY)
    for suffix in ["", *(f"_{header}" for header in cells)]:
        if prediction_file.is_ranked(cells, suffix):
            old += [name + suffix for name in RESULTS]
    if "risk" in old and "flag" in cells and cells["flag"].str.match(_FLAGS).all():
        old.append("flag")
    # Evidence for a label outside the set would bring that label back when the file is read.
    hidden = [*added, *classes(cells, "evidence")]
    rows = tables.beside(rows.drop(columns=old, errors="ignore"), hidden)
    if given.frame is None and given.chosen:
        headers = {role: given.headers.get(role, "") for role in given.chosen}.items()
        rows[READ_AS] = " | ".join(
            f"{role}={x if x in ['', *rows] else 'input_' + x}" for role, x in headers
        )
    return rows.assign(**new).take(np.argsort(added["rank"]))


def _respelt(given: Predictions) -> pd.DataFrame:
    """A file's cells, with labels spelt as in the label set, and with decimal points."""
    rows = given.table.assign(**given.others)
    for role in {"target", "prediction", "gold"} & {*given.headers}:
        header = given.headers[role]
        rows[header] = given.tidy[role].where(given.tidy[role] != "", rows[header])
    for kind in ("p", "logit"):
        for header, name in given.labels.headers(rows, kind).items():
            rows[header] = rows[header].str.replace(",", ".")
            if given.labels.codes:  # which are gone from the rows too
                rows = rows.rename(columns={header: f"{kind}_{name.lower()}"})
    return rows.drop(columns=READ_AS, errors="ignore")
