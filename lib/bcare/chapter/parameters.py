"""A notebook's parameters: which it declares, and what the values typed for them mean."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from os.path import isfile  # unlike Path's, it takes a text too long for a name
from pathlib import Path
from typing import Any

from bcare import paths
from bcare.errors import UserError
from bcare.experiment import datasets, own
from bcare.files.typed import amount, check_names, listed
from bcare.inference import adapters, models
from bcare.inference.backends import checkpoints
from bcare.stance import own_results

# What the book calls its verifiers.
VERIFIERS = {
    "compact-large": "default verifier",
    "compact": "compact verifier",
    "google/flan-t5-large": "laptop verifier",
    "large": "large verifier",
}
_KINDS = {bool: "true or false", int: "a whole number from 0 to 4 billion", float: "a number"}
_ASSIGNED = re.compile(r"^(\w+) *= *[^=]", re.MULTILINE)
_NAMES_MODELS = re.compile(r"(model|verifier|judge|encoder)s?$")


def cell(notebook: Mapping[str, Any]) -> str:
    """The code of a loaded notebook's parameters cell."""
    tagged = [x for x in notebook["cells"] if "parameters" in x["metadata"].get("tags", [])]
    return "\n".join("".join(each["source"]) for each in tagged)


def declared(notebook: Path) -> dict[str, Any]:
    """A notebook's parameters and their defaults."""
    return assigned(cell(json.loads(notebook.read_bytes())))


def assigned(source: str) -> dict[str, Any]:
    """The literal values that a parameters cell assigns, by name."""
    return {
        statement.targets[0].id: ast.literal_eval(statement.value)
        for statement in ast.parse(source).body
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    }


def comments(source: str) -> dict[str, str]:
    """Each parameter's comments, from just above it and from beside it."""
    blocks = re.findall(r"(?m)((?:^#.*\n)*^(\w+) *=.*(?:\n[] ].*)*)", source)
    return {name: " ".join(re.findall(r"(?:^|\s)# (.*)", block)) for block, name in blocks}


def typed(name: str, value: Any, default: Any) -> Any:
    """A value as its default's type demands, since `-p` may pass any of them as text."""
    if default in ["recorded", "auto"]:  # a number of rows, or a word
        return int(value) if str(value).isdecimal() else value
    if str(value) == "None" and default is not None:
        raise UserError(f"The parameter {name} has no value: give it one, or leave it out.")
    if name == "budget":
        return amount(value)
    if isinstance(default, list):
        values = listed(value)
        return [typed(name, item, default[0]) for item in values] if default else values
    if type(default) in _KINDS:
        return _literal(name, value, type(default))
    # Published answers go by short names, as their defaults show, and need no model.
    if _NAMES_MODELS.search(name) and name not in ("trump_models", "published_models"):
        return _full_names().get(str(value).casefold(), value)
    return value


def _literal(name: str, value: Any, kind: Any) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        parsed = ast.literal_eval(str(value).capitalize())
        if kind is float and type(parsed) in (int, float):
            return parsed
        if type(parsed) is kind and 0 <= parsed < 2**32:
            return parsed
    raise UserError(f"The parameter {name} must be {_KINDS[kind]}, not {value!r}.")


def _full_names() -> dict[str, str]:
    """Each recorded model, by the name that the book prints for it."""
    printed = {models.short_name(name): name for name in [*checkpoints.pinned(), "tfidf"]}
    printed |= {word: name for name, word in VERIFIERS.items()}
    return {word.casefold(): name for word, name in printed.items()}


def resolve(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given parameters, typed like their defaults. A name or file that is wrong is refused."""
    check_names(given, defaults)
    values = {name: typed(name, value, defaults[name]) for name, value in given.items()}
    for name in filter(own.is_file, values.get("datasets", ())):
        datasets.describe(name)
    for name in filter(own.is_file, values.get("models", ())):
        own.read(name)
    for name in values.get("own_methods", ()):
        own_results.function(name)
    return values


def in_force(ours: str, history: Sequence[str], namespace: Mapping[str, Any]) -> dict[str, Any]:
    """A running notebook's parameters, from the cells that it has run and what they assigned.

    `ours` is the parameters cell as the book has it, or "" for a notebook of someone's own.
    """
    names = set(_ASSIGNED.findall(ours))
    written = injected = ""
    for before, source in itertools.pairwise(["", *history]):
        if source.startswith("# Parameters\n"):  # papermill's cell, which follows the notebook's
            written, injected = before, source
        elif 2 * len(names.intersection(_ASSIGNED.findall(source))) > len(names):
            written, injected = source, ""
    defaults = assigned(ours or written)
    check_names(_ASSIGNED.findall(f"{written}\n{injected}"), defaults)
    values = resolve(defaults, {x: namespace[x] for x in defaults if x in namespace})
    return values | _for_own_data(values, defaults)


def _for_own_data(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Where every dataset is a file, what takes the place of our default models and verifier."""
    names = values.get("datasets", ())
    if not names or not all(map(own.is_file, names)):
        return {}
    tables = list(map(own.read, names))
    instead: dict[str, Any] = {
        "models": [own.NAME if all(each.predicted for each in tables) else "tfidf"],
        "verifier": own.NAME if all(each.has_evidence for each in tables) else adapters.DEFAULT,
    }
    unchanged = {name for name in values if values[name] == defaults[name]}
    if unchanged >= set(instead):  # only a compact verifier can be asked, as by `bcare rank`
        instead["max_calls"] = 10**9
    return {name: value for name, value in instead.items() if name in unchanged}


def items(values: Mapping[str, Any]) -> list[str]:
    """Every value as text, lists' items included, and "file.py:function" as its file."""
    found = (x for each in values.values() for x in (each if isinstance(each, list) else [each]))
    return [re.sub(r"(?<=\.py):\w+$", "", str(each)) for each in found]


def checksums(values: Mapping[str, Any]) -> dict[str, str]:
    """The checksum of each file that the parameters name."""
    named = [Path(each).expanduser() for each in items(values)]
    return {str(path): paths.checksum(path) for path in filter(isfile, named)}
