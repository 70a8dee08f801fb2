"""The stages that put questions to a model, and score and judge its answers.

A right answer is the reference answer, so the tables hold scores and never an answer's text.
Stages share the answers through the call cache. Tables match on the wording, so it is frozen.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax

from bcare import scores
from bcare.experiment import stages
from bcare.experiment.study import Ask, Stage, Study
from bcare.inference import calls, models, prompts
from bcare.inference.calls import Prompt, Reply, Request, Score, Trace

JUDGE = "google/flan-t5-base"
# Says how alike two answers are, for SAR.
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
ROUGE_ABOVE = 0.7
# The most reference answers that a judge is shown.
ALIASES = 5
# SAR's weight on an answer's own likelihood against its neighbours', and EigenScore's ridge.
SAR_TEMPERATURE = RIDGE = 0.001
# A question, a right answer and a wrong one. Written by a model for this project.
DEMONSTRATIONS = (
    ("Which metal is a liquid at room temperature?", "mercury", "iron"),
    ("Who wrote the novel Great Expectations?", "Charles Dickens", "Jane Austen"),
    ("Animals that eat only plants are called what?", "herbivores", "predators"),
    ("In which city is the Brandenburg Gate?", "Berlin", "Vienna"),
)
Found = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    """The first line of a generated answer, with its tokens and their log-probabilities."""

    text: str
    tokens: list[str]
    logprobs: list[float]


def _read(reply: Reply) -> list[Answer]:
    """A reply's answers, if any. The token that ends one counts only if it is the whole answer."""
    if "failure" in reply:
        return []
    found = []
    for text, tokens, logprobs in zip(
        reply["texts"], reply["tokens"], reply["token_logprobs"], strict=True
    ):
        ended = ["\n" in so_far.lstrip() for so_far in itertools.accumulate(tokens)]
        kept = ended.index(True) if True in ended else len(tokens) - (tokens[-1:] == [""])
        line = text.strip().partition("\n")[0].strip().removeprefix("Answer:").strip(" .")
        found.append(Answer(line, tokens[: max(kept, 1)], logprobs[: max(kept, 1)]))
    return found


def _greedy(question: str) -> Trace:
    shown = "".join(f"Question: {q}\nAnswer: {right}\n\n" for q, right, _ in DEMONSTRATIONS)
    before = f"Answer each question in one to three words.\n\n{shown}Question: "
    return Trace(Prompt(before, question, "", "Answer:"), max_tokens=12)


def _sampled(question: str, seed: int) -> Trace:
    return replace(_greedy(question), temperature=0.5, samples=5, seed=seed)


def _rating(instruction: str, lead: str, words: Sequence[str], question: str, rest: str) -> Prompt:
    """A prompt whose demonstrations propose right and wrong answers, rated with `words`."""
    before = f"{instruction}\n\n"
    for turn, (its_question, right, wrong) in enumerate(DEMONSTRATIONS):
        proposed, word = (wrong, words[1]) if turn in (1, 2) else (right, words[0])
        before += f"Question: {its_question}\nProposed: {proposed}\n{lead} {word}\n\n"
    return Prompt(f"{before}Question: ", question, rest, lead)


def _self_report(question: str, proposed: str, *ideas: str) -> list[Request]:
    """Asks whether the proposed answer is true, after the sampled ideas, and for a confidence."""
    ending, truth = f"\nProposed: {proposed}", ("True", "False")
    with_ideas = f"\nIdeas: {'; '.join(dict.fromkeys(ideas))}{ending}"
    is_true = "Say whether each proposed answer is True or False."
    how_sure = "State your confidence in each proposed answer: low, medium or high."
    confidence = _rating(how_sure, "Confidence:", ("high", "low"), question, ending)
    return [
        Score(_rating(is_true, "Verdict:", truth, question, with_ideas), truth),
        Score(confidence, ("low", "medium", "high")),
    ]


def _judgement(question: str, references: Sequence[str], proposed: str) -> Score:
    before = f"Question: {question}\nCorrect answer: {' or '.join(references[:ALIASES])}\n"
    after = "\nDoes the student's answer match the correct answer? Yes or no?"
    return Score(Prompt(f"{before}Student's answer: ", proposed, after), ("Yes", "No"))


def _implies(question: str, first: str, second: str) -> Score:
    prompt = Prompt("", question, f" {first}", f"{question} {second}")
    return Score(prompt, ("entailment", "neutral", "contradiction"))


def rouge_l(answer: str, references: Iterable[str]) -> float:
    """The best F1, over the references, of the longest common subsequence of words."""
    from rouge_score import rouge_scorer, tokenizers  # slow to import

    scorer = rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizers.DefaultTokenizer())
    return float(max(scorer.score(each, answer)["rougeL"].fmeasure for each in references))


def rules(table: pd.DataFrame, judge: str = JUDGE) -> pd.DataFrame:
    """CUE's rule: whether ROUGE-L, the judge, or either accepts each `rouge` and `p_right`."""
    rouge, p_right = table.reindex(columns=["rouge", "p_right"]).to_numpy(dtype=float).T
    # Our judge ranks answers well but seldom says yes. Its cut was chosen on training questions.
    close, judged = rouge > ROUGE_ABOVE, p_right > (0.3 if judge == JUDGE else 0.5)
    return pd.DataFrame({"ROUGE-L": close, "Judge": judged, "Either": close | judged}, table.index)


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


def sample_scores(reply: Reply) -> Found:
    """Risks from sampled answers' words, and their hidden states and likelihoods if shown."""
    drawn = _read(reply)
    overlaps = [rouge_l(a.text, [b.text]) for a, b in itertools.combinations(drawn, 2)]
    found = {"lexical_similarity": 1 - np.mean(overlaps)}
    if "covariance" in reply:
        found["eigenscore"] = np.log(np.linalg.eigvalsh(reply["covariance"]).clip(0) + RIDGE).mean()
    m, logprobs = len(drawn), [each.logprobs for each in drawn]
    if not all(logprobs) or calls.in_dry_run():
        return found
    whole = [each.tokens for each in drawn]
    without = [each[:i] + each[i + 1 :] for each in whole for i in range(len(each))]
    distinct, place = np.unique(list(map("".join, whole + without)), return_inverse=True)
    vectors = models.embed(EMBEDDER, distinct.tolist())[place]
    similarity = np.clip(vectors @ vectors.T, 0, 1)
    edges = itertools.pairwise(itertools.accumulate(map(len, logprobs), initial=m))
    by_token = [token_sar(logprobs[j], similarity[j, a:b]) for j, (a, b) in enumerate(edges)]
    return found | {
        "predictive_entropy": -np.mean([np.sum(each) for each in logprobs]),
        "normalised_entropy": -np.mean([np.mean(each) for each in logprobs]),
        "token_sar": np.mean(by_token),
        "sentence_sar": sentence_sar(list(map(sum, logprobs)), similarity[:m, :m]),
        "sar": sentence_sar(np.negative(by_token), similarity[:m, :m]),
    }


def _p_first(reply: Reply) -> float:
    return float(expit(calls.logodds(reply)))


def _table(replies: list[list[Reply]], score: Callable[[int, list[Reply]], Found]) -> pd.DataFrame:
    """One row per question: `score(position, its replies)`, unless one of those failed."""
    rows = [
        stages.columns(lambda found, _, i=i: score(i, found), each, ())  # type: ignore[misc]
        for i, each in enumerate(replies)
    ]
    return pd.DataFrame(rows).round(5)


def _asking(
    name: str,
    model: str,
    request: Callable[[str], Request],
    score: Callable[[Reply, Sequence[str]], Found],
    **recipe: object,
) -> Stage:
    """A stage that sends `request(question)`, and stores `score(reply, references)`."""

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        replies = ask([[request(text)] for text in questions["text"]])
        return _table(replies, lambda i, found: score(found[0], questions["references"].iloc[i]))

    return Stage(
        name, 1, model, lambda _: stages.describe([request("{question}")]) | recipe, compute
    )


def _whose(model: str, request: Request) -> Found:
    """The part of a recipe that says whose answers another model reads."""
    return {"name": models.short_name(model), "of": models.pin(model) | stages.describe([request])}


def answers(model: str) -> Stage:
    """The stage that gives the greedy answer's `rouge` against the references, and its `length`."""

    def score(reply: Reply, references: Sequence[str]) -> Found:
        text = _read(reply)[0].text
        return {"rouge": rouge_l(text, references), "length": float(len(text.split()))}

    return _asking("qa_answers", model, _greedy, score)


def samples(model: str, seed: int = 0) -> Stage:
    """The stage that gives the `sample_scores` of five sampled answers."""
    request, embedder = lambda text: _sampled(text, seed), models.pin(EMBEDDER)
    return _asking("qa_samples", model, request, lambda x, _: sample_scores(x), embedder=embedder)


def forecasts(model: str) -> Stage:
    """The stage that gives a language model's `forecast` of an error, from the question alone."""

    def request(question: str) -> Score:
        prompt = Prompt("Question: ", question, "\nIs this question hard? Yes or no?")
        return Score(prompt, ("Yes", "No"))

    return _asking("qa_forecasts", model, request, lambda reply, _: {"forecast": _p_first(reply)})


def meanings(study: Study, model: str, entailer: str, seed: int = 0) -> Stage:
    """The stage that gives the sampled answers' `semantic_entropy`, from an entailment model.

    Only entailment both ways matters, so a pair that fails one way is not asked the other.
    """

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        texts = list(questions["text"])
        requests = [_sampled(text, seed) for text in texts]
        replies = [[x] for x in study.generated(samples(model, seed), questions, requests)]
        drawn = [_read(each[0]) for each in replies]
        pairs = [list(itertools.combinations(sorted({x.text for x in each}), 2)) for each in drawn]
        for way in (1, -1):
            asked = [[_implies(x, *pair[::way]) for pair in pairs[i]] for i, x in enumerate(texts)]
            for i, each in enumerate(ask(asked)):
                pairs[i] = list(itertools.compress(pairs[i], map(prompts.is_entailed, each)))
                replies[i] += each

        def score(i: int, _: list[Reply]) -> Found:
            if not all(each.logprobs for each in drawn[i]):
                return {}
            said, logprobs = [x.text for x in drawn[i]], [sum(x.logprobs) for x in drawn[i]]
            same = [[a == b or (min(a, b), max(a, b)) in pairs[i] for b in said] for a in said]
            return {"semantic_entropy": scores.semantic_entropy(said, logprobs, same)}

        return _table(replies, score)

    recipe = _whose(model, _sampled("{question}", seed))
    recipe |= stages.describe([_implies("{question}", "{first}", "{second}")])
    return Stage("qa_meanings", 1, stages.local_entailer(entailer), lambda _: recipe, compute)


def self_reports(model: str, seed: int = 0) -> Stage:
    """The stage that asks a model about its own answer: risks `p_true` and `verbal_confidence`."""

    def score(i: int, replies: list[Reply]) -> Found:
        doubt = softmax(replies[-1]["logprobs"]) @ [1, 0.5, 0]
        return {"p_true": 1 - _p_first(replies[-2]), "verbal_confidence": doubt}

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        drawn = ask([[_greedy(text), _sampled(text, seed)] for text in questions["text"]])
        asked = []
        for text, replies in zip(questions["text"], drawn, strict=True):
            own, ideas = ([each.text for each in _read(reply)] for reply in replies)
            asked.append(_self_report(text, *own, *ideas) if own and ideas else [])
        return _table([a + b for a, b in zip(drawn, ask(asked), strict=True)], score)

    drawing = [_greedy("{question}"), _sampled("{question}", seed)]
    recipe = stages.describe([*drawing, *_self_report("{question}", "{answer}", "{idea}")])
    return Stage("qa_self_reports", 1, model, lambda _: recipe, compute)


def _judging() -> Found:
    request = _judgement("{question}", ["{reference}", "{alias}"], "{answer}")
    return stages.describe([request]) | {"aliases": ALIASES}


def verdicts(study: Study, model: str, judge: str = JUDGE) -> Stage:
    """The stage that gives the judge's `p_right` for a model's greedy answers.

    It is NaN where the judge is not needed: ROUGE-L accepts the answer, or the answer is empty.
    """

    def compute(questions: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        replies = study.generated(answers(model), questions, list(map(_greedy, questions["text"])))
        asked = []
        for (text, references), reply in zip(
            questions[["text", "references"]].to_numpy(), replies, strict=True
        ):
            said = "".join(each.text for each in _read(reply))
            is_open = said and rouge_l(said, references) <= ROUGE_ABOVE
            asked.append([_judgement(text, references, said)] if is_open else [])
        both = [[reply, *judged] for reply, judged in zip(replies, ask(asked), strict=True)]
        return _table(both, lambda i, x: {"p_right": _p_first(x[1]) if asked[i] else np.nan})

    recipe = _whose(model, _greedy("{question}")) | _judging() | {"rouge_above": ROUGE_ABOVE}
    return Stage("qa_verdicts", 1, judge, lambda _: recipe, compute)


def on_judged(judge: str = JUDGE) -> Stage:
    """The stage that gives `rouge`, and the judge's `p_right`, for answers that people judged."""

    def compute(answered: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        rows = answered[["text", "references", "answer"]].to_numpy()
        replies = ask([[_judgement(*row)] for row in rows])
        table = _table(replies, lambda i, found: {"p_right": _p_first(found[0])})
        return table.assign(rouge=[round(rouge_l(said, gold), 5) for _, gold, said in rows])

    return Stage("qa_rule", 1, judge, lambda _: _judging(), compute)
