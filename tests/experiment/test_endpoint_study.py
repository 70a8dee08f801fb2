"""The paper's forms from end to end: a study whose models are on a mock server, or local."""

import json

import numpy as np
import pandas as pd
import pytest

from bcare import UserError, compare, paths
from bcare.builder import book, study_plan
from bcare.commands import cli
from bcare.experiment import cells, datasets, table_store
from bcare.experiment.study import Study
from bcare.inference import calls
from bcare.inference.prompts import clean
from bcare.stance import classifiers, evidence, risk_frames
from conftest import SMOL, T5
from mock_server import MockServer, completion, error, message

pytestmark = pytest.mark.slow

EVIDENCE = ["evidence_favor", "evidence_against", "evidence_none"]


def answer(body):
    """Always FAVOR, with no NONE among the tokens; and evidence that depends on the text."""
    if "response_format" not in body:
        return completion("FAVOR", steps=[{" FAVOR": 0.5, "FAVOR": 0.2, "AGAINST": 0.1}])
    favor = 2.5 if "decimals" in message(body) else len(text_in(body)) % 4
    return completion(json.dumps({"FAVOR": favor, "AGAINST": 1, "NONE": 0}))


def text_in(body):
    return message(body).partition("\nText: ")[2].partition("\n")[0]


@pytest.fixture
def server():
    with MockServer(answer) as running:
        yield running


def classroom(limit=6, **options):
    return Study(["classroom"], limit, **options)


def texts(study):
    return study.rows().merge(datasets.load("classroom"))["text"].map(clean).tolist()


def load(study, server):
    return risk_frames.load(study, [server.model], server.model)


def test_an_endpoint_is_base_model_and_verifier(server, work, monkeypatch):
    monkeypatch.setenv("BCARE_API_KEY", "sk-made-up")
    frame = load(classroom(), server)
    assert frame[["p_favor", "p_against", "p_none"]].to_numpy() == pytest.approx(
        np.tile([0.875, 0.125, 0], (6, 1)), abs=1e-5
    )
    assert frame["B-CARE"].tolist() == [1 - len(text) % 4 for text in texts(classroom())]
    assert np.isfinite(frame["Predictive Entropy"]).all()
    pd.testing.assert_frame_equal(load(classroom(), server), frame)
    stored = classroom().run(classifiers.classification(classroom(), server.model))
    assert (stored["logp_none"] == -np.inf).all() and len(server.bodies) == 12
    (manifest,) = (work / "tables" / "ratings").glob("*.json")
    (run,) = table_store.read(manifest).runs
    assert [run["cost"][name] for name in ("calls", *calls.TOKENS)] == [6, 300, 42]
    assert "mock-1 at Acme" in run["setting"]["hardware"]
    files = [work / "calls.sqlite", *(work / "tables").glob("*/*")]
    assert not any(b"sk-made-up" in file.read_bytes() for file in files)


def test_a_base_models_failed_call_is_no_mistake_and_is_tried_again(server):
    refused = texts(classroom())[2]
    server.respond = lambda body: error(403) if text_in(body) == refused else answer(body)
    frame = risk_frames.predictions(classroom(), [server.model, "tfidf"])
    kept = classroom().rows()["row"].drop(2).tolist()
    assert frame["row"].tolist() == kept * 2
    server.respond = answer
    assert len(risk_frames.predictions(classroom(), [server.model])) == 6
    server.respond = lambda body: completion("FAVOR")
    with pytest.raises(UserError, match="No example has a prediction.*no token probabilities"):
        risk_frames.predictions(classroom(), [f"mute@{server.url}"])


@pytest.mark.parametrize("failing", [[2], [0, 1, 2, 3, 4, 5]], ids=["one", "all"])
def test_failed_rows_stay_on_top_and_are_tried_again(server, failing, capsys):
    study, refused = classroom(), [texts(classroom())[i] for i in failing]

    def respond(body):
        in_role = "response_format" in body
        return error(403, "flagged") if in_role and text_in(body) in refused else answer(body)

    server.respond = respond
    frame = load(study, server)
    assert np.flatnonzero(frame["B-CARE"] == np.inf).tolist() == failing
    assert f"{len(failing)} of 6 calls failed" in capsys.readouterr().err
    assert max(use.failed for use in study.uses) == len(failing)
    assert compare.measure(frame, ["B-CARE", "MSP"])["n"].tolist() == [6, 6]
    flagged = evidence.profiles(study, server.model)
    assert np.flatnonzero(flagged["failure"] == "error 403: flagged").tolist() == failing

    server.respond, server.bodies = answer, []
    mended = load(classroom(), server)
    assert sorted(map(text_in, server.bodies)) == sorted(refused)
    fresh = risk_frames.load(classroom(), [f"new@{server.url}"], f"new@{server.url}")
    names = ["model", "verifier"]
    for each in (mended, load(classroom(), server)):
        pd.testing.assert_frame_equal(
            each.drop(columns=names), fresh.drop(columns=names), check_like=True
        )


def test_the_continuous_and_aware_forms(server):
    study = classroom(3)
    assert evidence.profiles(study, server.model, "continuous")["evidence_favor"].eq(2.5).all()
    server.bodies.clear()
    shown = study.rows().assign(prediction=["NONE", "", "FAVOR"])
    aware = cells.run("08_prediction_aware").aware_profiles(study, server.model, shown)
    assert aware[EVIDENCE].notna().all(axis=1).tolist() == [True, False, True]
    sent = {text_in(body): message(body) for body in server.bodies}
    first, _, last = texts(study)
    assert len(sent) == 2 and "text: NONE\n" in sent[first] and "text: FAVOR\n" in sent[last]


def test_the_blind_request_is_the_same_whatever_the_base_model_says(server):
    blind = []
    for label in ("FAVOR", "NONE"):
        with MockServer(lambda _, label=label: completion(label, steps=[{label: 1}])) as other:
            frame = risk_frames.load(classroom(1), [other.model], f"{label}@{server.url}")
        assert frame["prediction"].tolist() == [label]
        blind.append(server.bodies.pop()["messages"])
    assert blind[0] == blind[1]


def test_a_dry_run_counts_the_calls_and_leaves_no_trace(server, work):
    load(classroom(2), server)
    study, before = classroom(max_calls=0), {f: f.read_bytes() for f in work.glob("tables/*/*")}
    assert calls.dry_run(lambda: load(study, server)) == {"mock": 8}
    assert len(server.bodies) == 4 and not study.uses
    assert {f: f.read_bytes() for f in work.glob("tables/*/*")} == before
    load(classroom(), server)
    assert len(server.bodies) == 4 + 8
    assert calls.dry_run(lambda: load(study, server)) == {}


def test_record_dry_run(server, monkeypatch, capsys, tmp_path):
    def part(name, rows):
        return study_plan.Part(name, [server.model, T5], evidence.profiles, rows, ["classroom"])

    monkeypatch.setattr(study_plan, "PLAN", [part("a", 3), part("b", 50)])
    monkeypatch.setattr(table_store, "SHIPPED", tmp_path / "shipped")
    assert cli.main(["record", "--dry-run"]) == 0
    assert capsys.readouterr().out.split() == ["50", "mock", "150", T5, "200", "in", "all"]
    # A small model's leaning is measured on 40 rows, however few are asked for.
    assert cli.main(["record", "--dry-run", "--part", "a", "--model", T5]) == 0
    assert capsys.readouterr().out.split()[:2] == ["120", T5]
    assert cli.main(["record", "--dry-run", "--part", "c"]) == 2
    assert not server.bodies and not table_store.SHIPPED.exists()


def test_the_papers_forms_on_a_local_model(monkeypatch):
    monkeypatch.setenv("BCARE_PRECISION", "float32")
    frame = risk_frames.load(classroom(1, prompt_style="paper"), [SMOL], SMOL)
    assert frame.filter(regex="^p_").sum(axis=1).tolist() == pytest.approx([1])
    assert frame[EVIDENCE].isin(range(4)).all(axis=None) and np.isfinite(frame["B-CARE"]).all()


def test_a_local_model_that_cannot_write_the_object_gets_no_rating():
    rated = evidence.profiles(classroom(1, prompt_style="paper"), T5)
    assert rated["failure"].tolist() == ["the reply holds no JSON object"]
    frame = risk_frames.with_evidence(rated[["dataset", "row"]].assign(prediction="FAVOR"), rated)
    assert frame["B-CARE"].tolist() == [np.inf]


def test_the_notebooks_take_every_entry_of_the_paper_profile():
    profile = book.read_profile("paper")
    given = book.plan(paths.HOME, profile).values()
    assert {name: value for values in given for name, value in values.items()} == profile
