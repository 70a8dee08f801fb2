"""Risk scores from the m answers sampled for one question. Higher is riskier."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

# SAR's weight on an answer's own likelihood against its neighbours', and EigenScore's ridge.
SAR_TEMPERATURE = RIDGE = 0.001


@functools.cache
def _scorer() -> Any:
    from rouge_score import rouge_scorer, tokenizers  # slow to import

    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizers.DefaultTokenizer())


def rouge_l(answer: str, references: Iterable[str]) -> float:
    """The best F1, over the references, of the longest common subsequence of words."""
    return float(max(_scorer().score(each, answer)["rougeL"].fmeasure for each in references))


def lexical_similarity(answers: Sequence[str]) -> float:
    """One minus the mean ROUGE-L over pairs of answers."""
    return 1 - float(np.mean([rouge_l(a, [b]) for a, b in itertools.combinations(answers, 2)]))


def predictive_entropy(token_logprobs: Sequence[list[float]], normalised: bool = False) -> float:
    """The answers' mean negative log-probability, which is per token if `normalised`."""
    return -float(np.mean([np.mean(x) if normalised else np.sum(x) for x in token_logprobs]))


def token_sar(logprobs: ArrayLike, similarity_without: ArrayLike) -> float:
    """One answer's negative token log-probabilities, averaged by how much each token matters.

    `similarity_without[i]` compares the answer with itself less token i, from 0 to 1.
    """
    relevance = 1 - np.asarray(similarity_without, dtype=float)
    weights = relevance if relevance.sum() > 1e-6 else None
    return -float(np.average(np.asarray(logprobs, dtype=float), weights=weights))


def sentence_sar(logprobs: ArrayLike, similarity: ArrayLike) -> float:
    """The mean of -log(p_j + sum over other k of similarity[j, k] p_k / t).

    With the negated `token_sar` values in place of `logprobs`, it is SAR.
    """
    weights = np.asarray(similarity, dtype=float) / SAR_TEMPERATURE
    np.fill_diagonal(weights, 1)
    return -float(logsumexp(np.asarray(logprobs, dtype=float)[None], b=weights, axis=1).mean())


def eigenscore(covariance: ArrayLike) -> float:
    """The mean log eigenvalue of the covariance between the answers' hidden states."""
    return float(np.log(np.linalg.eigvalsh(np.asarray(covariance)).clip(0) + RIDGE).mean())
