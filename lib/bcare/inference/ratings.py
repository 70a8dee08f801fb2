"""The paper's request to a large verifier: one JSON object, with a rating from 0 to 3 per key.

The wording is our paraphrase. Where `style` is a file of prompts, its wording takes our place.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bcare.inference import prompts
from bcare.inference.calls import Generate, Prompt, Request

MAX_TOKENS = 80
MEANINGS = {
    "FAVOR": "the author supports the target",
    "AGAINST": "the author opposes the target",
    "NONE": "the author is neutral, or takes no stance on the target",
}
_EVIDENCE = (
    "For each stance on its own, rate the evidence that the text below gives for it: 0 for "
    "none, 1 for weak or ambiguous, 2 for moderate, 3 for strong and direct. Several stances "
    "may have evidence, or none. Do not choose between them."
)
_CORRECTNESS = (
    "Rate how correct the classifier's label for the text below is: 0 for clearly wrong, 1 for "
    "probably wrong, 2 for probably right, 3 for clearly right."
)


class Unreadable(ValueError):
    """A reply that holds no ratings. Its row fails, and the run goes on."""


def request(
    name: str,
    target: str,
    text: str,
    labels: Sequence[str],
    style: str = "paper",
    shown: str = "",
    meanings: Mapping[str, str] = MEANINGS,
) -> Generate:
    """The request "blind" or "continuous", or with a label `shown`, "aware" or "direct".

    "direct" asks how correct that label is, under the key `correct`. The others ask for a profile.
    """
    task, keys = (_CORRECTNESS, ["correct"]) if name == "direct" else (_EVIDENCE, list(labels))
    is_whole = name != "continuous"
    stances = "\n".join(f"- {x}: {meanings[x]}" if x in meanings else f"- {x}" for x in labels)
    shape = ", ".join(f"{json.dumps(key, ensure_ascii=False)}: ..." for key in keys)
    note = f"A classifier's label for this text: {shown}\n" if shown else ""
    value = "a whole number" if is_whole else "a number, with decimals,"
    prompt = Prompt(
        f"A text can take one of these stances toward a target:\n{stances}\n\n"
        f"{task}\n\nTarget: {target}\nText: ",
        prompts.clean(text),
        f"\n{note}\nReply with only a JSON object, {{{shape}}}, each value {value} from 0 to 3.",
    )
    if wording := prompts.supplied(style, name):
        prompt = wording.prompt(target, text, labels, shown)
    rule = {"type": "integer" if is_whole else "number", "minimum": 0, "maximum": 3}
    schema = {
        "type": "object",
        "properties": dict.fromkeys(keys, rule),
        "required": keys,
        "additionalProperties": False,
    }
    return Generate(prompt, max(MAX_TOKENS, 16 * len(keys)), schema=json.dumps(schema))


def parse(answer: str, asked: Request) -> dict[str, float]:
    """The ratings in an answer, by key, never rounded or clipped. `Unreadable` says what is wrong.

    The object may have words or a code fence around it, and its keys may differ in case. A draft
    in a model's reasoning, which ends with `</think>`, does not count.
    """
    answer = answer.rpartition("</think>")[2]
    try:
        found: dict[str, Any] = json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
    except ValueError as error:
        raise Unreadable("the reply holds no JSON object") from error
    found = {key.strip().casefold(): value for key, value in found.items()}
    ratings = {}
    for key, rule in json.loads(vars(asked)["schema"])["properties"].items():
        value: Any = found.get(key.casefold())
        if type(value) not in (int, float) or not 0 <= value <= 3:
            raise Unreadable(f"the reply has no number from 0 to 3 for {key}")
        if rule["type"] == "integer" and value % 1:
            raise Unreadable(f"the reply gives {value} for {key}, which is not a whole number")
        ratings[key] = float(value)
    return ratings
