"""The endpoint back end: a model named `name@URL`, behind any OpenAI-compatible server."""

import ipaddress
import json
import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any
from urllib.parse import urlsplit

from bcare.errors import UserError
from bcare.inference.backends import completions
from bcare.inference.backends.checkpoints import first_cause
from bcare.inference.backends.completions import Spent, Unusable, dig
from bcare.inference.cache import digest
from bcare.inference.calls import TOKENS, Prompt, Reply, Request

ATTEMPTS = 4
CONCURRENCY = 8
LONGEST_WAIT = 120
# A server that is busy or broken through every attempt of this many calls in a row is down.
DOWN_AFTER = 16
# After this many refusals in a row, a harmless request shows whether the texts are the cause.
SUSPECT_AFTER = 3
# After this many ratings in a row have needed more tokens, the model is one that reasons first.
REASONS_AFTER = 3
_HARMLESS = Prompt("", "Say hello.", "")
KEY = "BCARE_API_KEY"
# For each value that `KEY` has had, the variables of the hosts that were named without their own.
_sharing: dict[str, set[str]] = defaultdict(set)


class Busy(Unusable):
    """A time-out, a rate limit or a server's error, which lasted through all attempts."""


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


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


class Endpoint:
    """A served model. `BCARE_CONCURRENCY` bounds the requests in flight."""

    precision = "as served"

    def __init__(self, model: str) -> None:
        self.name, self.url = address(model)
        host = urlsplit(self.url).netloc.upper().replace("-", "__")
        self.variable = f"{KEY}_{re.sub('[^A-Z0-9]', '_', host)}"
        if self.variable not in os.environ:
            _sharing[digest(os.environ.get(KEY))].add(self.variable)
        self._served_by: set[str] = set()

    def key(self) -> str:
        """The host's own key, or else the general one, so long as no other host could own that."""
        variable = self.variable if self.variable in os.environ else KEY
        key = os.environ.get(variable, "").strip()
        hosts = _sharing[digest(os.environ.get(KEY))]
        if key and variable == KEY:
            hosts.add(self.variable)
            if len(hosts) > 1:
                raise UserError(
                    f"{KEY} goes to one host, and {len(hosts)} are named: unset it, and put each "
                    f"key in its host's own variable, {' or '.join(sorted(hosts))}."
                )
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{variable} holds a character that no key has: set it again.")
        return key

    @property
    def identity(self) -> dict[str, Any]:
        fields = completions.own_fields()
        return {"model": f"{self.name}@{self.url}"} | ({"fields": digest(fields)} if fields else {})

    @property
    def hardware(self) -> str:
        served = ", ".join(sorted(self._served_by - {""}))
        return f"the endpoint {self.url}" + (f", serving {served}" if served else "")

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies as they arrive. A fault that would fail every request raises `UserError`."""
        session, workers, first = _Session(self), _setting("BCARE_CONCURRENCY", CONCURRENCY), 0
        with session.client:
            if requests and not os.environ.get("BCARE_CONCURRENCY"):
                # A server with one slot, such as Ollama, must get through them all in time.
                reply, first = session.reply(requests[0]), 1
                workers = min(workers, int(session.timeout / (2 * reply["seconds"])))
                yield self._noted({0: reply})
            yield from self._together(session, dict(list(enumerate(requests))[first:]), workers)

    def _noted(self, replies: dict[int, Reply]) -> dict[int, Reply]:
        self._served_by.update(x for each in replies.values() for x in each.get("served_by", []))
        return replies

    def _together(
        self, session: "_Session", requests: dict[int, Request], workers: int
    ) -> Iterator[dict[int, Reply]]:
        arrived: SimpleQueue[tuple[int, Reply | Exception]] = SimpleQueue()

        def work(position: int) -> None:
            try:
                arrived.put((position, session.reply(requests[position])))
            except Exception as error:
                arrived.put((position, error))

        # This pool's threads are daemons, so Ctrl-C does not wait for a slow server.
        with ThreadPool(max(1, min(workers, left := len(requests)))) as pool:
            pool.map_async(work, requests, chunksize=1)
            while left:
                # All that has arrived, since a write to disk per reply would set the pace.
                batch = dict(arrived.get() for _ in range(max(1, arrived.qsize())))
                yield self._noted({i: x for i, x in batch.items() if isinstance(x, dict)})
                for each in batch.values():
                    if isinstance(each, Exception):
                        raise each
                left -= len(batch)


def _standardise(response: Any) -> None:
    """Put a fault where the client looks for it, so that its own retries serve every server."""
    response.read()
    # Gemini gives its wait in the body, rounded down.
    if response.status_code == 429 and (wait := re.search(r'retryDelay"\W+(\d+)', response.text)):
        response.headers.setdefault("retry-after", str(int(wait[1]) + 1))
    if "insufficient_quota" in response.text and response.status_code == 429:
        response.status_code = 402
    if response.status_code == 200:  # as OpenRouter sends a provider's error
        answer = _parsed(response)
        if problem := _problem(answer) or not dig(answer, "choices", 0):
            code = str(dig(problem, "code"))
            response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 502


def _parsed(response: Any) -> Any:
    try:
        return json.loads(response.text)
    except ValueError:
        return None


def _problem(answer: Any) -> Any:
    return dig(answer, "error") or dig(answer, 0, "error") or dig(answer, "choices", 0, "error")


class _Session:
    """One run of requests: the connections, what the server takes, and whether to send more."""

    def __init__(self, endpoint: Endpoint) -> None:
        import openai  # slow, and not needed to load a table

        self.name, self.url, self._key = endpoint.name, endpoint.url, endpoint.key()
        self._variable = endpoint.variable if endpoint.variable in os.environ else KEY
        self.timeout, self._own = _setting("BCARE_TIMEOUT", 120), completions.own_fields()
        self._changes: dict[str, Any] = {}
        self._stopped, self._busy_calls, self._refusals, self._long_answers = "", 0, 0, 0
        # The client would add what the OPENAI_ variables hold, which is meant for one host only.
        custom = re.findall(r"^\s*([^:\s]+)", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.M)
        self._headers: dict[str, Any] = dict.fromkeys(
            ["OpenAI-Organization", "OpenAI-Project", *custom], openai.Omit()
        )
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.Omit()
        base, _, version = self.url.partition("?api-version=")
        if version and self._key:  # on these URLs, Azure takes a bearer's token to be no API key
            self._headers |= {"Authorization": openai.Omit(), "api-key": self._key}
        is_local = _is_local(urlsplit(base).hostname or "")
        self.client = openai.OpenAI(
            base_url=base,
            default_query={"api-version": version} if version else None,
            api_key="unused",
            max_retries=ATTEMPTS - 1,
            timeout=openai.Timeout(self.timeout, connect=10),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                event_hooks={"response": [_standardise]},
                mounts=dict.fromkeys(["http://", "https://", "all://"]) if is_local else None,
            ),  # a scheme that is mounted as None goes through no proxy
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
        """One usable answer. Ratings that ran out of tokens are asked for again, with room."""
        is_rating = getattr(request, "schema", None) and "max_tokens" not in self._own
        has_room = is_rating and self._long_answers >= REASONS_AFTER
        for attempt in range(1, ATTEMPTS + 1):
            room = {"max_tokens": completions.ROOM} if has_room else {}
            body, completion = self._accepted(plain | room)
            counts = {name: dig(completion, "usage", name) for name in TOKENS}
            tokens.update({name: n for name, n in counts.items() if type(n) is int})
            budget = body.get("max_completion_tokens", body.get("max_tokens"))
            try:
                reply = completions.read(request, completion, budget)
                break
            except Unusable as error:
                needs_room = is_rating and isinstance(error, Spent) and budget != completions.ROOM
                if attempt == ATTEMPTS or not (error.retry or needs_room):
                    raise
                has_room = has_room or needs_room
        self._long_answers = self._long_answers + 1 if has_room else 0
        return reply

    def _accepted(self, plain: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """A body that the server takes, and its answer. Only changes that work are kept."""
        if "openrouter" in self.url:
            # OpenRouter would pass the request to a provider that drops what it does not know.
            # It cuts no tail by default, and each further field rules out more providers.
            plain = plain | {"provider": {"require_parameters": True}, "top_k": None, "min_p": None}
        tries = [self._changes]
        for changes in tries:  # which grows, so that the fewest changes are tried first
            body = {name: x for name, x in (plain | changes | self._own).items() if x is not None}
            try:
                completion = self._post(body)
                break
            except Refused as error:
                cures = [x for x in completions.cures(body, str(error)) if not x.keys() & self._own]
                tries += [changes | each for each in cures if changes | each not in tries]
                if changes is tries[-1]:
                    raise
        if not changes.items() <= self._changes.items():
            self._changes = self._changes | changes
            sent = ", ".join(f"no {x}" if v is None else f"{x} = {v}" for x, v in changes.items())
            print(f"{self.name} refuses some fields, so it is sent {sent}.", file=sys.stderr)
        return body, completion

    def _post(self, body: dict[str, Any]) -> Any:
        import openai

        if self._stopped:
            raise UserError(self._stopped)
        # Errors are raised from None, since the client's own may quote the key.
        options: Any = {"headers": self._headers}
        try:
            text = self.client.post("/chat/completions", body=body, cast_to=str, options=options)
        except openai.APIStatusError as error:
            raise self._fault(error.response) from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError"):
                why, cure = first_cause(error), "start the server, or check the URL"
                if "certificate" in why.lower():
                    cure = "if you trust its certificate, name that in SSL_CERT_FILE"
                raise self._stop(f"{self.url} cannot be reached ({why}): {cure}.") from None
            late = isinstance(error, openai.APITimeoutError)
            raise Busy(
                "no reply within BCARE_TIMEOUT" if late else "the connection broke"
            ) from None
        return json.loads(text)

    def _fault(self, response: Any) -> Exception:
        """What an error means: fail this row, or stop the run."""
        status, answer = response.status_code, _parsed(response)
        problem = _problem(answer) or answer or response.text
        parts = [dig(problem, "message") or problem, dig(problem, "metadata", "raw")]
        said = ": ".join(str(each) for each in parts if each) or "no reason given"
        said = said.replace(self._key, "[key]") if self._key else said
        reason = f"error {status}: {' '.join(said.split())[:400].rstrip('.')}"
        if status == 401:  # its text may quote a part of the key
            return self._stop(f"{self.url} wants a valid key: set {self._variable} to one.")
        if status == 402:
            return self._stop(f"{self.url} wants payment ({reason}): add credit and run again.")
        if (status in (404, 405, 501) or status < 400) and not completions.NO_PROVIDER.search(said):
            return self._stop(
                f"{self.url} does not serve {self.name} ({reason}): check the model's name, and "
                "the URL, which usually ends in /v1."
            )
        if status not in (408, 409, 429) and status < 500:
            return Refused(reason)  # an over-long or moderated text spoils only its own row
        wait = response.headers.get("retry-after", "")
        if wait.isdecimal() and int(wait) > LONGEST_WAIT:
            return self._stop(
                f"{self.url} asks for a wait of {int(wait):,} seconds: run again then."
            )
        return Busy(reason)

    def _stop(self, why: str) -> UserError:
        self._stopped = why
        return UserError(why)
