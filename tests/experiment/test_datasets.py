"""The source files, their splits, and fetching them from a mirror or a real local server."""

import functools
import http.server
import threading

import pandas as pd
import pytest

from bcare import UserError, paths
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.inference import prompts
from bcare.stance import large_verifier, risk_frames

pytestmark = pytest.mark.slow

FILE = "semeval2016/semeval2016-task6-trialdata.txt"


@pytest.mark.parametrize(
    ("name", "classes", "train", "dev"),
    [
        ("semeval", [304, 715, 230], 2514, 400),
        ("covid19", [263, 243, 294], 4533, 800),
        ("pstance", [1032, 1125], 17224, 2193),
    ],
)
def test_published_counts(name, classes, train, dev):
    assert (
        datasets.load(name)["gold"].value_counts()[list(datasets.labels(name))].tolist() == classes
    )
    assert [len(datasets.load(name, split)) for split in ("train", "dev")] == [train, dev]


def test_vaccines_labels_are_the_annotators_majority():
    rows = datasets.load("vaccines")
    votes = rows[["label1", "label2", "label3"]].eq(rows["gold"], axis=0).sum(axis=1)
    assert len(rows) == 1000
    assert (votes >= 2).all()
    assert set(rows["gold"]) == set(datasets.LABELS)


@pytest.mark.parametrize(("split", "expected"), [("test", 5913), ("dev", 1600)])
def test_the_large_verifier_rated_the_texts_that_we_load(split, expected):
    names = [*datasets.BENCHMARKS, *["semeval_trump"] * (split == "test")]
    rows = pd.concat(datasets.load(name, split) for name in names)
    rows["text_check"] = rows["text"].map(datasets.text_check)
    assert len(large_verifier.evidence(rows, split=split)) == expected
    with pytest.raises(UserError, match="other texts"):
        large_verifier.evidence(rows.assign(text_check="0"), split=split)


def test_held_out_rows_are_whole_comments_or_authors_that_training_never_sees():
    whole = pd.read_csv(datasets.fetch("vast/raw_test_all_onecol.csv"))["Tweet"].value_counts()
    taken = datasets.load("vast")["text"].value_counts()
    assert taken.sum() == 1000 and (taken != whole[taken.index]).sum() <= 1
    authors = pd.read_json(datasets.fetch("xstance/valid.jsonl"), lines=True, dtype=str)["author"]
    test, train = (authors[datasets.load("xstance", x)["row"]] for x in ("test", "train"))
    assert len(test) == 1000 and not train.isin(test).any()


def test_only_vast_is_resampled_by_comment():
    study = Study(["vast", "covid19"])
    frame = risk_frames.predictions(study, ["tfidf"])
    vast = frame.merge(datasets.load("vast"), on=["dataset", "row"])
    assert vast["cluster"].nunique() == vast.groupby(["cluster", "text"]).ngroups < 500
    assert frame.loc[frame["dataset"] == "covid19", "cluster"].is_unique
    assert risk_frames.verifiers(study.but(datasets=["vast"]), "compact") == ["compact"]


def test_the_panel_is_balanced_and_ignores_row_order():
    rows = datasets.load("semeval")
    ordered = datasets.in_panel_order(rows, "test")
    assert set(ordered.head(400)["target"].value_counts()) == {80}
    assert datasets.in_panel_order(rows.iloc[::-1], "test").equals(ordered)


def test_the_classroom_sample_is_whole_and_apart_from_the_demonstrations():
    rows = datasets.load("classroom")
    assert rows["text"].nunique() == len(rows) == 150
    assert set(rows["gold"]) == set(datasets.LABELS)
    assert not rows["text"].isin([text for text, _, _ in prompts.DEMONSTRATIONS]).any()


def test_unknown_names_list_the_choices():
    with pytest.raises(UserError, match="choose from semeval"):
        datasets.load("semval")
    with pytest.raises(UserError, match="no 'train' split"):
        datasets.load("semeval_trump", "train")


def test_a_mirror_must_hold_the_published_file(tmp_path, monkeypatch):
    monkeypatch.setenv("BCARE_DATA_MIRROR", str(tmp_path))
    with pytest.raises(UserError, match="BCARE_DATA_MIRROR has no"):
        datasets.fetch(FILE)
    paths.replace(tmp_path / FILE, "something else")
    with pytest.raises(UserError, match="hash differs"):
        datasets.fetch(FILE)


def test_downloads_are_checked_kept_and_explained_when_they_fail(tmp_path, monkeypatch):
    published, served = datasets.fetch(FILE).read_bytes(), tmp_path / "file"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.delenv("BCARE_DATA_MIRROR", raising=False)
        monkeypatch.setenv("BCARE_WORK", str(tmp_path / "empty"))
        monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{server.server_port}/file")
        served.write_bytes(published + b"x")
        with pytest.raises(UserError, match="not the published file"):
            datasets.fetch(FILE)
        served.write_bytes(published)
        datasets.fetch(FILE)
        server.shutdown()
    assert datasets.fetch(FILE).read_bytes() == published
    with pytest.raises(UserError, match="connect to the internet, or save .* BCARE_DATA_MIRROR"):
        datasets.fetch("vaccines/cotfas_data.csv")


@pytest.mark.full
@pytest.mark.parametrize("name", datasets.HELD_OUT)
def test_the_stored_index_hides_a_held_out_target_and_keeps_the_panel_order(name):
    stored = Study([name], refresh=True).rows()
    source = datasets.in_panel_order(datasets.load(name), "test")
    assert stored["target"].str.fullmatch("target [0-9a-f]{8}").all()
    assert stored["row"].tolist() == source["row"].tolist()
