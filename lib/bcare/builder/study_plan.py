"""The job that records the default study into `data/recorded`, a few rows at a time."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bcare.errors import UserError
from bcare.experiment import corrector, datasets, stages, table_store
from bcare.experiment.study import Study
from bcare.inference import adapters, calls
from bcare.qa import answering, correctors, questions
from bcare.qa.questions import QuestionStudy
from bcare.stance import (
    baselines,
    classifiers,
    evidence,
    fine_tuned,
    large_verifier,
    risk_frames,
    stance_corrector,
    verifier_study,
)

PANEL_SIZE = baselines.PANEL_SIZE


@dataclass(frozen=True)
class Part:
    """Some stages, `run` for each of `models`, on the first `rows` rows of each dataset.

    A part that is not `stepwise` is done in one go, since each step would train from the start.
    """

    name: str
    models: Sequence[str]
    run: Callable[[Any, str], object]
    rows: int = 2157  # the largest test split, P-Stance's
    datasets: Sequence[str] = datasets.BENCHMARKS
    split: str = "test"
    kind: type[Study] = Study
    stepwise: bool = True

    def study(self, limit: int) -> Study:
        """The study of this part's first `limit` rows, which writes into the shipped folder."""
        return self.kind(
            self.datasets, limit, max_calls=None, split=self.split, folder=table_store.SHIPPED
        )


def _greedy(study: Study, model: str) -> None:
    study.run(classifiers.greedy(study, model))


def _predictions(study: Study, model: str) -> None:
    study.run(classifiers.prediction(study, model))


def _main(study: Study, model: str) -> None:
    if model == evidence.LAPTOP:
        evidence.profiles(study, model)
        classifiers.probabilities(study, model)
    else:
        _predictions(study, model)


def _answers(study: QuestionStudy, model: str) -> None:
    training = questions.TRAINING_RATIO * len(study.rows()) // len(study.datasets)
    correctors.partners(study, correctors.answered(study, model, training), corrector.training())


def _word_counts(study: QuestionStudy, model: str) -> None:
    frame = correctors.answered(study, model)
    strict = frame.assign(is_error=~answering.rules(frame)["ROUGE-L"])
    for rows, size in [(frame, None), (frame, correctors.WHOLE_ROWS), (strict, None)]:
        correctors.trained(study, rows, None, size)


def _whole(study: QuestionStudy, model: str, seed: int) -> None:
    how = replace(corrector.training(layers="all"), seed=seed)
    correctors.trained(study, correctors.answered(study, model), how, correctors.WHOLE_ROWS)


_Trained = partial(Part, stepwise=False)
_Quiz = partial(Part, datasets=questions.BENCHMARKS, kind=QuestionStudy)
_LLMS, _LAPTOP, _TFIDF = risk_frames.LLMS, evidence.LAPTOP, classifiers.TFIDF
_MODELS, _COMPACT = (*risk_frames.BASE_MODELS, _LAPTOP), list(adapters.SHIPPED)
_OTHER_VERIFIERS = ("google/flan-t5-small", "google/flan-t5-base", stages.ENTAILER)
# In order of urgency. A part may come twice, to be taken further the second time.
PLAN = (
    Part("classroom", _MODELS, _main, 150, ["classroom"]),
    Part("dev", _MODELS, _main, 40, split="dev"),
    Part("greedy", _LLMS, _greedy, 10),
    Part("classroom_greedy", _LLMS, _greedy, 10, ["classroom"]),
    Part("main", _MODELS, _main, PANEL_SIZE),
    Part("main", _MODELS, _main),
    Part(baselines.ABLATIONS, (*_LLMS, _LAPTOP), baselines.record_ablations, PANEL_SIZE),
    Part(baselines.PART, (*_LLMS, _LAPTOP), baselines.record, PANEL_SIZE),
    Part("verifiers", _OTHER_VERIFIERS, evidence.profiles, PANEL_SIZE),
    Part("trump", [_LAPTOP], evidence.profiles, 707, ["semeval_trump"]),
    Part("compact_examples", _COMPACT, evidence.profiles, 150, ["classroom"]),
    Part("compact_dev", _COMPACT, evidence.profiles, 400, split="dev"),
    Part("held_out", ["compact-large"], evidence.profiles, 1000, datasets.HELD_OUT),
    _Trained("held_out_bases", [_TFIDF, fine_tuned.NAME], _predictions, 1000, datasets.HELD_OUT),
    Part("compact", _COMPACT, evidence.profiles),
    Part("adapted", ["compact"], lambda study, x: study.run(verifier_study.adapted(study, x))),
    Part(
        "verifier_timing",
        (*_OTHER_VERIFIERS, _LAPTOP, *_COMPACT),
        lambda study, model: study.run(verifier_study.timing(model)),
        10,
    ),
    Part("stronger_bases", [_LAPTOP, large_verifier.NAME], _predictions),
    _Trained("fine_tuned", fine_tuned.SEEDS, _predictions),
    _Trained("fine_tuned_dev", [fine_tuned.NAME], _predictions, 400, split="dev"),
    _Trained(
        "dropout",
        [fine_tuned.NAME],
        lambda study, model: study.run(fine_tuned.dropout(model, study.max_calls)),
    ),
    *(
        Part(
            f"cue_{kind}_{name}",
            questions.PUBLISHED,
            partial(correctors.published, kind=kind),
            1000,
            [name],
            kind=QuestionStudy,
            stepwise=kind == "forecast",
        )
        for kind in correctors.KINDS
        for name in questions.BENCHMARKS
    ),
    Part(
        "cue_rule",
        [answering.JUDGE],
        lambda study, judge: study.run(answering.on_judged(judge)),
        1000,
        ["triviaqa"],
        questions.JUDGED,
        QuestionStudy,
    ),
    _Quiz("cue_local", [correctors.MODEL], _answers, 500),
    _Quiz("cue_tfidf", [correctors.MODEL], _word_counts, 500, stepwise=False),
    *(
        _Quiz(f"cue_whole_{n}", [correctors.MODEL], partial(_whole, seed=n), 500, stepwise=False)
        for n in correctors.WHOLE_SEEDS
    ),
    # All the rows that a corrector can be asked about are scored, so that it is trained once.
    _Trained(
        "stance_corrector",
        risk_frames.BASE_MODELS,
        lambda study, model: stance_corrector.scores(study.but(limit="all"), model),
        stance_corrector.ROWS,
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
        table_store.note_coverage(part.name, dict.fromkeys(part.models, 0))
        for limit in [*range(step, part.rows if part.stepwise else 0, step), part.rows]:
            for model in chosen:
                if table_store.coverage()[part.name][model] < limit:
                    part.run(part.study(limit), model)
                    table_store.note_coverage(part.name, {model: limit})
                    print(f"{part.name}: {model} has {limit} rows per dataset.", file=sys.stderr)
