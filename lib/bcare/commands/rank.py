"""`bcare rank`: from a file of predictions to a ranked one."""

import argparse
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from bcare import priorities
from bcare.commands import options


def _run(arguments: argparse.Namespace) -> None:
    from bcare.files import prediction_file, tables
    from bcare.triage.pipeline import Plan

    if arguments.out:
        tables.check_destination(arguments.out, filter(None, [arguments.file, arguments.evidence]))
        tables.check_undecided(arguments.out.expanduser())
    plan = Plan(**{each.name: getattr(arguments, each.name) for each in fields(Plan)})
    layout = options.layout(arguments)
    given = prediction_file.read(arguments.file, layout, ["verifiable"], arguments.evidence)
    if arguments.out:  # before any call is paid for
        tables.writing.check_size(given.table, arguments.out.suffix)
    plan.check(given)
    options.tell(given.notes)
    given = replace(given, notes=())
    if arguments.dry_run:
        options.tell([plan.calls_needed(given)])
        return
    given, ranked = plan.run(given)
    tables.write(ranked.table, arguments.out, given.sources)
    options.tell(ranked.notes)


def _calls(text: str) -> int | str:
    return text if text == "auto" else int(text)


def add(commands: Any) -> None:
    """Add `rank` to the subcommands."""
    parser = commands.add_parser("rank", help="sort a file of predictions, riskiest first")
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="CSV, TSV, xlsx, JSON Lines or Parquet, with target, text and prediction",
    )
    add("--evidence", type=Path, metavar="FILE", help="evidence_<label> columns to join on id")
    add("--budget", default="0.2", help="rows to review: a share, or a count (default: 0.2)")
    add(
        "--ranker",
        default=priorities.DEFAULT,
        metavar="NAME",
        help=f"{', '.join(priorities.NAMES)}, or a file from `bcare learn` (default: %(default)s)",
    )
    add("--seed", type=int, default=0, help="of the draw that breaks ties")
    add("--out", type=Path, metavar="FILE", help="default: CSV on standard output")
    add("--keep-unlabelled", action="store_true", help="queue first the rows predicted no label")
    options.add_layout(parser)
    add = parser.add_argument_group("the verifier, for rows with no evidence").add_argument
    add(
        "--verifier",
        default="",
        metavar="MODEL",
        help="compact (the default), compact-large, a hub name, a folder or NAME@URL",
    )
    add(
        "--base-url",
        default="",
        metavar="URL",
        help="an OpenAI-compatible server; its key is read from BCARE_API_KEY",
    )
    add(
        "--describe",
        action="append",
        default=[],
        metavar="LABEL=MEANING",
        help="tell the verifier what a label means",
    )
    add(
        "--scale",
        choices=["ordinal", "continuous"],
        default="",
        help="default: ordinal for a JSON reply, else continuous",
    )
    add(
        "--prompt-style",
        choices=["small", "paper"],
        default="small",
        help="ask a local model yes or no, or for the paper's JSON object",
    )
    add(
        "--max-calls",
        type=_calls,
        default="auto",
        metavar="N",
        help="stop rather than make more model calls (default: 10000; no limit for compact)",
    )
    add("--second-verifier", default="", metavar="NAME@URL", help="a better one, for a few rows")
    add(
        "--second-budget",
        default="",
        metavar="SHARE",
        help="those rows, or a count (default: 10%%)",
    )
    add("--dry-run", action="store_true", help="only check the file and count the calls")
    parser.set_defaults(run=_run)
