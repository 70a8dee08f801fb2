"""`bcare book`, `sweep`, `init` and `record`: build, vary, copy and record the book."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from bcare import paths
from bcare.errors import UserError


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

    given = book.read_profile(arguments.profile) | {name: _value(x) for name, x in arguments.p}
    page = book.build(arguments.out, given, arguments.only, arguments.repository)
    print(f"The book is at {page}", file=sys.stderr)


def _sweep(arguments: argparse.Namespace) -> None:
    from bcare.builder import book, running

    if short := [each for each in arguments.g if len(each) < 2]:
        raise UserError(f"-g {short[0][0]} needs its values, as in -g budget 0.1 0.2.")
    grid = {name: list(map(_value, texts)) for name, *texts in arguments.g}
    fixed = {name: _value(text) for name, text in arguments.p}
    named = Path(arguments.chapter)
    notebook = named if named.is_file() else book.home() / "notebooks" / f"{named.stem}.ipynb"
    if not notebook.is_file():
        raise UserError(f"There is no chapter {named}: name one such as 04_ranking_errors.")
    table = running.sweep(notebook, grid, fixed, arguments.out)
    print(f"The results are in {table}", file=sys.stderr)


def _init(arguments: argparse.Namespace) -> None:
    from bcare.builder import edition

    if arguments.course:
        names = ", ".join(edition.write_course(arguments.folder))
        print(f"Run nbgrader in {arguments.folder}. Its assignments are {names}.", file=sys.stderr)
    else:
        edition.write(arguments.folder, arguments.student)
        print(f"Run `jupyter lab` in {arguments.folder}, and open README.md.", file=sys.stderr)


def _record(arguments: argparse.Namespace) -> None:
    from bcare.builder import book, study_plan

    if arguments.summaries:
        book.record_summaries()
    elif arguments.check:
        with book.fresh_summaries(book.plan(paths.HOME, {})) as work:
            book.check_summaries(work)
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
    """Add `book`, `sweep`, `init` and `record` to the subcommands."""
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
    book.add_argument(
        "--repository", default="", metavar="OWNER/NAME", help="add Binder and Colab buttons"
    )
    book.set_defaults(run=_book)

    sweep = commands.add_parser("sweep", help="run a chapter over a grid of parameters")
    sweep.add_argument("chapter", help="such as 04_ranking_errors")
    sweep.add_argument(
        "-g",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "VALUE"),
        help="a parameter, and the values that it takes in turn",
    )
    sweep.add_argument(
        "-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a fixed one"
    )
    sweep.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="resumes what it holds"
    )
    sweep.set_defaults(run=_sweep)

    init = commands.add_parser("init", help="write a copy of the book, to edit or to teach with")
    init.add_argument("folder", type=Path, metavar="DIR", help="what you changed in it is kept")
    kind = init.add_mutually_exclusive_group()
    kind.add_argument("--student", action="store_true", help="checks in place of the solutions")
    kind.add_argument("--course", action="store_true", help="for grading that copy with nbgrader")
    init.set_defaults(run=_init)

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
