"""What can be asked of a model, and the one way to ask: counted, bounded and cached."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from tqdm import tqdm

from bcare.cache import Cache, digest
from bcare.errors import UserError

Reply = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """One user message, in three parts, of which only `text` may be cut to fit the context.

    A causal model reads `before` once for all prompts that share it. `lead` is the start of the
    answer, written for a causal model so that the next word is the one of interest.
    """

    before: str
    text: str
    after: str
    lead: str = ""

    @property
    def message(self) -> str:
        return self.before + self.text + self.after


@dataclass(frozen=True)
class Score:
    """Asks how likely each option is as the answer.

    The reply has `logprobs`, each option's summed token log-probabilities, and `truncated`.
    """

    prompt: Prompt
    options: tuple[str, ...]


@dataclass(frozen=True)
class Generate:
    """Asks for `samples` answers; greedy at temperature 0.

    The reply has `texts`, their summed `logprobs`, their `lengths` in tokens, and `truncated`.
    `schema` is a JSON schema, as text, for back ends that can enforce one.
    """

    prompt: Prompt
    max_tokens: int = 16
    temperature: float = 0.0
    top_p: float = 1.0
    samples: int = 1
    seed: int = 0
    schema: str | None = None


Request = Score | Generate


class Backend(Protocol):
    """A model that answers requests. It loads nothing until `answer` is called."""

    name: str
    precision: str

    @property
    def identity(self) -> dict[str, Any]:
        """Everything about the model that can change a reply."""

    @property
    def hardware(self) -> str:
        """What the model runs on, in words."""

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Batches of replies by position, in any order.

        Each reply has the `seconds` that it took. One that failed has `failure`, the reason.
        """


def ask(model: Backend, requests: Sequence[Request], max_calls: int | None = None) -> list[Reply]:
    """One reply per request, from the cache where possible.

    Each batch is stored as it arrives, so an interrupted run resumes. Failures are not stored.
    """
    identity = model.identity
    keys = [digest([identity, type(each).__name__, asdict(each)]) for each in requests]
    with Cache() as cache:
        replies = cache.get(keys)
        missing = {
            key: each for key, each in zip(keys, requests, strict=True) if key not in replies
        }
        if missing:
            _announce(model.name, len(missing), len(replies), max_calls)
            pending = list(missing)
            with tqdm(total=len(pending), desc=model.name, unit="call", smoothing=0.05) as bar:
                for batch in model.answer(list(missing.values())):
                    fresh = {pending[position]: each for position, each in batch.items()}
                    cache.put({key: each for key, each in fresh.items() if "failure" not in each})
                    replies |= fresh
                    bar.update(len(batch))
    return [replies[key] for key in keys]


def cost(reply: Reply) -> dict[str, float]:
    """What a reply cost when it was first made: one call, its seconds and any billed tokens."""
    counted = ("seconds", "prompt_tokens", "completion_tokens")
    return {"calls": 1} | {name: reply[name] for name in counted if name in reply}


def _announce(name: str, needed: int, cached: int, max_calls: int | None) -> None:
    if max_calls is not None and needed > max_calls:
        raise UserError(
            f"This step needs {needed:,} calls to {name}, more than max_calls = {max_calls:,}: "
            f"allow them with `-p max_calls {needed}`, or ask for fewer rows."
        )
    print(f"{name}: {needed:,} calls to make, {cached:,} cached.", file=sys.stderr)
