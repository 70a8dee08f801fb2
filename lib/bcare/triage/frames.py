"""`bcare.rank` and `bcare.evaluate`: the command line's work, on a data frame."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, prediction_file
from bcare.files.prediction_file import Layout
from bcare.files.typed import check_names, listed
from bcare.triage import evaluation, reopening
from bcare.triage.pipeline import Plan

# What says how a table is read. A ranked frame keeps these in its `attrs`, under "bcare".
_READING = ("labels", "describe", "column", "prediction", "target", "keep_unlabelled")


def rank(data: Any, *, evidence: Any = None, **options: Any) -> pd.DataFrame:
    """A table's rows, riskiest first, with their evidence, `risk`, `rank` and `review` added.

    `data` is a data frame or a Hugging Face `Dataset`, whose `ClassLabel` names give the labels.
    It is left as it is, and its index and types are kept. The keywords are the options of
    `bcare rank`, such as `target`, `budget`, `verifier` and `second_verifier`. `labels`, `column`
    and `describe` may be dictionaries, and `evidence` a second table.

    >>> import pandas as pd
    >>> frame = pd.DataFrame(
    ...     {"prediction": ["FAVOR", "FAVOR"], "evidence_favor": [3, 0], "evidence_against": [0, 2]}
    ... )
    >>> bcare.rank(frame, budget=1)[["risk", "review", "suggested"]]
       risk  review suggested
    1     2    True   AGAINST
    0    -3   False     FAVOR
    """
    frame, reading = _opened(data, options, [*Plan.__dataclass_fields__])
    plan, layout = Plan(**options), _layout(reading)
    joined = evidence
    given = prediction_file.read(frame, layout, ["verifiable"], joined)
    plan.check(given)
    _tell(given.notes)
    given, ranked = plan.run(replace(given, notes=()))
    _tell(ranked.notes)
    added = ranked.table[list(ranked.added)]
    rows = frame.take(given.table.index.get_indexer(added.index))
    # The file's own evidence stays as it is, and an earlier ranking makes way.
    kept = [name for name in added if name in rows and name.startswith("evidence_")]
    is_filled = bool(plan.verifier or plan.second_verifier or evidence is not None)
    added = added if is_filled else added.drop(columns=kept)
    renamed = {name for name in rows if f"input_{name}" in {*ranked.table} - {*rows}}
    gone = [x for x in rows if x not in renamed and x in [*added, "flag"] and x not in _own(ranked)]
    rows = rows.drop(columns=gone).rename(columns={name: f"input_{name}" for name in renamed})
    result = rows.assign(**{name: values.to_numpy() for name, values in added.items()})
    result.attrs = frame.attrs | {"bcare": reading}
    return result


def _own(ranked: Any) -> set[str]:
    return set(ranked.table) - set(ranked.added)


def evaluate(data: Any, **options: Any) -> pd.DataFrame:
    """How well a ranked table's scores find the errors among the rows that have a `gold` label.

    A row per `score` and `metric` gives the `estimate` and its interval, `low` to `high`. The
    keywords are the options of `bcare evaluate`. With `against`, a row per score, rival and group
    of `by` gives the lead in AUROC, and its p-value before and after Holm's correction.

    >>> import pandas as pd
    >>> frame = pd.DataFrame(
    ...     {"prediction": "FAVOR", "gold": ["FAVOR", "AGAINST"] * 20, "risk": [0, 1, 1, 1] * 10}
    ... )
    >>> print(*bcare.evaluate(frame).loc[0, ["metric", "estimate"]])
    AUROC 0.75
    """
    known = ["budget", "resamples", "level", "seed", "score", "against", "by"]
    frame, reading = _opened(data, options, known)
    needs_risk = not options.get("score")
    ranked = reopening.read(frame, _layout(reading), ["gold"], needs_risk)
    _tell(ranked.notes)
    return evaluation.frame(ranked, **options)


def _opened(
    data: Any, options: dict[str, Any], known: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The data as a frame, and how to read it, which is taken out of `options`."""
    check_names(options, [*known, *_READING], "option")
    frame = data.to_pandas() if hasattr(data, "features") else data
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Give a data frame or a Dataset, not a {type(data).__name__}.")
    reading = frame.attrs.get("bcare", {}) | {x: options.pop(x) for x in _READING if x in options}
    if frame is not data and "labels" not in reading:
        layout = _layout(reading)
        chosen = dict(layout.columns) | dict(zip(["prediction"], layout.predictions, strict=False))
        roles = columns.roles(list(frame), chosen)
        coded = (data.features[roles[role]] for role in ("prediction", "gold") if role in roles)
        names = list(dict.fromkeys(tuple(each.names) for each in coded if hasattr(each, "names")))
        if len(names) > 1:
            raise UserError(
                "The predictions and the gold labels are numbered differently: cast one."
            )
        reading |= {"labels": dict(enumerate(names[0]))} if names else {}
    return frame, reading


def _layout(reading: Mapping[str, Any]) -> Layout:
    roles = [f"prediction={name}" for name in listed(reading.get("prediction", ()))]
    return Layout.parse(
        listed(reading.get("labels", ())),
        listed(reading.get("describe", ())),
        [*listed(reading.get("column", ())), *roles],
        reading.get("target", ""),
        keep_unlabelled=reading.get("keep_unlabelled", False),
    )


def _tell(notes: Sequence[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)
