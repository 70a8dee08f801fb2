"""`bcare plan`, `bcare queue` and `bcare report`: before a review, its sheets, and its result."""

import argparse
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bcare.commands import options
from bcare.errors import UserError

if TYPE_CHECKING:
    from bcare.files.prediction_file import Predictions

_WORTH_PLANNING = 50  # decisions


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


def _queue(arguments: argparse.Namespace) -> None:
    started = time.time()
    from bcare.files import tables
    from bcare.review.folder import queue

    ranked = _ranked(arguments)
    names = ["budget", "audit", "seed", "show", "by", "minimum", "reviewers", "overlap", "carry"]
    named = {name: getattr(arguments, name) for name in names}
    review = queue(ranked, arguments.out, **named, encoding=arguments.encoding, since=started)
    review.plan_again()
    notes, sheets = [repr(review)], " and ".join(map(str, review.write_sheets()))
    if not review.audited and review.budget < review.size:
        notes.append("With no audit, the report will say nothing about the rows left out.")
    if "decision" in map(tables.key, ranked.table):
        notes.append(f"The decision column of {arguments.file} is no part of this review.")
    if decided := len(review.decisions()):
        notes.append(f"Items already decided, which are kept: {decided:,}.")
    if arguments.label_studio:
        notes.append(f"Label Studio's tasks and configuration are in {review.for_label_studio()}.")
    if sheets:
        notes.append(
            f"Fill in the decision column of {sheets} from the top, or of the .csv beside it, or "
            f"show bcare.queue({str(arguments.file)!r}, {str(arguments.out)!r}) in JupyterLab."
        )
    if not review.learns:
        notes.append("This queue keeps its order, which is not the one that learns from decisions.")
    elif len(review.waiting()) >= 2 * _WORTH_PLANNING:
        notes.append(
            f"After {'another ' if decided else ''}{max(_WORTH_PLANNING, review.budget // 10):,} "
            "decisions or so, it is worth saving the sheets and running this command again: it "
            "plans the rest from what has been decided."
        )
    options.tell([*notes, f"`bcare report {arguments.out}` says what the review has found."])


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
    """Add the three commands to argparse's subparsers."""
    plan = commands.add_parser("plan", help="show what each split of a review budget buys")
    queue = commands.add_parser("queue", help="draw a review queue, or plan the rest of one again")
    report = commands.add_parser("report", help="merge the decisions, and say what errors are left")
    amount, repeatable = "SHARE_OR_COUNT", {"action": "append", "default": []}

    for add in (plan.add_argument, queue.add_argument):
        add("file", type=Path, metavar="RANKED", help="a file from `bcare rank`")
        add("--budget", metavar=amount, help="audit included (default: the rows marked `review`)")

    add = plan.add_argument
    add("--error-rate", type=float, default=0.2, help="a guess at the wrong share (default: 0.2)")
    add("--auroc", type=float, default=0.75, help="a guess at the ranking's AUROC (default: 0.75)")

    add = queue.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the review folder")
    add("--audit", metavar=amount, help="the part of the budget drawn at random (default: 0.25)")
    add("--seed", type=int, help="of the audit (default: 0)")
    add("--by", default="", metavar="COLUMN", help="audit each of its groups")
    add("--minimum", type=int, metavar="ROWS", help="to audit in each group")
    add("--reviewers", default="", metavar="A,B", help="deal the items among these")
    add("--overlap", type=float, help="the share that goes to two of them")
    add("--label-studio", action="store_true", help="also write tasks for that tool")
    add("--carry", **repeatable, metavar="DIR", help="reuse an earlier review's decisions")
    add("--show", **repeatable, metavar="COLUMN", help="a further column for the sheets")
    add("--describe", **repeatable, metavar="LABEL=TEXT", help="what a label means, for reviewers")

    add = report.add_argument
    add("file", type=Path, metavar="DIR", help="a review, or a ranked file with decisions")
    add("--out", **repeatable, metavar="FILE", help="a page to send (.html), or the corrected rows")
    add("--by", **repeatable, metavar="COLUMN", help="also report on each value of this column")
    add("--decisions", **repeatable, metavar="FILE", help="a sheet or log from outside the folder")
    add("--method", choices=("exact", "ppi"), default="exact", help="ppi is prediction-powered")
    add("--bound", type=float, metavar="RATE", help="an error rate to certify, such as 0.05")

    for add in (plan.add_argument, report.add_argument):
        add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
        add("--json", action="store_true", help="print JSON")
    for parser, run in [(plan, _plan), (queue, _queue), (report, _report)]:
        options.add_layout(parser)
        parser.set_defaults(run=run)
