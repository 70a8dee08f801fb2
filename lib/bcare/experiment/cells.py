"""An experiment's code lives in its chapter. This runs it from outside, and tells if it changed."""

import dis
import inspect
import json
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from bcare import paths
from bcare.inference.cache import digest

# The digests of the chapters' own readers of replies, as they were when the tables were recorded.
READERS = paths.DATA / "recorded" / "readers.txt"


def run(chapter: str, **names: Any) -> Any:
    """A chapter as a module: its parameters or else `names`, its imports and its `methods` cells.

    In a copy of the book, that copy's chapter is run.
    """
    folders = (Path(), Path("notebooks"), paths.HOME / "notebooks")
    path = next(filter(Path.is_file, (folder / f"{chapter}.ipynb" for folder in folders)))
    module = ModuleType(chapter)
    for number, cell in enumerate(json.loads(path.read_bytes())["cells"]):
        code, is_beginning, _ = "".join(cell["source"]).partition("notebook.begin(")
        if is_beginning:
            vars(module).update(names)
        if is_beginning or {"parameters", "methods"} & {*cell["metadata"].get("tags", ())}:
            name = f"<{chapter}, cell {number}>"
            linecache.cache[name] = (len(code), None, f"{code}\n".splitlines(keepends=True), name)
            exec(compile(code, name, "exec"), vars(module))
    return module


def _globals(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals(inner)


def source(function: Any) -> list[str]:
    """The words of a function, and of the functions and CONSTANTS of its notebook that it uses."""
    words, functions, namespace = [], [function], inspect.unwrap(function).__globals__
    for each in functions:  # which grows
        words += inspect.getsource(each).split()
        for name in sorted({*_globals(inspect.unwrap(each).__code__)} & {*namespace}):
            if name.isupper():
                words.append(repr(namespace[name]))
            is_beside = getattr(inspect.unwrap(namespace[name]), "__globals__", None) is namespace
            if is_beside and namespace[name] not in functions:
                functions.append(namespace[name])
    return words


def is_recorded(reader: Any) -> bool:
    """Whether stored tables may stand for what a function computes: is it ours, and unchanged?"""
    reader = getattr(reader, "func", reader)  # of a partial
    if reader.__module__.startswith("bcare."):
        return True
    try:
        return digest(source(reader))[:16] in READERS.read_text(encoding="utf-8")
    except OSError:  # typed at a prompt, which keeps no source
        return False
