"""Find a stance classifier's mistakes when people can check only a few."""

import importlib
import sys
from typing import Any

from bcare import _moved, metrics, scores, stats
from bcare.errors import UserError
from bcare.scores import risk

__all__ = ["UserError", "evaluate", "metrics", "rank", "risk", "scores", "stats"]

# First, or a module of a package that moved would be loaded a second time under its old path.
sys.meta_path.insert(0, _moved.Finder())


def __getattr__(name: str) -> Any:
    if name in ("rank", "evaluate"):  # only when asked for, since they bring pandas
        return getattr(importlib.import_module("bcare.triage.frames"), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("bcare")
    if name in _moved.MOVED:
        return importlib.import_module(f"bcare.{name}")
    raise AttributeError(f"module 'bcare' has no attribute {name!r}")
