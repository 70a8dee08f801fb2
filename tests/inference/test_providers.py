"""Mocks that enforce what each provider's documentation and error reports say that it refuses."""

import json
import threading
import time
from dataclasses import asdict

import pytest

from bcare import UserError
from bcare.commands import cli
from bcare.experiment.datasets import LABELS
from bcare.inference import cache, calls, models, ratings
from bcare.inference.calls import Generate, Prompt, Score
from mock_server import RATING, MockServer, completion, error, message
from mock_server import waits as waits

PROMPT = Prompt("Text: ", "I love it", "\nLabel?")
SAMPLE = Generate(PROMPT, 8, temperature=1.0, top_p=0.9)


def answer(body):
    if "response_format" in body or "JSON" in message(body):
        return completion()
    return completion("FAVOR", steps=[{"FAVOR": 0.9, "NONE": 0.1}] if "logprobs" in body else None)


def reasoning(body):
    for name in ("top_k", "min_p"):
        if name in body:
            return error(400, f"Unknown parameter: '{name}'.")
    for name in ("max_tokens", "top_p", "logprobs"):
        if name in body:
            return error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
    if body.get("temperature", 1) != 1:
        return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return answer(body) if body["max_completion_tokens"] > 1000 else completion("", "length")


def claude(body):
    if "temperature" in body and "top_p" in body:
        return error(400, "`temperature` and `top_p` cannot both be specified for this model.")
    if "imum" in json.dumps(body.get("response_format")):
        return error(400, "For 'integer' type, properties maximum, minimum are not supported")
    return answer(body)


def gemini(body):
    unknown = [
        f'Unknown name "{x}": Cannot find field.' for x in ("seed", "top_k", "min_p") if x in body
    ]
    if unknown:
        return 400, [{"error": {"code": 400, "message": " ".join(unknown)}}], {}
    thinks = "response_format" in body and body["max_tokens"] < 1000
    return completion(None, "length") if thinks else answer(body)


def azure(body):
    if body.get("top_logprobs", 0) > 5:
        return error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
    return answer(body)


def ask(model, *requests):
    return calls.ask(models.backend(model), requests)


def rate(text="I love it", scale="ordinal"):
    return ratings.request("blind" if scale == "ordinal" else scale, "homework", text, LABELS)


@pytest.mark.parametrize("provider", [reasoning, claude, gemini, azure])
def test_each_provider_can_rate_and_be_sampled_and_is_learnt_once(provider, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    with MockServer(provider) as server:
        replies = ask(
            server.model, *(rate(f"text {i}") for i in range(20)), rate("x", "continuous")
        )
        assert [each["texts"] for each in replies] == [[RATING]] * 21
        assert len(server.bodies) <= 21 + 3
        assert ask(server.model, SAMPLE)[0]["texts"] == ["FAVOR"]


def test_azure_gets_five_alternatives_its_version_and_its_own_header(monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", "made-up")
    with MockServer(azure) as server:
        (reply,) = ask(f"{server.model}?api-version=2024-10-21", Score(PROMPT, LABELS))
    assert "logprobs" in reply and server.bodies[-1]["top_logprobs"] == 5
    assert server.paths[-1].endswith("/chat/completions?api-version=2024-10-21")
    assert (server.headers[-1]["api-key"], server.headers[-1]["Authorization"]) == ("made-up", None)


def test_a_servers_own_sampling_defaults_are_overridden():
    with MockServer(answer) as server:
        ask(server.model, SAMPLE)
    assert [server.bodies[0][name] for name in ("top_p", "top_k", "min_p")] == [0.9, 0, 0]


def test_openrouter_is_asked_for_a_provider_that_takes_every_field():
    def openrouter(body):
        is_required = body.get("provider", {}).get("require_parameters")
        return answer(body) if is_required else completion("FAVOR")

    with MockServer(openrouter) as server:
        (reply,) = ask(server.model.replace("/v1", "/openrouter/v1"), Score(PROMPT, LABELS))
    assert "failure" not in reply


@pytest.mark.parametrize("field", ["temperature", "response_format"])
def test_openrouter_loses_only_the_field_that_no_provider_takes(field):
    none = error(404, "No endpoints found that can handle the requested parameters.")
    with MockServer(lambda body: none if field in body else answer(body)) as server:
        replies = ask(server.model.replace("/v1", "/openrouter/v1"), rate(), rate("next"))
    assert [each["texts"] for each in replies] == [[RATING]] * 2
    assert set(server.bodies[0]) - set(server.bodies[-1]) == {field}


def test_openrouter_passes_on_its_providers_reason():
    problem = {"message": "Provider returned error", "metadata": {"raw": "the text is too long"}}
    with MockServer(lambda body: (400, {"error": problem}, {})) as server:
        assert "the text is too long" in ask(server.model, rate())[0]["failure"]


def test_geminis_wait_is_read_from_the_body(waits, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "59s"}]
    served = []

    def fifteen_a_minute(body):
        minute = sum(waits) // 60
        if served.count(minute) == 15:
            return 429, [{"error": {"code": 429, "message": "Quota", "details": details}}], {}
        served.append(minute)
        return answer(body)

    with MockServer(fifteen_a_minute) as server:
        replies = ask(server.model, *(rate(f"text {i}") for i in range(40)))
    assert not any("failure" in each for each in replies) and waits == [60, 60]


@pytest.mark.parametrize(
    "refusal", ["'max_tokens' is too large", "max_tokens cannot be greater than max_model_len"]
)
def test_one_long_answer_does_not_change_what_later_rows_ask_for(refusal, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")

    def small_vllm(body):
        if body.get("max_tokens", body.get("max_completion_tokens")) >= 4096:
            return error(400, refusal)
        return completion("Well,", "length") if "rambling" in message(body) else answer(body)

    with MockServer(small_vllm) as server:
        first, *later = ask(server.model, rate("rambling"), rate("second"), rate("third"))
    assert "failure" in first and [each["texts"] for each in later] == [[RATING]] * 2


@pytest.mark.parametrize(
    ("field", "reason", "asked"),
    [
        ("logprobs", "Logprobs is not enabled for this model", SAMPLE),
        ("response_format", "This response_format type is unavailable now", rate()),
    ],
)
def test_geminis_and_deepseeks_wordings_are_recognised(field, reason, asked):
    with MockServer(lambda body: error(400, reason) if field in body else answer(body)) as server:
        assert "failure" not in ask(server.model, asked)[0]


@pytest.mark.slow
def test_a_slow_server_with_one_slot_is_sent_one_request_at_a_time(monkeypatch):
    monkeypatch.setenv("BCARE_TIMEOUT", "1")
    slot = threading.Lock()

    def ollama(body):
        with slot:
            time.sleep(0.3)
        return answer(body)

    with MockServer(ollama) as server:
        replies = ask(server.model, *(rate(f"text {i}") for i in range(7)))
    assert not any("failure" in each for each in replies) and len(server.bodies) == 7


def test_own_fields_are_sent_and_set_replies_apart_from_a_released_cache(monkeypatch):
    with MockServer(answer) as server:
        released = cache.digest([{"model": server.model}, "Generate", asdict(rate())])
        cache.put({released: {"texts": ["as released"], "truncated": False}})
        assert ask(server.model, rate())[0]["texts"] == ["as released"]
        monkeypatch.setenv("BCARE_FIELDS", '{"reasoning_effort": "low", "temperature": null}')
        assert ask(server.model, rate())[0]["texts"] == [RATING]
        monkeypatch.setenv("BCARE_FIELDS", "seed=1")
        with pytest.raises(UserError, match="BCARE_FIELDS must be"):
            ask(server.model, rate())
    (body,) = server.bodies
    assert body["reasoning_effort"] == "low" and "temperature" not in body


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (error(400, "Your credit balance is too low"), "credit balance is too low"),
        (
            (400, [{"error": {"message": "API key not valid"}}], {}),
            r"\(error 400: API key not valid",
        ),
        ((429, {"error": {"code": "insufficient_quota", "message": "over"}}, {}), "add credit"),
    ],
)
def test_a_refusal_of_every_row_stops_the_run_even_after_some_succeed(refusal, reason, monkeypatch):
    monkeypatch.setenv("BCARE_CONCURRENCY", "1")
    with MockServer() as server, pytest.raises(UserError, match=reason):
        server.script(*[completion()] * 5, refusal)
        ask(server.model, *(rate(f"text {i}") for i in range(200)))
    assert len(server.bodies) <= 5 + 4


def test_many_refused_texts_in_a_row_do_not_stop_it():
    too_long = error(400, "'max_tokens' is too large for the context that is left")
    with MockServer(lambda body: too_long if "long" in message(body) else answer(body)) as server:
        *refused, last = ask(server.model, *(rate(f"long {i}") for i in range(20)), rate())
    assert all("too large" in each["failure"] for each in refused) and last["texts"] == [RATING]


def test_check_says_what_works_and_what_a_row_costs(capsys):
    with MockServer(reasoning) as server:
        assert cli.main(["check", server.model]) == 0
        rating, label, sample = capsys.readouterr().out.splitlines()
        assert rating == "As a verifier: yes, with 50 prompt and 7 completion tokens a row."
        assert ": no (the server gives no token probabilities" in label and ": yes" in sample
        server.script(error(400, "no such deployment"))
        assert cli.main(["check", server.model]) == 2
    assert "no such deployment" in capsys.readouterr().err
