"""How far the shipped study has got: rows per benchmark, in panel order, by part and model."""

import json

from filelock import FileLock

from bcare import paths
from bcare.experiment import table_store

_FILE = table_store.SHIPPED / "coverage.json"


def read() -> dict[str, dict[str, int]]:
    """The rows recorded for each model, by part of the study."""
    return dict(json.loads(_FILE.read_text(encoding="utf-8")))


def rows(part: str) -> int:
    """The rows per benchmark that every model of this part has; 0 if it has not begun."""
    return min(read().get(part, {}).values(), default=0)


def note(part: str, reached: dict[str, int]) -> None:
    """Store that these models have reached at least these rows."""
    with FileLock(paths.work() / "coverage.lock"):  # jobs may run side by side
        parts = read()
        known = parts.get(part, {})
        parts[part] = known | {model: max(n, known.get(model, 0)) for model, n in reached.items()}
        paths.replace(_FILE, json.dumps(parts, indent=1, sort_keys=True) + "\n")
