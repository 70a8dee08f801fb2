"""The `bcare` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from bcare.commands import book, rank, review, verifiers
from bcare.errors import UserError
from bcare.inference.backends import sharding


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bcare",
        description="Find a stance classifier's mistakes when people can check only a few.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    for module in (rank, review, verifiers, book):
        module.add(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one sentence and the exit status 2."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a redirected one is cp1252
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        sharding.join()
        arguments.run(arguments)
    except BrokenPipeError:  # as under `| head`; Python's own flush at exit must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}."
        print(f"bcare: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bcare: stopped; finished model calls are cached.", file=sys.stderr)
        return 130
    return 0
