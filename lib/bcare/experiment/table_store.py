"""Tables on disk: a CSV file and a JSON manifest, named after what defines the result."""

import functools
import io
import json
import os
import platform
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from bcare import paths, versioned
from bcare.inference.cache import digest

FORMAT = 1
SHIPPED = paths.DATA / "recorded"
# An environment variable: the stage whose shipped tables are being recorded anew.
IGNORE_SHIPPED = "BCARE_IGNORE_SHIPPED"
_COVERAGE = SHIPPED / "coverage.json"
_LIBRARIES = ("bcare", "torch", "transformers", "ctranslate2", "openai", "scikit-learn")

Spec = dict[str, Any]


@dataclass
class Record:
    """A table, its `spec`, which alone decides a match, and the `runs` that made its rows."""

    spec: Spec
    table: pd.DataFrame
    precision: str | None = None
    runs: list[dict[str, Any]] = field(default_factory=list)


def work_folder() -> Path:
    """Where newly computed tables go."""
    return paths.work() / "tables"


def stem(spec: Spec) -> Path:
    """A record's place within a folder, without the suffix."""
    model = re.split(r"[/\\]", spec.get("model", "").partition("@")[0])[-1]
    words = [spec.get("name"), model, spec.get("dataset"), spec.get("split"), digest(spec)[:10]]
    return Path(spec["stage"]) / re.sub(r"[^\w-]", "_", "-".join(filter(None, words)))


def find(folder: Path, spec: Spec) -> Record | None:
    """The folder's record for this spec, if it has one."""
    if folder == SHIPPED and os.environ.get(IGNORE_SHIPPED) == spec["stage"]:
        return None
    path = (folder / stem(spec)).with_suffix(".json")
    return read(path) if path.is_file() else None


def models(dataset: str, split: str) -> list[str]:
    """The base models and verifiers that have a shipped table for a dataset's split."""
    stages = ("tfidf", "fine_tuned", "predictions", "profiles", "evidence", "entailment")
    manifests = [path for stage in stages for path in sorted((SHIPPED / stage).glob("*.json"))]
    specs = [json.loads(path.read_bytes())["spec"] for path in manifests]
    specs = [spec for spec in specs if (spec["dataset"], spec["split"]) == (dataset, split)]
    return list(dict.fromkeys(x.get("name") or x.get("model", x["stage"]) for x in specs))


def read(path: Path) -> Record:
    """The record whose manifest is at `path`."""
    damaged = f"{path} is damaged: delete it, and its rows will be computed again."
    with versioned.reading(path.read_bytes(), FORMAT, path, damaged) as manifest:
        table = _parsed(path.with_suffix(".csv").read_bytes(), tuple(manifest["columns"].items()))
        return Record(manifest["spec"], table.copy(), manifest["precision"], manifest["runs"])


@functools.lru_cache(maxsize=128)  # a chapter asks for the same tables many times
def _parsed(content: bytes, types: tuple[tuple[str, str], ...]) -> pd.DataFrame:
    # Types come from the manifest, so a label such as "None" or "007" is read back as written.
    missing = {name: [""] for name, kind in types if kind.startswith("float")}
    return pd.read_csv(
        io.BytesIO(content), dtype=dict(types), keep_default_na=False, na_values=missing
    )


def write(folder: Path, record: Record) -> None:
    """Save a record. Each file is replaced in one step, the table first."""
    manifest = {
        "spec": record.spec,
        "precision": record.precision,
        "rows": len(record.table),
        "columns": {name: str(kind) for name, kind in record.table.dtypes.items()},
        "runs": record.runs,
    }
    path = folder / stem(record.spec)
    paths.replace(path.with_suffix(".csv"), record.table.to_csv(index=False, lineterminator="\n"))
    paths.replace(path.with_suffix(".json"), versioned.dumps(FORMAT, manifest))


def extended(record: Record | None, more: Record) -> Record:
    """`record` with the rows of `more` added, in place of any with the same `row`."""
    if record is None or record.precision != more.precision:
        record = Record(more.spec, more.table.head(0))
    table = pd.concat([record.table, more.table]).drop_duplicates("row", keep="last")
    runs = [dict(run) for run in record.runs]
    for run in more.runs:
        if same := next((each for each in runs if each["setting"] == run["setting"]), None):
            same["cost"] = dict(Counter(same["cost"]) + Counter(run["cost"]))
        else:
            runs.append(run)
    return Record(more.spec, table.sort_values("row", ignore_index=True), more.precision, runs)


def run(hardware: str | None, **cost: float) -> dict[str, Any]:
    """A manifest's entry for work done here today, with its cost in rows, calls and seconds."""
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _LIBRARIES}
    setting = {
        "date": datetime.now(UTC).date().isoformat(),
        "hardware": hardware or f"{platform.machine()}, {os.cpu_count()} cores",
        "libraries": {name: found.version for name, found in installed.items() if found},
    }
    return {"setting": setting, "cost": cost}


def coverage() -> dict[str, dict[str, int]]:
    """The rows per benchmark that are shipped for each model, by part of the study."""
    return dict(json.loads(_COVERAGE.read_bytes()))


def covered(part: str) -> int:
    """The rows per benchmark that every model of this part has; 0 if it has not begun."""
    return min(coverage().get(part, {}).values(), default=0)


def note_coverage(part: str, reached: dict[str, int]) -> None:
    """Store that these models have reached at least these rows."""
    with FileLock(paths.work() / "coverage.lock"):  # jobs may run side by side
        parts = coverage()
        known = parts.get(part, {})
        parts[part] = known | {model: max(n, known.get(model, 0)) for model, n in reached.items()}
        paths.replace(_COVERAGE, json.dumps(parts, indent=1, sort_keys=True) + "\n")
