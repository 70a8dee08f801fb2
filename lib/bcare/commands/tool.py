"""The commands that work on a user's file, from `bcare rank` to `bcare report`."""

import json
import shlex
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bcare
from bcare.errors import UserError
from bcare.files import prediction_file, tables
from bcare.files.typed import tell
from bcare.inference import models, prompts, ratings
from bcare.inference.backends.endpoint import Endpoint
from bcare.inference.calls import TOKENS, Generate, Request
from bcare.triage import evaluation, reopening

_KEYS = {"AUROC": "auroc", "AUPRC": "auprc", "E-AURC": "eaurc", "Error capture": "error_capture"}


def rank(file: str, **options: Any) -> None:
    ranked = bcare.rank(file, **options)
    if not options.get("out") and not options.get("dry_run"):
        tables.write(ranked, None)


def evaluate(file: str, as_json: bool = False, **options: Any) -> None:
    table = bcare.evaluate(_labelled(file, options), **options)
    is_whole = table.attrs and not options.keys() & {"score", "by"}
    if as_json:
        print(_nested(table) if is_whole else table.to_json(orient="records", indent=1))
        return
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep="undefined"))
    if is_whole and 0 < table["errors"][0] < table["n"][0]:
        print(
            "\nThe intervals' level is {level:g}. Error capture is for a budget of {budget:.1%}, "
            "with which no ranking could pass {capture_ceiling:.3f}.".format(**table.attrs)
        )


def _nested(table: pd.DataFrame) -> str:
    """JSON with the figures of `risk` at the top, and those of `priority` under that key."""
    found = {}
    for name, rows in table.set_index("metric").rename(_KEYS).groupby("score"):
        intervals = {"intervals": rows[["low", "high"]].T.to_dict("list")}
        found[name] = rows[["n", "errors"]].iloc[0].to_dict() | dict(rows["estimate"]) | intervals
    return json.dumps(found.pop("risk") | table.attrs | found, indent=1).replace("NaN", "null")


def learn(file: str, **options: Any) -> None:
    evaluation.learn(_labelled(file, options), **options)


def _labelled(file: str, options: dict[str, Any]) -> Any:
    """The file, or the review if it is a folder."""
    if not Path(file).expanduser().is_dir():
        return file
    from bcare.review.folder import Review  # slow, and not needed to rank

    return Review(file, encoding=options.get("encoding", "utf-8"))


def distil(file: str, out: str, **options: Any) -> None:
    given = prediction_file.read(file, ["target", "text"], **_reading(options))
    tell(given.notes)
    has_words = given.tidy[["target", "text"]].map(str.strip).ne("").all(axis=1)
    given = given.take(np.flatnonzero(has_words))
    folder = Path(out).expanduser().absolute()
    rows = models.distil(
        given.tidy, given.ratings, given.labels.names, folder, rated_by=given.verifiers, **options
    )
    place = shlex.quote(str(folder))
    tell([f"Learnt from {rows:,} rows. Use it with `bcare rank FILE --verifier {place}`."])


def check(model: str) -> None:
    labels = tuple(ratings.MEANINGS)
    text, target, _ = prompts.DEMONSTRATIONS[0]
    label = prompts.classify(target, text, labels, prompts.INSTRUCTION)
    failure = _try(model, "As a verifier", ratings.request("blind", target, text, labels))
    _try(model, "As a base model, with label probabilities", label)
    _try(model, "For sampled answers", Generate(label.prompt, 8, temperature=1.0, top_p=0.9))
    if failure:
        raise UserError(f"{model} cannot be the verifier: {failure}.")


def _try(model: str, use: str, request: Request) -> str:
    """Print whether an endpoint answers a request, and return its failure, if any."""
    # Past the cache, which would answer for a server that no longer does.
    (replies,) = Endpoint(model).answer([request])
    failure: str = replies[0].get("failure", "")
    read, written = (replies[0].get(kind, 0) for kind in TOKENS)
    cost = f", with {read:,} prompt and {written:,} completion tokens a row" if read else ""
    print(f"{use}: no ({failure})." if failure else f"{use}: yes{cost}.")
    return failure


def _reading(options: dict[str, Any]) -> dict[str, Any]:
    """Take the options that say how a file is read out of the others."""
    return {name: options.pop(name) for name in prediction_file.OPTIONS if name in options}


def plan(
    file: str, budget: str | None = None, level: float = 0.95, as_json: bool = False, **options: Any
) -> None:
    from bcare import audit
    from bcare.review import drawing, wording

    ranked = reopening.read(file, **_reading(options))
    tell(ranked.notes)
    rows = len(ranked.tidy)
    guesses = {"error_rate": 0.2, "auroc": 0.75} | options
    table = audit.plan(rows, drawing.budget_size(ranked, budget), **guesses, level=level)
    if as_json:
        print(table.to_json(orient="records", indent=1))
    else:
        splits = list(table.itertuples())
        print(wording.fill("plan.md", splits=splits, rows=rows, level=level), end="")


def queue(file: str, out: str, label_studio: bool = False, **options: Any) -> None:
    from bcare.review import wording

    review = bcare.queue(file, out, since=time.time(), **options)
    review.plan_again()
    sheets, tasks = review.write_sheets(), label_studio and review.for_label_studio()
    tell([wording.fill("queued.txt", review=review, sheets=sheets, tasks=tasks, file=file).strip()])


def report(file: str, as_json: bool = False, **options: Any) -> None:
    result = bcare.report(file, **options)
    tell([*result.notes, *(f"Wrote {path}." for path in options.get("out", ()))])
    print(json.dumps(result.as_dict(), indent=1) if as_json else result.markdown().rstrip())
