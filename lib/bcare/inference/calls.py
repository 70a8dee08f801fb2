"""What can be asked of a model, and the one way to ask: counted, bounded and cached."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from filelock import FileLock
from tqdm import tqdm

from bcare.errors import UserError
from bcare.inference import cache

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


@dataclass(frozen=True)
class Score:
    """Asks how likely each option is as the answer.

    The reply has `logprobs`, each option's summed token log-probabilities, and `truncated`.
    An endpoint gives minus infinity for an option that it does not list.
    """

    prompt: Prompt
    options: tuple[str, ...]

    def key(self) -> tuple[str, dict[str, Any]]:
        """What caches and tables know it by. So this name and the fields' names never change."""
        return "Score", asdict(self)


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
        return "Generate", asdict(self)


@dataclass(frozen=True)
class Trace(Generate):
    """Asks for answers of one line, token by token. A local model stops at the line's end.

    The reply also has each answer's `tokens`, as pieces of its text, and their `token_logprobs`,
    which are empty if an endpoint reports none. A local model adds `covariance`, shape (samples,
    samples), between the states of its middle layer at the end of each answer.
    """

    def key(self) -> tuple[str, dict[str, Any]]:
        return "Trace", asdict(self)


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
    keys = [cache.digest([identity, *each.key()]) for each in requests]
    asked = dict(zip(keys, requests, strict=True))
    replies = {key: each for key, each in cache.get(asked).items() if _is_whole(each, asked[key])}
    missing = [key for key in asked if key not in replies]
    if missing and _admit(model.name, missing, len(replies), max_calls):
        take_turn()
        with tqdm(total=len(missing), desc=model.name, unit="call", smoothing=0.05) as bar:
            for batch in model.answer([asked[key] for key in missing]):
                fresh = {missing[position]: each for position, each in batch.items()}
                cache.put(fresh)
                replies |= fresh
                bar.update(len(batch))
        _report(model.name, [replies[key] for key in missing])
    else:
        replies |= {key: _stand_in(asked[key]) for key in missing}
    return [replies[key] for key in keys]


def ask_each(
    model: Backend, requests: Sequence[Sequence[Request]], max_calls: int | None = None
) -> list[list[Reply]]:
    """`ask`, with the requests and their replies in one list per example."""
    replies = iter(ask(model, [request for each in requests for request in each], max_calls))
    return [[next(replies) for _ in each] for each in requests]


def allow(name: str, work: object, count: int, max_calls: int | None) -> bool:
    """Whether to start `work` that takes `count` uncached calls. A dry run only counts them."""
    key = cache.digest(work)
    return _admit(name, [f"{key}:{i}" for i in range(count)], 0, max_calls)


def take_turn() -> None:
    """Wait until no other chapter of this build is computing. Outside a build, do nothing.

    The turn lasts until the process exits, since it keeps its models that long.
    """
    if path := os.environ.get(TURN):
        _held.append(FileLock(path, thread_local=False).acquire())
        del os.environ[TURN]  # neither this process nor a child of it may wait again


def logodds(reply: Reply) -> float:
    """How much likelier a `Score`'s first option is than its second."""
    return float(reply["logprobs"][0] - reply["logprobs"][1])


def cost(reply: Reply) -> dict[str, float]:
    """What a reply cost when it was first made: one call, its seconds and any billed tokens."""
    return {"calls": 1} | {name: reply[name] for name in ("seconds", *TOKENS) if name in reply}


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


def in_dry_run() -> bool:
    """Whether replies may be stand-ins, so that nothing made from them may be kept."""
    return _planned.get() is not None


def _admit(name: str, keys: Collection[str], cached: int, max_calls: int | None) -> bool:
    """Announce the calls with these keys, or refuse them. A dry run notes them, and gets False."""
    planned = _planned.get()
    if planned is not None:
        planned.setdefault(name, set()).update(keys)
        return False
    needed = len(keys)
    if max_calls is not None and needed > max_calls:
        raise UserError(
            f"This step needs {needed:,} calls to {name}, more than max_calls = {max_calls:,}: "
            f"allow them with `-p max_calls {needed}` (`--max-calls {needed}` for `bcare rank`), "
            "or ask for fewer rows."
        )
    print(f"{name}: {needed:,} calls to make, {cached:,} cached.", file=sys.stderr)
    return True


def _is_whole(reply: Reply, request: Request) -> bool:
    return isinstance(reply.get("logprobs" if isinstance(request, Score) else "texts"), list)


def _stand_in(request: Request) -> Reply:
    if isinstance(request, Score):
        return {"logprobs": [-1.0] * len(request.options), "truncated": False}
    sample = {"texts": "", "logprobs": -1.0, "lengths": 1, "tokens": [""], "token_logprobs": [-1.0]}
    return {name: [each] * request.samples for name, each in sample.items()} | {"truncated": False}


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
