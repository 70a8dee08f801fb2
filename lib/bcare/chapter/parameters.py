"""A notebook's parameters: which it declares, and what the values typed for them mean."""

import ast
from collections.abc import Mapping
from typing import Any

import yaml

from bcare.errors import UserError
from bcare.experiment import datasets, own
from bcare.files.typed import amount, listed
from bcare.files.typed import check_names as check_names
from bcare.inference import adapters
from bcare.stance import own_results


def assigned(source: str) -> dict[str, Any]:
    """The literal values that a parameters cell assigns, by name."""
    return {
        statement.targets[0].id: ast.literal_eval(statement.value)
        for statement in ast.parse(source).body
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    }


def comments(source: str) -> dict[str, str]:
    """Each parameter's comment: the one that ends its line, or else those just above it."""
    lines, found, start = source.splitlines(), {}, 0
    for statement in ast.parse(source).body:
        end = statement.end_lineno or statement.lineno
        beside = lines[end - 1].encode()[statement.end_col_offset :].decode().strip()
        said = [beside] if beside else lines[start : statement.lineno - 1]
        for name in assigned(ast.unparse(statement)):
            found[name] = " ".join(line.strip("# ") for line in said).strip()
        start = end
    return found


def typed(name: str, value: Any, default: Any) -> Any:
    """A value as its default's type demands, since `-p` passes lists and `true` as text."""
    if default in ["recorded", "auto"]:  # a number of rows, or a word
        return int(value) if str(value).isdecimal() else value
    if value is None and default is not None:
        raise UserError(f"The parameter {name} has no value: give it one, or leave it out.")
    if name == "budget":
        return amount(value)
    if isinstance(default, list):
        values = listed(value)
        return [typed(name, item, default[0]) for item in values] if default else values
    if isinstance(default, bool | int | float):
        parsed = yaml.safe_load(value) if isinstance(value, str) else value
        kinds = {bool: "true or false", int: "a whole number", float: "a number"}
        if type(parsed) is not type(default) and (type(parsed), type(default)) != (int, float):
            raise UserError(f"The parameter {name} must be {kinds[type(default)]}, not {value!r}.")
        return parsed
    return value


def check_files(given: Mapping[str, Any]) -> None:
    """Refuse a dataset, a file of predictions or an own method that cannot be used."""
    for name in filter(own.is_file, given.get("datasets", ())):
        datasets.describe(name)
    for name in filter(own.is_file, given.get("models", ())):
        own.read(name)
    for name in given.get("own_methods", ()):
        own_results.function(name)


def for_own_data(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Where every dataset is a file, what takes the place of our default models and verifier."""
    names = values.get("datasets", ())
    if not names or not all(map(own.is_file, names)):
        return {}
    files = list(map(own.read, names))
    instead = {
        "models": [own.NAME if all(file.predicted for file in files) else "tfidf"],
        "verifier": own.NAME if all(file.has_evidence for file in files) else adapters.DEFAULT,
    }
    return {x: value for x, value in instead.items() if x in values and values[x] == defaults[x]}


def resolve(declared: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given parameters, checked against the declared ones and typed like them."""
    check_names(given, declared)
    return {name: typed(name, value, declared[name]) for name, value in given.items()}
