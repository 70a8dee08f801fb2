"""The library's imports against the packages in docs/architecture.md."""

import ast
import functools
import graphlib
import re

from bcare import paths

PACKAGE = paths.HOME / "lib" / "bcare"
FILES = {
    path.relative_to(PACKAGE).with_suffix("").as_posix().removesuffix("/__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.stem.startswith("__")
}
TABLE = (paths.HOME / "docs" / "architecture.md").read_text(encoding="utf-8")
PACKAGES = re.findall(r"^\| `(\w+)` \|", TABLE, re.MULTILINE)
TOP = [name for name, path in FILES.items() if path.parent == PACKAGE]


def depth(module):
    return len(PACKAGES) if module in TOP else PACKAGES.index(module.partition("/")[0])


@functools.cache
def imported(module):
    """The modules that one imports, also inside functions and for type checking."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = node.module.removeprefix("bcare").strip(".").replace(".", "/")
            inside = [f"{home}/{each.name}".lstrip("/") for each in node.names]
            is_ours = node.module.startswith("bcare")
            found |= {x if x in FILES else home for x in inside} if is_ours else {node.module}
    return found


def test_imports_point_down_and_form_no_cycle():
    graph = {module: imported(module) & FILES.keys() for module in FILES}
    assert set(PACKAGES) <= FILES.keys()
    assert [(a, b) for a in graph for b in graph[a] if depth(b) < depth(a)] == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_tool_imports_nothing_of_the_study():
    reached = {module for module in FILES if module.startswith(("triage", "review"))}
    while (
        more := {each for module in reached for each in imported(module) & FILES.keys()} - reached
    ):
        reached |= more
    assert not [module for module in reached if module.startswith(("experiment", "stance", "qa"))]


def test_the_top_is_thin_and_uses_neither_torch_nor_files():
    modules = list(PACKAGE.glob("*.py"))
    assert len(modules) <= 20
    assert sum(len(path.read_bytes().splitlines()) for path in modules) <= 2500
    for module in set(TOP) - {"paths"}:
        assert not imported(module) & {"torch", "transformers", "pathlib", "os", "paths"}, module
