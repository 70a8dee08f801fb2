"""Questions for an entailment model, which says whether a hypothesis follows from a premise."""

from collections.abc import Sequence

from bcare.errors import UserError
from bcare.experiment import stages
from bcare.experiment.study import Stage
from bcare.inference import models
from bcare.inference.calls import Prompt, Reply, Score
from bcare.inference.prompts import clean

MODEL = "facebook/bart-large-mnli"
# One hypothesis per class. `benchmarks/choose_baseline_prompts.py` compares them on dev.
HYPOTHESES = {
    "FAVOR": "The author is in favor of {target}.",
    "AGAINST": "The author is against {target}.",
    "NONE": "The author takes no side on {target}.",
}


def blind_hypotheses(target: str, text: str, labels: Sequence[str]) -> list[Score]:
    """Whether the text entails or contradicts each class's hypothesis."""
    claims = [HYPOTHESES[label].format(target=target) for label in labels]
    return [Score(Prompt("", clean(text), "", x), ("entailment", "contradiction")) for x in claims]


def implies(target: str, text: str, first: str, second: str) -> Score:
    """Whether one answer about a text entails another. The target and the text are context."""
    opening = f"The author's stance on {target} is:"
    prompt = Prompt("", clean(text), f" {opening} {first}", f"{opening} {second}")
    return Score(prompt, ("entailment", "neutral", "contradiction"))


def answer_implies(question: str, first: str, second: str) -> Score:
    """Whether one answer to a question entails another. The question is context."""
    prompt = Prompt("", question, f" {first}", f"{question} {second}")
    return Score(prompt, ("entailment", "neutral", "contradiction"))


def is_entailed(reply: Reply) -> bool:
    """Whether entailment is the likeliest label in the reply to `implies`."""
    return bool(reply["logprobs"][0] == max(reply["logprobs"]))


def local(model: str) -> str:
    """The name of an entailment model, once it is clear that no endpoint is meant."""
    if models.is_endpoint(model):
        raise UserError(f"An entailment model runs locally: name a folder or one such as {MODEL}.")
    return model


def hypotheses(model: str) -> Stage:
    """The stage that gives `logodds_<label>`: entailment against contradiction, for each class."""
    return stages.asking("entailment", 1, local(model), blind_hypotheses, stages.read_logodds)
