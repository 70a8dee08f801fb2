"""The job that records the default study into `data/recorded`, a few rows at a time."""

import functools
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from bcare.errors import UserError
from bcare.experiment import coverage, datasets, table_store
from bcare.experiment.study import Study
from bcare.inference import adapters, calls
from bcare.qa import correctness, generated, published, questions
from bcare.stance import (
    ablations,
    baselines,
    classifiers,
    entailment,
    evidence,
    fine_tuned,
    large_verifier,
    risk_frames,
    stance_corrector,
    trump,
)
from bcare.triage import verifier_study

PANEL_SIZE = baselines.PANEL_SIZE
# The largest test split, P-Stance's.
ALL_ROWS = 2157


@dataclass(frozen=True)
class Part:
    """Some stages, `run` for each of `models`, on the first `rows` rows of each dataset.

    A part that is not `stepwise` is done in one go, since each step would train from the start.
    """

    name: str
    models: Sequence[str]
    run: Callable[[Any, str], object]
    rows: int
    datasets: Sequence[str] = datasets.BENCHMARKS
    split: str = "test"
    kind: type[Study] = Study
    stepwise: bool = True

    def study(self, limit: int) -> Study:
        """The study of this part's first `limit` rows, which writes into the shipped folder."""
        return self.kind(
            self.datasets, limit, max_calls=None, split=self.split, folder=table_store.SHIPPED
        )


def _main(study: Study, model: str) -> None:
    if model == evidence.LAPTOP:
        evidence.profiles(study, model)
        classifiers.probabilities(study, model)
    else:
        _predictions(study, model)


def _greedy(study: Study, model: str) -> None:
    study.run(classifiers.greedy(study, model))


def _predictions(study: Study, model: str) -> None:
    study.run(classifiers.prediction(study, model))


def _dropout(study: Study, model: str) -> None:
    study.run(fine_tuned.dropout(model, study.max_calls))


def _adapted(study: Study, model: str) -> None:
    study.run(verifier_study.adapted(study, model))


def _timed(study: Study, model: str) -> None:
    study.run(verifier_study.timing(model))


def _cue_rule(study: Study, judge: str) -> None:
    study.run(correctness.on_judged(judge))


def _cue_local(study: questions.QuestionStudy, model: str) -> None:
    generated.load(
        study, model, questions.TRAINING_RATIO * len(study.rows()) // len(study.datasets)
    )


def _cue_tfidf(study: questions.QuestionStudy, model: str) -> None:
    answered = generated.load(study, model, generated.ROWS * questions.TRAINING_RATIO)
    generated.tfidf(study, answered)
    generated.tfidf(study, answered, generated.WHOLE_ROWS)
    generated.tfidf(study, answered.assign(is_error=~correctness.rules(answered)["ROUGE-L"]))


def _cue_whole(study: questions.QuestionStudy, model: str, seed: int) -> None:
    answered = generated.load(study, model, generated.ROWS * questions.TRAINING_RATIO)
    generated.corrected(study, answered, generated.whole_training(seed), generated.WHOLE_ROWS)


_CUE = (
    *(
        Part(
            published.part(kind, name),
            questions.PUBLISHED,
            functools.partial(published.columns, kind=kind),
            published.ROWS,
            [name],
            kind=questions.QuestionStudy,
            stepwise=kind == "forecast",
        )
        for kind in published.KINDS
        for name in questions.BENCHMARKS
    ),
    Part(
        correctness.PART,
        [correctness.JUDGE],
        _cue_rule,
        questions.CATALOGUE["triviaqa"].sizes[questions.JUDGED],
        ["triviaqa"],
        questions.JUDGED,
        questions.QuestionStudy,
    ),
    Part(
        generated.PART,
        [generated.MODEL],
        _cue_local,
        generated.ROWS,
        questions.BENCHMARKS,
        kind=questions.QuestionStudy,
    ),
    Part(
        generated.TFIDF_PART,
        [generated.MODEL],
        _cue_tfidf,
        generated.ROWS,
        questions.BENCHMARKS,
        kind=questions.QuestionStudy,
        stepwise=False,
    ),
    *(
        Part(
            generated.whole_part(seed),
            [generated.MODEL],
            functools.partial(_cue_whole, seed=seed),
            generated.ROWS,
            questions.BENCHMARKS,
            kind=questions.QuestionStudy,
            stepwise=False,
        )
        for seed in generated.WHOLE_SEEDS
    ),
)
_OTHER_VERIFIERS = ("google/flan-t5-small", "google/flan-t5-base", entailment.MODEL)
_MODELS = (*risk_frames.BASE_MODELS, evidence.LAPTOP)
# In order of urgency. A part may come twice, to be taken further the second time.
PLAN = (
    Part(
        "classroom",
        (risk_frames.LLMS[0], classifiers.TFIDF, evidence.LAPTOP),
        _main,
        150,
        ["classroom"],
    ),
    Part("dev", _MODELS, _main, 40, split="dev"),
    Part("greedy", risk_frames.LLMS, _greedy, 10),
    Part("main", [classifiers.TFIDF], _main, ALL_ROWS),
    Part("main", _MODELS, _main, PANEL_SIZE),
    Part("main", _MODELS, _main, ALL_ROWS),
    Part(ablations.PART, (*risk_frames.LLMS, evidence.LAPTOP), ablations.record, PANEL_SIZE),
    Part(baselines.PART, (*risk_frames.LLMS, evidence.LAPTOP), baselines.record, PANEL_SIZE),
    Part("verifiers", _OTHER_VERIFIERS, evidence.profiles, PANEL_SIZE),
    Part("trump", [evidence.LAPTOP], evidence.profiles, trump.ROWS, [trump.DATASET]),
    Part("compact_examples", list(adapters.SHIPPED), evidence.profiles, 150, ["classroom"]),
    Part("compact_dev", list(adapters.SHIPPED), evidence.profiles, 400, split="dev"),
    Part("held_out", list(adapters.SHIPPED), evidence.profiles, 1000, datasets.HELD_OUT),
    Part(
        "held_out_bases",
        [classifiers.TFIDF, fine_tuned.NAME],
        _predictions,
        1000,
        datasets.HELD_OUT,
        stepwise=False,
    ),
    Part(verifier_study.PART, list(adapters.SHIPPED), evidence.profiles, ALL_ROWS),
    Part("adapted", [adapters.DEFAULT], _adapted, ALL_ROWS),
    Part("verifier_timing", verifier_study.TIMED, _timed, verifier_study.TIMED_ROWS),
    Part("stronger_bases", [evidence.LAPTOP, large_verifier.NAME], _predictions, ALL_ROWS),
    Part("fine_tuned", fine_tuned.SEEDS, _predictions, ALL_ROWS, stepwise=False),
    Part("fine_tuned_dev", fine_tuned.SEEDS[:1], _predictions, 400, split="dev", stepwise=False),
    Part("dropout", fine_tuned.SEEDS[:1], _dropout, ALL_ROWS, stepwise=False),
    *_CUE,
    Part(
        "stance_corrector",
        risk_frames.BASE_MODELS,
        stance_corrector.record,
        stance_corrector.ROWS,
        stepwise=False,
    ),
)


def _chosen(parts: Collection[str], models: Collection[str]) -> list[tuple[Part, list[str]]]:
    """The named parts of the plan, each with the named models that it has. No name means all."""
    known = {part.name for part in PLAN} | {model for part in PLAN for model in part.models}
    if unknown := sorted({*parts, *models} - known):
        raise UserError(f"The study has no {unknown[0]!r}: choose from {', '.join(sorted(known))}.")
    return [
        (part, [model for model in part.models if model in (models or known)])
        for part in PLAN
        if part.name in (parts or known)
    ]


def calls_needed(parts: Collection[str] = (), models: Collection[str] = ()) -> dict[str, int]:
    """How many calls to each model `record` would make."""
    return calls.dry_run(
        lambda: [
            part.run(part.study(part.rows), model)
            for part, chosen in _chosen(parts, models)
            for model in chosen
        ]
    )


def record(parts: Collection[str] = (), models: Collection[str] = (), step: int = 50) -> None:
    """Carry on with the plan, or with the named parts and models of it.

    Every model gets `step` more rows before any gets more, and the tables are saved each time,
    so the job can be stopped at any moment. Jobs for different models can run side by side.
    """
    if step < 1:
        raise UserError(f"step must be at least 1, not {step}.")
    for part, chosen in _chosen(parts, models):
        coverage.note(part.name, dict.fromkeys(part.models, 0))
        for limit in [*range(step, part.rows if part.stepwise else 0, step), part.rows]:
            for model in chosen:
                if coverage.read()[part.name][model] < limit:
                    part.run(part.study(limit), model)
                    coverage.note(part.name, {model: limit})
                    print(f"{part.name}: {model} has {limit} rows per dataset.", file=sys.stderr)
