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
from bcare.inference.calls import TOKENS, Reply, Request, Score, Trace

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
    """A request that gives no result, for a reason that spoils only its own row."""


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
    possible = {name: x for name, x in _INSTEAD.items() if name in sent and sent[name] != x[name]}
    if NO_PROVIDER.search(reason):
        return list(possible.values())
    named = [x for name, x in possible.items() if re.search(rf"\b{name}\b", reason, re.IGNORECASE)]
    return named[:1] if _REFUSAL.search(reason) else []


def _portable(schema: str) -> dict[str, Any]:
    """A rating's schema without bounds, which some servers refuse. Replies are checked anyway."""
    found: dict[str, Any] = json.loads(schema)
    for rule in found["properties"].values():
        low, high = rule.pop("minimum"), rule.pop("maximum")
        if rule["type"] == "integer":
            rule["enum"] = list(range(low, high + 1))
    return found


def problem(text: str) -> Any:
    """What a server says is wrong, wherever it puts that, or None for a completion."""
    try:
        answer = json.loads(text)
    except ValueError:
        answer = None
    error, choice = dig(answer, "error") or dig(answer, 0, "error"), dig(answer, "choices", 0)
    if choice:
        return error or dig(choice, "error")
    return error or answer or text or "no reason given"


def usage(completion: Any) -> dict[str, int]:
    """Those of the `TOKENS` that a completion counts."""
    counts = {name: dig(completion, "usage", name) for name in TOKENS}
    return {name: count for name, count in counts.items() if type(count) is int}


def read(request: Request, completion: Any) -> Reply:
    """One completion as a reply in which every value is a list, so that samples can be joined.

    The reply keeps the raw answer in `texts`, and who gave it in `served_by`. An answer that may
    be better next time raises `Unreadable`.
    """
    choice, used = completion["choices"][0], usage(completion)
    text, ending = dig(choice, "message", "content"), dig(choice, "finish_reason")
    if ending == "content_filter" or dig(choice, "message", "refusal"):
        raise ratings.Unreadable("the model refused to answer")
    if not isinstance(text, str) or (ending == "length" and not text.strip()):
        raise ratings.Unreadable("the reply is empty")
    # Ollama cuts a long prompt silently, and then counts fewer tokens than the prompt has words.
    counted, words = used.get("prompt_tokens", 0), len(request.prompt.message.split())
    source = [str(completion[name]) for name in ("model", "provider") if completion.get(name)]
    reply: Reply = {
        "texts": [text],
        "served_by": [" at ".join(source)],
        "truncated": [0 < counted < words and words > SMALLEST_CONTEXT],
    }
    steps = _listed(dig(choice, "logprobs", "content"))
    if isinstance(request, Score):
        return reply | {"logprobs": _label_logprobs(steps, request.options)}
    if request.schema:
        ratings.parse(text, request)
    reply["lengths"] = [len(steps) or used.get("completion_tokens")]
    # A token that was generated cannot have probability zero, so its probability is unknown.
    logprobs = list(map(_logprob, steps))
    if -math.inf in logprobs:
        steps, logprobs = [], []
    if isinstance(request, Trace):
        reply["tokens"] = [[str(dig(step, "token") or "") for step in steps]]
        reply["token_logprobs"] = [logprobs]
    return reply | {"logprobs": [sum(logprobs) if logprobs else None]}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _logprob(entry: Any) -> float:
    value = dig(entry, "logprob")
    return float(value) if type(value) in (int, float) and ZERO < value < 1 else -math.inf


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
    found, unclear = [0.0] * len(words), 0.0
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
