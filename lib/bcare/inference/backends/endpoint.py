"""The endpoint back end: a model named `name@URL`, behind any OpenAI-compatible server."""

import json
import os
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from email.utils import parsedate_to_datetime
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

from bcare.errors import UserError
from bcare.inference.backends import completions
from bcare.inference.backends.completions import Spent, Unusable, dig
from bcare.inference.backends.dialect import Dialect, own_fields
from bcare.inference.cache import digest
from bcare.inference.calls import TOKENS, Prompt, Reply, Request

ATTEMPTS = 4
FIRST_WAIT, LONGEST_WAIT = 1.0, 120.0
# A server that is busy or broken through every attempt of this many calls in a row is down.
DOWN_AFTER = 16
# After this many refusals in a row, a harmless request shows whether the texts are the cause.
SUSPECT_AFTER = 3
_HARMLESS = Prompt("", "Say hello.", "")


class Busy(Unusable):
    """A time-out, a rate limit or a server's error, with the seconds that it asked us to wait."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason, retry=True)
        self.wait = wait


class Refused(Unusable):
    """A status such as 400 or 403, which may concern one text or every request."""


def address(model: str) -> tuple[str, str]:
    """The served name and the base URL in `name@URL`. No message repeats a URL that is refused."""
    found = re.fullmatch(r"((?:(?!://).)+)@(https?://\S+)", model)
    try:
        url = urlsplit(found[2] if found else "")
        if not found or not url.hostname or url.port == 0 or not found[2].isprintable():
            raise ValueError
    except ValueError:
        raise UserError(
            "Name a model on an endpoint as name@URL, such as llama@http://127.0.0.1:8080/v1."
        ) from None
    base, mark, query = found[2].partition("?")
    if (
        "@" in url.netloc
        or "#" in base
        or not re.fullmatch(r"(\?api-version=[\w.-]+)?", mark + query)
    ):
        raise UserError(
            "An endpoint's URL is stored with the results, so it may hold no user name, password, "
            "fragment, or query but Azure's api-version: put the key in BCARE_API_KEY."
        )
    return found[1], base.rstrip("/") + mark + query


def _setting(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip() or str(default)
    if not value.isdecimal() or not 1 <= int(value) <= 10_000:
        raise UserError(f"{name} must be a whole number from 1 to 10000, not {value!r}.")
    return int(value)


def _retry_after(header: str | None) -> float | None:
    """The seconds in a Retry-After header, which holds a number or a date."""
    try:
        if re.fullmatch(r"\d+(\.\d*)?", header or ""):
            return float(header or "")
        return max(0.0, parsedate_to_datetime(header or "").timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


class Endpoint:
    """A served model. `BCARE_CONCURRENCY` bounds the requests in flight."""

    precision = "as served"

    def __init__(self, model: str) -> None:
        self.name, self.url = address(model)
        self.concurrency = _setting("BCARE_CONCURRENCY", 8)
        self._served_by: set[str] = set()

    @property
    def identity(self) -> dict[str, Any]:
        fields = own_fields()
        return {"model": f"{self.name}@{self.url}"} | ({"fields": digest(fields)} if fields else {})

    @property
    def hardware(self) -> str:
        served = ", ".join(sorted(self._served_by - {""}))
        return f"the endpoint {self.url}" + (f", serving {served}" if served else "")

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies as they arrive. A fault that would fail every request raises `UserError`."""
        session = _Session(self.name, self.url)
        arrived: SimpleQueue[tuple[int, Reply | Exception]] = SimpleQueue()

        def work(position: int) -> None:
            try:
                arrived.put((position, session.reply(requests[position])))
            except Exception as error:
                arrived.put((position, error))

        # This pool's threads are daemons, so Ctrl-C does not wait for a slow server.
        with session.client, ThreadPool(max(1, min(self.concurrency, len(requests)))) as pool:
            pool.map_async(work, range(len(requests)), chunksize=1)
            try:
                left = len(requests)
                while left:
                    # All that has arrived, since a write to disk per reply would set the pace.
                    batch = dict(arrived.get() for _ in range(max(1, arrived.qsize())))
                    replies = {i: each for i, each in batch.items() if isinstance(each, dict)}
                    for reply in replies.values():
                        self._served_by.update(reply.get("served_by", []))
                    yield replies
                    for each in batch.values():
                        if isinstance(each, Exception):
                            raise each
                    left -= len(batch)
            finally:
                session.stopped.set()


class _Session:
    """One run of requests: the connections, and whether it is still worth sending more."""

    def __init__(self, name: str, url: str) -> None:
        import openai  # slow, and not needed to load a table

        self.name, self.url = name, url
        self.stopped, self._why, self._busy_calls = threading.Event(), "The run was stopped.", 0
        self._dialect, self._refusals = Dialect(name, url), 0
        self._key = os.environ.get("BCARE_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError("BCARE_API_KEY holds a character that no key has: set it again.")
        # The client would add what the OPENAI_ variables hold, which is meant for one host only.
        custom = re.findall(r"^\s*([^:\s]+)", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.M)
        self._headers: dict[str, Any] = dict.fromkeys(
            ["OpenAI-Organization", "OpenAI-Project", *custom], openai.Omit()
        )
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.Omit()
        base, _, version = url.partition("?api-version=")
        if version and self._key:  # on these URLs, Azure takes a bearer's token to be no API key
            self._headers |= {"Authorization": openai.Omit(), "api-key": self._key}
        self.client = openai.OpenAI(
            base_url=base,
            default_query={"api-version": version} if version else None,
            api_key="unused",
            max_retries=0,  # the client cannot see an error sent with status 200, or a bad rating
            timeout=openai.Timeout(_setting("BCARE_TIMEOUT", 120), connect=10),
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def reply(self, request: Request) -> Reply:
        """A request's reply or failure, with the seconds and tokens of all its attempts."""
        start, tokens = time.perf_counter(), Counter[str]()
        try:
            bodies = completions.bodies(self.name, request)
            reply = completions.merged([self._sample(request, body, tokens) for body in bodies])
            self._busy_calls = self._refusals = 0
        except Unusable as error:
            reply = {"failure": str(error)}
            self._busy_calls = self._busy_calls + 1 if isinstance(error, Busy) else 0
            self._refusals += isinstance(error, Refused)
            if self._refusals >= SUSPECT_AFTER:
                self._try_harmless(request, tokens)
            if self._busy_calls >= DOWN_AFTER:
                raise self._stop(
                    f"{self.url} failed {DOWN_AFTER} calls in a row ({error}): run again later, "
                    "or lower BCARE_CONCURRENCY."
                ) from None
        return reply | dict(tokens) | {"seconds": time.perf_counter() - start}

    def _try_harmless(self, request: Request, tokens: Counter[str]) -> None:
        """Stop the run if the server refuses this kind of request whatever its text."""
        self._refusals, harmless = 0, replace(request, prompt=_HARMLESS)
        try:
            self._sample(harmless, completions.bodies(self.name, harmless)[0], tokens)
        except Refused as error:
            raise self._stop(
                f"{self.url} refuses every request, whatever its text ({error}): mend that, and "
                "try it with `bcare check`."
            ) from None
        except Unusable:
            pass  # it was answered, if not usefully

    def _sample(self, request: Request, plain: dict[str, Any], tokens: Counter[str]) -> Reply:
        attempt = 1
        while not self.stopped.is_set():
            body = self._dialect.body(plain)
            try:
                completion = self._post(body)
                counts = {name: dig(completion, "usage", name) for name in TOKENS}
                tokens.update({name: n for name, n in counts.items() if type(n) is int})
                budget = body.get("max_completion_tokens", body.get("max_tokens"))
                return completions.read(request, completion, budget)
            except Unusable as error:
                if isinstance(error, Refused) and self._dialect.gives_way(body, str(error)):
                    continue
                is_rating = isinstance(error, Spent) and getattr(request, "schema", None)
                if is_rating and self._dialect.makes_room(body):
                    continue
                if not error.retry or attempt == ATTEMPTS:
                    raise
                if isinstance(error, Busy):
                    backoff = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
                    self._pause(backoff if error.wait is None else error.wait)
            attempt += 1
        raise UserError(self._why)

    def _pause(self, seconds: float) -> None:
        self.stopped.wait(seconds)

    def _post(self, body: dict[str, Any]) -> Any:
        import openai

        # Errors are raised from None, since the client's own may quote the key.
        try:
            text = self.client.post(
                "/chat/completions", body=body, cast_to=str, options={"headers": self._headers}
            )
        except openai.APIStatusError as error:
            wait = _retry_after(error.response.headers.get("retry-after"))
            raise self._fault(error.status_code, error.body, wait) from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError"):
                raise self._stop(
                    f"{self.url} cannot be reached: start the server, or check the URL."
                ) from None
            late = isinstance(error, openai.APITimeoutError)
            raise Busy(
                "no reply within BCARE_TIMEOUT" if late else "the connection broke"
            ) from None
        try:
            completion = json.loads(text)
        except ValueError:
            raise Busy("the server's answer is not JSON") from None
        # OpenRouter reports a provider's error with status 200.
        if problem := dig(completion, "error") or dig(completion, "choices", 0, "error"):
            code = str(dig(problem, "code"))
            raise self._fault(int(code) if re.fullmatch(r"[45]\d\d", code) else 500, problem)
        if not dig(completion, "choices", 0):
            raise Busy("the server's answer has no choices")
        return completion

    def _fault(self, status: int, problem: Any, wait: float | None = None) -> Exception:
        """What an error means: try again, fail this row, or stop the run."""
        problem = dig(problem, 0, "error") or problem  # Gemini sends a list of errors
        said = str(dig(problem, "message") or problem or "no reason given")
        said = said.replace(self._key, "[key]") if self._key else said
        reason = f"error {status}: {' '.join(said.split())[:400].rstrip('.')}"
        if status == 401:  # its text may quote a part of the key
            return self._stop(f"{self.url} wants a valid key: set BCARE_API_KEY to one.")
        if status == 402 or "insufficient_quota" in (dig(problem, "code"), dig(problem, "type")):
            return self._stop(f"{self.url} wants payment ({reason}): add credit and run again.")
        if status in (404, 405, 501) or status < 400:
            return self._stop(
                f"{self.url} does not serve {self.name} ({reason}): check the model's name, and "
                "the URL, which usually ends in /v1."
            )
        if status not in (408, 429) and status < 500:
            return Refused(reason)  # an over-long or moderated text spoils only its own row
        if wait and wait > LONGEST_WAIT:
            return self._stop(f"{self.url} asks for a wait of {wait:,.0f} seconds: run again then.")
        return Busy(reason, wait)

    def _stop(self, why: str) -> UserError:
        self._why = why
        self.stopped.set()
        return UserError(why)
