"""Which request fields one server takes: learnt from its refusals, and set by the user."""

import json
import os
import re
import sys
from typing import Any

from bcare.errors import UserError

# The tokens allowed to a model that reasons before it answers.
ROOM = 4096
_REFUSAL = re.compile(
    r"unsupported|not support|unknown|unrecogni[sz]ed|cannot both|not permitted|not allowed|"
    r"not enabled|deprecated|less than|greater than|must be|invalid value",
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


class Dialect:
    """The changes to every body that is sent to one server in one run."""

    def __init__(self, name: str, url: str) -> None:
        self._name, self._own, self._routed = name, own_fields(), "openrouter" in url
        self._changes: dict[str, Any] = {}

    def body(self, plain: dict[str, Any]) -> dict[str, Any]:
        """What to send for a body of `completions.bodies`."""
        body = plain | self._changes
        if self._routed:
            # OpenRouter would pass the request to a provider that drops what it does not know.
            # It cuts no tail by default, and each further field rules out more providers.
            body |= {"provider": {"require_parameters": True}, "top_k": None, "min_p": None}
        return {name: value for name, value in (body | self._own).items() if value is not None}

    def gives_way(self, sent: dict[str, Any], reason: str) -> bool:
        """Whether a refusal names a field that can be changed. If so, it is from now on."""
        for name, instead in _INSTEAD.items():
            is_named = _REFUSAL.search(reason) and re.search(rf"\b{name}\b", reason)
            if is_named and name in sent and self._change(sent, instead, f"refuses {name}"):
                return True
        return False

    def makes_room(self, sent: dict[str, Any]) -> bool:
        """Whether a model that ran out of tokens can be given more. If so, it is from now on."""
        return "max_tokens" in sent and self._change(
            sent, {"max_tokens": ROOM}, "ran out of tokens"
        )

    def _change(self, sent: dict[str, Any], instead: dict[str, Any], why: str) -> bool:
        if instead.keys() & self._own or all(sent.get(x) == instead[x] for x in instead):
            return False
        if not instead.items() <= self._changes.items():
            self._changes = self._changes | instead
            done = ", ".join(f"no {x}" if v is None else f"{x} = {v}" for x, v in instead.items())
            print(f"{self._name} {why}, so it is sent {done}.", file=sys.stderr)
        return True
