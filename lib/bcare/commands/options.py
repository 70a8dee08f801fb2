"""The options that say how to read a user's file, shared by every command that reads one."""

import argparse

from bcare.files.prediction_file import OPTIONS, Layout
from bcare.files.typed import tell as tell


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


def layout(arguments: argparse.Namespace) -> Layout:
    """How the command line says that the file is to be read."""
    return Layout.parse(**{name: x for name, x in vars(arguments).items() if name in OPTIONS})
