"""`bcare rank`: from a file of predictions to a ranked one."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bcare import priorities
from bcare.commands import options
from bcare.errors import UserError

if TYPE_CHECKING:
    from bcare.triage.verifying import Verifier


def _verifier(arguments: argparse.Namespace) -> "Verifier":
    from bcare.triage.verifying import Verifier

    if arguments.base_url and not arguments.verifier:
        raise UserError("--base-url needs --verifier, the name of the model that the server has.")
    if arguments.base_url and "://" not in arguments.base_url:
        raise UserError("--base-url must begin with http:// or https://.")
    model = arguments.verifier or Verifier.model
    model += f"@{arguments.base_url}" if arguments.base_url else ""
    return Verifier(model, arguments.scale, arguments.prompt_style, arguments.max_calls)


def _run(arguments: argparse.Namespace) -> None:
    from bcare.files import prediction_file, tables
    from bcare.triage import ordering

    if arguments.out:
        tables.check_destination(arguments.out, filter(None, [arguments.file, arguments.evidence]))
    ordering.budget_size(1, arguments.budget)
    layout = options.layout(arguments)
    given = prediction_file.read(arguments.file, layout, ["verifiable"], arguments.evidence)
    ordering.ranker(arguments.ranker, given)
    flags: list[str] = []
    needed = 0
    if given.evidence is None:
        from bcare.triage import verifying

        if arguments.dry_run:
            needed = verifying.calls_needed(given, _verifier(arguments))
        else:
            given, flags = verifying.verify(given, _verifier(arguments))
    elif arguments.verifier or arguments.base_url:
        options.tell(["The evidence is given, so the verifier is not asked."])
    if arguments.dry_run:
        options.tell([f"The {len(given.table):,} rows are valid, and need {needed:,} model calls."])
        return
    ranked = ordering.rank(given, arguments.budget, arguments.ranker, arguments.seed, flags)
    tables.write(ranked.table, arguments.out, given.sources)
    options.tell(ranked.notes)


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
    options.add_layout(parser)
    add = parser.add_argument_group("the verifier, if no evidence is given").add_argument
    add(
        "--verifier",
        metavar="MODEL",
        help="a hub name, folder or model at --base-url (default: flan-t5-large)",
    )
    add(
        "--base-url",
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
        help="default: ordinal for a JSON reply, continuous for yes or no",
    )
    add(
        "--prompt-style",
        choices=["small", "paper"],
        default="small",
        help="ask a local model yes or no, or for the paper's JSON object",
    )
    add(
        "--max-calls",
        type=int,
        default=10_000,
        metavar="N",
        help="stop rather than make more model calls (default: %(default)s)",
    )
    add("--dry-run", action="store_true", help="only check the file and count the calls")
    parser.set_defaults(run=_run)
