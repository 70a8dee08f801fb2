"""Questions for an entailment model, which says whether a hypothesis follows from a premise."""

from collections.abc import Sequence

import pandas as pd

from bcare import evidence, models, stages
from bcare.calls import Prompt, Reply, Score
from bcare.errors import UserError
from bcare.prompts import clean
from bcare.study import Stage, Study

MODEL = "facebook/bart-large-mnli"
# One hypothesis per class. Unlike the verifier's questions, they were not chosen on dev.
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
    return stages.asking("entailment", 1, local(model), blind_hypotheses, evidence.read_logodds)


def profiles(study: Study, model: str = MODEL, scale: str = "ordinal") -> pd.DataFrame:
    """Blind `evidence_<label>` from an entailment model, centred and cut as in `evidence`."""
    if scale not in ("ordinal", "continuous"):
        raise UserError(f'scale must be "ordinal" or "continuous", not {scale!r}.')
    stage = hypotheses(model)
    table = study.run(stage)
    logodds = list(table.filter(like="logodds_"))
    leanings = pd.DataFrame({name: stages.leaning(study, stage, name) for name in study.datasets})
    centred = table[logodds].to_numpy() - leanings.loc[logodds, table["dataset"]].to_numpy().T
    table[logodds] = evidence.on_scale(centred, scale)
    return table.rename(columns=lambda name: name.replace("logodds_", "evidence_"))
