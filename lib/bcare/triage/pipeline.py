"""`bcare.rank`: read and check a table, have verifiers rate the rows that matter, and rank it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bcare import error_model, scores
from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables, typed
from bcare.files.prediction_file import NO_LABEL, Layout, Predictions, spaced
from bcare.files.typed import tell
from bcare.inference import adapters, models
from bcare.inference.verifier import Verifier
from bcare.triage import ordering
from bcare.triage.ordering import Ranker

# What tells rows apart if the classifier's confidence does not, at a third of the cost.
SCREEN, SCREEN_COST = "compact", 1 / 3
# A verifier's name, and what marks the rows that it is to rate.
Step = tuple[str, Callable[[Predictions], np.ndarray]]


def rank(
    data: Any,
    *,
    budget: float | str = 0.2,
    ranker: str | Path = "combined",
    evidence: Any = None,
    verifier: str = "",
    rate_all: bool = False,
    second_verifier: str = "",
    second_budget: float | str = "",
    base_url: str = "",
    scale: str = "",
    prompt_style: str = "small",
    max_calls: int | str | None = "auto",
    seed: int = 0,
    out: str | Path | None = None,
    dry_run: bool = False,
    **reading: Any,
) -> pd.DataFrame:
    """A table's rows, riskiest first, with their evidence, `priority`, `rank` and `review` added.

    `data` is a data frame, a file, or a Hugging Face `Dataset`, whose `ClassLabel` names give the
    labels. It is left as it is, and a frame's index and types are kept. The keywords are the
    options of `bcare rank`, such as `target`, `budget` and `verifier`. `labels`, `column` and
    `describe` may be dictionaries, and `evidence` a second table. A dry run returns no rows.

    >>> import pandas as pd
    >>> frame = pd.DataFrame(
    ...     {"prediction": ["FAVOR", "FAVOR"], "evidence_favor": [3, 0], "evidence_against": [0, 2]}
    ... )
    >>> bcare.rank(frame, budget=1)[["risk", "review", "suggested"]]
       risk  review suggested
    1     2    True   AGAINST
    0    -3   False     FAVOR
    """
    source, reading = prediction_file.opened(data, reading, rank)
    if base_url and (not verifier or "://" not in base_url):
        raise UserError("--base-url needs http:// or https://, and a model's name in --verifier.")
    if second_budget != "" and not second_verifier:
        raise UserError("--second-budget needs --second-verifier, such as NAME@URL.")
    verifier, by = f"{verifier}@{base_url}" if base_url else verifier, _ranker(str(ranker))
    wants_evidence = bool(by != "entropy" or verifier or rate_all or second_verifier)
    needs = ["verifiable"] if wants_evidence else []
    given = prediction_file.read(source, Layout.parse(**reading), needs, evidence)
    if out:  # before any call is paid for
        tables.check_size(given.table, tables.check_destination(out, given.sources).suffix)
    size = ordering.budget_size(len(given.table), budget)
    for each in ordering.each_classifier(given).values():
        ordering.priority(each.take(np.arange(1)), by)  # refuses a ranker that cannot serve
    notes = [*given.notes, *(_check_probabilities(given) if by != "bcare" else [])]

    steps: list[Step] = []
    # A file that the default verifier rated in part may need more, as for a larger budget.
    is_open = given.evidence is None or adapters.DEFAULT in given.verifiers
    if verifier or rate_all or (is_open and by != "entropy"):
        steps += _first_steps(given, verifier, rate_all, size, by, seed)
    if second_verifier:
        count = ordering.budget_size(len(given.table), second_budget or "10%")
        steps.append((second_verifier, partial(_at_edge, size, count, by, seed)))
    turns = {Verifier(x, given.labels, scale, prompt_style, max_calls): marks for x, marks in steps}
    if isinstance(by, error_model.ErrorModel):
        notes += _check_saved(by, given, list(turns))
    tell(notes)
    tell(_forecast(given, rater, marks(given)) for rater, marks in turns.items())
    if dry_run:
        tell([f"The {len(given.table):,} rows are valid."])
        return given.table[:0]

    flags = np.full(len(given.table), "", object)
    for rater, marks in turns.items():
        given, flags = _rate(given, rater, marks(given), flags)
    added = ordering.results(given, size, by, seed, flags)
    ranked = ordering.table(given, added)
    if out:  # a file must say for itself what a frame keeps in its index and its `attrs`
        is_file = given.frame is None
        tables.write(ranked if is_file else ordering.table(replace(given, frame=None), added), out)
    if given.frame is not None:
        ranked.attrs = given.frame.attrs | {"bcare": reading}
    tell([*_agreement(given), *_summary(given, added, flags)])
    return ranked


def _ranker(name: str) -> Ranker:
    if name.lower().endswith(".json"):
        if not (path := Path(name).expanduser()).is_file():
            raise UserError(f"There is no file {path}: `bcare learn` makes one.")
        return error_model.load(path.read_text("utf-8", errors="replace"))
    typed.check_names([name], ordering.RANKERS, "ranker")
    return name


def _first_steps(
    given: Predictions, named: str, rate_all: bool, size: int, by: Ranker, seed: int
) -> list[Step]:
    """The default verifier rates as few rows as the ranker allows. A named one rates them all.

    If the confidence leaves many rows tied at the end of the shortlist, `SCREEN` goes first.
    """
    saved = by if isinstance(by, error_model.ErrorModel) else None
    is_screens = saved and {name.partition(",")[0] for name in saved.verifiers} == {SCREEN}
    model = named or (SCREEN if is_screens else adapters.DEFAULT)
    needs_all = by == "bcare" or given.others.shape[1] or (saved and saved.format == 1)
    if named or rate_all or needs_all:
        return [(model, lambda rows: ~rows.is_rated)]
    copies, _ = pd.factorize(given.copies())
    doubt = pd.Series(_doubt(given)).groupby(copies).max()
    listed = doubt[ordering.shortlist(doubt, size)]
    is_due = np.isin(copies, listed.index) & ~given.is_rated
    if given.evidence is not None and not any(spaced(given.tidy["text"][is_due])):
        return []
    count = min(ordering.shortlist_size(len(doubt), size), max(ordering.SMALL, len(doubt) // 10))
    is_tied = (listed == listed.min()).mean() > 1 / 3
    if is_tied and not saved and SCREEN_COST * len(listed) + count < len(listed):
        return [(SCREEN, lambda _: is_due), (model, partial(_at_edge, size, count, by, seed))]
    return [(model, lambda _: is_due)]


def _doubt(given: Predictions) -> np.ndarray:
    """One minus the classifier's probability of its prediction, or 1 if it gives none."""
    if given.probabilities is None:
        return np.ones(len(given.table))
    own = scores.support(given.probabilities, given.predicted.clip(min=0))
    return scores.rounded(1 - np.nan_to_num(own) * (given.predicted >= 0))


def _at_edge(size: int, count: int, by: Ranker, seed: int, given: Predictions) -> np.ndarray:
    positions = ordering.order(given, ordering.priority(given, by), seed)
    firsts, place = ordering.places(given, positions)
    return ordering.at_edge(np.arange(1, len(firsts) + 1), size, count)[place]


def _asked(given: Predictions, is_sent: np.ndarray) -> tuple[pd.Series, pd.Series]:
    """The target and text that stand for each of these rows: the shortest of its near copies."""
    rows = given.tidy.assign(key=given.copies(), length=given.tidy["text"].str.len())
    shortest = rows.sort_values(["length", "text"]).groupby("key")["text"].transform("first")
    return rows["target"][is_sent], shortest.reindex(rows.index)[is_sent]


def _forecast(given: Predictions, rater: Verifier, is_sent: np.ndarray) -> str:
    targets, texts = _asked(given, is_sent)
    needed = rater.calls_needed(targets, texts) if len(texts) else 0
    sentence = (
        f"{rater.rated_by} is to rate {len(texts):,} of the {len(is_sent):,} rows, which need "
        f"{needed:,} model calls"
    )
    if not needed or not (seconds := models.seconds(rater.model, list(texts))):
        return f"{sentence}."
    minutes = seconds * needed / len(texts) / 60
    return f"{sentence} and about {max(1, round(minutes)):,} min."


def _rate(
    given: Predictions, rater: Verifier, is_sent: np.ndarray, flags: np.ndarray
) -> tuple[Predictions, np.ndarray]:
    """The rows and their flags after a verifier's turn. A row that it fails keeps what it had."""
    if not is_sent.any():
        return given, flags
    values, said = rater.rate(*_asked(given, is_sent))
    evidence, names, flags = given.ratings.copy(), given.verifiers.copy(), flags.copy()
    sent, failed = np.flatnonzero(is_sent), np.isnan(values).any(axis=1)
    evidence[sent[~failed]], names[sent[~failed]] = values[~failed], rater.rated_by
    flags[sent] = said
    kept = sent[failed & given.is_rated[sent]]
    flags[kept] = "second verifier: " + flags[kept]
    return replace(given, evidence=evidence, verifiers=names), flags


def _check_probabilities(given: Predictions) -> list[str]:
    """Refuse probabilities under the wrong names, and point out those of another classifier."""
    if given.probabilities is None or "confidence" in given.headers:
        return []
    known = given.take(np.flatnonzero(given.predicted >= 0))
    assert known.probabilities is not None
    is_top = known.probabilities == known.probabilities.max(axis=1, keepdims=True)
    counts = np.eye(is_top.shape[1])[known.predicted].T @ is_top
    if (differing := len(is_top) - counts.trace()) <= 0.1 * len(is_top):
        return []
    opening = (
        f"In {differing / len(is_top):.0%} of the rows, {given.headers['prediction']!r} is not the "
        "likeliest label"
    )
    named, meant = linear_sum_assignment(counts, maximize=True)
    if differing >= 5 and counts[named, meant].sum() >= 0.95 * len(is_top):
        headers = np.array(columns.probability_headers(given.table, given.labels))
        swapped = " and ".join(map(repr, headers[named != meant].tolist()))
        raise UserError(f"{opening}, but it would be with {swapped} exchanged: swap their names.")
    return [f"{opening}: if the probabilities are another classifier's, use --ranker bcare."]


def _check_saved(
    saved: error_model.ErrorModel, given: Predictions, raters: list[Verifier]
) -> list[str]:
    names = {*given.verifiers, *(rater.rated_by for rater in raters)} - {""}
    coming = raters[0].scale if raters else ""
    saved.check(names, error_model.scale_of(given.evidence) or coming)
    if bool(saved.verifiers) == bool(names):
        return []
    return ["Nothing shows that the error model learnt from this file's verifier."]


def _agreement(given: Predictions) -> list[str]:
    """A warning if the predictions agree with their evidence only as shuffled ones would.

    A few rows cannot tell, nor can a short list of those on which the classifier only guessed.
    """
    known = given.take(np.flatnonzero(given.is_rated & (given.predicted >= 0)))
    if len(known.tidy) < max(50, len(given.tidy) / 4) or known.tidy["prediction"].nunique() < 2:
        return []
    is_top = known.ratings == known.ratings.max(axis=1, keepdims=True)
    agreement = scores.support(is_top, known.predicted).mean()
    chance = is_top.mean(axis=0)[known.predicted].mean()
    if agreement > chance + 2.5 * np.sqrt(chance * (1 - chance) / len(is_top)):
        return []
    return [
        f"Warning: the predictions and the evidence agree only by chance, on {agreement:.0%} of "
        f"the rated rows where shuffling gives {chance:.0%}. Check that each prediction is on its "
        "own text's row."
    ]


def _summary(given: Predictions, added: pd.DataFrame, flags: np.ndarray) -> list[str]:
    """What was marked for review, and which rows were not ranked like the others."""
    review, score = added["review"], added["priority"]
    is_copy = given.copies().take(np.argsort(added["rank"])).duplicated()
    tied = (score == score[review].min()) & ~is_copy.reindex(given.table.index).to_numpy()
    is_unrated = ~given.is_rated & (given.evidence is not None)
    counted = {
        "Tied at the edge of the budget, so a seeded draw chose": tied & (tied & ~review).any(),
        "Near copies, which share another row's place in the queue": is_copy,
        f"First, since {NO_LABEL}": given.predicted < 0,
        "Could not be rated, so flagged and ranked by what else is known": (
            is_unrated & (flags != "")
        ),
        "Not rated, so flagged and ranked by what else is known (see --rate-all)": (
            is_unrated & (flags == "")
        ),
    }
    return [
        f"{review.sum():,} of {len(review):,} rows are marked for review.",
        *(f"{words}: {rows.sum():,} of the rows." for words, rows in counted.items() if rows.any()),
    ]
