"""A notebook's parameters: which it declares, and what the values typed for them mean."""

import ast
import difflib
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from bcare.errors import UserError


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


def check_names(given: Collection[str], declared: Collection[str]) -> None:
    """Refuse a parameter that nothing declares, of which papermill would only warn."""
    for name in given:
        if name not in declared:
            close = difflib.get_close_matches(name, declared, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(sorted(declared))}."
            raise UserError(f"There is no parameter {name!r}: {hint}")


def typed(name: str, value: Any, default: Any) -> Any:
    """A value as its default's type demands, since `-p` passes lists and `true` as text."""
    if default in ("recorded", "auto"):  # a number of rows, or a word
        return int(value) if str(value).isdecimal() else value
    if value is None and default is not None:
        raise UserError(f"The parameter {name} has no value: give it one, or leave it out.")
    if isinstance(default, list):
        if isinstance(value, str):
            items = (item.strip(" '\"") for item in value.strip("[] ").split(","))
            value = [item for item in items if item]
        values = value if isinstance(value, list) else [value]
        return [typed(name, item, default[0]) for item in values] if default else values
    if isinstance(default, bool | int | float):
        parsed = yaml.safe_load(value) if isinstance(value, str) else value
        kinds = {bool: "true or false", int: "a whole number", float: "a number"}
        if type(parsed) is not type(default) and (type(parsed), type(default)) != (int, float):
            raise UserError(f"The parameter {name} must be {kinds[type(default)]}, not {value!r}.")
        return parsed
    return value


def resolve(declared: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given parameters, checked against the declared ones and typed like them."""
    check_names(given, declared)
    return {name: typed(name, value, declared[name]) for name, value in given.items()}
