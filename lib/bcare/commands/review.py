"""`bcare plan`, `bcare queue` and `bcare report`: from a ranked file to the errors left."""

import argparse
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bcare.commands import options
from bcare.errors import UserError

if TYPE_CHECKING:
    from bcare.files.prediction_file import Predictions
    from bcare.review.outcome import Outcome


def _ranked(arguments: argparse.Namespace) -> "Predictions":
    from bcare.triage import reopening

    ranked = reopening.read(arguments.file, options.layout(arguments))
    options.tell(ranked.notes)
    return ranked


def _plan(arguments: argparse.Namespace) -> None:
    from bcare import audit
    from bcare.review import design

    ranked = _ranked(arguments)
    rows, budget = len(ranked.tidy), design.budget_size(ranked, arguments.budget)
    table = audit.plan(
        rows,
        budget,
        error_rate=arguments.error_rate,
        auroc=arguments.auroc,
        level=arguments.level,
    )
    if arguments.json:
        print(table.to_json(orient="records", indent=1))
        return
    formats = {
        "audited": ("audit", "{:,}"),
        "audit_share": ("of budget", "{:.0%}"),
        "riskiest": ("riskiest", "{:,}"),
        "errors_fixed": ("errors fixed", "{:,.0f}"),
        "errors_left": ("errors left", "{:,.0f}"),
        "interval_width": ("interval width", "{:.1%}"),
        "clean_bound": ("clean bound", "{:.1%}"),
    }
    shown = table.assign(**{name: table[name].map(f.format) for name, (_, f) in formats.items()})
    headings = {name: f" {heading}" for name, (heading, _) in formats.items()}
    print(shown[list(formats)].rename(columns=headings).to_string(index=False))
    options.tell(
        [
            f"Each line is a way to review {budget:,} of {rows:,} rows: choose one with "
            "`bcare queue --audit COUNT`.",
            f"The width is that of the {100 * arguments.level:g}% interval for the errors left, "
            "as a share of all rows.",
            "The clean bound is the error rate outside the riskiest rows that an audit with no "
            "errors would certify.",
            f"{table['assumption'].iloc[0]} Change them with --error-rate and --auroc.",
        ]
    )


def _queue(arguments: argparse.Namespace) -> None:
    started = time.time()
    from bcare.files import tables, typed
    from bcare.review.folder import Review

    earlier = [Review.open(each, encoding=arguments.encoding) for each in arguments.carry]
    folder, ranked = arguments.out, _ranked(arguments)
    review = Review.create(
        folder,
        ranked,
        arguments.budget,
        arguments.audit,
        arguments.seed,
        arguments.show,
        by=arguments.by,
        minimum=arguments.minimum,
        reviewers=typed.listed(arguments.reviewers),
        overlap=arguments.overlap,
        carry=earlier,
        since=started,
    )
    notes = [repr(review)]
    if not review.audited and review.budget < review.size:
        notes.append("With no audit, the report will say nothing about the rows left out.")
    if "decision" in map(tables.key, ranked.table):
        notes.append(f"The decision column of {arguments.file} is no part of this review.")
    if earlier:
        notes.append(
            f"Rows with a decision carried over: {review.carried_rows():,}. The sheets hold only "
            "the other items."
        )
    elif review.logged() or review.sheets():
        notes.append("This review was already begun, and its decisions are kept.")
    if arguments.label_studio:
        notes.append(f"Label Studio's tasks and configuration are in {review.for_label_studio()}.")
    sheet = folder / ("queue-NAME.xlsx" if arguments.reviewers else "queue.xlsx")
    notes.append(
        f"Fill in the decision column of {sheet} or its .csv from the top, or use "
        f"bcare.review.widget.Reviewer in JupyterLab. Then run `bcare report {folder}`."
    )
    options.tell(notes)


def _outcome(arguments: argparse.Namespace) -> "Outcome":
    from bcare.files import tables
    from bcare.review import sheets
    from bcare.review.folder import Review
    from bcare.review.outcome import Outcome

    path = arguments.file.expanduser()
    if not path.is_dir():
        if arguments.decisions:
            raise UserError(f"{path} is not a review folder, which --decisions needs: name one.")
        if arguments.out:
            tables.check_destination(arguments.out, [path])
        if arguments.bound is not None or arguments.method != "exact":
            options.tell(
                ["--bound and --method need an audit from `bcare queue`, so are not used."]
            )
        try:
            return Outcome.of_file(_ranked(arguments))
        except UserError:
            headers = {*map(tables.key, tables.read(path, sheets.COLUMNS, arguments.encoding))}
            if {*sheets.COLUMNS} <= headers and not {"risk", "suggested"} <= headers:
                raise UserError(
                    f"{path} is a review's queue: run `bcare report FOLDER --decisions {path}`."
                ) from None
            raise
    if arguments.labels or arguments.column or arguments.prediction or arguments.target:
        raise UserError(
            "A review folder keeps its own labels and columns: leave out --labels, --column, "
            "--prediction and --target."
        )
    review = Review.open(path, arguments.decisions, arguments.encoding)
    if arguments.out:
        review.check_destination(arguments.out)
    return options.outcome(review)


def _check_own(path: Path, outcome: "Outcome") -> None:
    """A review does not know which files it came from, so it replaces only its own output."""
    from bcare.files import tables

    old = tables.read(path, ["corrected", "decision"])
    if not {"corrected", "decision"} <= {*old}:
        raise UserError(f"{path} is not an earlier report's file: choose another name.")
    if (old["decision"] != "").sum() > (outcome.decided["decision"] != "").sum():
        raise UserError(f"{path} holds more decisions than this review: choose another name.")


def _report(arguments: argparse.Namespace) -> None:
    from bcare.files import tables

    outcome = _outcome(arguments)
    if arguments.out and arguments.out.exists():
        _check_own(arguments.out, outcome)
    report = outcome.report(
        arguments.by, level=arguments.level, method=arguments.method, bound=arguments.bound
    )
    if arguments.out:
        tables.write(outcome.corrected(), arguments.out)
        options.tell([f"The corrected labels are in {arguments.out}."])
    print(json.dumps(report.as_dict(), indent=1) if arguments.json else report.markdown().rstrip())


def add(commands: Any) -> None:
    """Add the three commands to argparse's subparsers."""
    plan = commands.add_parser("plan", help="show what each split of a review budget buys")
    queue = commands.add_parser("queue", help="draw a review queue, with a random audit")
    report = commands.add_parser("report", help="merge the decisions, and say what errors are left")
    for parser in (plan, queue):
        parser.add_argument("file", type=Path, metavar="RANKED", help="a file from `bcare rank`")
        parser.add_argument(
            "--budget",
            metavar="SHARE_OR_COUNT",
            help="the rows to review, audit included (default: as many as are marked `review`)",
        )
    for name, default, words in [
        ("--error-rate", 0.2, "the share of wrong predictions"),
        ("--auroc", 0.75, "the ranking's AUROC"),
    ]:
        plan.add_argument(
            name, type=float, default=default, help=f"a guess at {words} (default: {default})"
        )

    queue.add_argument("--out", type=Path, required=True, metavar="DIR", help="the review folder")
    queue.add_argument(
        "--audit",
        metavar="SHARE_OR_COUNT",
        help="the part of the budget that is drawn at random (default: 0.25)",
    )
    queue.add_argument("--seed", type=int, default=0, help="of the audit and the queue's order")
    queue.add_argument(
        "--carry",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="reuse an earlier review's decisions",
    )
    queue.add_argument("--by", default="", metavar="COLUMN", help="audit each of its groups")
    queue.add_argument("--minimum", type=int, metavar="ROWS", help="to audit in each group")
    queue.add_argument("--reviewers", default="", metavar="A,B", help="deal the items among these")
    queue.add_argument(
        "--overlap", type=float, default=0.0, help="the share that goes to two of them"
    )
    queue.add_argument("--label-studio", action="store_true", help="also write tasks for that tool")

    report.add_argument(
        "file",
        type=Path,
        metavar="DIR_OR_RANKED",
        help="a review folder, or a ranked file with a `decision` column",
    )
    repeated = [
        (queue, "--show", "COLUMN", "a further column for the sheets, such as prediction"),
        (queue, "--describe", "LABEL=TEXT", "what a label means, for the reviewer"),
        (report, "--decisions", "FILE", "a filled-in queue, or a log, from outside the folder"),
        (report, "--by", "COLUMN", "also report on each value of this column"),
    ]
    for parser, name, value, words in repeated:
        parser.add_argument(name, action="append", default=[], metavar=value, help=words)
    report.add_argument(
        "--method",
        choices=("exact", "ppi"),
        default="exact",
        help="exact intervals, or prediction-powered ones where the audit is large enough",
    )
    report.add_argument(
        "--bound", type=float, metavar="RATE", help="an error rate to certify, such as 0.05"
    )
    report.add_argument("--out", type=Path, metavar="FILE", help="write the corrected labels")
    for parser in (plan, report):
        parser.add_argument(
            "--level", type=float, default=0.95, help="of the intervals (default: 0.95)"
        )
        parser.add_argument("--json", action="store_true", help="print JSON")
    for parser, run in [(plan, _plan), (queue, _queue), (report, _report)]:
        options.add_layout(parser)
        parser.set_defaults(run=run)
