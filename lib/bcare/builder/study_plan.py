"""The job that records the default study into `data/recorded`, a few rows at a time."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bcare.errors import UserError
from bcare.experiment import cells, corrector, datasets, stages, table_store
from bcare.experiment.study import Study
from bcare.files.typed import check_names
from bcare.inference import adapters, calls
from bcare.inference.verifier import Verifier
from bcare.qa import questions
from bcare.stance import baselines, classifiers, evidence, fine_tuned, risk_frames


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


_LLMS, _LAPTOP, _TFIDF = risk_frames.LLMS, evidence.LAPTOP, classifiers.TFIDF
_MODELS, _COMPACT = (*risk_frames.BASE_MODELS, _LAPTOP), list(adapters.SHIPPED)
_OTHER_VERIFIERS = ("google/flan-t5-small", "google/flan-t5-base", stages.ENTAILER)
_ANSWERER, _JUDGE = ["HuggingFaceTB/SmolLM2-360M-Instruct"], ["google/flan-t5-base"]
_PANEL = baselines.PANEL_SIZE


def _predictions(study: Study, model: str) -> None:
    study.run(classifiers.prediction(study, model))


def _main(study: Study, model: str) -> None:
    if model == _LAPTOP:
        evidence.profiles(study, model)
        classifiers.probabilities(study, model)
    else:
        _predictions(study, model)


def _stage(chapter: str, name: str, study: Study, model: str) -> None:
    """Run the stage that a chapter's function of this name makes for a study and a model."""
    study.run(getattr(cells.run(chapter), name)(study, model))


def _ablations(study: Study, model: str) -> None:
    if model == _LAPTOP:
        chapter = cells.run("08_prediction_aware")
        predicted = risk_frames.predictions(study, risk_frames.BASE_MODELS)
        for shown in (predicted, chapter.random_labels(study.rows())):
            chapter.aware_profiles(study, model, shown, centring="none")
    else:
        evidence.profiles(study, model)


def _baselines(study: Study, model: str) -> None:
    """Chapter 5's calls for one base model, or after those, for the verifier."""
    if model == _LAPTOP:
        baselines.load(study, risk_frames.BASE_MODELS, model, "all")
        free = evidence.stage(Verifier(model))
    else:
        chapter = cells.run(
            "05_baselines", study=study, models=[model], verifier="large", panel_size="all"
        )
        chapter.own_samples(model, chapter.rows)
        free = classifiers.classification(study, model)
    study.run(replace(free, name="timing"), study.rows().groupby("dataset").head(25))


def _timing(study: Study, model: str) -> None:
    study.run(replace(evidence.stage(Verifier(model)), name="verifier_timing"))


def _published(kind: str, study: Study, model: str) -> None:
    cells.run("13_cue").on_published(study.but(split=model), kind)


def _rule(study: Study, model: str) -> None:
    study.but(split=questions.JUDGED).run(cells.run("13_cue", judge=model).rule)


def _answers(study: Study, model: str) -> None:
    training = questions.TRAINING_RATIO * len(study.rows()) // len(study.datasets)
    chapter = cells.run("13_cue", answer_model=model, training_limit=training)
    chapter.with_correctors(study, chapter.answered(study))


def _word_counts(study: Study, model: str) -> None:
    chapter = cells.run("13_cue", answer_model=model)
    frame = chapter.answered(study)
    strict = frame.assign(is_error=~chapter.rules(frame)["ROUGE-L"])
    for rows, size in [(frame, None), (frame, questions.WHOLE_ROWS), (strict, None)]:
        chapter.trained(study, rows, chapter.word_counts, size)


def _whole(seed: int, study: Study, model: str) -> None:
    chapter = cells.run("13_cue", answer_model=model)
    learner = partial(chapter.encoder, how=replace(corrector.training(layers="all"), seed=seed))
    chapter.trained(study, chapter.answered(study), learner, questions.WHOLE_ROWS)


def _stance_corrector(study: Study, model: str) -> None:
    cells.run("14_combining_signals").corrector_scores(study)


_greedy = partial(_stage, "02_base_inference", "greedy")
_Trained = partial(Part, stepwise=False)
_Quiz = partial(Part, rows=500, datasets=questions.BENCHMARKS, kind=questions.QuestionStudy)
# In order of urgency. A part may come twice, to be taken further the second time.
PLAN = (
    Part("classroom", _MODELS, _main, 150, ["classroom"]),
    Part("dev", _MODELS, _main, 40, split="dev"),
    Part("greedy", _LLMS, _greedy, 10),
    Part("classroom_greedy", _LLMS, _greedy, 10, ["classroom"]),
    Part("main", _MODELS, _main, _PANEL),
    Part("main", _MODELS, _main),
    Part(baselines.ABLATIONS, (*_LLMS, _LAPTOP), _ablations, _PANEL),
    Part(baselines.PART, (*_LLMS, _LAPTOP), _baselines, _PANEL),
    Part("verifiers", _OTHER_VERIFIERS, evidence.profiles, _PANEL),
    Part("trump", [_LAPTOP], evidence.profiles, 707, ["semeval_trump"]),
    Part("compact_examples", _COMPACT, evidence.profiles, 150, ["classroom"]),
    Part("compact_dev", _COMPACT, evidence.profiles, 400, split="dev"),
    Part("held_out", ["compact-large"], evidence.profiles, 1000, datasets.HELD_OUT),
    _Trained("held_out_bases", [_TFIDF, fine_tuned.NAME], _predictions, 1000, datasets.HELD_OUT),
    Part("compact", _COMPACT, evidence.profiles),
    Part("adapted", ["compact"], partial(_stage, "12_verifier_strength", "adapted")),
    Part("verifier_timing", (*_OTHER_VERIFIERS, _LAPTOP, *_COMPACT), _timing, 10),
    Part("stronger_bases", [_LAPTOP, "large"], _predictions),
    _Trained("fine_tuned", fine_tuned.SEEDS, _predictions),
    _Trained("fine_tuned_dev", [fine_tuned.NAME], _predictions, 400, split="dev"),
    _Trained("dropout", [fine_tuned.NAME], partial(_stage, "17_better_classifiers", "dropout")),
    *(
        _Quiz(
            f"cue_{kind}_{name}",
            questions.PUBLISHED,
            partial(_published, kind),
            rows=1000,
            datasets=[name],
            stepwise=kind == "forecast",
        )
        for kind in questions.PARTNERS
        for name in questions.BENCHMARKS
    ),
    _Quiz("cue_rule", _JUDGE, _rule, rows=1000, datasets=["triviaqa"]),
    _Quiz("cue_local", _ANSWERER, _answers),
    _Quiz("cue_tfidf", _ANSWERER, _word_counts, stepwise=False),
    *(
        _Quiz(f"cue_whole_{seed}", _ANSWERER, partial(_whole, seed), stepwise=False)
        for seed in questions.WHOLE_SEEDS
    ),
    _Trained("stance_corrector", [_TFIDF], _stance_corrector),
)


def _chosen(parts: Collection[str], models: Collection[str]) -> list[tuple[Part, list[str]]]:
    """The named parts of the plan, each with the named models that it has. No name means all."""
    known = {part.name for part in PLAN} | {model for part in PLAN for model in part.models}
    check_names([*parts, *models], known, "part or model")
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
