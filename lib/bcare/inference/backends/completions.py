"""Requests as chat-completion bodies that a server takes, and its answers as replies."""

import json
import math
import os
import re
from collections.abc import Sequence
from typing import Any

from bcare.errors import UserError
from bcare.inference import ratings
from bcare.inference.cache import digest
from bcare.inference.calls import Generate, Reply, Request, Score, Trace

# Room for a label of several tokens, after an opening such as "**".
LABEL_TOKENS = 8
TOP_LOGPROBS = 20
# Servers write this, or less, for a probability of zero.
ZERO = -9999
# The most probability that may fit several labels, as a share of what fits exactly one.
UNCLEAR_SHARE = 0.01
# No server's context holds fewer words, so a shorter prompt is never cut.
SMALLEST_CONTEXT = 1000
# The tokens allowed to a model that reasons before it answers.
ROOM = 4096
_REFUSAL = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|cannot both|not permitted|not allowed|"
    r"not enabled|unavailable|deprecated|less than|greater than|must be|invalid value",
    re.IGNORECASE,
)
# What a refused field becomes, where None leaves it out. Of two that clash, the first gives way.
_INSTEAD: dict[str, dict[str, Any]] = {
    "top_k": {"top_k": None},
    "min_p": {"min_p": None},
    "top_p": {"top_p": None},
    "seed": {"seed": None},
    "temperature": {"temperature": None},
    "max_tokens": {"max_tokens": None, "max_completion_tokens": ROOM},
    "top_logprobs": {"top_logprobs": 5},
    "logprobs": {"logprobs": None, "top_logprobs": None},
    "response_format": {"response_format": None},
}
# OpenRouter's refusal, which names no field.
NO_PROVIDER = re.compile(r"No endpoints found that (can handle|support)")


class Unusable(Exception):
    """An answer that gives no result. `retry` says whether asking again could help."""

    def __init__(self, reason: str, retry: bool = False) -> None:
        super().__init__(reason)
        self.retry = retry


class Spent(Unusable):
    """An answer that ran out of tokens."""


def dig(value: Any, *path: str | int) -> Any:
    """The part of a JSON value at `path`, or None, since any level of an answer may be null."""
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def bodies(model: str, request: Request) -> list[dict[str, Any]]:
    """What to send: one body per sample, since many servers ignore `n`."""
    message = request.prompt.message
    body: dict[str, Any] = {"model": model, "messages": [{"role": "user", "content": message}]}
    if isinstance(request, Score):
        body |= {"temperature": 0.0, "max_tokens": LABEL_TOKENS}
        return [body | {"logprobs": True, "top_logprobs": TOP_LOGPROBS}]
    body |= {"temperature": request.temperature, "max_tokens": request.max_tokens}
    if request.schema:
        schema = {"name": "ratings", "strict": True, "schema": _portable(request.schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    else:
        body |= {"logprobs": True, "top_logprobs": 1}
    if request.temperature == 0:
        return [body] * request.samples
    # A server's own top-k and min-p would cut the tail that the samples are meant to show.
    body |= {"top_p": request.top_p, "top_k": 0, "min_p": 0.0}
    # Seeding from the message too keeps different prompts from sharing their random numbers.
    seeds = (int(digest([request.seed, i, message])[:7], 16) for i in range(request.samples))
    return [body | {"seed": seed} for seed in seeds]


def own_fields() -> dict[str, Any]:
    """The fields in `BCARE_FIELDS`, which every request gets. A null removes one."""
    try:
        fields = json.loads(os.environ.get("BCARE_FIELDS", "").strip() or "{}")
    except ValueError:
        fields = None
    if not isinstance(fields, dict) or {"model", "messages"} & set(fields):
        raise UserError(
            'BCARE_FIELDS must be a JSON object, such as {"reasoning_effort": "low", "seed": '
            "null}, without the model and the messages."
        )
    return fields


def cures(sent: dict[str, Any], reason: str) -> list[dict[str, Any]]:
    """The changes to a body's fields that might overcome this refusal, the likeliest first."""
    possible = {
        name: change
        for name, change in _INSTEAD.items()
        if name in sent and any(sent.get(field) != value for field, value in change.items())
    }
    if NO_PROVIDER.search(reason):
        return list(possible.values())
    named = [x for name, x in possible.items() if re.search(rf"\b{name}\b", reason, re.IGNORECASE)]
    return named[:1] if _REFUSAL.search(reason) else []


def _portable(schema: str) -> dict[str, Any]:
    """A rating's schema without bounds, which some servers refuse. Replies are checked anyway."""
    found: dict[str, Any] = json.loads(schema)
    for rule in found.get("properties", {}).values():
        low, high = rule.pop("minimum", None), rule.pop("maximum", None)
        if rule.get("type") == "integer" and None not in (low, high):
            rule["enum"] = list(range(low, high + 1))
    return found


def read(request: Request, completion: Any, budget: int | None) -> Reply:
    """One completion as a reply, in which every value but `truncated` is a list.

    The reply keeps the raw answer in `texts`, and who gave it in `served_by`.
    """
    choice = dig(completion, "choices", 0)
    text, ending = dig(choice, "message", "content"), dig(choice, "finish_reason")
    steps = _listed(dig(choice, "logprobs", "content"))
    try:
        if ending == "content_filter" or dig(choice, "message", "refusal"):
            raise Unusable("the model refused to answer", retry=True)
        if not isinstance(text, str) or (ending == "length" and not text.strip()):
            raise Unusable("the reply is empty", retry=True)
        if isinstance(request, Score):
            found = {"logprobs": _label_logprobs(steps, request.options)}
        else:
            found = _generated(request, text, steps, dig(completion, "usage", "completion_tokens"))
    except Unusable as error:
        if ending != "length" or not error.retry:
            raise
        raise Spent(
            f"the model used its budget of {budget} tokens without finishing an answer, as one "
            "that reasons first will"
        ) from None
    source = [dig(completion, "model"), dig(completion, "provider")]
    # Ollama cuts a long prompt silently, and then counts fewer tokens than the prompt has words.
    counted, words = dig(completion, "usage", "prompt_tokens"), len(request.prompt.message.split())
    is_cut = type(counted) is int and counted > 0 and words > max(counted, SMALLEST_CONTEXT)
    served_by = " at ".join(str(each) for each in source if each)
    return found | {"texts": [text], "served_by": [served_by], "truncated": is_cut}


def merged(samples: Sequence[Reply]) -> Reply:
    """The replies to one request's bodies, as one reply."""
    lists = [name for name in samples[0] if name != "truncated"]
    reply: Reply = {name: [value for each in samples for value in each[name]] for name in lists}
    return reply | {"truncated": any(each["truncated"] for each in samples)}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _logprob(entry: Any) -> float:
    value = dig(entry, "logprob")
    return float(value) if type(value) in (int, float) and ZERO < value < 1 else -math.inf


def _generated(request: Generate, text: str, steps: list[Any], counted: Any) -> Reply:
    if request.schema:
        try:
            ratings.parse(text, request)
        except ValueError as error:
            raise Unusable(str(error), retry=True) from None
    total = sum(map(_logprob, steps))
    # A token that was generated cannot have probability zero, so its probability is unknown.
    known = steps if math.isfinite(total) else []
    reply: Reply = {
        "logprobs": [total if known else None],
        "lengths": [len(steps) or (counted if type(counted) is int else None)],
    }
    if isinstance(request, Trace):
        reply["tokens"] = [[str(dig(step, "token") or "") for step in known]]
        reply["token_logprobs"] = [list(map(_logprob, known))]
    return reply


def _opening(answer: str) -> str:
    return re.sub(r"^[\s*`\"']+", "", answer).casefold()


def _label_logprobs(steps: list[Any], options: Sequence[str]) -> list[float]:
    """Each option's log-probability, from the alternatives listed along the greedy answer.

    The answer is followed while it could still spell an option. Each alternative that leaves it
    counts for the one option that it begins to spell, whatever its case or leading space.
    """
    if not _listed(dig(steps, 0, "top_logprobs")):
        raise Unusable("the server gives no token probabilities, which this step needs")
    words = [_opening(option) for option in options]
    found, unclear = [0.0] * len(words), 0.0

    def fitting(answer: str) -> list[int]:
        start = _opening(answer)
        return [
            i
            for i, word in enumerate(words)
            if word.startswith(start) or re.match(re.escape(word) + r"\W", start)
        ]

    branches, said, reached = [], "", 1.0
    for step in steps:
        token, listed = dig(step, "token"), _listed(dig(step, "top_logprobs"))
        if not isinstance(token, str) or not listed:
            break
        others = [each for each in listed if dig(each, "token") not in (token, None, "")]
        branches += [(f"{said}{x['token']}", reached * math.exp(_logprob(x))) for x in others]
        said, reached = said + token, reached * math.exp(_logprob(step))
        if not any(len(words[i]) > len(_opening(said)) for i in fitting(said)):
            break
    for answer, probability in [*branches, (said, reached)]:
        fits = fitting(answer) if _opening(answer) else []
        if len(fits) == 1:
            found[fits[0]] += probability
        elif fits:
            unclear += probability
    if unclear > UNCLEAR_SHARE * sum(found):
        raise Unusable(
            f"the server's token probabilities cannot tell {', '.join(options)} apart; labels "
            "that start with different letters avoid this"
        )
    if not any(found):
        raise Unusable(f"none of {', '.join(options)} is among the model's likeliest tokens")
    return [math.log(each) if each else -math.inf for each in found]
