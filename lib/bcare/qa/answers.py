"""A model's short answers, read from its reply and compared."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bcare.inference import calls
from bcare.inference.backends import checkpoints
from bcare.scores import Floats

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class Answer(NamedTuple):
    """The first line of a generated answer, with its tokens and their log-probabilities."""

    text: str
    tokens: list[str]
    logprobs: list[float]


def read_answers(reply: calls.Reply) -> list[Answer]:
    """The answers to a `Trace`. The token that ends one counts only if it is the whole answer."""
    found = []
    for text, tokens, logprobs in zip(
        reply["texts"], reply["tokens"], reply["token_logprobs"], strict=True
    ):
        ended = ["\n" in so_far.lstrip() for so_far in itertools.accumulate(tokens)]
        kept = ended.index(True) if True in ended else len(tokens) - (tokens[-1:] == [""])
        line = text.strip().partition("\n")[0].strip().removeprefix("Answer:").strip(" .")
        found.append(Answer(line, tokens[: max(kept, 1)], logprobs[: max(kept, 1)]))
    return found


def rouge_l(answer: str, references: Iterable[str]) -> float:
    """The best F1, over the references, of the longest common subsequence of words."""
    from rouge_score import rouge_scorer, tokenizers  # slow to import

    scorer = rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizers.DefaultTokenizer())
    return float(max(scorer.score(each, answer)["rougeL"].fmeasure for each in references))


@functools.cache
def _embedder() -> tuple[Any, Any]:
    weights = checkpoints.resolve(EMBEDDER)
    return weights.load("AutoTokenizer"), weights.load("AutoModel").requires_grad_(False)


@functools.lru_cache(maxsize=10_000)
def _vector(*tokens: str) -> Floats:
    """The mean of a text's last states in `EMBEDDER`, at unit length."""
    tokenizer, network = _embedder()
    mean = network(**tokenizer("".join(tokens), return_tensors="pt")).last_hidden_state[0].mean(0)
    return np.asarray(mean / mean.norm(), dtype=float)


def similarities(answers: Sequence[Answer]) -> tuple[Floats, list[Floats]]:
    """From 0 to 1: between each two answers, and between each and itself less each token."""
    vector = (lambda *_: np.ones(1)) if calls.in_dry_run() else _vector  # it loads no model
    whole = np.array([vector(*each.tokens) for each in answers])
    without = [
        np.clip([own @ vector(*tokens[:i], *tokens[i + 1 :]) for i in range(len(tokens))], 0, 1)
        for own, (_, tokens, _) in zip(whole, answers, strict=True)
    ]
    return np.clip(whole @ whole.T, 0, 1), without
