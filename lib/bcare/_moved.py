"""Every released import path that has moved. An old name gives the very same module."""

import importlib
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "ablations": "stance.ablations",
    "backends": "inference.backends",
    "base": "stance.classifiers",
    "baseline_stages": "stance.baseline_stages",
    "baselines": "stance.baselines",
    "book": "builder.book",
    "cache": "inference.cache",
    "calls": "inference.calls",
    "cli": "commands.cli",
    "columns": "files.columns",
    "corrector": "experiment.corrector",
    "coverage": "experiment.coverage",
    "dataflow": "builder.dataflow",
    "datasets": "experiment.datasets",
    "edition": "builder.edition",
    "entailment": "stance.entailment",
    "evaluation": "triage.evaluation",
    "evidence": "stance.evidence",
    "exercises": "chapter.exercises",
    "explorer": "chapter.explorer",
    "frames": "experiment.frames",
    "labels": "files.labels",
    "large_verifier": "stance.large_verifier",
    "models": "inference.models",
    "notebook": "chapter.notebook",
    "pages": "builder.pages",
    "parameters": "chapter.parameters",
    "per_class": "files.per_class",
    "predictions": "files.prediction_file",
    "prompts": "inference.prompts",
    "published": "stance.published",
    "ranked_file": "triage.reopening",
    "rankers": "priorities",
    "ranking": "triage.ordering",
    "ratings": "inference.ratings",
    "recording": "builder.study_plan",
    "records": "experiment.table_store",
    "running": "builder.running",
    "settings": "stance.risk_frames",
    "sources": "experiment.sources",
    "stages": "experiment.stages",
    "stance_corrector": "stance.stance_corrector",
    "study": "experiment.study",
    "supervised": "stance.supervised",
    "tables": "files.tables",
    "trump": "stance.trump",
    "turns": "inference.compute_lock",
    "verifying": "triage.verifying",
}
# The modules that also took a new name, each with the released one.
RENAMED = {name: old for old, new in MOVED.items() if (name := new.rpartition(".")[2]) != old}


def current(name: str) -> str | None:
    """Today's path for a released one, such as `bcare.backends.local`; None if it has not moved."""
    package, _, rest = name.partition(".")
    first, dot, inner = rest.partition(".")
    return f"bcare.{MOVED[first]}{dot}{inner}" if package == "bcare" and first in MOVED else None


def as_released(code: str) -> str:
    """Code with the released names of modules, so that renaming one changes no stored key."""
    names = RENAMED | {"benchmarks": "bcare.datasets"}  # where `datasets` is a parameter
    return re.sub(rf"(?<![\w.])({'|'.join(names)})(?=\.)", lambda m: names[m[0]], code)


class Finder:
    """Answers an import of a released path, from `sys.meta_path`."""

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if current(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever stands under its name afterwards.
        sys.modules[module.__name__] = importlib.import_module(str(current(module.__name__)))
