"""From predictions and their evidence to a ranked table. `reopening.read` reads one back."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcare import metrics, scores
from bcare.error_model import ErrorModel
from bcare.errors import UserError
from bcare.files import columns, typed
from bcare.files.columns import RESULTS
from bcare.files.labels import spelling
from bcare.files.prediction_file import NO_LABEL, Predictions, spaced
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


def shortlist(doubt: ArrayLike, budget: int) -> NDArray[np.bool_]:
    """Which rows are rated: the `shortlist_size` most doubtful, and all that tie with the last."""
    values = np.asarray(doubt, dtype=float)
    return np.asarray(values >= np.sort(values)[-shortlist_size(len(values), budget)])


def at_edge(ranks: ArrayLike, budget: int, count: int, inside: float = INSIDE) -> NDArray[np.bool_]:
    """Which `count` rows a second verifier rates, from their `ranks`, where 1 is the riskiest.

    They are the rows around the edge of a queue of `budget` rows, with the share `inside` taken
    from within it. A row far from that edge would stay on its side of it.
    """
    places = np.asarray(ranks)
    above = np.clip(budget - round(inside * count), 0, max(0, len(places) - count))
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
            raise UserError(
                "The ranker 'entropy' needs the classifier's probabilities or its confidence: "
                "give them, or leave out --ranker."
            )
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

    def hashed(frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(pd.util.hash_pandas_object(frame, False, hash_key=key, categorize=False))

    identity = given.tidy["id"] + "\n" + given.tidy["target"] + "\n" + spaced(given.tidy["text"])
    blocks = range(0, len(identity), 10**5)  # hashing copies the texts
    main = np.concatenate([hashed(identity.iloc[i : i + 10**5]) for i in blocks])
    spare, is_twin = np.zeros_like(main), pd.Series(main).duplicated(keep=False).to_numpy()
    spare[is_twin] = hashed(given.table[is_twin])
    return np.lexsort([spare, main, -np.asarray(score)])


def places(given: Predictions, positions: NDArray[np.intp]) -> tuple[np.ndarray, np.ndarray]:
    """The queue that an `order` makes, in which near copies share a place.

    Gives the position of the first row in each place, and each row's place, from 0.
    """
    place, _ = pd.factorize(given.copies().take(positions))
    return positions[np.unique(place, return_index=True)[1]], place[np.argsort(positions)]


def results(
    given: Predictions, size: int, ranker: Ranker, seed: int, flags: np.ndarray
) -> pd.DataFrame:
    """The columns that ranking adds, row for row: the evidence, `RESULTS`, and any `flag`.

    A further prediction column `b` adds `risk_b` and so on. `flags` are the verifiers' own.
    """
    rated = zip(given.labels.names, given.ratings.T, strict=True)
    added = {f"evidence_{name.lower()}": _plain(values) for name, values in rated}
    if any(given.verifiers):
        added[columns.RATED_BY] = given.verifiers
    for suffix, one in each_classifier(given).items():
        risks, score = risk(one), priority(one, ranker)
        positions = order(one, score, seed)
        firsts, place = places(one, positions)
        rank, is_first = np.argsort(positions) + 1, firsts[place] == np.arange(len(place))
        best = np.where(risks > 0, one.ratings.argmax(axis=1), one.predicted)
        suggested = np.where(one.is_rated, np.take(one.labels.names, best), "")
        found = (_plain(risks), _plain(score), rank, is_first & (place < size), suggested)
        added |= {name + suffix: x for name, x in zip(RESULTS, found, strict=True)}
        if not suffix:
            copies = np.where(is_first, "", np.char.mod("copy of rank %d", rank[firsts[place]]))
    if given.evidence is not None:
        flags = np.where(given.is_rated | (flags != ""), flags, "no evidence")
    is_blank = (given.tidy["prediction"] == "") | (given.others == "").any(axis=1)
    reasons = zip(np.where(is_blank, NO_LABEL, ""), flags, copies, strict=True)
    if any(flag := ["; ".join(filter(None, each)) for each in reasons]):
        added["flag"] = np.array(flag, dtype=object)
    return pd.DataFrame(added)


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
    headers, evidence = list(given.table), columns.per_class(given.table, "evidence")
    own = [header for header, label in evidence.items() if given.labels.find(label)]
    old = [*own, columns.matching(headers, [columns.RATED_BY], "verifier")] if own else []
    if {*RESULTS} <= {*headers}:
        suffixes = ["", *(f"_{header}" for header in headers if f"risk_{header}" in headers)]
        old += [name + suffix for name in RESULTS for suffix in suffixes]
        if "flag" in headers and given.table["flag"].str.match(_FLAGS).all():
            old.append("flag")
    # Evidence for a label outside the set would bring that label back when the file is read.
    rated = columns.classes(given.table, "evidence")
    spare = [header for header, label in evidence.items() if label in rated]
    rows = _respelt(given) if given.frame is None else given.frame
    new = {name: values.to_numpy() for name, values in added.items()}
    for name in {*own} & {*new} & {*rows} if given.frame is not None else ():
        if np.array_equal(rows[name].to_numpy(), new[name]):  # it keeps its type
            new[name] = rows[name].array
    gone = [header for header in rows if str(header).strip() in {*old} - {""}]
    rows = columns.beside(rows.drop(columns=gone), [*added, *spare])
    if given.frame is None and (roles := _to_remember(given, rows)):
        rows = rows.assign(**{columns.READ_AS: roles})
    return rows.assign(**new).take(np.argsort(added["rank"]))


def _respelt(given: Predictions) -> pd.DataFrame:
    """A file's cells, with labels spelt as in the label set, and with decimal points."""
    rows, labels = given.table.assign(**given.others), given.labels
    for role in ("target", "prediction", "gold"):
        if header := given.headers.get(role):
            rows[header] = given.tidy[role].where(given.tidy[role] != "", rows[header])
    for kind in ("p", "logit"):
        for header, label in columns.per_class(rows, kind).items():
            if name := labels.find(label):
                rows[header] = rows[header].str.replace(",", ".")
                if spelling(label) in labels.codes:  # the codes are gone from the rows too
                    rows = rows.rename(columns={header: f"{kind}_{name.lower()}"})
    return rows.drop(columns=columns.READ_AS, errors="ignore")


def _to_remember(given: Predictions, rows: pd.DataFrame) -> str:
    """The roles whose columns a later command would not find by itself, or would mistake."""
    lost = []
    for role in columns.NAMES:
        others = {other: given.headers.get(other, "") for other in columns.NAMES if other != role}
        try:
            found = columns.roles(rows, others).get(role, "")
        except UserError:  # two columns could have the role
            found = None
        if found != (header := given.headers.get(role, "")):
            lost.append(f"{role}={header if header in ['', *rows] else 'input_' + header}")
    return " | ".join(lost)
