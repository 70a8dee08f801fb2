"""A real llama-server on loopback, as `make llama` sets it up. It tests the protocol only."""

import socket
import subprocess
import time
from http.client import HTTPConnection

import nbformat
import numpy as np
import pytest

from bcare import UserError, paths
from bcare.builder import book, running
from bcare.experiment import table_store
from bcare.experiment.datasets import LABELS
from bcare.inference import calls, models, prompts, ratings
from bcare.inference.calls import Generate, Prompt, Score
from conftest import SMOL

pytestmark = pytest.mark.full
TOOLS, KEY = paths.HOME / ".tools", "made-up-key"
TEXT = "The new bike lane cut my commute by ten minutes."


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program, weights = TOOLS / "llama/bin/llama-server", TOOLS / "SmolLM2-135M-Instruct.gguf"
    assert program.is_file() and weights.is_file(), "Run `make llama` first."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 1024 --parallel 2 --threads 1"
    with log.open("w") as output:
        server = subprocess.Popen(
            [program, "--model", weights, *options.split()], stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 300
        while not is_ready(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", KEY)
    monkeypatch.setenv("BCARE_CONCURRENCY", "2")


def ask(url, *requests):
    return calls.ask(models.backend(f"smol@{url}"), requests)


def test_probabilities_agree_with_transformers_on_the_same_weights(url):
    question = Prompt("", "Is the sky blue?", " Answer Yes or No.")
    (served,) = ask(url, Score(question, ("Yes", "No")))
    spellings = ("Yes", "yes", "YES", "No", "no", "NO")
    (local,) = calls.ask(models.backend(SMOL, "float32"), [Score(question, spellings)])
    expected = np.exp(local["logprobs"]).reshape(2, 3).sum(axis=1)
    assert np.exp(served["logprobs"]) == pytest.approx(expected, rel=0.1)


def test_the_aware_and_direct_forms_are_held_to_their_schema(url):
    requests = [
        ratings.request(x, "bike lanes", TEXT, LABELS, shown="NONE") for x in ("aware", "direct")
    ]
    replies = ask(url, *requests)
    found = [
        ratings.parse(x["texts"][0], asked) for x, asked in zip(replies, requests, strict=True)
    ]
    assert [tuple(each) for each in found] == [LABELS, ("correct",)]
    assert all(reply["prompt_tokens"] > 100 and reply["served_by"][0] for reply in replies)


def test_samples_differ_and_have_likelihoods(url):
    prompt = prompts.classify("bike lanes", TEXT, LABELS, prompts.INSTRUCTION).prompt
    (reply,) = ask(url, Generate(prompt, 8, temperature=1.0, top_p=0.9, samples=5))
    assert len(reply["texts"]) == 5 and len(set(reply["texts"])) > 1
    assert all(-100 < each < 0 for each in reply["logprobs"])
    assert all(1 <= each <= 8 for each in reply["lengths"])


def test_a_text_past_the_context_fails_alone(url):
    long, short = ask(url, *(Generate(Prompt("", "word " * n, ""), 2) for n in (2000, 2)))
    assert "error 400" in long["failure"] and "failure" not in short


def test_a_wrong_key_stops_the_run(url, monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", "another")
    with pytest.raises(UserError, match="BCARE_API_KEY"):
        ask(url, ratings.request("blind", "bike lanes", TEXT, LABELS))


def test_the_paper_profile_drives_a_chapter(url, work, tmp_path):
    small = {"datasets": ["classroom"], "limit": 3, "resamples": 100}
    served = {"models": [f"base@{url}"], "verifier": f"verifier@{url}"}
    chapter = paths.HOME / "notebooks" / "04_ranking_errors.ipynb"
    values = book.plan(paths.HOME, book.read_profile("paper") | small | served)[chapter]
    assert values["prompt_style"] == "paper"
    running.execute_all([(chapter, tmp_path / "out.ipynb", values)])

    page = nbformat.writes(nbformat.read(tmp_path / "out.ipynb", as_version=4))
    assert "B-CARE (verifier)" in page and KEY not in page
    made = [table_store.read(path) for path in (work / "tables").glob("*/*.json")]
    (predicted,) = [each.table for each in made if each.spec["stage"] == "predictions"]
    (rated,) = [each.table for each in made if "whole number" in str(each.spec)]
    assert predicted["prediction"].isin(LABELS).all() and len(predicted) == len(rated) == 3
    assert rated.filter(like="evidence_").isin(range(4)).sum(axis=1).eq(3).all()
