"""A review's labelled rows, weighted by its design, to measure a ranking and learn from it."""

import numpy as np
import pandas as pd

from bcare import error_model, stats
from bcare.errors import UserError
from bcare.files import per_class
from bcare.review.outcome import Outcome
from bcare.triage import contest


def sample(outcome: Outcome) -> pd.DataFrame:
    """The labelled rows that were reached: `is_error`, their `cell` of the design, and a `weight`.

    A row stands for all the rows of its cell: above or below the threshold, within its group.
    """
    rows = outcome.rows()
    by = [rows["stratum"] != "riskiest", *[rows[x].str.strip() for x in [outcome.stratified] if x]]
    cell = rows.groupby(by).ngroup()
    is_used = rows["reached"] & rows["decision"].isin(outcome.labels.names)
    weight = 1 / is_used.groupby(cell).transform("mean")
    if np.isinf(weight).any():
        raise UserError(
            "A part of this review's design has no labelled row, so nothing speaks for it: decide "
            "more items, or draw a queue with an audit."
        )
    return rows.assign(is_error=rows["prediction"] != rows["decision"], cell=cell, weight=weight)[
        is_used
    ]


def evaluate(
    outcome: Outcome, resamples: int = 1000, level: float = 0.95, seed: int = 0
) -> pd.DataFrame:
    """The whole file's AUROC for its order, and the share of its errors among the riskiest rows.

    Each cell of the design that was only sampled is resampled on its own. With few sampled errors
    the interval would be too narrow, and is left out.
    """
    rows, generator = sample(outcome), np.random.default_rng(seed)
    weights = np.tile(rows["weight"].to_numpy()[:, None], 1 + resamples)
    for positions in rows.groupby("cell").indices.values():
        if weights[positions[0], 0] > 1:
            even = np.full(len(positions), 1 / len(positions))
            weights[positions, 1:] *= generator.multinomial(len(positions), even, resamples).T
    errors, is_top = rows["is_error"].to_numpy(), (rows["stratum"] == "riskiest").to_numpy()
    with np.errstate(invalid="ignore"):
        found = {
            "AUROC": stats.WeightedAuroc(errors, rows["priority"])(weights),
            "Errors among the riskiest rows": (errors & is_top) @ weights / (errors @ weights),
        }
    sampled = errors[rows["weight"] > 1]
    is_enough = not len(sampled) or min(sampled.sum(), (~sampled).sum()) >= 2 * contest.FEWEST
    return pd.DataFrame(
        {"metric": name, "n": len(rows), **vars(stats.summarise(x if is_enough else x[:1], level))}
        for name, x in found.items()
    ).drop(columns="p_value")


def learn(outcome: Outcome) -> error_model.ErrorModel:
    """An error model for the whole file."""
    rows, labels = sample(outcome), outcome.labels
    rows = rows[rows["prediction"] != ""]
    cells = outcome.cells.loc[rows.index]
    if (evidence := per_class.evidence(cells, labels)) is None:
        raise UserError("This review's ranked file has no evidence to learn from.")
    # Unequal weights hold less than as many equal ones, and must not outweigh the prior by more.
    weights = rows["weight"] * rows["weight"].sum() / (rows["weight"] ** 2).sum()
    return error_model.fit(
        rows["is_error"],
        evidence,
        labels.indices(rows["prediction"]),
        per_class.probabilities(cells, labels),
        labels=labels.names,
        verifiers=cells.get("rated_by", ()),
        weights=weights,
    )
