"""`bcare init`: an editable copy of the book."""

import argparse
import sys
from pathlib import Path


def add(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add the command to the parser."""
    init = commands.add_parser("init", help="write an editable copy of the book")
    init.add_argument("folder", type=Path, metavar="DIR", help="nothing in it is overwritten")
    init.add_argument(
        "--student", action="store_true", help="put a check in place of each exercise's solution"
    )
    init.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from bcare.builder import edition

    edition.write(arguments.folder, arguments.student)
    print(
        f"The notebooks are in {arguments.folder / 'notebooks'}. "
        f"To render them, run `bcare book` in {arguments.folder}.",
        file=sys.stderr,
    )
