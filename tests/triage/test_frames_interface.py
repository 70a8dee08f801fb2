"""`bcare.rank` and `bcare.evaluate`, against the command line and independent libraries."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

import bcare
from bcare.commands import cli
from bcare.triage import ordering, reopening

CODES = {0: "AGAINST", 1: "FAVOR"}


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    gold, p = generator.integers(2, size=200), generator.random(200).round(3)
    favor = np.clip(3 * gold + generator.integers(-2, 3, 200), 0, 3)
    return pd.DataFrame(
        {
            "target": pd.Categorical(generator.choice(["lanes", "zoos"], 200)),
            "text": [f"text {i}" for i in range(200)],
            "prediction": (p > 0.5).astype("int8"),
            "gold": pd.array(gold, dtype="Int64"),
            "p_favor": p,
            "p_against": 1 - p,
            "evidence_favor": favor.astype("float32"),
            "evidence_against": 3 - favor,
            "risk_mine": generator.random(200),
            "rank": pd.Timestamp("2026-01-01"),
        },
        index=np.repeat(np.arange(100), 2),
    )


def test_a_frame_is_ranked_as_its_file_is_and_keeps_its_index_and_types(frame, tmp_path):
    before = frame.copy()
    ranked = bcare.rank(frame, labels=CODES, budget=50)
    pd.testing.assert_frame_equal(frame, before)
    assert not frame.attrs
    own = ranked.drop(columns="rank").rename(columns={"input_rank": "rank"})[list(frame)]
    pd.testing.assert_frame_equal(own.sort_values("text"), frame.sort_values("text"))
    frame.to_csv(tmp_path / "in.csv", index=False)
    options = ["--labels", "0=AGAINST,1=FAVOR", "--budget", "50", "--out", f"{tmp_path}/out.csv"]
    assert cli.main(["rank", str(tmp_path / "in.csv"), *options]) == 0
    from_file = pd.read_csv(tmp_path / "out.csv")
    for name in ("text", "risk", "rank", "review", "suggested"):
        assert ranked[name].tolist() == from_file[name].tolist()
    pd.testing.assert_frame_equal(bcare.rank(ranked, budget=50), ranked)


def test_a_ranked_frame_is_evaluated_with_the_labels_that_it_was_ranked_with(frame):
    ranked = bcare.rank(frame, labels=CODES)
    measured = bcare.evaluate(ranked, resamples=50).set_index(["score", "metric"])
    estimate, low, high = measured.loc[("risk", "AUROC"), ["estimate", "low", "high"]]
    wrong = (ranked["prediction"] != ranked["gold"]).astype(bool)
    assert low < estimate == pytest.approx(roc_auc_score(wrong, ranked["risk"])) and estimate < high


def test_scores_are_compared_by_group_with_holms_correction(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "in.csv", index=False)
    options = (
        "--labels 0=AGAINST,1=FAVOR --score mine --against entropy --against bcare --by target"
    )
    assert cli.main(["evaluate", str(tmp_path / "in.csv"), *options.split(), "--json"]) == 0
    table = pd.DataFrame(json.loads(capsys.readouterr().out))
    same = bcare.evaluate(frame, labels=CODES, score="mine", against="entropy,bcare", by="target")
    pd.testing.assert_frame_equal(table, same, check_dtype=False)
    assert np.allclose(table["holm"], multipletests(table["p_value"], method="holm")[1])
    rows = frame[frame["target"] == "lanes"]
    wrong, doubt = (rows["prediction"] != rows["gold"]).astype(bool), -(rows["p_favor"] - 0.5).abs()
    expected = roc_auc_score(wrong, rows["risk_mine"]) - roc_auc_score(wrong, doubt.round(9))
    assert table["lead"][0] == pytest.approx(expected)
    assert len(bcare.evaluate(frame, labels=CODES, score="mine", by="target", resamples=0)) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgte": 1}, "no option 'budgte': did you mean 'budget'"),
        ({}, "Row 0, column 'prediction'.*what each code stands for"),
        ({"labels": CODES, "column": {"text": "Body"}}, "no column 'Body'"),
    ],
)
def test_a_mistake_gets_the_command_lines_sentence(frame, options, message):
    with pytest.raises(bcare.UserError, match=message):
        bcare.rank(frame, **options)


def test_a_ranked_frame_reads_back_with_its_rows_and_no_note_on_columns(frame, capsys):
    ranked = bcare.rank(frame.rename(columns={"text": "tweet"}), labels=CODES)
    assert capsys.readouterr().err.count("Reading 'tweet' as the text.") == 1
    again = reopening.read(ranked.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(again.frame, ranked)
    assert not again.notes and ordering.ranker_of(again) == "combined"


@pytest.mark.slow
def test_a_datasets_class_labels_give_the_labels(frame):
    import datasets

    data = datasets.Dataset.from_pandas(
        frame.rename(columns={"gold": "label"}), preserve_index=False
    )
    data = data.cast_column("label", datasets.ClassLabel(names=list(CODES.values())))
    ranked = bcare.rank(data)
    assert ranked["text"].tolist() == bcare.rank(frame, labels=CODES)["text"].tolist()
    assert bcare.evaluate(ranked, resamples=0)["n"][0] == 200


def test_unrated_rows_do_not_drag_the_risk_below_the_confidence_that_left_them_unrated():
    generator = np.random.default_rng(0)
    confidence = generator.uniform(0.5, 1, 400)
    is_wrong = generator.random(400) > confidence
    frame = pd.DataFrame({"prediction": "FAVOR", "confidence": confidence})
    frame["gold"] = np.where(is_wrong, "AGAINST", "FAVOR")
    frame["evidence_against"] = np.where(confidence < 0.6, 3.0 * is_wrong, np.nan)
    frame["evidence_favor"] = 3 - frame["evidence_against"]
    found = bcare.evaluate(bcare.rank(frame), resamples=0).set_index(["score", "metric"])
    assert found.loc[("risk", "AUROC"), "estimate"] > roc_auc_score(is_wrong, -confidence)
