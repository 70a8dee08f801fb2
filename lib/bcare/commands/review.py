"""`bcare queue`: from a ranked file to the sheets that people fill in."""

import argparse
import time
from pathlib import Path
from typing import Any

from bcare.commands import options

_WORTH_PLANNING = 50  # decisions


def _queue(arguments: argparse.Namespace) -> None:
    started = time.time()
    from bcare.files import tables
    from bcare.review.folder import queue
    from bcare.triage import reopening

    ranked = reopening.read(arguments.file, options.layout(arguments))
    names = ["budget", "audit", "seed", "show", "by", "minimum", "reviewers", "overlap", "carry"]
    named = {name: getattr(arguments, name) for name in names}
    review = queue(ranked, arguments.out, **named, encoding=arguments.encoding, since=started)
    review.plan_again()
    notes, sheets = [*ranked.notes, repr(review)], " and ".join(map(str, review.write_sheets()))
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


def add(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    parser = commands.add_parser("queue", help="draw a review queue, or plan the rest of one again")
    add, amount = parser.add_argument, "SHARE_OR_COUNT"
    add("file", type=Path, metavar="RANKED", help="a file from `bcare rank`")
    add("--out", type=Path, required=True, metavar="DIR", help="the review folder")
    add("--budget", metavar=amount, help="audit included (default: the rows marked `review`)")
    add("--audit", metavar=amount, help="the part of the budget drawn at random (default: 0.25)")
    add("--seed", type=int, help="of the audit (default: 0)")
    add("--by", default="", metavar="COLUMN", help="audit each of its groups")
    add("--minimum", type=int, metavar="ROWS", help="to audit in each group")
    add("--reviewers", default="", metavar="A,B", help="deal the items among these")
    add("--overlap", type=float, help="the share that goes to two of them")
    add("--label-studio", action="store_true", help="also write tasks for that tool")
    for name, value, words in [
        ("--carry", "DIR", "reuse an earlier review's decisions"),
        ("--show", "COLUMN", "a further column for the sheets, such as a link"),
        ("--describe", "LABEL=TEXT", "what a label means, for the reviewer"),
    ]:
        add(name, action="append", default=[], metavar=value, help=words)
    options.add_layout(parser)
    parser.set_defaults(run=_queue)
