"""`bcare plan` and `bcare report`: what a review will say about the errors left, and does."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bcare.commands import options
from bcare.errors import UserError

if TYPE_CHECKING:
    from bcare.files.prediction_file import Predictions


def _ranked(arguments: argparse.Namespace) -> "Predictions":
    from bcare.triage import reopening

    ranked = reopening.read(arguments.file, options.layout(arguments))
    options.tell(ranked.notes)
    return ranked


def _plan(arguments: argparse.Namespace) -> None:
    from bcare import audit
    from bcare.review import drawing, wording

    ranked = _ranked(arguments)
    rows, budget = len(ranked.tidy), drawing.budget_size(ranked, arguments.budget)
    guesses = {"error_rate": arguments.error_rate, "auroc": arguments.auroc}
    table = audit.plan(rows, budget, **guesses, level=arguments.level)
    if arguments.json:
        print(table.to_json(orient="records", indent=1))
    else:
        print(wording.plan(table, rows, arguments.level), end="")


def _decided_file(arguments: argparse.Namespace) -> "Predictions":
    """A ranked file with a `decision` column, which a sheet of a review's is not."""
    from bcare.files import tables

    path = arguments.file
    if arguments.decisions:
        raise UserError(f"{path} is not a review folder, which --decisions needs: name one.")
    if arguments.bound is not None or arguments.method != "exact":
        options.tell(["--bound and --method need an audit, which `bcare queue` draws."])
    try:
        return _ranked(arguments)
    except UserError:
        headers = set(map(tables.key, tables.read(path, ["item", "decision"], arguments.encoding)))
        if {"item", "decision"} <= headers and not {"risk", "suggested"} <= headers:
            raise UserError(
                f"{path} is a review's queue: run `bcare report FOLDER --decisions {path}`."
            ) from None
        raise


def _report(arguments: argparse.Namespace) -> None:
    from bcare.review.folder import Review, report

    source: Review | Predictions
    if not arguments.file.expanduser().is_dir():
        source = _decided_file(arguments)
    elif arguments.labels or arguments.column or arguments.prediction or arguments.target:
        raise UserError(
            "A review folder keeps its own labels and columns: leave out --labels, --column, "
            "--prediction and --target."
        )
    else:
        source = Review.open(arguments.file, arguments.decisions, arguments.encoding)
    names = ("by", "level", "method", "bound", "out")
    result = report(source, **{name: getattr(arguments, name) for name in names})
    options.tell([*result.notes, *(f"Wrote {path}." for path in arguments.out)])
    print(json.dumps(result.as_dict(), indent=1) if arguments.json else result.markdown().rstrip())


def add(commands: Any) -> None:
    """Add the two commands to argparse's subparsers."""
    plan = commands.add_parser("plan", help="show what each split of a review budget buys")
    add = plan.add_argument
    add("file", type=Path, metavar="RANKED", help="a file from `bcare rank`")
    add(
        "--budget",
        metavar="SHARE_OR_COUNT",
        help="the rows to review, audit included (default: as many as are marked `review`)",
    )
    add("--error-rate", type=float, default=0.2, help="a guess at the wrong share (default: 0.2)")
    add("--auroc", type=float, default=0.75, help="a guess at the ranking's AUROC (default: 0.75)")

    report = commands.add_parser("report", help="merge the decisions, and say what errors are left")
    add = report.add_argument
    add(
        "file",
        type=Path,
        metavar="DIR_OR_RANKED",
        help="a review folder, or a ranked file with a `decision` column",
    )
    for name, value, words in [
        ("--out", "FILE", "write a page to send (.html), or the corrected labels (any table)"),
        ("--by", "COLUMN", "also report on each value of this column"),
        ("--decisions", "FILE", "a filled-in queue, or a log, from outside the folder"),
    ]:
        add(name, action="append", default=[], metavar=value, help=words)
    add(
        "--method",
        choices=("exact", "ppi"),
        default="exact",
        help="exact intervals, or prediction-powered ones where the audit is large enough",
    )
    add("--bound", type=float, metavar="RATE", help="an error rate to certify, such as 0.05")
    for parser, run in [(plan, _plan), (report, _report)]:
        add = parser.add_argument
        add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
        add("--json", action="store_true", help="print JSON")
        options.add_layout(parser)
        parser.set_defaults(run=run)
