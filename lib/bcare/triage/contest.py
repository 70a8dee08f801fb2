"""Named scores of a user's file, and the paired differences between them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from bcare import compare, metrics, scores, stats
from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.prediction_file import Predictions

# With fewer errors than this, or fewer right rows, a percentile interval is far too narrow.
FEWEST = 10


def column(given: Predictions, name: str) -> pd.Series:
    """The score `name`: the column `risk_<name>` or `<name>`, or "bcare", "entropy" or "msp"."""
    for header in (f"risk_{name}", name):
        if found := columns.matching(given.table, [header], name):
            values = tables.numbers(given.table[found])
            cure = "score the row, or write inf so that it is reviewed first"
            tables.refuse(given.table[found], values.isna() & (given.tidy["gold"] != ""), cure)
            return values
    kind = tables.key(name)
    if kind in ("entropy", "msp") and given.probabilities is not None:
        risk = getattr(scores, kind)(given.probabilities)
    elif kind == "bcare" and given.evidence is not None:
        risk = scores.risk(given.evidence, given.labels.indices(given.tidy["prediction"]).clip(0))
    else:
        raise UserError(
            f"There is no score {name!r}: add a column risk_{name}, or name bcare (with evidence "
            "columns), or entropy or msp (with p_<label> columns)."
        )
    return pd.Series(scores.rounded(risk), given.tidy.index).fillna(np.inf)


def groups(given: Predictions, by: Sequence[str]) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Each group's values in the columns `by`, and its rows' positions, if any has a gold label."""
    headers = {x: given.headers.get(x) or columns.named(list(given.table), x, "groups") for x in by}
    keys = pd.DataFrame({x: given.table[header].str.strip() for x, header in headers.items()})
    grouped = keys.reset_index(drop=True).groupby(list(by)) if by else [((), given.tidy)]
    for values, rows in grouped:
        positions = rows.index.to_numpy() if by else np.arange(len(rows))
        if (given.tidy["gold"].iloc[positions] != "").any():
            yield dict(zip(by, values, strict=True)), positions


def leads(
    given: Predictions,
    score: Sequence[str],
    against: Sequence[str],
    by: Sequence[str] = (),
    resamples: int = 10_000,
    level: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Each score's lead in AUROC over each rival, on the labelled rows of each group.

    `holm` is the p-value after Holm's correction over all the table's rows.
    """
    risks = pd.DataFrame({name: column(given, name) for name in [*score, *against]})
    is_known = (given.tidy[["gold", "prediction"]] != "").all(axis=1)
    errors, found = given.tidy["prediction"] != given.tidy["gold"], []
    for keys, positions in groups(given, by):
        known = positions[is_known.iloc[positions]]
        wrong, rows = errors.iloc[known], risks.iloc[known]
        for name, rival in ((a, b) for a in score for b in against if a != b):
            aurocs = [metrics.auroc(wrong, rows[each]) for each in (name, rival)]
            lead = stats.interval(aurocs[0] - aurocs[1], [], level)
            if resamples and min(wrong.sum(), (~wrong).sum()) >= FEWEST:
                lead = stats.paired_bootstrap(
                    wrong, rows[name], rows[rival], resamples, level, seed
                )
            found.append(
                keys
                | {"score": name, "against": rival, "n": len(rows), "AUROC": aurocs[0]}
                | asdict(lead)
            )
    if not found:
        raise UserError("A comparison needs two different scores, and rows with a gold label.")
    table = pd.DataFrame(found).rename(columns={"estimate": "lead"})
    return table.assign(holm=compare.holm(table["p_value"]))
