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
from typing import Any
from urllib.parse import urlsplit

from bcare.errors import UserError
from bcare.inference.backends import completions
from bcare.inference.backends.checkpoints import first_cause
from bcare.inference.backends.completions import ROOM, Unusable, dig
from bcare.inference.cache import digest
from bcare.inference.calls import Prompt, Reply, Request
from bcare.inference.ratings import Unreadable

ATTEMPTS = 4
CONCURRENCY = 8
LONGEST_WAIT = 120
# A server that is busy or broken through every attempt of this many calls in a row is down.
DOWN_AFTER = 16
# After this many refusals in a row, a harmless request shows whether the texts are the cause.
SUSPECT_AFTER = 3
# After this many ratings in a row have needed more tokens, the model is one that reasons first.
REASONS_AFTER = 3
KEY = "BCARE_API_KEY"
# For each value that `KEY` has had, the variables of the hosts that were named without their own.
_sharing: dict[str, set[str]] = defaultdict(set)
_NAMED = re.compile(
    r"(?P<name>(?:(?!://).)+)@"
    r"(?P<base>https?://(?P<host>[^\s/@?#:][^\s/@?#]*)(/[^\s?#]*)?)"
    r"(?P<query>(\?api-version=[\w.-]+)?)"
)


class Busy(Unusable):
    """A time-out, a rate limit or a server's outage, which lasted through all attempts."""


class Refused(Unusable):
    """A status such as 400, 403 or 500, which may concern one text or every request."""


def _address(model: str) -> re.Match[str]:
    """The parts of `name@URL`. A URL that is refused may hold a secret, so it is not repeated."""
    found = _NAMED.fullmatch(model)
    with suppress(ValueError):  # the port is no number, or too high
        if found and model.isprintable() and urlsplit(found["base"]).port != 0:
            return found
    raise UserError(
        "Name a model on an endpoint as name@URL, such as llama@http://127.0.0.1:8080/v1. The URL "
        "is stored with the results, so it may hold no user name, password, fragment, or query "
        "but Azure's api-version: put the key in BCARE_API_KEY."
    )


def _setting(name: str) -> int | None:
    value = os.environ.get(name, "").strip()
    if value and not (value.isdecimal() and 1 <= int(value) <= 10_000):
        raise UserError(f"{name} must be a whole number from 1 to 10000, not {value!r}.")
    return int(value) if value else None


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        number = ipaddress.ip_address(host)
        return number.is_loopback or number.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def _standardise(response: Any) -> None:
    """Put a fault where the client looks for it, so that its own retries serve every server."""
    response.read()
    if response.status_code == 429:
        if "insufficient_quota" in response.text:
            response.status_code = 402
        elif wait := re.search(r'retryDelay"\W+(\d+)', response.text):  # Gemini's, rounded down
            response.headers.setdefault("retry-after", str(int(wait[1]) + 1))
    elif response.is_success and (problem := completions.problem(response.text)):
        code = str(dig(problem, "code"))  # as OpenRouter sends a provider's error
        response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 502


class Endpoint:
    """A served model, and what has been learnt of its server. It connects only in `answer`."""

    precision = "as served"

    def __init__(self, model: str) -> None:
        named = _address(model)
        self.name, self.url = named["name"], named["base"].rstrip("/") + named["query"]
        own = f"{KEY}_{re.sub('[^A-Z0-9]', '_', named['host'].upper().replace('-', '__'))}"
        self._variable = own if own in os.environ else KEY
        self._key = os.environ.get(self._variable, "").strip()
        self._hosts = _sharing[self._key] if self._key and self._variable == KEY else set()
        self._hosts.add(own)
        self._own_fields = completions.own_fields()
        self._changes: dict[str, Any] = {}
        if "openrouter" in self.url:
            # OpenRouter would pass the request to a provider that drops what it does not know.
            # It cuts no tail by default, and each further field rules out more providers.
            self._changes = {"provider": {"require_parameters": True}, "top_k": None, "min_p": None}
        self._served_by: set[str] = set()
        self._failures: Counter[type] = Counter()  # since the last usable reply
        self._long_answers = 0

    @property
    def identity(self) -> dict[str, Any]:
        fields = {"fields": digest(self._own_fields)} if self._own_fields else {}
        return {"model": f"{self.name}@{self.url}"} | fields

    @property
    def hardware(self) -> str:
        served = ", ".join(sorted(self._served_by - {""}))
        return f"the endpoint {self.url}" + (f", serving {served}" if served else "")

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies as they arrive. A fault that would fail every request raises `UserError`."""
        workers, timeout = _setting("BCARE_CONCURRENCY"), _setting("BCARE_TIMEOUT") or 120
        self._client = self._connect(timeout)
        arrived: dict[int, Reply] = {}
        faults: list[UserError] = []

        def work(position: int) -> None:
            if faults:  # the threads run ahead of the caller, and must send no more
                raise faults[0]
            try:
                arrived[position] = self._reply(requests[position])
            except UserError as error:
                faults.append(error)
                raise

        with self._client:
            # The first goes alone, and shows what the server takes and how slow it is.
            first = self._reply(requests[0])
            yield {0: first}
            # A server with one slot, such as Ollama, must get through them all in time.
            workers = workers or min(CONCURRENCY, int(timeout / 2 / first["seconds"])) or 1
            # This pool's threads are daemons, so Ctrl-C does not wait for a slow server.
            with ThreadPool(min(workers, len(requests))) as pool:
                for _ in pool.imap_unordered(work, range(1, len(requests))):
                    if arrived:  # all at once, since a write to disk per reply would set the pace
                        yield {position: arrived.pop(position) for position in list(arrived)}

    def _connect(self, timeout: int) -> Any:
        """A client that sends this host's key and no other, and retries what may pass."""
        import openai  # slow, and not needed to load a table

        if len(self._hosts) > 1:
            raise UserError(
                f"{KEY} goes to one host, and several are named: unset it, and put each key in its "
                f"host's own variable, {' or '.join(sorted(self._hosts))}."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{self._variable} holds a character that no key has: set it again.")
        # The client would add what the OPENAI_ variables hold, which is meant for one host only.
        custom = re.findall(r"^\s*([^:\s]+)", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.M)
        self._headers: dict[str, Any] = dict.fromkeys(
            ["OpenAI-Organization", "OpenAI-Project", *custom, "Authorization"], openai.Omit()
        )
        base, _, version = self.url.partition("?api-version=")
        if self._key and version:  # on these URLs, Azure takes no key as a bearer's token
            self._headers["api-key"] = self._key
        elif self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        is_local = _is_local(urlsplit(base).hostname or "")
        return openai.OpenAI(
            base_url=base,
            default_query={"api-version": version} if version else None,
            api_key="unused",
            max_retries=ATTEMPTS - 1,
            timeout=openai.Timeout(timeout, connect=10),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                event_hooks={"response": [_standardise]},
                mounts=dict.fromkeys(["http://", "https://", "all://"]) if is_local else None,
            ),  # a scheme that is mounted as None goes through no proxy
        )

    def _reply(self, request: Request) -> Reply:
        """A request's reply or failure, with the seconds and tokens of all its attempts."""
        start, tokens = time.perf_counter(), Counter[str]()
        try:
            bodies = completions.bodies(self.name, request)
            samples = [self._sample(request, body, tokens) for body in bodies]
            reply: Reply = {
                name: [x for each in samples for x in each[name]] for name in samples[0]
            }
            reply["truncated"] = any(reply["truncated"])
            self._served_by.update(reply["served_by"])
            self._failures.clear()
        except Unusable as error:
            reply = {"failure": str(error)}
            self._failures[type(error)] += 1
            if self._failures[Busy] >= DOWN_AFTER:
                raise UserError(
                    f"{self.url} failed {DOWN_AFTER} calls in a row ({error}): run again later, "
                    "or lower BCARE_CONCURRENCY."
                ) from None
            if self._failures[Refused] >= SUSPECT_AFTER:
                self._try_harmless(replace(request, prompt=Prompt("", "Say hello.", "")), tokens)
        return reply | dict(tokens) | {"seconds": time.perf_counter() - start}

    def _try_harmless(self, request: Request, tokens: Counter[str]) -> None:
        """Stop the run if the server refuses even this request."""
        self._failures[Refused] = 0
        try:
            self._sample(request, completions.bodies(self.name, request)[0], tokens)
        except Refused as error:
            raise UserError(
                f"{self.url} refuses every request, whatever its text ({error}): mend that, and "
                "try it with `bcare check`."
            ) from None
        except Unusable:
            pass  # it was answered, if not usefully

    def _sample(self, request: Request, body: dict[str, Any], tokens: Counter[str]) -> Reply:
        """One usable answer. Ratings that ran out of tokens are asked for again, with room."""
        is_rating = "response_format" in body
        usual = body["max_tokens"]
        limit = ROOM if is_rating and self._long_answers >= REASONS_AFTER else usual
        for _ in range(ATTEMPTS):
            sent, completion = self._accepted(body | {"max_tokens": limit})
            tokens.update(completions.usage(completion))
            try:
                reply = completions.read(request, completion)
                self._long_answers = 0 if limit == usual else self._long_answers + 1
                return reply
            except Unreadable as error:
                reason = str(error)
            if dig(completion, "choices", 0, "finish_reason") == "length":
                budget = sent.get("max_completion_tokens", sent.get("max_tokens"))
                reason = (
                    f"the model used its budget of {budget} tokens without finishing an answer, "
                    "as one that reasons first will"
                )
                if not is_rating or budget != usual:  # it has had room, or the user set the limit
                    break
                limit = ROOM
        raise Unusable(reason)

    def _accepted(self, plain: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """A body that the server takes, and its completion. Only changes that work are kept."""
        tries: list[dict[str, Any]] = [{}]
        for changes in tries:  # which grows, so that the fewest changes are tried first
            fields = plain | self._changes | changes | self._own_fields
            body = {name: value for name, value in fields.items() if value is not None}
            try:
                completion = self._post(body)
                break
            except Refused as error:
                for cure in completions.cures(body, str(error)):
                    if not cure.keys() & self._own_fields and changes | cure not in tries:
                        tries.append(changes | cure)
                if changes is tries[-1]:
                    raise
        if changes:
            self._changes |= changes
            sent = ", ".join(f"no {x}" if v is None else f"{x} = {v}" for x, v in changes.items())
            print(f"{self.name} refuses some fields, so it is sent {sent}.", file=sys.stderr)
        return body, completion

    def _post(self, body: dict[str, Any]) -> Any:
        import openai

        # Errors are raised from None, since the client's own may quote the key.
        options = {"headers": self._headers}
        try:
            text = self._client.post("/chat/completions", body=body, cast_to=str, options=options)
        except openai.APIStatusError as error:
            raise self._fault(error.response) from None
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError"):
                raise UserError(
                    f"{self.url} cannot be reached ({first_cause(error)}): start the server, check "
                    "the URL or, to trust its own certificate, name that in SSL_CERT_FILE."
                ) from None
            raise Busy("the connection broke, or no reply came within BCARE_TIMEOUT") from None
        return json.loads(text)

    def _fault(self, response: Any) -> Exception:
        """What an error means: fail this row, or stop the run."""
        status, problem = response.status_code, completions.problem(response.text)
        parts = [dig(problem, "message") or problem, dig(problem, "metadata", "raw")]
        said = ": ".join(str(each) for each in parts if each)
        if self._key:
            said = said.replace(self._key, "[key]")
        reason = f"error {status}: {' '.join(said.split())[:400].rstrip('.')}"
        if status == 401:  # its text may quote a part of the key
            return UserError(f"{self.url} wants a valid key: set {self._variable} to one.")
        if status == 402:
            return UserError(f"{self.url} wants payment ({reason}): add credit and run again.")
        if (status in (404, 405, 501) or status < 400) and not completions.NO_PROVIDER.search(said):
            return UserError(
                f"{self.url} does not serve {self.name} ({reason}): check the model's name, and "
                "the URL, which usually ends in /v1."
            )
        if status not in (408, 409, 429) and status <= 500:
            return Refused(reason)  # an over-long or moderated text spoils only its own row
        wait = response.headers.get("retry-after", "")
        if wait.isdecimal() and int(wait) > LONGEST_WAIT:
            return UserError(f"{self.url} asks for a wait of {int(wait):,} seconds: try then.")
        return Busy(reason)
