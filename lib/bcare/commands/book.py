"""`bcare book` and `bcare record`: build the book, and record the study behind it."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any


def _value(text: str) -> Any:
    """What papermill's own `-p` makes of a value: a constant, a number, or else the text."""
    if text in ("True", "False", "None"):
        return {"True": True, "False": False}.get(text)
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _book(arguments: argparse.Namespace) -> None:
    from bcare.builder import book

    given = book.read_profile(arguments.profile) | {
        name: _value(text) for name, text in arguments.p
    }
    print(f"The book is at {book.build(arguments.out, given, arguments.only)}", file=sys.stderr)


def _record(arguments: argparse.Namespace) -> None:
    from bcare.builder import book, study_plan

    if arguments.summaries:
        book.record_summaries()
    elif arguments.check:
        book.check_summaries()
    elif arguments.dry_run:
        needed = study_plan.calls_needed(arguments.part, arguments.model)
        for name, count in (needed | {"in all": sum(needed.values())}).items():
            print(f"{count:>9,}  {name}")
        print(
            "No call was made. Those that depend on earlier replies are estimated.",
            file=sys.stderr,
        )
    else:
        study_plan.record(arguments.part, arguments.model, arguments.step)


def add(commands: Any) -> None:
    """Add `book` and `record` to the subcommands."""
    book = commands.add_parser("book", help="run every notebook and render the book")
    book.add_argument(
        "--out", type=Path, default=Path("_build"), metavar="DIR", help="render into DIR/html"
    )
    book.add_argument(
        "--profile",
        default="default",
        metavar="NAME_OR_FILE",
        help="default, live, paper or a YAML file of parameters",
    )
    book.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter in every notebook that has it",
    )
    book.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="CHAPTER",
        help="run this chapter, and show the others without outputs",
    )
    book.set_defaults(run=_book)

    record = commands.add_parser("record", help="carry on recording the default study (hours)")
    record.add_argument("--part", action="append", default=[], help="only this part of the study")
    record.add_argument("--model", action="append", default=[], help="only this model")
    record.add_argument("--step", type=int, default=50, help="rows per dataset between saves")
    instead = record.add_mutually_exclusive_group()
    instead.add_argument("--dry-run", action="store_true", help="only count the calls still needed")
    instead.add_argument(
        "--summaries", action="store_true", help="only record the chapters' summaries anew"
    )
    instead.add_argument(
        "--check", action="store_true", help="only check that the summaries are not stale"
    )
    record.set_defaults(run=_record)
