"""`bcare.rank`: read and check a table, have verifiers rate the rows that matter, and rank it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bcare import error_model, scores
from bcare.errors import UserError
from bcare.files import prediction_file, tables, typed
from bcare.files.prediction_file import NO_LABEL, Predictions, spaced
from bcare.files.typed import tell
from bcare.inference import adapters, models
from bcare.inference.verifier import Verifier
from bcare.triage import ordering
from bcare.triage.ordering import Ranker

# What tells rows apart if the classifier's confidence does not, at a third of the cost.
SCREEN, SCREEN_COST = "compact", 1 / 3
Marks = np.ndarray  # a truth value for each row
# A verifier's name, and what it rates: the marked rows, or that many around the queue's edge.
Step = tuple[str, Marks | int]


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
    prediction_file.check_options(reading, rank)
    if base_url and (not verifier or "://" not in base_url):
        raise UserError("--base-url needs http:// or https://, and a model's name in --verifier.")
    if second_budget != "" and not second_verifier:
        raise UserError("--second-budget needs --second-verifier, such as NAME@URL.")
    verifier, by = f"{verifier}@{base_url}" if base_url else verifier, _ranker(str(ranker))
    needs = ["prediction"]
    if by != "entropy" or verifier or rate_all or second_verifier:
        needs.append("verifiable")
    given = prediction_file.read(data, needs, evidence, **reading)
    if out:  # before any call is paid for
        tables.check_destination(out, [data, evidence], given.table)
    size = ordering.budget_size(len(given.table), budget)
    for each in ordering.each_classifier(given.take(np.arange(1))).values():
        ordering.priority(each, by)  # refuses a ranker that cannot serve
    if by != "bcare":
        given.notes.extend(_check_probabilities(given))

    steps = _first_steps(given, verifier, rate_all or bool(verifier), size, by)
    if second_verifier:
        count = ordering.budget_size(len(given.table), second_budget or "10%")
        steps.append((second_verifier, count))
    raters = [Verifier(name, given.labels, scale, prompt_style, max_calls) for name, _ in steps]
    if isinstance(by, error_model.ErrorModel):
        names = [*given.verifiers, *(rater.rated_by for rater in raters)]
        by.check(names, error_model.scale_of(given.evidence) or (raters[0].scale if raters else ""))

    def turns() -> Iterator[tuple[Verifier, Marks]]:
        """Each verifier and its rows. The queue's edge is that of the evidence so far."""
        for rater, (_, rows) in zip(raters, steps, strict=True):
            if isinstance(rows, int):
                places = ordering.results(given, size, by, seed)["place"]
                rows = ordering.at_edge(places, size, rows)
            yield rater, rows

    tell(given.notes)
    tell(_forecast(given, *turn) for turn in turns())
    if dry_run:
        tell([f"The {len(given.table):,} rows are valid."])
        return given.table[:0]

    flags = np.full(len(given.table), "", object)
    for rater, rows in turns():
        if rows.any():
            given = _rate(given, rater, rows, flags)
    classifiers = ordering.each_classifier(given).items()
    found = {suffix: ordering.results(each, size, by, seed) for suffix, each in classifiers}
    added = ordering.columns(given, found, flags)
    ranked = ordering.table(given, added)
    if out:  # a file must say for itself what a frame keeps in its index and its `attrs`
        is_file = given.frame is None
        tables.write(ranked if is_file else ordering.table(replace(given, frame=None), added), out)
    tell(_agreement(given) + _summary(given, found[""]))
    return ranked


def _ranker(name: str) -> Ranker:
    if name.lower().endswith(".json"):
        return error_model.load(Path(name).expanduser().read_text("utf-8", errors="replace"))
    typed.check_names([name], ordering.RANKERS, "ranker")
    return name


def _first_steps(given: Predictions, named: str, every: bool, size: int, by: Ranker) -> list[Step]:
    """The default verifier rates as few rows as it can, unless it is to rate `every` one.

    If the confidence leaves many rows tied at the end of the shortlist, `SCREEN` goes first.
    """
    # A file that the default verifier rated in part may need more, as for a larger budget.
    is_open = given.evidence is None or adapters.DEFAULT in given.verifiers
    if not (every or (is_open and by != "entropy")):
        return []
    saved = by if isinstance(by, error_model.ErrorModel) else None
    is_screens = saved and {name.partition(",")[0] for name in saved.verifiers} == {SCREEN}
    model = named or (SCREEN if is_screens else adapters.DEFAULT)
    needs_all = by == "bcare" or not given.others.empty or (saved and saved.format == 1)
    if every or needs_all:
        return [(model, ~given.is_rated)]
    copies, _ = pd.factorize(given.copies())
    # The classifier's probability that it is wrong, or 1 if it gives none.
    doubts = given.model().against(np.asarray(given.probabilities, dtype=float))
    doubt = pd.Series(scores.rounded(doubts)).fillna(1).groupby(copies).max()
    most = ordering.shortlist_size(len(doubt), size)
    listed = doubt.nlargest(most, keep="all")
    is_due = np.isin(copies, listed.index) & ~given.is_rated
    if given.evidence is not None and not any(spaced(given.tidy["text"][is_due])):
        return []  # so a ranked file that lacks nothing needs no model
    count = min(most, max(ordering.SMALL, len(doubt) // 10))
    is_tied = (listed == listed.min()).mean() > 1 / 3
    if is_tied and not saved and SCREEN_COST * len(listed) + count < len(listed):
        return [(SCREEN, is_due), (model, count)]
    return [(model, is_due)]


def _against_top(given: Predictions, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the rows that have both: which label is predicted, and which have the highest value."""
    is_known = (given.predicted >= 0) & ~np.isnan(values).any(axis=1)
    is_top = values == values.max(axis=1, keepdims=True)
    return np.eye(len(given.labels.names))[given.predicted[is_known]], is_top[is_known]


def _asked(given: Predictions, is_sent: Marks) -> tuple[pd.Series, pd.Series]:
    """The target and text that stand for each of these rows: the shortest of its near copies."""
    texts = given.tidy["text"].sort_values().sort_values(key=lambda x: x.str.len(), kind="stable")
    targets = given.tidy["target"][is_sent]
    return targets, texts.groupby(given.copies()).transform("first").loc[targets.index]


def _forecast(given: Predictions, rater: Verifier, is_sent: Marks) -> str:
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


def _rate(given: Predictions, rater: Verifier, is_sent: Marks, flags: np.ndarray) -> Predictions:
    """The rows after a verifier's turn, which sets their `flags`. One that fails keeps its own."""
    values = np.full_like(given.ratings, np.nan)
    values[is_sent], flags[is_sent] = rater.rate(*_asked(given, is_sent))
    is_new = replace(given, evidence=values).is_rated
    is_kept = is_sent & given.is_rated & ~is_new
    flags[is_kept] = "second verifier: " + flags[is_kept]
    evidence = np.where(is_new[:, None], values, given.ratings)
    names = np.where(is_new, rater.rated_by, given.verifiers)
    return replace(given, evidence=evidence, verifiers=names)


def _check_probabilities(given: Predictions) -> list[str]:
    """Refuse probabilities under the wrong names, and point out those of another classifier."""
    if given.probabilities is None or "confidence" in given.headers:
        return []
    is_predicted, is_top = _against_top(given, given.probabilities)
    counts = is_predicted.T @ is_top
    if (differing := len(is_top) - counts.trace()) <= 0.1 * len(is_top):
        return []
    opening = (
        f"In {differing / len(is_top):.0%} of the rows, {given.headers['prediction']!r} is not the "
        "likeliest label"
    )
    named, meant = linear_sum_assignment(counts, maximize=True)
    if differing >= 5 and counts[named, meant].sum() >= 0.95 * len(is_top):
        headers = given.labels.filled(given.table, "p") or given.labels.filled(given.table, "logit")
        swapped = " and ".join(repr(headers[at]) for at in named[named != meant])
        raise UserError(f"{opening}, but it would be with {swapped} exchanged: swap their names.")
    return [f"{opening}: if the probabilities are another classifier's, use --ranker bcare."]


def _agreement(given: Predictions) -> list[str]:
    """A warning if the predictions agree with their evidence only as shuffled ones would.

    A few rows cannot tell, nor can a short list of those on which the classifier only guessed.
    """
    is_predicted, is_top = _against_top(given, given.ratings)
    if len(is_top) < max(50, len(given.tidy) / 4) or is_predicted.any(axis=0).sum() < 2:
        return []
    agreement = (is_predicted * is_top).sum() / len(is_top)
    chance = is_predicted.mean(axis=0) @ is_top.mean(axis=0)
    if agreement > chance + 2.5 * np.sqrt(chance * (1 - chance) / len(is_top)):
        return []
    return [
        f"Warning: the predictions and the evidence agree only by chance, on {agreement:.0%} of "
        f"the rated rows where shuffling gives {chance:.0%}. Check that each prediction is on its "
        "own text's row."
    ]


def _summary(given: Predictions, results: pd.DataFrame) -> list[str]:
    """What was marked for review, and which rows were not ranked like the others."""
    review, score = results["review"], results["priority"]
    is_copy = results["rank"] != results["first"]
    tied = (score == score[review].min()) & ~is_copy
    counted = {
        "Tied at the edge of the budget, so a seeded draw chose": tied & (tied & ~review).any(),
        "Near copies, which share another row's place in the queue": is_copy,
        f"First, since {NO_LABEL}": given.predicted < 0,
        "Not rated, so flagged and ranked by what else is known (see the flag, and --rate-all)": (
            ~given.is_rated & (given.evidence is not None)
        ),
    }
    return [
        f"{review.sum():,} of {len(review):,} rows are marked for review.",
        *(f"{words}: {rows.sum():,} of the rows." for words, rows in counted.items() if rows.any()),
    ]
