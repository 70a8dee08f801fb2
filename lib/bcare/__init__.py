"""Find a stance classifier's mistakes when people can check only a few."""

import importlib
from typing import Any

from bcare.errors import UserError

__all__ = ["UserError", "evaluate", "metrics", "queue", "rank", "report", "risk", "scores", "stats"]

# Imported only when asked for, so that `bcare --help` is quick.
_HOMES = {
    "risk": "scores",
    "rank": "triage.pipeline",
    "evaluate": "triage.evaluation",
    "queue": "review.folder",
    "report": "review.folder",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"bcare.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"bcare.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("bcare")
    raise AttributeError(f"module 'bcare' has no attribute {name!r}")
