"""The requests and stages behind the costly baselines. The wording is frozen: tables match on it.

A sample can echo its text, so the tables hold counts and scores and never a generated answer.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bcare import baseline_scores
from bcare.experiment import datasets, stages
from bcare.experiment.stages import Labels
from bcare.experiment.study import Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models, prompts, ratings
from bcare.inference.calls import Generate, Prompt, Reply, Score
from bcare.inference.prompts import Wording
from bcare.stance import classifiers, entailment, evidence

SAMPLES = 5
# A text, its target and its gold label.
Demonstration = tuple[str, str, str]


def draw(
    target: str, text: str, labels: Labels, wording: Wording, seed: int, count: int = SAMPLES
) -> Generate:
    """Asks the classification question for `count` random answers."""
    # The small prompts ask for one word, which leaves a token to end it.
    tokens = 8 if wording is prompts.INSTRUCTION else 2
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
        question = "" if wording is prompts.INSTRUCTION else asked.after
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


def meanings(study: Study, model: str, entailer: str = entailment.MODEL, seed: int = 0) -> Stage:
    """The stage that gives `semantic_entropy` and `evidential_entropy` of the same five answers.

    Its model is the entailment model, which is asked once about each ordered pair of answers
    that differ in their words. The answers come from the call cache once `samples` has run.
    """
    wording = classifiers.wording(study, model)

    def recipe(dataset: str) -> Spec:
        request = entailment.implies("{target}", "{text}", "{first}", "{second}")
        sampled = study.spec(samples(study, model, seed), dataset)
        return {"name": models.short_name(model), "samples": sampled, **stages.describe([request])}

    def pairs(drawn: Reply) -> list[tuple[str, str]]:
        return list(itertools.permutations(sorted(set(map(_words, drawn.get("texts", ())))), 2))

    def read(replies: list[Reply], labels: Labels) -> dict[str, Any]:
        drawn, *judged = replies
        found = dict(zip(pairs(drawn), map(entailment.is_entailed, judged), strict=True))
        words = list(map(_words, drawn["texts"]))
        entails = [[first == second or found[first, second] for second in words] for first in words]
        sampled = (drawn["texts"], drawn["logprobs"], entails)
        return {
            "semantic_entropy": round(baseline_scores.semantic_entropy(*sampled), 9),
            "evidential_entropy": round(baseline_scores.evidential_semantic_entropy(*sampled), 9),
        }

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = stages.arguments(examples)
        requests = [draw(*row, wording, seed) for row in rows]
        replies = study.generated(samples(study, model, seed), examples, requests)
        unscored = {"failure": "the sampled answers came without their likelihoods"}
        drawn = [unscored if np.isnan(x.get("logprobs", [])).any() else x for x in replies]
        judged = ask(
            [
                [entailment.implies(target, text, *pair) for pair in pairs(reply)]
                for (target, text, _), reply in zip(rows, drawn, strict=True)
            ]
        )
        return pd.DataFrame(
            stages.columns(read, [reply, *more], labels)
            for (_, _, labels), reply, more in zip(rows, drawn, judged, strict=True)
        )

    return Stage("meanings", 1, entailment.local(entailer), recipe, compute)


def p_true_sizes(study: Study, model: str) -> tuple[int, int]:
    """How many demonstrations and sampled answers p(True) shows this model.

    A small model gets fewer than the paper's 20 and 10. An encoder gets fewest, since it reads
    the demonstrations again for every row.
    """
    wording = classifiers.wording(study, model)
    if wording is prompts.INSTRUCTION:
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


def direct(study: Study, verifier: str, shown: str) -> Stage:
    """The stage that asks a verifier if a label is right.

    It gives the rating `evidence_correct` in the paper's style, and else the `logodds` of yes.
    """
    if stages.in_paper_style(study, verifier):
        request = functools.partial(ratings.direct, shown=shown)
        return evidence.rating("direct_ratings", verifier, request)

    def requests(target: str, text: str, labels: Labels) -> list[Score]:
        return [prompts.is_it_right(target, text, shown)]

    return stages.asking("direct_evidence", 1, verifier, requests, _read_logodds)
