"""The paper's request to a large verifier: one JSON object, with a rating from 0 to 3 per key."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bcare.inference.calls import Generate, Prompt
from bcare.inference.prompts import clean

MAX_TOKENS = 80
MEANINGS = {
    "FAVOR": "the author supports the target",
    "AGAINST": "the author opposes the target",
    "NONE": "the author is neutral, or takes no stance on the target",
}
_SCALES = {
    "ordinal": ("a whole number", "integer"),
    "continuous": ("a number, with decimals,", "number"),
}


def _request(
    task: str, target: str, text: str, note: str, keys: Sequence[str], scale: str
) -> Generate:
    words, kind = _SCALES[scale]
    shape = ", ".join(f"{json.dumps(key, ensure_ascii=False)}: ..." for key in keys)
    closing = (
        f"\n{note}\nReply with only a JSON object, {{{shape}}}, each value {words} from 0 to 3."
    )
    schema = {
        "type": "object",
        "properties": {key: {"type": kind, "minimum": 0, "maximum": 3} for key in keys},
        "required": list(keys),
        "additionalProperties": False,
    }
    prompt = Prompt(f"{task}\n\nTarget: {target}\nText: ", clean(text), closing)
    return Generate(prompt, max(MAX_TOKENS, 16 * len(keys)), schema=json.dumps(schema))


def _stances(labels: Sequence[str], meanings: Mapping[str, str]) -> str:
    return "\n".join(f"- {x}: {meanings[x]}" if x in meanings else f"- {x}" for x in labels)


def _evidence_task(labels: Sequence[str], meanings: Mapping[str, str]) -> str:
    return (
        f"A text can take one of these stances toward a target:\n{_stances(labels, meanings)}\n\n"
        "For each stance on its own, rate the evidence that the text below gives for it: 0 for "
        "none, 1 for weak or ambiguous, 2 for moderate, 3 for strong and direct. Several stances "
        "may have evidence, or none. Do not choose between them."
    )


def _shown(label: str) -> str:
    return f"A classifier's label for this text: {label}\n"


def blind(
    target: str,
    text: str,
    labels: Sequence[str],
    scale: str = "ordinal",
    meanings: Mapping[str, str] = MEANINGS,
) -> Generate:
    """Asks for a profile. There is no argument that could carry a prediction."""
    return _request(_evidence_task(labels, meanings), target, text, "", labels, scale)


def aware(target: str, text: str, labels: Sequence[str], shown: str) -> Generate:
    """The blind request, with one more line that gives a prediction."""
    return _request(
        _evidence_task(labels, MEANINGS), target, text, _shown(shown), labels, "ordinal"
    )


def direct(target: str, text: str, labels: Sequence[str], shown: str) -> Generate:
    """Asks how correct a prediction is, under the key `correct`."""
    task = (
        f"A text can take one of these stances toward a target:\n{_stances(labels, MEANINGS)}\n\n"
        "Rate how correct the classifier's label for the text below is: 0 for clearly wrong, 1 for "
        "probably wrong, 2 for probably right, 3 for clearly right."
    )
    return _request(task, target, text, _shown(shown), ["correct"], "ordinal")


def parse(answer: str, request: Generate) -> dict[str, float]:
    """The ratings in an answer, by key, never rounded or clipped. `ValueError` says what is wrong.

    The object may have words or a code fence around it, and its keys may differ in case. A draft
    in a model's reasoning, which ends with `</think>`, does not count.
    """
    answer = answer.rpartition("</think>")[2]
    try:
        found: dict[str, Any] = json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
    except ValueError as error:
        raise ValueError("the reply holds no JSON object") from error
    found = {key.strip().casefold(): value for key, value in found.items()}
    ratings = {}
    for key, rule in json.loads(request.schema or "")["properties"].items():
        value: Any = found.get(key.casefold())
        if type(value) not in (int, float) or not 0 <= value <= 3:
            raise ValueError(f"the reply has no number from 0 to 3 for {key}")
        if rule["type"] == "integer" and value % 1:
            raise ValueError(f"the reply gives {value} for {key}, which is not a whole number")
        ratings[key] = float(value)
    return ratings
