"""The endpoint back end, one call at a time, against a mock server."""

import math
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import replace
from email.utils import formatdate

import numpy as np
import pytest
from scipy.special import softmax

from bcare import UserError
from bcare.experiment.datasets import LABELS
from bcare.inference import calls, models, ratings
from bcare.inference.backends import endpoint
from bcare.inference.calls import Generate, Prompt, Score
from mock_server import RATING, MockServer, completion, error, message
from mock_server import waits as waits

KEY = "sk-made-up-for-this-test"
PROMPT = Prompt("Text: ", "I love it", "\nLabel?")


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


def rate(text="I love it", scale="ordinal"):
    return ratings.request("blind" if scale == "ordinal" else scale, "homework", text, LABELS)


def ask(server, *requests):
    return calls.ask(models.backend(server.model), requests)


def score(server, steps, options=LABELS, finish="stop"):
    server.script(completion("".join(next(iter(step)) for step in steps), finish, steps))
    return ask(server, Score(PROMPT, tuple(options)))[0]


def test_the_request_has_the_papers_form_and_the_text_unchanged(server):
    text = 'Is {prediction} {0} "%s" café?'
    (reply,) = ask(server, rate(text))
    (body,) = server.bodies
    assert [turn["role"] for turn in body["messages"]] == ["user"]
    assert text in message(body) and "JSON object" in message(body)
    assert [body[x] for x in ("model", "temperature", "max_tokens")] == [
        "mock",
        0,
        80,
    ] and "top_p" not in body
    assert body["response_format"]["json_schema"]["schema"]["required"] == list(LABELS)
    assert (reply["texts"], reply["served_by"]) == ([RATING], ["mock-1 at Acme"])


def test_only_the_same_request_to_the_same_model_is_cached(server):
    ask(server, rate(), rate())
    calls.ask(models.backend(server.model + "/"), [rate()])
    assert len(server.bodies) == 1
    ask(server, rate(scale="continuous"))
    calls.ask(models.backend(f"other@{server.url}"), [rate()])
    assert len(server.bodies) == 3


@pytest.mark.parametrize(
    ("steps", "options", "expected"),
    [
        ([{" FAVOR": 0.5, "FAVOR": 0.2, "AGAINST": 0.1}], LABELS[:2], [0.7, 0.1]),
        ([{"favor": 0.6, "The": 0.2, "AG": 0.1, "NONE": 0}], LABELS, [0.6, 0.1, 0]),
        ([{"FAVOR": 0.5, "Nonetheless": 0.3, "None.": 0.1}, {".": 0.1}], LABELS, [0.5, 0, 0.1]),
        ([{"F": 0.8, "N": 0.2}, {"AVOR": 0.5, "irst": 0.5}], LABELS, [0.4, 0, 0.2]),
        ([{"A": 0.7, "F": 0.2}, {" stance": 0.9, "G": 0.1}], LABELS, [0.2, 0.07, 0]),
        ([{"**": 0.5, "NONE": 0.1}, {"FAVOR": 0.8, "NONE": 0.2}], LABELS, [0.4, 0, 0.2]),
        (
            [{"PRO": 0.9}, {"_": 1}, {"L": 0.7, "CH": 0.3}, {"IFE": 1}],
            ["PRO_LIFE", "PRO_CHOICE"],
            [0.63, 0.27],
        ),
    ],
)
def test_label_probabilities_are_gathered_from_tokens(server, steps, options, expected):
    reply = score(server, steps, options)
    assert np.exp(reply["logprobs"]) == pytest.approx(expected)
    assert softmax(reply["logprobs"]) == pytest.approx(np.divide(expected, sum(expected)))
    assert ask(server, Score(PROMPT, tuple(options))) == [reply]
    assert [(each["logprobs"], each["top_logprobs"]) for each in server.bodies] == [(True, 20)]


@pytest.mark.parametrize(
    "steps", [[{"PRO": 0.9, "NONE": 0.1}], [{"NONE": 0.6, "PRO": 0.4}], [{"PRO": 1}, {"": 1}]]
)
def test_labels_that_the_tokens_cannot_tell_apart_fail(server, steps):
    reply = score(server, steps, ["PRO_LIFE", "PRO_CHOICE", "NONE"])
    assert "cannot tell" in reply["failure"] and "logprobs" not in reply


@pytest.mark.parametrize("steps", [[{"The": 0.9, "It": 0.1}], [{"FAVOR": 0, "NONE": 0}]])
def test_no_label_among_the_tokens_fails(server, steps):
    assert "none of FAVOR" in score(server, steps, finish="length")["failure"]


@pytest.mark.parametrize(
    "logprobs", [None, {"content": None}, {"content": [None]}, {"content": [{"token": "FAVOR"}]}]
)
def test_no_probabilities_is_a_failure(server, logprobs):
    answer = completion("FAVOR")
    answer["choices"][0]["logprobs"] = logprobs
    server.script(answer)
    assert "no token probabilities" in ask(server, Score(PROMPT, LABELS))[0]["failure"]
    assert len(server.bodies) == 1


def test_samples_are_separate_requests_with_repeatable_seeds(server):
    server.script(completion("NONE", steps=[{"N": 0.5}, {"ONE": 0.5}]), completion("FAVOR"))
    five = Generate(PROMPT, 8, temperature=1.0, top_p=0.9, samples=5)
    (reply,) = ask(server, five)
    assert reply["texts"] == ["NONE"] + ["FAVOR"] * 4
    assert reply["logprobs"] == [pytest.approx(math.log(0.25))] + [None] * 4
    assert (reply["lengths"], reply["prompt_tokens"]) == ([2, 7, 7, 7, 7], 250)
    ask(server, replace(five, samples=1))
    ask(server, replace(five, samples=1, seed=1))
    seeds = [body["seed"] for body in server.bodies]
    assert len(set(seeds)) == 6 and seeds[5] == seeds[0]
    assert not any("n" in body for body in server.bodies)


@pytest.mark.parametrize(
    "first",
    [
        {"error": {"code": 429, "message": "slow down"}},
        {"error": "the provider is down"},
        {"choices": [{"error": {"code": 502}, "message": {"content": RATING}}]},
        {"choices": None},
        {"choices": [{"message": None}]},
        b"<html>",
        b"[]",
        None,
        *map(error, (408, 429, 500, 503)),
        completion(None),
        completion('{"FAVOR": 2.7, "AGAINST": 0.5, "NONE": 0}'),
    ],
)
def test_a_passing_fault_costs_one_retry_and_is_not_cached(server, first):
    server.script(first, completion())
    assert ask(server, rate())[0]["texts"] == ask(server, rate())[0]["texts"] == [RATING]
    assert len(server.bodies) == 2


@pytest.mark.slow
def test_a_time_out_is_retried(server, monkeypatch):
    monkeypatch.setenv("BCARE_TIMEOUT", "1")
    retried = threading.Event()

    def respond(body):
        if len(server.bodies) == 1:
            retried.wait(60)
            return None
        retried.set()
        return completion()

    server.respond = respond
    (reply,) = ask(server, rate())
    assert reply["texts"] == [RATING] and len(server.bodies) > 1


def test_waits_follow_retry_after_or_else_grow(server, waits):
    date = formatdate(time.time() + 100, usegmt=True)
    busy = [error(429, retry_after=each) for each in (7, date, "soon")]
    server.script(*busy, completion())
    ask(server, rate())
    assert waits[0] == 7 and 10 < waits[1] <= 100 and 1 <= waits[2] <= 5


@pytest.mark.parametrize(
    ("bad", "attempts", "reason"),
    [
        (completion("I cannot help with that."), endpoint.ATTEMPTS, "no JSON object"),
        (completion("", "content_filter"), endpoint.ATTEMPTS, "refused"),
        (error(500), endpoint.ATTEMPTS, "error 500"),
        (error(400, "too long"), 1, "error 400: too long"),
        (error(403, "flagged"), 1, "error 403: flagged"),
        ({"error": {"code": 403, "message": "flagged"}}, 1, "error 403: flagged"),
        (completion("", "length"), 2, "budget of 4096 tokens"),
        (completion(None, "length"), 2, "budget of 4096 tokens"),
        (completion('{"FAVOR": 3,', "length"), 2, "budget of 4096 tokens"),
    ],
)
def test_one_bad_reply_spoils_only_its_own_row(server, bad, attempts, reason):
    server.respond = lambda body: bad if "middle" in message(body) else completion()
    first, middle, last = ask(server, rate("first"), rate("middle"), rate("last"))
    assert first["texts"] == last["texts"] == [RATING]
    assert reason in middle["failure"] and "texts" not in middle
    assert len(server.bodies) == 2 + attempts
    server.script(completion())
    assert "failure" not in ask(server, rate("middle"))[0]


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (error(401), "BCARE_API_KEY"),
        ({"error": {"code": 401}}, "BCARE_API_KEY"),
        (error(402), "add credit"),
        (error(404), "does not serve mock"),
        (error(307, location="/v1/chat/completions"), "does not serve mock"),
        (error(429, retry_after=3600), "3,600 seconds"),
    ],
)
def test_a_fault_of_the_whole_run_stops_it_at_once(server, answer, advice):
    server.script(answer)
    with pytest.raises(UserError, match=advice):
        ask(server, *(rate(f"text {i}") for i in range(100)))
    assert len(server.bodies) == 1


def test_a_stopped_run_resumes(server, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    requests = [rate(f"text {i}") for i in range(5)]
    server.script(completion(), completion(), error(402), completion())
    with pytest.raises(UserError):
        ask(server, *requests)
    assert [reply["texts"] for reply in ask(server, *requests)] == [[RATING]] * 5
    assert len(server.bodies) == 6


def test_a_dead_server_stops_the_run():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = models.backend(f"mock@http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        with pytest.raises(UserError, match="start the server"):
            calls.ask(model, [rate()])


def test_a_server_that_only_gives_errors_stops_the_run(server, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    server.script(error(502))
    with pytest.raises(UserError, match="calls in a row"):
        ask(server, *(rate(f"text {i}") for i in range(100)))
    assert len(server.bodies) == endpoint.DOWN_AFTER * endpoint.ATTEMPTS


@pytest.mark.parametrize("status", [400, 500])
def test_texts_that_always_fail_stop_no_run_unless_any_text_would(server, monkeypatch, status):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    requests = [*(rate(f"odd {i}") for i in range(endpoint.DOWN_AFTER + 1)), rate("plain")]
    server.respond = lambda body: error(status)
    with pytest.raises(UserError, match="refuses every request"):
        ask(server, *requests)
    server.respond = lambda body: error(status) if "odd" in message(body) else completion()
    *odd, plain = ask(server, *requests)
    assert all(f"error {status}" in reply["failure"] for reply in odd)
    assert plain["texts"] == [RATING]


def test_concurrency_is_reached_and_not_passed_and_replies_keep_their_rows(server, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "4")
    together, room = threading.Barrier(4, timeout=60), threading.Semaphore(4)

    def respond(body):
        if not room.acquire(blocking=False):
            return error(402, "too many at once")
        if message(body) != "0":  # the first goes alone
            together.wait()
        room.release()
        return completion(message(body))

    server.respond = respond
    replies = ask(server, *(Generate(Prompt("", str(i), "")) for i in range(25)))
    assert [reply["texts"] for reply in replies] == [[str(i)] for i in range(25)]


def test_replies_that_arrive_while_others_are_stored_come_in_one_batch(server, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    last_is_sent = threading.Event()

    def respond(body):
        if len(server.bodies) == 9:
            last_is_sent.set()
        return completion()

    server.respond = respond
    batches = models.backend(server.model).answer([rate(f"text {i}") for i in range(9)])
    early = [next(batches), next(batches)]
    assert last_is_sent.wait(60)
    late = list(batches)
    assert len(late) <= 2
    assert sorted(position for batch in early + late for position in batch) == list(range(9))


def test_a_prompt_that_was_cut_silently_is_marked(server):
    server.script(completion(prompt_tokens=2048))
    replies = ask(server, rate("word " * 3000), rate("word " * 1500))
    assert [reply["truncated"] for reply in replies] == [True, False]


def test_tokens_are_counted_over_every_attempt(server, capsys):
    server.script(completion("no"), completion())
    assert calls.cost(ask(server, rate())[0])["prompt_tokens"] == 100
    assert "used 100 prompt and 14 completion tokens" in capsys.readouterr().err


@pytest.mark.parametrize("key", [KEY, ""])
def test_only_our_own_key_is_sent(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "not-for-here")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: not-for-here\nauthorization: not-for-here")
    monkeypatch.setenv("BCARE_API_KEY", key)
    ask(server, rate())
    (headers,) = server.headers
    assert headers["Authorization"] == (f"Bearer {key}" if key else None)
    assert "not-for-here" not in str(headers)


def test_a_key_goes_to_one_host(server, monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", KEY)
    with MockServer() as second:
        models.pin(second.model)
        own = f"BCARE_API_KEY_127_0_0_1_{second.server_port}"
        with pytest.raises(UserError, match=f"one host.*{own}"):
            ask(server, rate())
        assert not server.bodies
        monkeypatch.delenv("BCARE_API_KEY")
        monkeypatch.setenv(own, KEY)
        ask(server, rate())
        ask(second, rate())
    assert [x.headers[0]["Authorization"] for x in (server, second)] == [None, f"Bearer {KEY}"]


def test_a_host_that_is_named_later_does_not_get_the_key_either(server, monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", KEY)
    ask(server, rate())
    calls.ask(models.backend(f"another@{server.url}"), [rate()])
    with MockServer() as second, pytest.raises(UserError, match="one host"):
        ask(second, rate())
    assert len(server.bodies) == 2 and not second.bodies


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_server_on_this_machine_is_reached_without_the_proxy(server, monkeypatch, host):
    with MockServer() as proxy:
        for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        calls.ask(models.backend(server.model.replace("127.0.0.1", host)), [rate()])
        assert (len(server.bodies), len(proxy.bodies)) == (1, 0)
        # The control: a server that counts as elsewhere is reached through it.
        monkeypatch.setattr(endpoint, "_is_local", lambda host: False)
        ask(server, rate("another"))
        assert (len(server.bodies), len(proxy.bodies)) == (1, 1)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_untrusted_certificate_is_named_and_can_be_trusted(tmp_path, monkeypatch):
    made = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=mock -addext"
    command = ["openssl", *made.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), MockServer()
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.model = server.model.replace("http:", "https:")
    with server:
        with pytest.raises(UserError, match="certificate.*SSL_CERT_FILE"):
            ask(server, rate())
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
        assert ask(server, rate())[0]["texts"] == [RATING]


@pytest.mark.parametrize("status", [400, 401, 402, 404, 500])
def test_a_key_that_the_server_quotes_goes_no_further(server, monkeypatch, capsys, status):
    monkeypatch.setenv("BCARE_API_KEY", KEY)
    server.script(error(status, f"{'x' * 190} {KEY}"))
    try:
        shown = str(ask(server, rate()))
    except UserError:
        shown = traceback.format_exc()
    assert "error" in shown.lower() and KEY[:7] not in shown + capsys.readouterr().err


@pytest.mark.parametrize(
    "form",
    [
        "mock@http://me:secret@{host}/v1",
        "mock@http://{host}/v1?key=secret",
        "mock@http://{host}/v1#secret",
        "http://me:secret@{host}/v1",
        "@http://{host}/v1",
        "mock@ftp://{host}/v1",
        "mock@http://{host}x/v1",
        "mock@http:///v1",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(server, form):
    with pytest.raises(UserError, match="name@URL|BCARE_API_KEY") as refusal:
        models.pin(form.format(host=f"127.0.0.1:{server.server_port}"))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [("BCARE_CONCURRENCY", "0"), ("BCARE_TIMEOUT", "soon"), ("BCARE_API_KEY", "a\nb")],
)
def test_a_bad_setting_is_named(server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=name):
        ask(server, rate())
    assert not server.bodies


@pytest.mark.slow
def test_an_endpoint_needs_no_torch(server):
    code = (
        "import sys; from bcare.stance import evidence; from bcare.experiment import study;"
        "evidence.profiles(study.Study(['classroom'], 1), sys.argv[1]);"
        "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, server.model]).returncode == 0
    assert len(server.bodies) == 1
