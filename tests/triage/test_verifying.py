"""`bcare rank` when it has to ask a verifier."""

import json

import numpy as np
import pandas as pd
import pytest

from bcare.commands import cli
from mock_server import MockServer, completion, error, message

pytestmark = pytest.mark.slow

TEXTS = ["Build more {0} lanes", "refused", "<script>=1+1"]


@pytest.fixture
def rank(tmp_path):
    def rank(frame, *options, status=0):
        frame.to_csv(tmp_path / "in.csv", index=False)
        out = tmp_path / "out.parquet"
        assert cli.main(["rank", str(tmp_path / "in.csv"), "--out", str(out), *options]) == status
        return pd.read_parquet(out).set_index("text") if out.exists() else None

    return rank


def rows(prediction="FAVOR", **more):
    return pd.DataFrame({"target": "lanes", "text": TEXTS, "prediction": prediction, **more})


def test_an_endpoint_is_blind_asked_once_and_may_fail_a_row(rank, monkeypatch, work):
    monkeypatch.setenv("BCARE_API_KEY", "made-up-key")
    with MockServer(
        lambda body: error(403) if "refused" in message(body) else completion()
    ) as server:
        options = ["--verifier", "mock", "--base-url", server.url]
        ranked = rank(
            rows(rival="NONE"), *options, "--prediction", "prediction", "--prediction", "rival"
        )
        assert len(server.bodies) == 3
        assert all(any(text in message(body) for body in server.bodies) for text in TEXTS)
        rank(rows("AGAINST", gold="NONE"), *options)
        # Only the failed row is asked again, in the very same words.
        assert len(server.bodies) == 4 and server.bodies[3] in server.bodies[:3]
    failed, rated = ranked.loc["refused"], ranked.drop("refused")
    assert failed["flag"].startswith("no evidence") and np.isnan(failed["risk"])
    assert (list(rated["risk"]), list(rated["risk_rival"])) == ([-2, -2], [3, 3])
    assert b"made-up-key" not in (work / "calls.sqlite").read_bytes()


def test_an_endpoint_gets_any_labels_with_their_meanings(rank):
    reply = completion(json.dumps({"support": 0, "refute": 3, "comment": 1, "unrelated": 0}))
    with MockServer(lambda body: reply) as server:
        labels = [
            "--labels",
            "support,refute,comment,unrelated",
            "--describe",
            "Refute=it denies it",
        ]
        ranked = rank(rows("comment"), "--verifier", server.model, *labels)
    assert "- refute: it denies it\n- comment\n" in message(server.bodies[0])
    assert (set(ranked["risk"]), set(ranked["suggested"])) == ({2}, {"refute"})


def test_no_call_is_made_in_a_dry_run_or_past_the_limit(rank, capsys):
    with MockServer() as server:
        assert rank(rows(), "--verifier", server.model, "--dry-run") is None
        assert "need 3 model calls" in capsys.readouterr().err
        assert rank(rows(), "--verifier", server.model, "--max-calls", "2", status=2) is None
        assert "--max-calls 3" in capsys.readouterr().err and not server.bodies


def test_a_verifier_that_rates_nothing_gives_no_ranking(rank, capsys):
    with MockServer(lambda body: completion("I cannot say.")) as server:
        assert rank(rows(), "--verifier", server.model, status=2) is None
    assert "no JSON object" in capsys.readouterr().err
