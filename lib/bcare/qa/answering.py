"""The stages that put questions to a model, and score its answers.

A right answer is the reference answer, so the tables hold scores and never an answer's text.
Stages that need the same answers share them through the call cache.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bcare import baseline_scores
from bcare.experiment import stages
from bcare.experiment.study import Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models
from bcare.inference.backends import checkpoints
from bcare.inference.calls import Reply, Request
from bcare.qa import prompts, scores
from bcare.scores import Floats
from bcare.stance import entailment

# Says how alike two answers are, for SAR.
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
Found = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """The first line of a generated answer, with its tokens and their log-probabilities."""

    text: str
    tokens: list[str]
    logprobs: list[float]


def read(reply: Reply) -> list[Answer]:
    """A traced reply's answers. The token that ends one counts only if it is the whole answer."""
    found = []
    for text, tokens, logprobs in zip(
        reply["texts"], reply["tokens"], reply["token_logprobs"], strict=True
    ):
        ended = ["\n" in so_far.lstrip() for so_far in itertools.accumulate(tokens)]
        kept = ended.index(True) if True in ended else len(tokens) - (tokens[-1:] == [""])
        line = text.strip().partition("\n")[0].strip().removeprefix("Answer:").strip(" .")
        found.append(Answer(line, tokens[: max(kept, 1)], logprobs[: max(kept, 1)]))
    return found


def table(
    replies: Sequence[list[Reply]], score: Callable[[int, list[Reply]], Found]
) -> pd.DataFrame:
    """One row per question: `score(position, its replies)`, unless one of those failed."""
    rows = [
        stages.columns(lambda found, _, i=i: score(i, found), each, ())  # type: ignore[misc]
        for i, each in enumerate(replies)
    ]
    return pd.DataFrame(rows).round(5)


def earlier(study: Study, model: str, requests: Sequence[Request]) -> list[Reply]:
    """A model's replies at the default precision. `Study.generated` keeps to a table's."""
    return calls.ask(models.backend(model, generates=True), requests, study.max_calls)


def about(model: str, *requests: Request) -> Spec:
    """The part of such a stage's recipe that says whose answers it reads."""
    return {"name": models.short_name(model), "of": models.pin(model) | stages.describe(requests)}


def answers(model: str) -> Stage:
    """The stage that gives the greedy answer's `rouge` against the references, and its `length`."""

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        def score(i: int, replies: list[Reply]) -> Found:
            text = read(replies[0])[0].text
            rouge = scores.rouge_l(text, questions["references"].iloc[i])
            return {"rouge": rouge, "length": float(len(text.split()))}

        return table(ask([[prompts.answer(text)] for text in questions["text"]]), score)

    recipe = stages.describe([prompts.answer("{question}")])
    return Stage("qa_answers", 1, model, lambda dataset: recipe, compute)


def _similarities(texts: list[str]) -> Floats:
    if calls.in_dry_run():
        return np.eye(len(texts))
    try:
        from bcare.inference.backends.fine_tuning import pretrained
    except ImportError as error:
        raise checkpoints.missing_extra() from error
    distinct, place = np.unique(texts, return_inverse=True)
    vectors = pretrained(checkpoints.resolve(EMBEDDER)).embed(distinct.tolist())[place]
    return np.asarray(np.clip(vectors @ vectors.T, 0, 1))


def _from_likelihoods(drawn: list[Answer]) -> Found:
    texts = ["".join(each.tokens) for each in drawn]
    without = [
        "".join(each.tokens[:i] + each.tokens[i + 1 :])
        for each in drawn
        for i in range(len(each.tokens))
    ]
    m, logprobs = len(drawn), [each.logprobs for each in drawn]
    similarity = _similarities(texts + without)
    edges = itertools.pairwise(itertools.accumulate(map(len, logprobs), initial=m))
    by_token = [scores.token_sar(logprobs[j], similarity[j, a:b]) for j, (a, b) in enumerate(edges)]
    return {
        "predictive_entropy": scores.predictive_entropy(logprobs),
        "normalised_entropy": scores.predictive_entropy(logprobs, normalised=True),
        "token_sar": float(np.mean(by_token)),
        "sentence_sar": scores.sentence_sar(list(map(sum, logprobs)), similarity[:m, :m]),
        "sar": scores.sentence_sar(np.negative(by_token), similarity[:m, :m]),
    }


def samples(model: str, seed: int = 0) -> Stage:
    """The stage that scores five sampled answers by their words, likelihoods and hidden states.

    An endpoint shows no hidden states, and may show no likelihoods: those columns are left out.
    """

    def score(i: int, replies: list[Reply]) -> Found:
        drawn = read(replies[0])
        found = {"lexical_similarity": scores.lexical_similarity([each.text for each in drawn])}
        if "covariance" in replies[0]:
            found["eigenscore"] = scores.eigenscore(replies[0]["covariance"])
        return found | (_from_likelihoods(drawn) if all(each.logprobs for each in drawn) else {})

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        return table(ask([[prompts.samples(text, seed)] for text in questions["text"]]), score)

    recipe = stages.describe([prompts.samples("{question}", seed)])
    recipe["embedder"] = models.pin(EMBEDDER)
    return Stage("qa_samples", 1, model, lambda dataset: recipe, compute)


def meanings(study: Study, model: str, entailer: str, seed: int = 0) -> Stage:
    """The stage that gives the same answers' `semantic_entropy`, from an entailment model.

    Only entailment both ways matters, so a pair that fails one way is not asked the other.
    """

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        texts = list(questions["text"])
        requests = [prompts.samples(text, seed) for text in texts]
        sampled = study.generated(samples(model, seed), questions, requests)
        drawn = [[] if "failure" in reply else read(reply) for reply in sampled]
        pairs = [list(itertools.combinations(sorted({x.text for x in each}), 2)) for each in drawn]
        replies = [[reply] for reply in sampled]
        for direction in (1, -1):
            judged = ask(
                [
                    [entailment.answer_implies(text, *pair[::direction]) for pair in its_pairs]
                    for text, its_pairs in zip(texts, pairs, strict=True)
                ]
            )
            for i, each in enumerate(judged):
                pairs[i] = list(itertools.compress(pairs[i], map(entailment.is_entailed, each)))
                replies[i] += each

        def score(i: int, replies: list[Reply]) -> Found:
            if not all(each.logprobs for each in drawn[i]):
                return {}
            said, logprobs = [x.text for x in drawn[i]], [sum(x.logprobs) for x in drawn[i]]
            same = [[a == b or (min(a, b), max(a, b)) in pairs[i] for b in said] for a in said]
            return {"semantic_entropy": baseline_scores.semantic_entropy(said, logprobs, same)}

        return table(replies, score)

    recipe = about(model, prompts.samples("{question}", seed))
    recipe |= stages.describe([entailment.answer_implies("{question}", "{first}", "{second}")])
    return Stage("qa_meanings", 1, entailment.local(entailer), lambda dataset: recipe, compute)


def self_reports(model: str, seed: int = 0) -> Stage:
    """The stage that asks a model about its own answer: risks `p_true` and `verbal_confidence`."""

    def drawing(question: str) -> list[Request]:
        return [prompts.answer(question), prompts.samples(question, seed)]

    def asking(question: str, proposed: str, *ideas: str) -> list[Request]:
        return [prompts.p_true(question, proposed, ideas), prompts.confidence(question, proposed)]

    def score(i: int, replies: list[Reply]) -> Found:
        levels = softmax(replies[-1]["logprobs"])
        doubt = float(levels @ np.linspace(1, 0, len(levels)))
        return {"p_true": 1 - first_option(replies[-2]), "verbal_confidence": doubt}

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        drawn = ask([drawing(text) for text in questions["text"]])
        reported = ask(
            [
                []
                if any("failure" in reply for reply in each)
                else asking(text, *(x.text for reply in each for x in read(reply)))
                for text, each in zip(questions["text"], drawn, strict=True)
            ]
        )
        return table([a + b for a, b in zip(drawn, reported, strict=True)], score)

    recipe = stages.describe(drawing("{question}") + asking("{question}", "{answer}", "{idea}"))
    return Stage("qa_self_reports", 1, model, lambda dataset: recipe, compute)


def first_option(reply: Reply) -> float:
    """The probability of the first of two options."""
    return float(expit(calls.logodds(reply)))


def forecasts(model: str) -> Stage:
    """The stage that gives a language model's `forecast` of an error, from the question alone."""

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        replies = ask([[prompts.forecast(text)] for text in questions["text"]])
        return table(replies, lambda i, found: {"forecast": first_option(found[0])})

    recipe = stages.describe([prompts.forecast("{question}")])
    return Stage("qa_forecasts", 1, model, lambda dataset: recipe, compute)
