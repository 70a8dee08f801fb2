"""The options that say how to read a user's file, shared by every command that reads one."""

import argparse
from typing import TYPE_CHECKING, Any

from bcare.files.prediction_file import OPTIONS, Layout
from bcare.files.typed import tell as tell

if TYPE_CHECKING:
    from bcare.review.folder import Review
    from bcare.review.outcome import Outcome


def add_layout(parser: argparse.ArgumentParser) -> None:
    """Add the options that `layout` reads."""
    group = parser.add_argument_group("reading the file")
    group.add_argument(
        "--labels",
        default="",
        metavar="A,B,C",
        help="the label set, or what codes mean: 0=AGAINST,1=FAVOR (default: the labels that have "
        "evidence columns, else FAVOR,AGAINST,NONE)",
    )
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="the column that holds the id, target, text, prediction, confidence or gold label",
    )
    group.add_argument(
        "--prediction",
        action="append",
        default=[],
        metavar="NAME",
        help="a column of predictions; `bcare rank` takes several",
    )
    group.add_argument("--target", default="", metavar="TEXT", help="one target for every row")
    group.add_argument(
        "--encoding", default="utf-8", help="of a text file, such as cp1252 (default: utf-8)"
    )


def reading(arguments: argparse.Namespace) -> dict[str, Any]:
    """How the command line says that the file is to be read, as keywords."""
    return {name: value for name, value in vars(arguments).items() if name in OPTIONS}


def layout(arguments: argparse.Namespace) -> Layout:
    """The same, parsed."""
    return Layout.parse(**reading(arguments))


def outcome(review: "Review") -> "Outcome":
    """A review's outcome, once it has been said what was read for it, and what was left."""
    found, decided = review.returned(), review.decisions()
    read = ["the log"] * bool(review.logged()) + ["earlier reviews"] * bool(review.carried())
    origin = (
        f"Read: {'; '.join(read + found.read)}"
        if read + found.read
        else "Name a sheet saved elsewhere with --decisions"
    )
    tell([f"Items decided: {len(decided):,} of {len(review.items):,}. {origin}."])
    tell(f"Seen and left: {each}." for each in found.left)
    if sheet := review.write_disputed():
        tell([f"Some items have two labels: settle them in the decision column of {sheet}."])
    return review.outcome()
