"""The one verifier: its frozen requests, and that the tool and the book get the same from it."""

import socket
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import made_up
from bcare import UserError, paths
from bcare.experiment import datasets, stages
from bcare.experiment.study import Study
from bcare.files import prediction_file
from bcare.files.labels import LabelSet
from bcare.inference import calls, models, prompts
from bcare.inference.cache import digest
from bcare.inference.verifier import Verifier, kind
from bcare.stance import evidence
from conftest import T5

ENDPOINT = "m@http://127.0.0.1:1/v1"
FOUR = ("Support", "deny", "query", "comment")
LABEL_SETS = [
    LabelSet(),
    LabelSet(("pro", "con")),
    LabelSet(("support", "deny", "query", "comment"), {"deny": "it denies it."}),
    LabelSet(("FAVOR", "AGAINST"), {"FAVOR": "likes it"}),
]


@pytest.fixture
def made_up_model(monkeypatch):
    monkeypatch.setattr(models, "backend", made_up.Model)


def values(table):
    return table.filter(like="evidence_").to_numpy()


@pytest.mark.parametrize(
    ("model", "scale", "expected"),
    [
        ("compact", "", "9a2faf0e5c"),
        (evidence.LAPTOP, "", "acb4ed2c90"),
        (stages.ENTAILER, "", "e8c860a1a0"),
        (ENDPOINT, "", "8ec910a355"),
        (ENDPOINT, "continuous", "5d047b5924"),
    ],
)
def test_the_requests_are_those_that_users_have_cached(model, scale, expected):
    verifiers = [Verifier(model, labels, scale) for labels in LABEL_SETS]
    found = [
        [x.rated_by, x.asked, x.scale, list(map(asdict, x.requests("tea {0}", "I &amp; it")))]
        for x in verifiers
    ]
    assert digest(found)[:10] == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [("compact", "0fbb3ed48d"), (evidence.LAPTOP, "a751978ccd"), (ENDPOINT, "ffa39b0843")],
)
def test_the_specs_are_those_of_users_tables(model, expected):
    assert digest(Study().spec(evidence.stage(Verifier(model)), "classroom"))[:10] == expected


def test_a_pinned_models_kind_is_known_offline(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    names = ["compact-large", evidence.LAPTOP, stages.ENTAILER, ENDPOINT, "large"]
    assert list(map(kind, names)) == ["compact", "questions", "entailment", "ratings", "stored"]
    assert [kind(name, "paper") for name in names[:3]] == ["compact", "ratings", "entailment"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"model": "large"}, "cannot be asked"),
        ({"scale": "fine"}, "scale"),
        ({"prompt_style": "big"}, "prompt_style"),
        ({"max_calls": "many"}, "max_calls"),
    ],
)
def test_bad_options_are_named(options, said):
    with pytest.raises(UserError, match=said):
        Verifier(**options)


@pytest.mark.slow
def test_the_shipped_leanings_are_the_records():
    for model, shipped in pd.read_csv(paths.DATA / "leanings.csv", index_col="model").iterrows():
        dev = Study(split="dev", limit=stages.PRIOR_ROWS, max_calls=0)
        table = dev.run(evidence.stage(Verifier(model)))
        assert list(table.filter(like="logodds_").mean()) == pytest.approx(list(shipped), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["ordinal", "continuous"])
def test_the_same_replies_and_centring_give_the_same_evidence_in_both(made_up_model, scale):
    study, verifier = Study(["classroom"], 40), Verifier(T5, scale=scale)
    rows = study.rows().merge(datasets.load("classroom"))
    own = stages.leaning(study, evidence.stage(verifier), "classroom").filter(like="logodds_")
    for centring, leaning in {"reference": None, "blind": own, "none": 0}.items():
        tool, _ = verifier.rate(rows["target"], rows["text"], leaning)
        assert np.array_equal(tool, values(evidence.profiles(study, T5, scale, centring)).round(4))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["compact", T5])
def test_a_file_with_four_labels_and_no_evidence_is_rated_alike(made_up_model, tmp_path, model):
    rows = datasets.load("classroom").head(8)[["target", "text"]]
    rows.assign(gold=FOUR * 2, prediction=FOUR[::-1] * 2).to_csv(file := tmp_path / "mine.csv")
    labels = prediction_file.read(file, labels=FOUR).labels
    tool, _ = Verifier(model, labels).rate(rows["target"], rows["text"])
    study = Study(["classroom", str(file)], 8, max_calls=24)  # only the classroom's are new
    book = evidence.profiles(study, model, "continuous", "reference").tail(8).sort_values("row")
    assert book[[f"evidence_{x.lower()}" for x in FOUR]].to_numpy() == pytest.approx(tool, abs=1e-4)


def test_other_labels_get_a_softmax_over_their_hypotheses(made_up_model):
    verifier = Verifier("compact", LabelSet(FOUR))
    replies = map(made_up.Model("any").logprobs, verifier.requests("tea", "Nice"))
    expected = 3 * softmax([first - second for first, second in replies])
    assert verifier.rate(["tea"], ["Nice"])[0][0] == pytest.approx(expected, abs=1e-4)


def test_a_row_is_asked_once_and_does_not_depend_on_its_file(made_up_model):
    verifier, texts = Verifier(T5, LabelSet(("joke", "earnest"))), ["b", " ", "a", "b"]
    assert verifier.calls_needed(["tea"] * 4, texts) == 2 * (2 + 18)
    together, flags = verifier.rate(["tea"] * 4, texts)
    assert verifier.calls_needed(["tea"] * 4, texts) == 0
    assert np.array_equal(together[[0, 3]], verifier.rate(["tea"] * 2, ["b"] * 2)[0])
    assert np.isnan(together[1]).all() and [bool(flag) for flag in flags] == [0, 1, 0, 0]
    assert verifier.rate([], [])[0].shape == (0, 2)


@pytest.mark.slow
def test_a_real_model_gives_its_probability_of_yes_less_its_recorded_leaning():
    rows = datasets.load("classroom").head(4)
    found, _ = Verifier(T5, LabelSet(("pro", "con"))).rate(rows["target"], rows["text"])
    pairs = zip(rows["target"], rows["text"], strict=True)
    asked = [prompts.blind_questions(*pair, ["AGAINST"])[0] for pair in pairs]
    logodds = [np.subtract(*reply["logprobs"]) for reply in calls.ask(models.backend(T5), asked, 0)]
    dev = Study(split="dev", limit=40).run(evidence.stage(Verifier(T5)))["logodds_against"]
    assert found[:, 1] == pytest.approx(3 * expit(np.array(logodds) - dev.mean()), abs=1e-3)
