"""`bcare rank`, `evaluate` and `learn`."""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd

import bcare
from bcare.commands import options
from bcare.files import tables
from bcare.triage import ordering

_KEYS = {"AUROC": "auroc", "AUPRC": "auprc", "E-AURC": "eaurc", "Error capture": "error_capture"}


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: x for name, x in vars(arguments).items() if name not in ("run", "file", "json")}


def _labelled(arguments: argparse.Namespace) -> Any:
    from bcare.review.folder import Review

    is_review = arguments.file.is_dir()
    return Review.open(arguments.file, encoding=arguments.encoding) if is_review else arguments.file


def _rank(arguments: argparse.Namespace) -> None:
    ranked = bcare.rank(arguments.file, **_keywords(arguments))
    if not arguments.out and not arguments.dry_run:
        tables.write(ranked, None)


def _evaluate(arguments: argparse.Namespace) -> None:
    table = bcare.evaluate(_labelled(arguments), **_keywords(arguments))
    is_whole = table.attrs and not (arguments.score or arguments.by)
    if arguments.json:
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
    for name, lines in table.assign(metric=table["metric"].map(_KEYS)).groupby("score"):
        rows = lines.set_index("metric")
        intervals = {"intervals": rows[["low", "high"]].T.to_dict("list")}
        found[name] = rows[["n", "errors"]].iloc[0].to_dict() | dict(rows["estimate"]) | intervals
    text = json.dumps(found.pop("risk") | table.attrs | found, indent=1)
    return text.replace("NaN", "null")


def _learn(arguments: argparse.Namespace) -> None:
    from bcare.triage import evaluation

    evaluation.learn(_labelled(arguments), **_keywords(arguments))


def _calls(text: str) -> int | str:
    return text if text == "auto" else int(text)


def add(commands: Any) -> None:
    """Add the three to the subcommands."""
    parser = commands.add_parser("rank", help="sort a file of predictions, riskiest first")
    parser.set_defaults(run=_rank)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a table with target, text and prediction")
    add("--evidence", type=Path, metavar="FILE", help="evidence_<label> columns to join on id")
    add("--budget", default="0.2", help="rows to review: a share, or a count (default: 0.2)")
    rankers = f"{', '.join(ordering.RANKERS)}, or a file from `bcare learn`"
    add("--ranker", default="combined", metavar="NAME", help=f"{rankers} (default: combined)")
    add("--seed", type=int, default=0, help="of the draw that breaks ties")
    add("--out", type=Path, metavar="FILE", help="default: CSV on standard output")
    add("--keep-unlabelled", action="store_true", help="queue first the rows predicted no label")
    add("--dry-run", action="store_true", help="only check the file, and count calls and time")
    options.add_layout(parser)
    add = parser.add_argument_group("the verifier, for rows with no evidence").add_argument
    add("--rate-all", action="store_true", help="rate every row, not only the most doubtful")
    for name, value, words in [
        ("--verifier", "MODEL", "for every row: compact, a hub name, a folder or NAME@URL"),
        ("--base-url", "URL", "an OpenAI-compatible server; its key is read from BCARE_API_KEY"),
        ("--scale", "SCALE", "ordinal (the default for a JSON reply) or continuous"),
        ("--second-verifier", "NAME@URL", "a better one, for a few rows"),
        ("--second-budget", "SHARE", "those rows, or a count (default: 10%%)"),
    ]:
        add(name, default="", metavar=value, help=words)
    add("--describe", action="append", default=[], metavar="LABEL=MEANING", help="for the verifier")
    add("--prompt-style", default="small", help="small (yes or no), paper (JSON), or a YAML file")
    limit = "stop rather than make more (default: 10000; no limit for a compact verifier)"
    add("--max-calls", type=_calls, default="auto", metavar="N", help=limit)

    parser = commands.add_parser("evaluate", help="measure a ranking against gold labels")
    parser.set_defaults(run=_evaluate)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="with risk, prediction and gold; or a review")
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", type=Path, metavar="FILE", help="also draw the curves, as PNG, SVG or PDF")
    add("--budget", default="0.2", help="for error capture: a share, or a count (default: 0.2)")
    add("--resamples", type=int, help="for the intervals (default: 1000, or 10000 with --against)")
    for name, value, words in [
        ("--score", "NAME", "a column risk_NAME to measure, or bcare, entropy or msp"),
        ("--against", "NAME", "a rival score: gives paired differences, with Holm's correction"),
        ("--by", "COLUMN", "measure each value of this column apart"),
    ]:
        add(name, action="append", default=[], metavar=value, help=words)
    add("--level", type=float, default=0.95, help="of the intervals")
    add("--seed", type=int, default=0, help="of the resamples")
    options.add_layout(parser)

    parser = commands.add_parser("learn", help="fit an error probability to some gold labels")
    parser.set_defaults(run=_learn)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="with some gold labels; or a review folder")
    add("--out", type=Path, required=True, metavar="FILE.json", help="for `bcare rank --ranker`")
    options.add_layout(parser)
