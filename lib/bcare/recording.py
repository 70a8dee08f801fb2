"""The job that records the default study into `data/recorded`, a few rows at a time."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from bcare import base, coverage, datasets, evidence, records, settings
from bcare.errors import UserError
from bcare.study import Study

PANEL_SIZE = 400
# The largest test split, P-Stance's.
ALL_ROWS = 2157


@dataclass(frozen=True)
class Part:
    """Some stages, `run` for each of `models`, on the first `rows` rows of each dataset."""

    name: str
    models: Sequence[str]
    run: Callable[[Study, str], object]
    rows: int
    datasets: Sequence[str] = datasets.BENCHMARKS
    split: str = "test"


def _main(study: Study, model: str) -> None:
    if model == evidence.LAPTOP:
        evidence.profiles(study, model)
        base.probabilities(study, model)
    else:
        study.run(base.prediction(study, model))


def _greedy(study: Study, model: str) -> None:
    study.run(base.greedy(study, model))


_MODELS = (*settings.BASE_MODELS, evidence.LAPTOP)
# In order of urgency. A part may come twice, to be taken further the second time.
PLAN = (
    Part("classroom", (settings.LLMS[0], base.TFIDF, evidence.LAPTOP), _main, 150, ["classroom"]),
    Part("dev", _MODELS, _main, 40, split="dev"),
    Part("greedy", settings.LLMS, _greedy, 10),
    Part("main", [base.TFIDF], _main, ALL_ROWS),
    Part("main", _MODELS, _main, PANEL_SIZE),
    Part("main", _MODELS, _main, ALL_ROWS),
)


def record(parts: Collection[str] = (), models: Collection[str] = (), step: int = 50) -> None:
    """Carry on with the plan, or with the named parts and models of it.

    Every model gets `step` more rows before any gets more, and the tables are saved each time,
    so the job can be stopped at any moment. Jobs for different models can run side by side.
    """
    known = {part.name for part in PLAN} | {model for part in PLAN for model in part.models}
    if unknown := sorted({*parts, *models} - known):
        raise UserError(f"The study has no {unknown[0]!r}: choose from {', '.join(sorted(known))}.")
    for part in PLAN:
        if parts and part.name not in parts:
            continue
        coverage.note(part.name, dict.fromkeys(part.models, 0))
        for limit in [*range(step, part.rows, step), part.rows]:
            study = Study(
                part.datasets, limit, max_calls=None, split=part.split, folder=records.SHIPPED
            )
            for model in part.models:
                if (not models or model in models) and coverage.read()[part.name][model] < limit:
                    part.run(study, model)
                    coverage.note(part.name, {model: limit})
                    print(f"{part.name}: {model} has {limit} rows per dataset.", file=sys.stderr)
