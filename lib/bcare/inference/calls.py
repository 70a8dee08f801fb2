"""What can be asked of a model, and the one way to ask: counted, bounded and cached."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from filelock import FileLock
from tqdm import tqdm

from bcare.errors import UserError
from bcare.inference.cache import Cache, digest

Reply = dict[str, Any]
TOKENS = ("prompt_tokens", "completion_tokens")
# The variable in which the builder names the lock file of `take_turn`.
TURN = "BCARE_TURN"
_held: list[object] = []
# During a dry run: the keys of the calls that would be made, by model.
_planned: ContextVar[dict[str, set[str]] | None] = ContextVar("planned", default=None)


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

    def key(self) -> dict[str, str]:
        return {"before": self.before, "text": self.text, "after": self.after, "lead": self.lead}


@dataclass(frozen=True)
class Score:
    """Asks how likely each option is as the answer.

    The reply has `logprobs`, each option's summed token log-probabilities, and `truncated`.
    An endpoint gives minus infinity for an option that it does not list.
    """

    prompt: Prompt
    options: tuple[str, ...]

    def key(self) -> tuple[str, dict[str, Any]]:
        """What the cache knows it by. Users' caches hold these names, so they never change."""
        return "Score", {"prompt": self.prompt.key(), "options": self.options}


@dataclass(frozen=True)
class Generate:
    """Asks for `samples` answers; greedy at temperature 0.

    The reply has `texts`, their summed `logprobs`, their `lengths` in tokens, and `truncated`.
    `schema` is a JSON schema, as text, for back ends that can enforce one. An endpoint gives None
    for a log-probability or a length that it does not report.
    """

    prompt: Prompt
    max_tokens: int = 16
    temperature: float = 0.0
    top_p: float = 1.0
    samples: int = 1
    seed: int = 0
    schema: str | None = None

    def key(self) -> tuple[str, dict[str, Any]]:
        return "Generate", {
            "prompt": self.prompt.key(),
            "max_tokens": self.max_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "samples": self.samples,
            "seed": self.seed,
            "schema": self.schema,
        }


@dataclass(frozen=True)
class Trace(Generate):
    """Asks for answers of one line, token by token. A local model stops at the line's end.

    The reply also has each answer's `tokens`, as pieces of its text, and their `token_logprobs`,
    which are empty if an endpoint reports none. A local model adds `covariance`, shape (samples,
    samples), between the states of its middle layer at the end of each answer.
    """

    def key(self) -> tuple[str, dict[str, Any]]:
        return "Trace", super().key()[1]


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
    keys = [digest([identity, *each.key()]) for each in requests]
    asked = dict(zip(keys, requests, strict=True))
    with Cache() as cache:
        replies = {key: x for key, x in cache.get(asked).items() if _is_whole(x, asked[key])}
        missing = {key: each for key, each in asked.items() if key not in replies}
        if missing and (planned := _planned.get()) is not None:
            planned.setdefault(model.name, set()).update(missing)
            replies |= {key: _stand_in(each) for key, each in missing.items()}
        elif missing:
            _announce(model.name, len(missing), len(replies), max_calls)
            take_turn()
            pending = list(missing)
            with tqdm(total=len(pending), desc=model.name, unit="call", smoothing=0.05) as bar:
                for batch in model.answer(list(missing.values())):
                    fresh = {pending[position]: each for position, each in batch.items()}
                    cache.put({key: each for key, each in fresh.items() if "failure" not in each})
                    replies |= fresh
                    bar.update(len(batch))
            _report(model.name, [replies[key] for key in pending])
    return [replies[key] for key in keys]


def _is_whole(reply: Reply, request: Request) -> bool:
    answers = reply.get("logprobs" if isinstance(request, Score) else "texts")
    return isinstance(answers, list)


def take_turn() -> None:
    """Wait until no other chapter of this build is computing. Outside a build, do nothing.

    The turn lasts until the process exits, since it keeps its models that long.
    """
    if path := os.environ.get(TURN):
        _held.append(FileLock(path, thread_local=False).acquire())
        del os.environ[TURN]  # neither this process nor a child of it may wait again


def ask_each(
    model: Backend, requests: Sequence[Sequence[Request]], max_calls: int | None = None
) -> list[list[Reply]]:
    """`ask`, with the requests and their replies in one list per example."""
    replies = iter(ask(model, [request for each in requests for request in each], max_calls))
    return [[next(replies) for _ in each] for each in requests]


def logodds(reply: Reply) -> float:
    """How much likelier a `Score`'s first option is than its second."""
    return float(reply["logprobs"][0] - reply["logprobs"][1])


def dry_run(job: Callable[[], object]) -> dict[str, int]:
    """How many new calls `job()` would make to each model. None is made, and no table is written.

    The job runs on stand-in replies and its result is discarded. So the count is exact for
    requests built from the examples, and only an estimate for those built from earlier replies.
    """
    planned: dict[str, set[str]] = {}
    token = _planned.set(planned)
    try:
        job()
    finally:
        _planned.reset(token)
    return {name: len(keys) for name, keys in planned.items()}


def allow(name: str, work: object, count: int, max_calls: int | None) -> bool:
    """Whether to start `work` that takes `count` uncached calls. A dry run only counts them."""
    if (planned := _planned.get()) is not None:
        key = digest(work)
        planned.setdefault(name, set()).update(f"{key}:{i}" for i in range(count))
        return False
    _announce(name, count, 0, max_calls)
    return True


def in_dry_run() -> bool:
    """Whether replies may be stand-ins, so that nothing made from them may be kept."""
    return _planned.get() is not None


def _stand_in(request: Request) -> Reply:
    if isinstance(request, Score):
        return {"logprobs": [-1.0] * len(request.options), "truncated": False}
    n = request.samples
    reply = {"texts": [""] * n, "logprobs": [-1.0] * n, "lengths": [1] * n, "truncated": False}
    return reply | {"tokens": [[""]] * n, "token_logprobs": [[-1.0]] * n}


def cost(reply: Reply) -> dict[str, float]:
    """What a reply cost when it was first made: one call, its seconds and any billed tokens."""
    return {"calls": 1} | {name: reply[name] for name in ("seconds", *TOKENS) if name in reply}


def _announce(name: str, needed: int, cached: int, max_calls: int | None) -> None:
    if max_calls is not None and needed > max_calls:
        raise UserError(
            f"This step needs {needed:,} calls to {name}, more than max_calls = {max_calls:,}: "
            f"allow them with `-p max_calls {needed}` (`--max-calls {needed}` for `bcare rank`), "
            "or ask for fewer rows."
        )
    print(f"{name}: {needed:,} calls to make, {cached:,} cached.", file=sys.stderr)


def _report(name: str, replies: Sequence[Reply]) -> None:
    read, written = (sum(reply.get(kind, 0) for reply in replies) for kind in TOKENS)
    if read or written:
        print(f"{name}: used {read:,} prompt and {written:,} completion tokens.", file=sys.stderr)
    if failures := Counter(reply["failure"] for reply in replies if "failure" in reply):
        print(
            f"{name}: {failures.total():,} of {len(replies):,} calls failed, and the next run will "
            f"try them again. The commonest reason: {failures.most_common(1)[0][0]}.",
            file=sys.stderr,
        )
