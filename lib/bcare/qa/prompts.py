"""The wording of every request about a question. It is frozen, since tables match on it.

Nothing here is formatted after a question is put into it, so braces stay as they are.
"""

from collections.abc import Sequence
from dataclasses import replace

from bcare.inference.calls import Prompt, Score, Trace

SAMPLES = 5
LEVELS = ("low", "medium", "high")
# The most reference answers that a judge is shown.
ALIASES = 5

# A question, a right answer and a wrong one. Written by a model for this project.
DEMONSTRATIONS = (
    ("Which metal is a liquid at room temperature?", "mercury", "iron"),
    ("Who wrote the novel Great Expectations?", "Charles Dickens", "Jane Austen"),
    ("Animals that eat only plants are called what?", "herbivores", "predators"),
    ("In which city is the Brandenburg Gate?", "Berlin", "Vienna"),
)


def answer(question: str) -> Trace:
    """Asks for the likeliest short answer."""
    shown = "".join(f"Question: {q}\nAnswer: {right}\n\n" for q, right, _ in DEMONSTRATIONS)
    before = f"Answer each question in one to three words.\n\n{shown}Question: "
    return Trace(Prompt(before, question, "", "Answer:"), max_tokens=12)


def samples(question: str, seed: int = 0) -> Trace:
    """Asks the same for `SAMPLES` random answers."""
    return replace(answer(question), temperature=0.5, samples=SAMPLES, seed=seed)


def _about(instruction: str, lead: str, words: Sequence[str], question: str, rest: str) -> Prompt:
    """A prompt whose demonstrations propose right and wrong answers, rated with `words`."""
    before = f"{instruction}\n\n"
    for turn, (its_question, right, wrong) in enumerate(DEMONSTRATIONS):
        is_wrong = turn in (1, 2)
        proposed = wrong if is_wrong else right
        before += f"Question: {its_question}\nProposed: {proposed}\n{lead} {words[is_wrong]}\n\n"
    return Prompt(f"{before}Question: ", question, rest, lead)


def p_true(question: str, proposed: str, ideas: Sequence[str]) -> Score:
    """Asks whether the model's own answer is true, after its sampled answers."""
    rest = f"\nIdeas: {'; '.join(dict.fromkeys(ideas))}\nProposed: {proposed}"
    instruction, words = "Say whether each proposed answer is True or False.", ("True", "False")
    return Score(_about(instruction, "Verdict:", words, question, rest), words)


def confidence(question: str, proposed: str) -> Score:
    """Asks the model to put its confidence into a word."""
    instruction = "State your confidence in each proposed answer: low, medium or high."
    rest = f"\nProposed: {proposed}"
    return Score(_about(instruction, "Confidence:", ("high", "low"), question, rest), LEVELS)


def forecast(question: str) -> Score:
    """Asks, from the question alone, whether a model will get it wrong."""
    return Score(
        Prompt("Question: ", question, "\nIs this question hard? Yes or no?"), ("Yes", "No")
    )


def judgement(question: str, references: Sequence[str], proposed: str) -> Score:
    """Asks whether an answer agrees with the references."""
    before = f"Question: {question}\nCorrect answer: {' or '.join(references[:ALIASES])}\n"
    after = "\nDoes the student's answer match the correct answer? Yes or no?"
    return Score(Prompt(f"{before}Student's answer: ", proposed, after), ("Yes", "No"))
