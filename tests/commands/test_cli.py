"""The commands' options against the functions that get them as keywords."""

import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

from bcare.commands import cli
from bcare.files.prediction_file import OPTIONS

# For each command, its own function and the one to which that passes the other options.
FUNCTIONS = {
    "rank": ["commands.tool:rank", "triage.pipeline:rank"],
    "evaluate": ["commands.tool:evaluate", "triage.evaluation:evaluate"],
    "learn": ["commands.tool:learn", "triage.evaluation:learn"],
    "distil": ["commands.tool:distil", "inference.models:distil"],
    "plan": ["commands.tool:plan", "audit:plan"],
    "queue": ["commands.tool:queue", "review.folder:queue"],
    "report": ["commands.tool:report", "review.folder:report"],
    "check": ["commands.tool:check"],
    "book": ["commands.book:book", "builder.book:build"],
    "sweep": ["commands.book:sweep"],
    "init": ["commands.book:init"],
    "record": ["commands.book:record", "builder.study_plan:record"],
}
COMMANDS = cli._parser()._actions[-1].choices


@pytest.mark.parametrize("command", COMMANDS)
def test_each_option_is_a_keyword_with_the_default_that_the_help_gives(command):
    keywords = {}
    for name in reversed(FUNCTIONS[command]):
        keywords |= inspect.signature(pkgutil.resolve_name(f"bcare.{name}")).parameters
    for action in COMMANDS[command]._actions:
        if action.dest in ("help", *OPTIONS):
            continue
        default = keywords[action.dest].default
        stated = re.search(r"\(default: (\S+)\)", action.help)
        if stated and default not in (None, ""):
            assert stated[1] == str(default), action.dest


@pytest.mark.slow
def test_the_help_imports_none_of_the_commands():
    command = [sys.executable, "-X", "importtime", "-m", "bcare", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "rank" in done.stdout and not re.search("bcare.(files|triage|builder)", done.stderr)
