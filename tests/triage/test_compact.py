"""The compact verifiers: their network, their training texts, and their use on a file."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import bcare
from bcare import UserError, error_model, paths, second_opinion
from bcare.commands import cli
from bcare.experiment import datasets
from bcare.inference import adapters
from bcare.triage.verifying import Verifier
from mock_server import MockServer, completion, error, message

EVIDENCE = ["evidence_favor", "evidence_against", "evidence_none"]


@pytest.fixture
def texts():
    return datasets.load("classroom").iloc[::13].assign(prediction="FAVOR")


@pytest.fixture
def rated():
    """Twenty rows of falling risk."""
    against = np.linspace(3, 0.15, 20).round(2)
    rows = {"target": "t", "text": [f"text {i}." for i in range(20)], "prediction": "FAVOR"}
    return pd.DataFrame(rows | dict(zip(EVIDENCE, [1.0, against, 0.0], strict=True)))


@pytest.mark.slow
def test_our_pass_equals_transformers_own_for_short_long_and_padded_texts():
    import torch
    import transformers

    from bcare.inference.backends import deberta

    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(adapters.find("compact").encoder)
    sizes = {"hidden_size": 24, "pooler_hidden_size": 24, "intermediate_size": 24}
    config.update(sizes | {"num_hidden_layers": 2, "vocab_size": 99, "initializer_range": 0.3})
    module = transformers.DebertaV2ForSequenceClassification(config).eval()
    rows = [torch.randint(1, 99, (length,)).tolist() for length in (3, 40, 512)]
    network = deberta.Pass(module)
    with torch.no_grad():
        expected = torch.cat([module(torch.tensor([row])).logits for row in rows])
        for _ in range(2):
            found = network(*deberta.padded_ids(rows, "cpu"))
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
            network.fix()


@pytest.mark.slow
def test_the_default_is_compact_and_agrees_with_plain_peft_whatever_the_file(
    texts, tmp_path, monkeypatch
):
    import peft
    import torch
    import transformers

    ranked = bcare.rank(texts).loc[texts.index]
    assert set(ranked["rated_by"]) == {"compact"}
    assert (ranked["suggested"] == ranked["gold"]).mean() > 0.6
    monkeypatch.setenv("BCARE_WORK", str(tmp_path / "another"))
    assert np.array_equal(bcare.rank(texts[:1])[EVIDENCE], ranked[EVIDENCE][:1])

    adapter = adapters.find("compact")
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        adapter.encoder, num_labels=3, ignore_mismatched_sizes=True, dtype=torch.float32
    )
    model = peft.PeftModel.from_pretrained(module, adapter.folder)
    claims = [f"The author is in favor of {target}." for target in texts["target"]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(adapter.encoder)
    with torch.no_grad():
        logits = model(**tokenizer(list(texts["text"]), claims, padding=True, return_tensors="pt"))
    assert np.abs(3 * logits.logits.sigmoid().numpy() - ranked[EVIDENCE]).mean(axis=None) < 0.06


@pytest.mark.slow
def test_a_long_text_is_flagged_and_other_labels_go_by_entailment(texts):
    long = texts[:1].assign(text="I love it. " * 300)
    assert bcare.rank(long)["flag"].tolist() == ["text cut to fit"]
    rows = pd.DataFrame({"text": ["When does the pool open?", "The pool is filthy and awful."]})
    labels = ["praise", "complaint", "question"]
    ranked = bcare.rank(rows.assign(prediction="praise"), target="the pool", labels=labels)
    assert ranked["suggested"].sort_index().tolist() == ["question", "complaint"]
    assert set(ranked["rated_by"]) == {"compact, by entailment"}


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("favor", "against"), ("even", "odd")])
def test_distil_learns_what_a_file_says_and_rank_uses_it(labels, tmp_path, capsys):
    # The reverse of what the shipped verifier says, or labels that it has never had.
    rows = pd.DataFrame({"target": "zoos", "text": ["I love zoos", "I hate zoos"] * 10})
    taught = dict(zip([f"evidence_{x}" for x in labels], ([0, 3] * 10, [3, 0] * 10), strict=True))
    rows.assign(**taught).to_csv(tmp_path / "in.csv", index=False)
    command = ["distil", str(tmp_path / "in.csv"), "--out", str(tmp_path / "mine")]
    assert cli.main([*command, "--epochs", "6"]) == 0
    asked = rows[:2].assign(prediction=labels[0])
    ranked = bcare.rank(asked, labels=labels, verifier=str(tmp_path / "mine")).sort_index()
    assert ranked["suggested"].tolist() == [labels[1], labels[0]]
    assert re.fullmatch(r"mine \(\w{7}\)", ranked["rated_by"][0])
    assert cli.main(command) == 2 and "is in use" in capsys.readouterr().err
    rows.assign(**taught, rated_by=ranked["rated_by"][0]).to_csv(tmp_path / "in.csv", index=False)
    again = [*command[:3], str(tmp_path / "next"), "--verifier", str(tmp_path / "mine")]
    assert cli.main(again) == 2 and "Leaving out the 20 rows" in capsys.readouterr().err


def test_only_a_compact_verifier_has_no_limit_on_calls_unless_one_is_given():
    limits = [Verifier().limit, Verifier("google/flan-t5-large").limit, Verifier(max_calls=5).limit]
    assert limits == [None, 10_000, 5]


def test_a_second_verifier_gets_only_the_rows_at_the_queues_edge(rated):
    def respond(body):
        return error(403) if "text 8." in message(body) else completion()

    with MockServer(respond) as server:
        ranked = bcare.rank(rated, budget=8, second_verifier=server.model, second_budget="20%")
    sent = np.flatnonzero(second_opinion.chosen(np.arange(1, 21), 8, 4))
    assert {7, 8} <= set(sent) and len(server.bodies) == 4
    merged = ranked.index[ranked["rated_by"] == "mock"]
    assert sorted(merged) == [row for row in sent if row != 8]
    assert (ranked.loc[merged, EVIDENCE] == [3, 1, 0]).all(axis=None)
    assert not ranked.loc[merged, "review"].any() and ranked["review"].sum() == 8
    assert ranked.loc[8, "flag"].startswith("second verifier") and np.isfinite(ranked["risk"]).all()


@pytest.mark.parametrize(("budget", "count"), [(1, 5), (10, 20), (19, 6), (7, 1)])
def test_as_many_rows_are_sent_as_were_paid_for(budget, count):
    assert second_opinion.chosen(np.arange(20, 0, -1), budget, count).sum() == count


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
    with pytest.raises(UserError, match="continuous evidence, and this is ordinal"):
        bcare.rank(rated.round(), ranker=model)
    released = error_model.load((paths.HOME / "tests/formats/1/error_model.json").read_text())
    assert released.check(["compact"], "ordinal") is None and released.verifiers == ()
