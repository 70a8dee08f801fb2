"""The wording of every request. `benchmarks/choose_prompts.py` chose it on dev; it is frozen.

Only the templates here are ever formatted, so braces in a text or target stay as they are.
"""

import functools
import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from bcare.errors import UserError
from bcare.inference.calls import Prompt, Score

STANCE_WORDS = {"FAVOR": "favor", "AGAINST": "against", "NONE": "neutral"}
SENTIMENT_WORDS = {"FAVOR": "positive", "AGAINST": "negative", "NONE": "neutral"}

# Written by a model for this project; none is in a benchmark or in the classroom sample.
DEMONSTRATIONS = (
    (
        "Proud to stand with her. She gets things done for people like us! #Vote",
        "the mayor",
        "FAVOR",
    ),
    ("Officials will publish the new figures on Monday, reports say.", "the sugar tax", "NONE"),
    ("What a joke. He lies every time he opens his mouth. #Resign", "the governor", "AGAINST"),
    (
        "They call it safety but it is all about control. I will not comply.",
        "the curfew",
        "AGAINST",
    ),
    ("Only a fool would refuse one. They save lives, so just wear it.", "helmets", "FAVOR"),
    ("Stuck in traffic again and I am so sick of this rain.", "free speech", "NONE"),
)


@dataclass(frozen=True)
class Wording:
    """A prompt's parts around the text, and the `words` that stand for labels in an answer.

    The parts may name `{target}` and `{options}`. `binary` takes its place for two labels.
    """

    before: str
    after: str
    words: Mapping[str, str]
    lead: str = ""
    instruction: str = ""
    demonstrations: bool = False
    binary: "Wording | None" = None

    @property
    def in_paper_style(self) -> bool:
        """Whether the answer is a label as it is spelt."""
        return not self.words

    def prompt(self, target: str, text: str, labels: Sequence[str], shown: str = "") -> Prompt:
        """The prompt about one text, with no instruction or demonstration."""
        chosen = self.binary if self.binary and len(labels) == 2 else self
        fields = {"target": target, "options": self.options(labels), "base_prediction": shown}
        before, after = chosen.before.format(**fields), chosen.after.format(**fields)
        return Prompt(before, clean(text), after, chosen.lead)

    def options(self, labels: Sequence[str]) -> str:
        """The possible answers, as in "positive, negative or neutral"."""
        *others, last = (self.words.get(label, label) for label in labels)
        return f"{', '.join(others)} or {last}"


# An encoder cannot reuse a shared prefix, so demonstrations would multiply its cost.
ZERO_SHOT = Wording("Text: ", "\nIs the author's opinion of {target} {options}?", SENTIMENT_WORDS)
FEW_SHOT = Wording(
    "Text: ",
    "\nTopic: {target}",
    STANCE_WORDS,
    lead="Stance:",
    instruction="Give the author's stance on the topic: {options}.\n\n",
    demonstrations=True,
)
# Our paraphrase of the paper's prompt: no demonstrations, and the labels as they are spelt.
INSTRUCTION = Wording(
    "Decide which stance a text takes toward a target.\n\nTarget: {target}\nText: ",
    "\n\nReply with one label and nothing else: {options}.",
    {},
)

# Each class's question, and the answer that counts as evidence for it. Asked whether an author
# is neutral, a small model did worse than chance on dev, so NONE is asked in reverse.
QUESTIONS = {
    "FAVOR": ("Does the author support {target}?", "Yes"),
    "AGAINST": ("Is the author against {target}?", "Yes"),
    "NONE": ("Does the author express an opinion about {target}?", "No"),
}
# For an entailment model. `benchmarks/choose_baseline_prompts.py` compares them on dev.
HYPOTHESES = {
    "FAVOR": "The author is in favor of {target}.",
    "AGAINST": "The author is against {target}.",
    "NONE": "The author takes no side on {target}.",
}
# The prompts that a file may replace, and whether each shows a prediction.
_SUPPLIED = {"classify": False, "blind": False, "continuous": False, "aware": True, "direct": True}


def check_style(style: str) -> None:
    """Refuse what is neither "small", "paper" nor a usable file of prompts."""
    supplied(style, "blind")


def supplied(style: str, name: str) -> Wording | None:
    """The prompt of this name, if `style` is a YAML file that has one."""
    if style in ("small", "paper"):
        return None
    try:
        found = _wordings(Path(style).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise UserError(
            f'prompt_style must be "small", "paper" or a YAML file of prompts, not {style!r}.'
        ) from error
    return replace(found[name], binary=found.get(f"{name}_binary")) if name in found else None


@functools.cache
def _wordings(content: str) -> dict[str, Wording]:
    templates, found = yaml.safe_load(content), {}
    for name, template in (templates if isinstance(templates, dict) else {"": ""}).items():
        plain = str(name).removesuffix("_binary")
        if plain not in _SUPPLIED or plain not in templates:
            known = ", ".join(_SUPPLIED)
            raise UserError(f"A file's prompts are named {known}, each with any NAME_binary.")
        if not isinstance(template, str) or template.count("{text}") != 1:
            raise UserError(f"The prompt {name} must have {{text}} in it once.")
        if ("{base_prediction}" in template) != _SUPPLIED[plain]:
            raise UserError("{base_prediction} belongs in the prompts aware and direct alone.")
        # Any other brace, as in an example of JSON, is text.
        escaped = template.replace("{", "{{").replace("}", "}}")
        escaped = re.sub(r"\{(\{(?:target|options|base_prediction)\})\}", r"\1", escaped)
        before, after = escaped.split("{{text}}")
        found[name] = Wording(before, after, {})
    return found


def clean(text: str) -> str:
    """A text without links, HTML entities, SemEval's `#SemST` marker or runs of whitespace."""
    return " ".join(re.sub(r"https?://\S+|#SemST\b", "", html.unescape(text)).split())


def classify(target: str, text: str, labels: Sequence[str], wording: Wording) -> Score:
    """Asks for the stance, with one option per label."""
    opening = wording.instruction.format(options=wording.options(labels))
    for shown_text, shown_target, label in DEMONSTRATIONS if wording.demonstrations else ():
        if label in labels:
            shown = wording.prompt(shown_target, shown_text, labels)
            opening += f"{shown.message}\n{shown.lead} {wording.words[label]}\n\n"
    asked = wording.prompt(target, text, labels)
    words = tuple(wording.words.get(label, label) for label in labels)
    return Score(replace(asked, before=opening + asked.before), words)


def read_label(answer: str, labels: Sequence[str], wording: Wording) -> str:
    """The first label that a generated answer names, or "" if it names none."""
    by_word = {label.lower(): label for label in labels}
    by_word |= {wording.words.get(label, label).lower(): label for label in labels}
    words = "|".join(map(re.escape, sorted(by_word, key=len, reverse=True)))
    found = re.search(rf"(?<!\w)({words})(?!\w)", answer.lower())
    return by_word[found[1]] if found else ""


def yes_or_no(text: str, question: str, answer: str = "Yes") -> Score:
    """Asks a question about a text. The first option is `answer` and the second its opposite."""
    prompt = Prompt("Text: ", clean(text), f"\nQuestion: {question} Yes or no?")
    return Score(prompt, ("Yes", "No") if answer == "Yes" else ("No", "Yes"))


def blind_questions(target: str, text: str, labels: Sequence[str]) -> list[Score]:
    """One yes-or-no question per class. There is no argument that could carry a prediction."""
    asked = [QUESTIONS[label] for label in labels]
    return [yes_or_no(text, question.format(target=target), answer) for question, answer in asked]


def label_line(target: str, shown: str) -> str:
    """The sentence that shows a verifier a prediction."""
    return f"A classifier says the author's opinion of {target} is {SENTIMENT_WORDS[shown]}."


def hypothesis(text: str, claim: str) -> Score:
    """Asks an entailment model whether a text entails or contradicts a claim."""
    return Score(Prompt("", clean(text), "", claim), ("entailment", "contradiction"))
