"""`bcare rank`, `evaluate` and `learn` on files that carry their own evidence."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from bcare import UserError
from bcare.commands import cli
from bcare.files import prediction_file
from bcare.review.folder import Review
from bcare.triage import ordering, reopening

pytestmark = pytest.mark.slow
LABELS = ["FAVOR", "AGAINST", "NONE"]
EVIDENCE = ["evidence_favor", "evidence_against", "evidence_none"]
HEAD = "id,target,text,prediction," + ",".join(EVIDENCE) + "\n"


def sample(rows=200, seed=0):
    generator = np.random.default_rng(seed)
    gold = generator.integers(3, size=rows)
    p = generator.dirichlet([1, 1, 1], rows) + 0.3 * np.eye(3)[gold]
    frame = pd.DataFrame({"id": [f"{n:04}" for n in range(rows)], "target": "bike lanes"})
    frame["text"] = [f"text {n}" for n in range(rows)]
    frame["prediction"], frame["gold"] = np.take(LABELS, [p.argmax(axis=1), gold])
    frame[["p_favor", "p_against", "p_none"]] = (p / 1.3).round(3)
    frame[EVIDENCE] = generator.integers(3, size=(rows, 3)) + np.eye(3, dtype=int)[gold]
    return frame


@pytest.fixture
def run(tmp_path, capfd, monkeypatch):
    """Runs a command on a frame or a text, and gives its output; `run.said` is standard error."""
    monkeypatch.chdir(tmp_path)

    def run(content, *options, command="rank", status=0):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "in.csv").write_text(text, encoding="utf-8")
        found = cli.main([command, "in.csv", *options])
        out, run.said = capfd.readouterr()
        assert found == status, run.said
        if status or command != "rank" or not out:
            return out
        return pd.read_csv(io.StringIO(out), dtype={"id": str}, keep_default_na=False)

    return run


def test_the_output_is_the_inputs_then_the_results_riskiest_first(run):
    frame = sample().assign(note="kept")
    ranked = run(frame, "--budget", "0.1")
    assert list(ranked) == [*frame.columns.drop(EVIDENCE), *EVIDENCE, *ordering.RESULTS]
    pd.testing.assert_frame_equal(ranked.sort_values("id", ignore_index=True)[list(frame)], frame)
    assert ranked["priority"].is_monotonic_decreasing and list(ranked["rank"]) == [*range(1, 201)]
    assert list(ranked["review"]) == [True] * 20 + [False] * 180
    for row in ranked.to_dict("records"):
        others = {label: row[f"evidence_{label.lower()}"] for label in LABELS}
        own = others.pop(row["prediction"])
        assert row["risk"] == max(others.values()) - own
        assert row["suggested"] == (
            max(others, key=others.get) if row["risk"] > 0 else row["prediction"]
        )


@pytest.mark.parametrize("dropped", [[], ["id"], ["id", "text"]])
def test_shuffling_the_file_changes_nothing(run, dropped):
    frame = sample().drop(columns=dropped)
    ranked = run(frame, "--ranker", "bcare")
    assert ranked["priority"].equals(ranked["risk"])
    assert run(frame.sample(frac=1, random_state=1), "--ranker", "bcare").equals(ranked)
    assert not run(frame, "--ranker", "bcare", "--seed", "1").equals(ranked)


def test_gold_labels_do_not_steer_the_order(run):
    assert run(sample(), "--ranker", "bcare")["id"].equals(
        run(sample().drop(columns="gold"), "--ranker", "bcare")["id"]
    )


def test_ties_at_the_edge_are_counted(run):
    rows = [f"{n},t,x{n},FAVOR,{3 if n > 1 else 0},1,0" for n in range(10)]
    run(HEAD + "\n".join(rows), "--budget", "5")
    assert "a seeded draw chose: 8 of the rows" in run.said
    run(HEAD + "\n".join(rows), "--budget", "2")
    assert "Tied" not in run.said


def test_a_budget_is_a_share_or_a_count():
    budgets = [0.2, "20%", "0,2", 1, "1.0", 500, "1,500", 10**6, "1e-9"]
    sizes = [400, 400, 400, 1, 2000, 500, 1500, 2000, 1]
    assert [ordering.budget_size(2000, each) for each in budgets] == sizes
    for budget in (0, -1, 1.5, "nan", "120%", "many"):
        with pytest.raises(UserError, match="share"):
            ordering.budget_size(2000, budget)


def test_a_messy_file_gives_the_clean_files_result(run):
    frame, spellings = (
        sample(),
        {"FAVOR": ["favour", "In-Favor", " pro"], "NONE": ["None", "Neutral"]},
    )
    messy = frame.copy()
    messy["prediction"] = [
        spellings.get(x, ["against"])[n % 2 - 1] for n, x in enumerate(frame["prediction"])
    ]
    names = {"id": "Tweet ID", "text": "Tweet", "target": "Target 1", "prediction": " Prediction "}
    messy = messy.rename(columns=names | {"p_none": "P(neutral)", EVIDENCE[0]: "Evidence Favour"})
    text = "\ufeffExport\r\n\r\n" + messy.to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    assert np.array_equal(run(text).iloc[:, 1:], run(frame).iloc[:, 1:])


def test_evidence_is_joined_on_id_not_position(run, tmp_path):
    (tmp_path / "e.csv").write_text(
        "#,id," + ",".join(EVIDENCE) + "\n1,b,0,3,0\n2,spare,1,1,1\n3,a,3,0,0\n"
    )
    ranked = run("id,prediction\na,FAVOR\nb,AGAINST\n", "--evidence", "e.csv")
    assert list(ranked["risk"]) == [-3, -3]
    run("id,prediction\na,FAVOR\nc,AGAINST\n", "--evidence", "e.csv", status=2)
    assert "Row 3, column 'id', holds 'c': e.csv has no such id" in run.said
    run("id,target,prediction\na,x,FAVOR\na,y,FAVOR\n", "--evidence", "e.csv", status=2)
    assert "needs a target column" in run.said


def test_one_text_under_two_targets_is_two_examples(run, tmp_path):
    (tmp_path / "e.csv").write_text("id,target," + ",".join(EVIDENCE) + "\n7,y,0,3,0\n7,x,3,0,0\n")
    ranked = run("id,target,prediction\n7,x,FAVOR\n7,y,FAVOR\n", "--evidence", "e.csv")
    assert dict(zip(ranked["target"], ranked["risk"], strict=True)) == {"x": -3, "y": 3}


def test_the_label_set_does_not_come_from_the_rows(run):
    assert run(HEAD + "1,t,x,FAVOR,1,0,3\n")["risk"].item() == 2


@pytest.mark.parametrize("ranker", ["combined", "bcare"])
def test_a_row_without_evidence_is_flagged_and_ranked_by_what_else_is_known(run, ranker):
    frame = sample().astype(dict.fromkeys(EVIDENCE, float))
    frame.loc[:1, ["prediction", "p_favor", "p_against", "p_none", *EVIDENCE]] = [
        ["FAVOR", 0.98, 0.01, 0.01, 3, np.nan, 0],
        ["FAVOR", 0.34, 0.33, 0.33, np.nan, np.nan, np.nan],
    ]
    ranked = run(frame, "--ranker", ranker)
    sure, unsure = (ranked.set_index("id").loc[name] for name in ("0000", "0001"))
    assert (sure["flag"], sure["risk"], sure["suggested"]) == ("no evidence", "", "")
    assert 1 < unsure["rank"] < 100 < sure["rank"] and "--rate-all): 2 of the rows" in run.said
    result = json.loads(run(ranked, "--json", "--resamples", "0", command="evaluate"))
    assert "2 labelled rows lack 'risk'" in run.said
    by_risk = run(frame, "--ranker", "bcare")
    wrong = by_risk["prediction"] != by_risk["gold"]
    assert result["auroc"] == pytest.approx(roc_auc_score(wrong, by_risk["priority"].astype(float)))
    run(ranked, "--out", "model.json", command="learn")
    assert "from 200 rows" in run.said


def test_near_copies_take_one_place_and_blank_texts_are_named_and_never_copies(run):
    post = "Zoos are  cruel"
    copies = [f"RT @user{n}: {post.upper()} https://t.co/{n}" for n in range(39)] + [post]
    frame = sample(300)
    frame.loc[:39, ["text", "prediction", *EVIDENCE]] = [[x, "FAVOR", 0, 3, 0] for x in copies]
    frame.loc[40:69, ["text", "prediction", *EVIDENCE]] = ["", "FAVOR", 0, 3, 0]
    frame.loc[70, ["target", "text"]] = ["zoos", post]
    ranked = run(frame.filter(regex="^(?!p_)"), "--budget", "60").sort_values("id")
    assert ranked["review"].sum() == 60
    assert (ranked["review"][:40].sum(), ranked["review"][40:70].sum()) == (1, 30)
    flag = f"copy of rank {ranked['rank'][:40].min()}"
    assert ranked["flag"].value_counts().to_dict() == {"": 261, flag: 39}
    assert "'text' is blank in 30 of the rows, first in row 42" in run.said


def test_texts_that_are_only_links_are_not_copies():
    texts = ["https://a.org", "https://b.org", "https://a.org"]
    frame = pd.DataFrame({"text": texts, "prediction": "NONE"})
    assert pd.factorize(prediction_file.read(frame).copies())[0].tolist() == [0, 1, 0]


def test_entropy_needs_no_verifier_and_its_file_can_be_reviewed_and_evaluated(run):
    names = {"FAVOR": "praise", "AGAINST": "complaint", "NONE": "question"}
    frame = sample().assign(score=sample().filter(like="p_").max(axis=1)).replace(names)
    frame = frame[["text", "prediction", "gold", "score"]]
    run(frame, "--ranker", "entropy", "--labels", ",".join(names.values()), "--out", "ranked.csv")
    ranked = reopening.read("ranked.csv")
    assert "calls" not in run.said and ranked.labels.names == tuple(names.values())
    assert ranked.table["score"].astype(float).is_monotonic_increasing
    assert ordering.ranker_of(ranked) == "entropy"
    result = json.loads(run(ranked.table, "--json", "--resamples", "0", command="evaluate"))
    expected = roc_auc_score(frame["prediction"] != frame["gold"], -frame["score"])
    assert (result["auroc"], result["priority"]["auroc"]) == (None, pytest.approx(expected))
    assert cli.main(["queue", "ranked.csv", "--out", "review"]) == 0


def test_labels_typed_into_a_ranked_workbook_survive_the_next_run(run, tmp_path):
    for _ in range(2):
        run(sample(20).drop(columns="gold"), "--out", "ranked.xlsx")
    assert not list(tmp_path.glob("*kept*"))
    pd.read_excel("ranked.xlsx").assign(gold="NONE").to_excel("ranked.xlsx")
    run(sample(20).drop(columns="gold"), "--ranker", "entropy", "--out", "ranked.xlsx")
    assert "ranked.kept-1.xlsx" in run.said
    assert set(pd.read_excel("ranked.kept-1.xlsx")["gold"]) == {"NONE"}


def test_codes_need_a_mapping_and_leave_as_names(run):
    content = HEAD + "1,t,x,0,3,0,0\n2,t,y,1.0,3,0,0\n"
    run(content, status=2)
    assert "--labels 0=AGAINST,1=FAVOR,2=NONE" in run.said
    ranked = run(content, "--labels", "0=AGAINST,1=FAVOR,2=NONE")
    assert (list(ranked["prediction"]), list(ranked["risk"])) == (["AGAINST", "FAVOR"], [3, -3])


def test_any_label_set_and_one_target(run):
    head = "text,prediction,evidence_support,evidence_refute,evidence_comment,evidence_unrelated\n"
    ranked = run(head + "x,Support,0,1,3,0\ny,refute,0,2,0,1\n", "--target", "the claim")
    assert (list(ranked["suggested"]), list(ranked["risk"])) == (["comment", "refute"], [3, -1])
    assert set(ranked["target"]) == {"the claim"}


def test_several_prediction_columns_share_the_evidence(run):
    frame = sample().assign(rival=sample(seed=1)["prediction"])
    both = run(frame, "--prediction", "prediction", "--prediction", "rival")
    alone = (
        run(frame.filter(regex="^(?!p)"), "--prediction", "rival").set_index("id").loc[both["id"]]
    )
    first = run(frame)
    for name in ordering.RESULTS:
        assert list(both[name]) == list(first[name])
        assert list(both[f"{name}_rival"]) == list(alone[name])
    result = json.loads(
        run(both, "--json", "--prediction", "rival", "--resamples", "0", command="evaluate")
    )
    assert result["auroc"] == pytest.approx(
        roc_auc_score(both["rival"] != both["gold"], both["risk_rival"])
    )


def test_a_users_own_column_is_not_lost_to_a_result(run):
    own = {"review": "five stars", "risk_text": 1, "suggested_text": "kept"}
    ranked = run(sample().assign(**own)).assign(flag="spam")
    assert set(ranked["input_review"]) == {"five stars"}
    assert run(ranked)[list(ranked)].equals(ranked)
    read = reopening.read("in.csv", column={"text": "Review"})
    assert set(read.tidy["text"]) == {"five stars"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,target,stance\n1,t,FAVOR\n", [], "no 'text' and no 'prediction' column"),
        ("text,prediction\nx,FAVOR\n", [], "--target"),
        ("question,comment,topic,prediction\nq,x,t,FAVOR\n", [], "'question' and 'topic'"),
        ("text,target,prediction\nx,NONE,FAVOR\ny,pro,FAVOR\n", [], "is a label's name"),
        ("text,prediction,score,confidence\nx,FAVOR,.5,.6\n", [], "'score' and 'confidence'"),
        ("target,text,prediction,prob\n" + "t,x,pro,.9\n" * 9 + "t,x,pro,8.5", [], "Row 11"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--ranker", "entrpy"], "mean 'entropy'"),
        ("target,tweet,body,prediction\nt,x,y,FAVOR\n", [], "--column text=NAME"),
        ("target,text,prediction\nt," + "x" * 20_001 + ",FAVOR\n", [], "limit of 20,000"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--ranker", "entropy"], "probabilities"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--out", "in.csv"], "is an input"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--budget", "0"], "budget"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--describe", "maybe=so"], "'maybe' is described"),
        ("target,text,prediction\nt,x,FAVOR\n", ["--target", "u"], "leave out --target"),
        (
            "target,text,prediction,p_favor,p_against\nt,x,FAVOR,.2,.3\n",
            [],
            "'p_favor + p_against', holds '0.5'",
        ),
        (HEAD + "7,t,x,FAVOR,1,0,0\n7,t,x,NONE,1,0,0\n", [], "'7' (the first of 2 such rows)"),
        (
            HEAD + "1,t,x,FAVOR,1,0,0\n2,t,y,maybe,1,0,0\n",
            [],
            "Row 3, column 'prediction', holds 'maybe'",
        ),
        (HEAD + "1,t,x,FAVOR,4,0,0\n", [], "Row 2, column 'evidence_favor', holds '4'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_one_sentence_before_any_model_is_looked_up(run, content, options, message):
    assert run(content, "--verifier", "./no-such-model", *options, status=2) == ""
    assert message in run.said and run.said.count("\n") == 1


def test_given_evidence_no_model_library_is_imported(tmp_path):
    sample().to_csv(tmp_path / "in.csv", index=False)
    code = (
        "import sys; from bcare.commands import cli;"
        "cli.main(['rank', 'in.csv', '--out', 'out.xlsx']);"
        "heavy = 'torch transformers openai matplotlib sphinx bcare.builder bcare.experiment';"
        "print({*heavy.split(), 'bcare.stance', 'bcare.qa'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "set()\n" and len(pd.read_excel(tmp_path / "out.xlsx")) == 200


def test_evaluate_agrees_with_scikit_learn_in_any_row_order(run, tmp_path):
    ranked, options = run(sample()), ["--json", "--resamples", "200"]
    result = json.loads(run(ranked, *options, "--plot", "curves.png", command="evaluate"))
    errors = ranked["prediction"] != ranked["gold"]
    for found, score in [(result, ranked["risk"]), (result["priority"], ranked["priority"])]:
        assert (found["n"], found["errors"]) == (200, errors.sum())
        assert found["auroc"] == pytest.approx(roc_auc_score(errors, score))
        assert found["auprc"] == pytest.approx(average_precision_score(errors, score))
        assert all(low < found[name] < high for name, (low, high) in found["intervals"].items())
    assert result["priority"]["error_capture"] == pytest.approx(errors[:40].sum() / errors.sum())
    assert (
        json.loads(run(ranked.sample(frac=1, random_state=0), *options, command="evaluate"))
        == result
    )
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_says_what_is_undefined_unlabelled_or_unscored(run):
    head = "risk,prediction,gold\n"
    result = json.loads(run(head + "1,FAVOR,pro\n0,NONE,\n", "--json", command="evaluate"))
    assert (result["n"], result["auroc"], "priority" in result) == (1, None, False)
    assert "1 of 2 rows have a gold label" in run.said
    assert "undefined" in run(head + "1,FAVOR,FAVOR\n", command="evaluate")
    run(head + "1,FAVOR,NONE\n,NONE,NONE\n", command="evaluate", status=2)
    assert "Row 3, column 'risk', is empty" in run.said


def test_a_learnt_model_ranks_new_rows_by_a_probability(run):
    run(sample(2000, seed=1), "--out", "model.json", command="learn")
    ranked = run(sample(1000), "--ranker", "model.json")
    errors = ranked["prediction"] != ranked["gold"]
    assert ranked["priority"].between(0, 1).all()
    assert ranked["priority"].mean() == pytest.approx(errors.mean(), abs=0.05)
    assert roc_auc_score(errors, ranked["priority"]) > roc_auc_score(errors, ranked["risk"])


def test_a_ranked_file_keeps_its_own_words_and_label_set(run):
    content = HEAD + "1,t,x,pro,1,2,3\n2,t,y,pro,3,0,0\n"
    run(content, "--labels", "support,Oppose", "--out", "ranked.csv")
    assert reopening.read("ranked.csv").labels.names == ("support", "Oppose")


def test_labels_come_from_columns_of_numbers_only(tmp_path):
    head = "text,prediction,p_refute,comment_prob,evidence_text,evidence_url\n"
    (tmp_path / "in.csv").write_text(head + "x,Refute,0.7,0.3,quoted,a.org\n")
    given = prediction_file.read(tmp_path / "in.csv")
    assert (given.labels.names, given.evidence) == (("Refute", "comment"), None)
    assert given.probabilities.tolist() == [[0.7, 0.3]]


def test_a_named_id_joins_whatever_its_case(run, tmp_path):
    (tmp_path / "e.csv").write_text("id,Row,evidence_favor,evidence_against\n2,1,3,0\n1,2,0,3\n")
    ranked = run("row,prediction\n1,pro\n2,pro\n", "--evidence", "e.csv", "--column", "id=row")
    assert dict(zip(ranked["row"], ranked["risk"], strict=True)) == {1: -3, 2: 3}


def test_one_classifiers_results_are_never_taken_for_anothers(run):
    frame = sample().assign(rival=sample(seed=1)["prediction"])
    ranked = run(frame, "--prediction", "rival")
    assert "another classifier's" in run.said
    run(ranked.drop(columns="read_as"), command="evaluate", status=2)
    assert "--prediction" in run.said
    run(ranked, "--resamples", "0", command="evaluate")
    assert "'rival' as the prediction" in run.said
    both = run(frame, "--prediction", "prediction", "--prediction", "rival")
    again = run(both, "--prediction", "rival", "--budget", "10")
    assert again["review"].sum() == 10 and "review_rival" not in again
    assert list(again.sort_values("id")["priority"]) == list(
        both.sort_values("id")["priority_rival"]
    )


def test_a_few_labels_get_no_interval(run):
    result = json.loads(
        run("risk,prediction,gold\n2,pro,con\n0,pro,pro\n", "--json", command="evaluate")
    )
    assert (result["auroc"], result["intervals"]["auroc"]) == (1, [None, None])


def test_a_review_is_evaluated_for_the_whole_file_and_learnt_from(run, capfd):
    run(sample(1500), "--budget", "600", "--out", "ranked.csv")
    ranked = reopening.read("ranked.csv").tidy
    assert cli.main(["queue", "ranked.csv", "--out", "review", "--audit", "400"]) == 0
    sheet = pd.read_csv("review/queue.csv", dtype=str)
    sheet["decision"] = sheet["text"].map(ranked.set_index("text")["gold"])
    sheet.to_csv("review/queue.csv", index=False)
    capfd.readouterr()
    assert cli.main(["evaluate", "review", "--json", "--resamples", "200"]) == 0
    auroc, caught = json.loads(capfd.readouterr().out)
    wrong = ranked["prediction"] != ranked["gold"]
    assert auroc["low"] < roc_auc_score(wrong, ranked["priority"]) < auroc["high"]
    assert caught["low"] < wrong.iloc[:200].sum() / wrong.sum() < caught["high"]
    assert cli.main(["learn", "review", "--out", "model.json"]) == 0
    assert "from 600 rows" in capfd.readouterr().err


def test_a_label_named_unsure_is_not_the_reviewers_doubt(run):
    run("text,prediction,evidence_yes,evidence_unsure\na,YES,1,0\nb,YES,2,0\n", "--out", "r.csv")
    review = Review.create("review", reopening.read("r.csv"), 2, 0)
    review.decide(1, "?")
    review.decide(2, "unsure")
    assert sorted(review.corrected()["corrected"]) == ["UNSURE", "YES"]


def test_the_columns_that_were_named_are_remembered(run):
    frame = sample(20).assign(**{"full body": "the real text"})
    ranked = run(frame, "--column", "text=full body", "--column", "id=id")
    assert set(ranked["read_as"]) == {"text=full body | id=id"}
    assert set(run(frame, "--column", "gold=")["read_as"]) == {"gold="}
    assert "read_as" not in run(frame)


def test_a_further_prediction_column_is_never_taken_for_gold(run):
    frame = sample(20).rename(columns={"gold": "label"})
    both = run(frame, "--prediction", "prediction", "--prediction", "label")
    run(both, command="evaluate", status=2)
    assert "no 'gold' column" in run.said


def test_a_target_given_beside_a_gold_column_named_target_is_found_again(run):
    frame = sample(20).drop(columns="target").rename(columns={"gold": "target"})
    run(frame, "--column", "gold=target", "--target", "zoos", "--out", "ranked.csv")
    tidy = reopening.read("ranked.csv").tidy.sort_values("id")
    assert set(tidy["target"]) == {"zoos"} and list(tidy["gold"]) == list(frame["target"])
