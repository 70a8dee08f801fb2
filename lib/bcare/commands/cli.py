"""The `bcare` command and all its options.

A command is the function of its name, which gets the options that were given as keywords. So a
default is stated once, in the public function that does the work.
"""

import argparse
import functools
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bcare.errors import UserError
from bcare.inference.backends import sharding

_Parser: Any = functools.partial(argparse.ArgumentParser, argument_default=argparse.SUPPRESS)
_AMOUNT = "SHARE_OR_COUNT"


def _reading() -> argparse.ArgumentParser:
    """The options of every command that reads a user's file."""
    parser: argparse.ArgumentParser = _Parser(add_help=False)
    roles = "A ROLE is id, target, text, prediction, confidence or gold."
    add = parser.add_argument_group("reading the file", roles).add_argument
    add("--labels", metavar="A,B,C", help="the label set, or what codes mean: 0=AGAINST,1=FAVOR")
    add("--column", action="append", metavar="ROLE=NAME", help="the column that has this role")
    add("--prediction", action="append", metavar="NAME", help="its column; `rank` takes several")
    add("--target", metavar="TEXT", help="one target for every row")
    add("--encoding", help="of a text file, such as cp1252 (default: utf-8)")
    return parser


def _add_ranking(command: Any) -> None:
    parser = command("rank", help="sort a file of predictions, riskiest first")
    add = parser.add_argument
    add("file", help="a table with target, text and prediction")
    add("--evidence", metavar="FILE", help="evidence_<label> columns to join on id")
    add("--budget", metavar=_AMOUNT, help="rows to review (default: 0.2)")
    add("--ranker", help="combined (the default), bcare, entropy, or a file from `bcare learn`")
    add("--seed", type=int, help="of the draw that breaks ties")
    add("--out", metavar="FILE", help="default: CSV on standard output")
    add("--keep-unlabelled", action="store_true", help="queue first the rows predicted no label")
    add("--dry-run", action="store_true", help="only check the file, and count calls and time")
    add = parser.add_argument_group("the verifier, for rows with no evidence").add_argument
    add("--rate-all", action="store_true", help="rate every row, not only the most doubtful")
    add("--verifier", help="for every row: compact, a hub name, a folder or NAME@URL")
    add("--base-url", help="an OpenAI-compatible server; its key is read from BCARE_API_KEY")
    add("--scale", help="ordinal (the default for a JSON reply) or continuous")
    add("--second-verifier", metavar="NAME@URL", help="a better one, for a few rows")
    add("--second-budget", metavar=_AMOUNT, help="those rows (default: 10%%)")
    add("--describe", action="append", metavar="LABEL=MEANING", help="for the verifier")
    add("--prompt-style", help="small (yes or no), paper (JSON), or a YAML file")
    add("--max-calls", type=int, help="default: 10000, and no limit for a compact verifier")

    add = command("evaluate", help="measure a ranking against gold labels").add_argument
    add("file", help="with risk, prediction and gold; or a review folder")
    add("--plot", metavar="FILE", help="also draw the curves, as PNG, SVG or PDF")
    add("--budget", metavar=_AMOUNT, help="for error capture (default: 0.2)")
    add("--resamples", type=int, help="for the intervals (default: 1000, or 10000 with --against)")
    add("--score", action="append", help="a column risk_SCORE to measure, or bcare, entropy or msp")
    add("--against", action="append", metavar="SCORE", help="a rival, for paired differences")
    add("--by", action="append", metavar="COLUMN", help="measure each of its values apart")
    add("--seed", type=int, help="of the resamples")

    add = command("learn", help="fit an error probability to some gold labels").add_argument
    add("file", help="with some gold labels; or a review folder")
    add("--out", required=True, metavar="FILE.json", help="for `bcare rank --ranker`")

    add = command("distil", help="train a compact verifier on a file's evidence").add_argument
    add("file", help="with target, text and evidence_<label>")
    add("--out", required=True, metavar="DIR", help="for `bcare rank --verifier`")
    add("--verifier", help="to start from (default: compact)")
    add("--epochs", type=int, help="passes over the rows (default: 2)")
    add("--seed", type=int, help="of the order of the rows")


def _add_reviewing(command: Any) -> None:
    add = command("plan", help="show what each split of a review budget buys").add_argument
    add("file", metavar="RANKED", help="a file from `bcare rank`")
    add("--budget", metavar=_AMOUNT, help="audit included (default: the rows marked `review`)")
    add("--error-rate", type=float, help="a guess at the wrong share (default: 0.2)")
    add("--auroc", type=float, help="a guess at the ranking's AUROC (default: 0.75)")

    add = command("queue", help="draw a review queue, or plan the rest of one again").add_argument
    add("file", metavar="RANKED", help="a file from `bcare rank`")
    add("--out", required=True, metavar="DIR", help="the review folder")
    add("--budget", metavar=_AMOUNT, help="audit included (default: the rows marked `review`)")
    add("--audit", metavar=_AMOUNT, help="the part of the budget drawn at random (default: 0.25)")
    add("--seed", type=int, help="of the audit (default: 0)")
    add("--by", metavar="COLUMN", help="audit each of its groups")
    add("--minimum", type=int, metavar="ROWS", help="to audit in each group")
    add("--reviewers", metavar="A,B", help="deal the items among these")
    add("--overlap", type=float, help="the share that goes to two of them")
    add("--label-studio", action="store_true", help="also write tasks for that tool")
    add("--carry", action="append", metavar="DIR", help="reuse an earlier review's decisions")
    add("--show", action="append", metavar="COLUMN", help="a further column for the sheets")
    add("--describe", action="append", metavar="LABEL=MEANING", help="for the reviewers")

    add = command("report", help="merge the decisions, and say what errors are left").add_argument
    add("file", metavar="DIR", help="a review, or a ranked file with decisions")
    add("--out", action="append", metavar="FILE", help="a page (.html), or the corrected rows")
    add("--by", action="append", metavar="COLUMN", help="also report on each of its values")
    add("--decisions", action="append", metavar="FILE", help="a sheet or log from elsewhere")
    add("--method", choices=("exact", "ppi"), help="ppi is prediction-powered")
    add("--bound", type=float, metavar="RATE", help="an error rate to certify, such as 0.05")


def _add_book(command: Any) -> None:
    pair = {"action": "append", "metavar": ("NAME", "VALUE")}
    add = command("book", help="run every notebook and render the book").add_argument
    add("--out", type=Path, metavar="DIR", help="render into DIR/html (default: _build)")
    add("--profile", help="default, live, paper or a YAML file of parameters")
    add("-p", **pair, nargs=2, dest="given", help="set a parameter in every notebook that has it")
    add("--only", action="append", metavar="CHAPTER", help="show the others without outputs")
    add("--repository", metavar="OWNER/NAME", help="add Binder and Colab buttons")

    add = command("sweep", help="run a chapter over a grid of parameters").add_argument
    add("chapter", type=Path, help="such as 04_ranking_errors")
    add("-g", **pair, nargs="+", dest="grid", required=True, help="a parameter, and its values")
    add("-p", **pair, nargs=2, dest="given", help="a fixed one")
    add("--out", type=Path, required=True, metavar="DIR", help="resumes what it holds")

    parser = command("init", help="write a copy of the book, to edit or to teach with")
    parser.add_argument("folder", type=Path, metavar="DIR", help="what you changed in it is kept")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--student", action="store_true", help="checks in place of the solutions")
    add("--course", action="store_true", help="for grading that copy with nbgrader")

    parser = command("record", help="carry on recording the default study (hours)")
    add = parser.add_argument
    add("--part", action="append", dest="parts", metavar="NAME", help="only this part of it")
    add("--model", action="append", dest="models", metavar="NAME", help="only this model")
    add("--step", type=int, help="rows per dataset between saves (default: 50)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="only count the calls still needed")
    add("--summaries", action="store_true", help="only record the chapters' summaries anew")
    add("--check", action="store_true", help="only check that the summaries are not stale")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bcare",
        description="Find a stance classifier's mistakes when people can check only a few.",
    )
    commands = parser.add_subparsers(
        required=True, metavar="COMMAND", dest="command", parser_class=_Parser
    )
    reading_command = functools.partial(commands.add_parser, parents=[_reading()])
    _add_ranking(reading_command)
    _add_reviewing(reading_command)
    for add in (commands.choices[name].add_argument for name in ("evaluate", "plan", "report")):
        add("--level", type=float, help="of the intervals (default: 0.95)")
        add("--json", action="store_true", dest="as_json", help="print JSON")
    check = commands.add_parser("check", help="try a model behind an endpoint, in a few calls")
    check.add_argument("model", metavar="NAME@URL", help="its key is read from BCARE_API_KEY")
    _add_book(commands.add_parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one sentence and the exit status 2."""
    options = vars(_parser().parse_args(argv))
    command = options.pop("command")
    home = "book" if command in ("book", "sweep", "init", "record") else "tool"
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a redirected one is cp1252
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        sharding.join()
        getattr(importlib.import_module(f"bcare.commands.{home}"), command)(**options)
    except BrokenPipeError:  # as under `| head`; Python's own flush at exit must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}."
        print(f"bcare: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bcare: stopped; finished model calls are cached.", file=sys.stderr)
        return 130
    return 0
