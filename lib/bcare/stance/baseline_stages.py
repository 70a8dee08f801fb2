"""The requests and stages behind the costly baselines. The wording is frozen: tables match on it.

A sample can echo its text, so the tables hold counts and scores and never a generated answer.
"""

import functools
import itertools
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import scores
from bcare.experiment import datasets, frames, stages
from bcare.experiment.stages import Labels
from bcare.experiment.study import KEY, Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models, prompts, ratings
from bcare.inference.calls import Generate, Prompt, Reply, Score
from bcare.inference.prompts import Wording
from bcare.inference.verifier import on_scale
from bcare.stance import classifiers, evidence

SAMPLES = 5
# A text, its target and its gold label.
Demonstration = tuple[str, str, str]


def draw(
    target: str, text: str, labels: Labels, wording: Wording, seed: int, count: int = SAMPLES
) -> Generate:
    """Asks the classification question for `count` random answers."""
    # The small prompts ask for one word, which leaves a token to end it.
    tokens = 8 if wording.in_paper_style else 2
    prompt = prompts.classify(target, text, labels, wording).prompt
    return Generate(prompt, tokens, temperature=1.0, top_p=0.9, samples=count, seed=seed)


def true_or_false(
    target: str,
    text: str,
    labels: Labels,
    wording: Wording,
    shown: str,
    answers: Sequence[str] = (),
    demonstrations: Sequence[Demonstration] = (),
) -> Score:
    """Asks whether a label is true, after any sampled `answers`.

    The demonstrations propose a right and a wrong label in turn. They depend on nothing else in
    the request, so a causal model reads them once.
    """
    bare = replace(wording, instruction="", demonstrations=False)

    def prompt(target: str, text: str, label: str, note: str = "") -> Prompt:
        asked = prompts.classify(target, text, labels, bare).prompt
        # The paper's form ends by asking for a label, which is not what is wanted here.
        question = "" if wording.in_paper_style else asked.after
        proposal = f"{note}\nProposed stance: {wording.words.get(label, label)}\nTrue or False?"
        return Prompt(asked.before, asked.text, question + proposal, "Answer:")

    opening = "Say whether the proposed stance is the author's: True or False.\n\n"
    for turn, (its_text, its_target, gold) in enumerate(demonstrations):
        wrong = [label for label in labels if label != gold]
        label = wrong[turn // 2 % len(wrong)] if turn % 2 else gold
        opening += f"{prompt(its_target, its_text, label).message}\nAnswer: {label == gold}\n\n"
    note = f"\nSampled stances: {', '.join(map(_words, answers))}" if answers else ""
    last = prompt(target, text, shown, note)
    return Score(replace(last, before=opening + last.before), ("True", "False"))


def _words(answer: str) -> str:
    return " ".join(re.findall(r"\w+", answer.lower()))


def _read_logodds(replies: list[Reply], labels: Labels) -> dict[str, float]:
    return {"logodds": round(calls.logodds(replies[-1]), 5)}


def samples(study: Study, model: str, seed: int = 0) -> Stage:
    """The stage that gives `count_<label>`: how many of five sampled answers name each label."""
    wording = classifiers.wording(study, model)

    def read(replies: list[Reply], labels: Labels) -> dict[str, float]:
        named = [prompts.read_label(answer, labels, wording) for answer in replies[0]["texts"]]
        return stages.per_class("count", labels, [named.count(label) for label in labels])

    def requests(target: str, text: str, labels: Labels) -> list[Generate]:
        return [draw(target, text, labels, wording, seed)]

    return stages.asking("samples", 1, model, requests, read)


def meanings(study: Study, model: str, entailer: str = stages.ENTAILER, seed: int = 0) -> Stage:
    """The stage that gives `semantic_entropy` and `evidential_entropy` of the same five answers.

    Its model is the entailment model, which is asked once about each ordered pair of answers
    that differ in their words. The answers come from the call cache once `samples` has run.
    """
    wording = classifiers.wording(study, model)

    def recipe(dataset: str) -> Spec:
        request = prompts.implies("{target}", "{text}", "{first}", "{second}")
        sampled = study.spec(samples(study, model, seed), dataset)
        return {"name": models.short_name(model), "samples": sampled, **stages.describe([request])}

    def pairs(drawn: Reply) -> list[tuple[str, str]]:
        return list(itertools.permutations(sorted(set(map(_words, drawn.get("texts", ())))), 2))

    def read(replies: list[Reply], labels: Labels) -> dict[str, Any]:
        drawn, *judged = replies
        found = dict(zip(pairs(drawn), map(prompts.is_entailed, judged), strict=True))
        words = list(map(_words, drawn["texts"]))
        entails = [[first == second or found[first, second] for second in words] for first in words]
        sampled = (drawn["texts"], drawn["logprobs"], entails)
        return {
            "semantic_entropy": round(scores.semantic_entropy(*sampled), 9),
            "evidential_entropy": round(scores.evidential_semantic_entropy(*sampled), 9),
        }

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = stages.arguments(examples)
        requests = [draw(*row, wording, seed) for row in rows]
        replies = study.generated(samples(study, model, seed), examples, requests)
        unscored = {"failure": "the sampled answers came without their likelihoods"}
        drawn = [unscored if np.isnan(x.get("logprobs", [])).any() else x for x in replies]
        judged = ask(
            [
                [prompts.implies(target, text, *pair) for pair in pairs(reply)]
                for (target, text, _), reply in zip(rows, drawn, strict=True)
            ]
        )
        return pd.DataFrame(
            stages.columns(read, [reply, *more], labels)
            for (_, _, labels), reply, more in zip(rows, drawn, judged, strict=True)
        )

    return Stage("meanings", 1, stages.local_entailer(entailer), recipe, compute)


def own_samples(
    study: Study, model: str, shown: pd.DataFrame, entailer: str = stages.ENTAILER, seed: int = 0
) -> pd.DataFrame:
    """The rows `shown`, with the columns of `samples` and `meanings`: NaN where a call failed."""
    counts = study.run(samples(study, model, seed), shown).filter(like="count_")
    # One dataset at a time, since one whose samples all agree makes no call and has no cost.
    stage = meanings(study, model, entailer, seed)
    found = pd.concat(study.run(stage, rows) for _, rows in shown.groupby("dataset"))
    entropies = shown[KEY].merge(found).reindex(columns=["semantic_entropy", "evidential_entropy"])
    return shown.join(counts.join(entropies).set_axis(shown.index))


def drawn_labels(shown: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """The rows `shown`, with five labels drawn by each one's `p_<label>`, and no model call.

    They gain `count_<label>`, and `mass_<label>`: the label's probability if it was drawn, else 0.
    A row's draws depend only on the seed and its `dataset`, `model` and `row`.
    """
    result = shown.copy()
    for (dataset, model), rows in shown.groupby(["dataset", "model"]):
        # A user's file keeps its draws when it is moved.
        setting = zlib.crc32(f"{Path(str(dataset)).name} {model}".encode())
        lots = [np.random.default_rng([seed, setting, row]).random(SAMPLES) for row in rows["row"]]
        p, labels = frames.arrays(rows, "p")[0], datasets.labels(str(dataset))
        edges = np.cumsum(p, axis=1)[:, None, :-1] / p.sum(axis=1)[:, None, None]
        drawn = (np.array(lots)[:, :, None] >= edges).sum(axis=2)
        counts = np.eye(len(labels))[drawn].sum(axis=1)
        result.loc[rows.index, frames.class_columns("count", labels)] = counts
        result.loc[rows.index, frames.class_columns("mass", labels)] = p * (counts > 0)
    return result


def p_true_sizes(study: Study, model: str) -> tuple[int, int]:
    """How many demonstrations and sampled answers p(True) shows this model.

    A small model gets fewer than the paper's 20 and 10. An encoder gets fewest, since it reads
    the demonstrations again for every row.
    """
    wording = classifiers.wording(study, model)
    if wording.in_paper_style:
        return 20, 10
    return (6 if wording.demonstrations else 2), SAMPLES


@functools.cache
def _demonstrations(dataset: str, count: int) -> tuple[Demonstration, ...]:
    """Training rows, balanced over targets, or the project's own if the dataset has none."""
    if "train" not in datasets.describe(dataset).files:
        return prompts.DEMONSTRATIONS[:count]
    rows = datasets.in_panel_order(datasets.load(dataset, "train"), "train").head(count)
    return tuple(zip(rows["text"], rows["target"], rows["gold"], strict=True))


def p_true(study: Study, model: str, shown: str, seed: int = 0) -> Stage:
    """The stage that gives the `logodds` of True, after demonstrations and the model's samples."""
    wording, (count, drawn_count) = classifiers.wording(study, model), p_true_sizes(study, model)

    def recipe(dataset: str) -> Spec:
        # Training rows are named by their files' hashes, so that no manifest holds their text.
        trained = "train" in datasets.describe(dataset).files
        labels = datasets.labels(dataset)
        placeholders = [("{text}", "{target}", labels[0])] * count
        examples = placeholders if trained else _demonstrations(dataset, count)
        row = ("{target}", "{text}", labels, wording)
        requests = (draw(*row, seed, drawn_count), true_or_false(*row, shown, ["x"], examples))
        train = datasets.fingerprint(dataset, "train") if trained else []
        return {"train": train, **stages.describe(requests)}

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = stages.arguments(examples)
        drawn = ask([[draw(*row, wording, seed, drawn_count)] for row in rows])
        judged = ask(
            [
                [true_or_false(*row, wording, shown, reply["texts"], _demonstrations(name, count))]
                if "failure" not in reply
                else []
                for row, name, (reply,) in zip(rows, examples["dataset"], drawn, strict=True)
            ]
        )
        return pd.DataFrame(
            stages.columns(_read_logodds, first + second, labels)
            for (_, _, labels), first, second in zip(rows, drawn, judged, strict=True)
        )

    return Stage("p_true", 1, model, recipe, compute)


def self_verification(study: Study, model: str, shown: str) -> Stage:
    """The stage that gives the `logodds` of True, with no demonstration and no sample."""
    wording = classifiers.wording(study, model)

    def requests(target: str, text: str, labels: Labels) -> list[Score]:
        return [true_or_false(target, text, labels, wording, shown)]

    return stages.asking("self_verification", 1, model, requests, _read_logodds)


def logodds(study: Study, stage_for: Callable[[str], Stage], shown: pd.DataFrame) -> pd.Series:
    """Each row's `logodds` from `stage_for(its prediction)`: NaN where the call failed."""
    table = stages.showing(study, stage_for, shown).reindex(columns=["logodds"])
    return table["logodds"].astype(float).set_axis(shown.index)


def correctness(study: Study, verifier: str, shown: pd.DataFrame) -> pd.Series:
    """A verifier's rating, from 0 to 3, of whether each row's `prediction` is right.

    A small verifier's log-odds of yes are centred within each label shown, then cut to levels.
    """
    writes_ratings = stages.in_paper_style(study, verifier)

    def stage(label: str) -> Stage:
        if writes_ratings:
            request = functools.partial(ratings.direct, shown=label, style=study.prompt_style)
            return evidence.rating("direct_ratings", verifier, request)

        def requests(target: str, text: str, labels: Labels) -> list[Score]:
            return [prompts.is_it_right(target, text, label)]

        return stages.asking("direct_evidence", 1, verifier, requests, _read_logodds)

    table = stages.showing(study, stage, shown).set_axis(shown.index)
    rating = table.reindex(columns=["evidence_correct"])["evidence_correct"].astype(float)
    if not writes_ratings:
        for (dataset, label), rows in table.query("failure == ''").groupby(
            ["dataset", "prediction"]
        ):
            centred = stages.centred(study, stage(label), dataset, rows, ["logodds"])
            rating[rows.index] = on_scale(centred[:, 0], "ordinal")
    return rating
