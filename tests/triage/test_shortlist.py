"""Which rows `bcare.rank` has rated, and by whom. Stand-ins answer for the compact verifiers."""

import json

import numpy as np
import pandas as pd
import pytest

import bcare
from bcare import UserError, paths
from bcare.commands import cli
from bcare.inference.verifier import Verifier
from bcare.triage import evaluation, ordering, pipeline
from mock_server import MockServer, completion, error, message

pytestmark = pytest.mark.slow
EVIDENCE = ["evidence_favor", "evidence_against", "evidence_none"]


def rows(count):
    """Each text holds its evidence for AGAINST. The first rows are the most doubtful."""
    against = np.random.default_rng(0).permutation(np.linspace(0.01, 2.99, count).round(4))
    texts = [f"text {each}" for each in against]
    score = np.linspace(0.4, 0.99, count)
    return pd.DataFrame({"target": "t", "text": texts, "prediction": "FAVOR", "score": score})


@pytest.fixture
def asked(monkeypatch):
    """The distinct texts that each verifier was asked about. A small file has 20 rows."""
    asked = {}

    def rate(self, targets, texts):
        asked[self.rated_by] = set(texts)
        return np.array([[1, float(text.split()[1]), 0] for text in texts]), [""] * len(texts)

    monkeypatch.setattr(ordering, "SMALL", 20)
    monkeypatch.setattr(Verifier, "rate", rate)
    monkeypatch.setattr(Verifier, "calls_needed", lambda self, targets, texts: len(set(texts)))
    monkeypatch.setattr(pipeline.models, "seconds", lambda model, texts: 6 * len(texts))
    monkeypatch.setattr(pipeline.models, "pin", lambda model: {})
    return asked


@pytest.mark.parametrize(
    ("count", "budget", "size"),
    [(2000, 1, 2000), (50_000, 500, 5000), (50_000, 10_000, 15_000), (3000, 2500, 2500)],
)
def test_the_shortlist_follows_the_budget(count, budget, size):
    assert ordering.shortlist_size(count, budget) == size


def test_the_default_rates_the_most_doubtful_rows_and_says_how_long_first(asked, capsys):
    frame = rows(200)
    assert bcare.rank(frame, budget=3, dry_run=True).empty and not asked
    assert (
        "30 of the 200 rows, which need 30 model calls and about 3 min" in capsys.readouterr().err
    )
    ranked = bcare.rank(frame, budget=3).sort_index()
    assert asked == {"compact-large": set(frame["text"][:30])}
    assert list(ranked["rated_by"]) == ["compact-large"] * 30 + [""] * 170
    assert set(ranked["flag"][30:]) == {"no evidence"} and ranked["risk"][30:].isna().all()
    assert ranked["priority"].between(0, 1).all() and ranked["review"][:30].sum() == 3
    assert bcare.rank(ranked, budget=3, rate_all=True)["risk"].notna().all()
    assert asked == {"compact-large": set(frame["text"][30:])}


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (20, {}, {"compact-large": 20}),
        (200, {"rate_all": True}, {"compact-large": 200}),
        (200, {"ranker": "bcare"}, {"compact-large": 200}),
        (200, {"verifier": "compact"}, {"compact": 200}),
        (200, {"ranker": "entropy"}, {}),
        (200, {"column": "confidence="}, {"compact": 200, "compact-large": 20}),
        (25, {"column": "confidence=", "budget": 5}, {"compact-large": 25}),
    ],
)
def test_who_rates_how_many_rows(asked, count, options, expected):
    bcare.rank(rows(count), **{"budget": 3} | options)
    assert {name: len(texts) for name, texts in asked.items()} == expected


def test_a_constant_confidence_is_none_and_the_screen_picks_the_shortlist(asked):
    frame = rows(200).assign(score=1.0)
    ranked = bcare.rank(frame, budget=3)
    assert asked["compact-large"] == set(sorted(frame["text"])[-20:])
    assert ranked["rated_by"].value_counts().to_dict() == {"compact": 180, "compact-large": 20}


def test_near_copies_are_rated_once_and_take_one_place_on_the_shortlist(asked):
    frame = rows(200)
    frame.loc[1:39, "text"] = [f"RT @user{n}: {frame['text'][0]}" for n in range(39)]
    ranked = bcare.rank(frame, budget=3).sort_index()
    assert asked["compact-large"] == {frame["text"][0], *frame["text"][40:69]}
    assert ranked["evidence_against"][:40].tolist() == [float(frame["text"][0][5:])] * 40


def test_a_saved_model_gets_the_verifier_that_it_learnt_from(asked, tmp_path):
    ranked = bcare.rank(rows(20), verifier="compact")
    evaluation.learn(ranked.assign(gold="AGAINST"), out=tmp_path / "model.json")
    asked.clear()
    bcare.rank(rows(200), ranker=tmp_path / "model.json")
    assert list(asked) == ["compact"]
    with pytest.raises(UserError, match="verifier compact, not compact-large"):
        bcare.rank(rows(20), ranker=tmp_path / "model.json", verifier="compact-large")
    released = paths.HOME / "tests/formats/1/error_model.json"
    assert bcare.rank(rows(200), ranker=released)["risk"].notna().all()


def test_refused_and_blank_texts_are_flagged_and_ranked_by_their_confidence():
    frame = rows(20).assign(prediction="AGAINST")
    frame.loc[13:, "text"] = [*(f"refused {n}" for n in range(6)), " "]
    with MockServer(lambda body: error(403) if "refused" in message(body) else completion()) as api:
        ranked = bcare.rank(frame, verifier=api.model, budget=6).sort_index()
    assert ranked["review"][:13].sum() == 6
    assert ranked["flag"].str.startswith("no evidence: ").tolist() == [False] * 13 + [True] * 7
    assert ranked["priority"][13:].is_monotonic_decreasing


@pytest.fixture
def rated():
    """Twenty rows of falling risk."""
    against = np.linspace(3, 0.15, 20).round(2)
    rows = {"target": "t", "text": [f"text {i}." for i in range(20)], "prediction": "FAVOR"}
    return pd.DataFrame(rows | dict(zip(EVIDENCE, [1.0, against, 0.0], strict=True)))


def test_a_second_verifier_gets_only_the_rows_at_the_queues_edge(rated):
    def respond(body):
        return error(403) if "text 8." in message(body) else completion()

    with MockServer(respond) as server:
        ranked = bcare.rank(rated, budget=8, second_verifier=server.model, second_budget="20%")
    sent = np.flatnonzero(ordering.at_edge(np.arange(1, 21), 8, 4))
    assert {7, 8} <= set(sent) and len(server.bodies) == 4
    merged = ranked.index[ranked["rated_by"] == "mock"]
    assert sorted(merged) == [row for row in sent if row != 8]
    assert (ranked.loc[merged, EVIDENCE] == [3, 1, 0]).all(axis=None)
    assert not ranked.loc[merged, "review"].any() and ranked["review"].sum() == 8
    assert ranked.loc[8, "flag"].startswith("second verifier") and np.isfinite(ranked["risk"]).all()


def test_one_model_as_both_verifiers_still_rates_every_row_once(rated):
    with MockServer() as server:
        both = {"verifier": server.model, "second_verifier": server.model}
        ranked = bcare.rank(rated.drop(columns=EVIDENCE), **both)
    assert len(server.bodies) == 20 and (ranked[EVIDENCE] == [3, 1, 0]).all(axis=None)


@pytest.mark.parametrize(("budget", "count"), [(1, 5), (10, 20), (19, 6), (7, 1)])
def test_as_many_rows_are_sent_as_were_paid_for(budget, count):
    assert ordering.at_edge(np.arange(20, 0, -1), budget, count).sum() == count


def test_a_named_verifier_fills_only_the_gaps(rated):
    rated.loc[3, "evidence_none"] = np.nan
    with MockServer() as server:
        ranked = bcare.rank(rated, verifier=server.model).sort_index()
    assert len(server.bodies) == 1 and ranked.loc[3, EVIDENCE].tolist() == [3, 1, 0]
    assert ranked.index[ranked["rated_by"] == "mock"].tolist() == [3]
    assert np.array_equal(ranked[EVIDENCE].drop(3), rated[EVIDENCE].drop(3))


def test_an_error_model_refuses_another_verifier_or_scale_before_any_call(rated, tmp_path):
    rated.assign(gold=["AGAINST", "FAVOR"] * 10, rated_by="compact").to_csv(tmp_path / "in.csv")
    model = str(tmp_path / "model.json")
    assert cli.main(["learn", str(tmp_path / "in.csv"), "--out", model]) == 0
    saved = json.loads((tmp_path / "model.json").read_text())
    assert [saved[x] for x in ("verifiers", "scale")] == [["compact"], "continuous"]
    assert (
        bcare.rank(rated.assign(rated_by="compact"), ranker=model)["priority"].between(0, 1).all()
    )
    with MockServer() as server, pytest.raises(UserError, match="verifier compact, not mock"):
        bcare.rank(rated.drop(columns=EVIDENCE), ranker=model, verifier=server.model)
    assert not server.bodies
    with pytest.raises(UserError, match="--scale continuous, not ordinal"):
        bcare.rank(rated.round(), ranker=model)


def test_rows_of_equal_confidence_are_screened_and_never_left_to_a_draw(asked):
    frame = rows(200).assign(score=[0.6] * 10 + [0.9] * 150 + [0.99] * 40)
    ranked = bcare.rank(frame, budget=3).sort_index()
    assert asked["compact"] == set(frame["text"][:160]) and len(asked["compact-large"]) == 20
    assert ranked["risk"].notna().tolist() == [True] * 160 + [False] * 40


def test_a_ranked_file_gets_the_further_ratings_that_a_larger_budget_needs(asked, tmp_path):
    frame, path = rows(200), tmp_path / "ranked.csv"
    expected = bcare.rank(frame, budget=5)
    bcare.rank(frame, budget=3, out=path)
    asked.clear()
    bcare.rank(path, budget=3)
    assert not asked
    again = bcare.rank(path, budget=5)
    assert asked == {"compact-large": set(frame["text"][30:50])}
    assert again["text"].tolist() == expected["text"].tolist()
