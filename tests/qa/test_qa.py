"""The question sets, and chapter 13's cells that answer, score and judge them."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.calibration import _sigmoid_calibration
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from bcare.errors import UserError
from bcare.experiment import cells, corrector, table_store
from bcare.inference import calls, models
from bcare.inference.backends import local
from bcare.inference.calls import Generate
from bcare.qa import questions
from bcare.qa.questions import QuestionStudy
from conftest import CORRECTOR as SAMPLE
from conftest import SMOL
from mock_server import MockServer, completion, error, message

pytestmark = pytest.mark.slow

chapter = partial(cells.run, "13_cue")


@pytest.mark.parametrize("name", questions.SIZES)
def test_splits_have_their_sizes_and_share_no_question(name):
    splits = {split: questions.load(name, split) for split in ("train", "dev", "test")}
    keys = [corrector.identity(text) for frame in splits.values() for text in frame["text"]]
    assert len(set(keys)) == sum(questions.SIZES[name][split] for split in splits)
    assert all(frame["references"].map(len).min() > 0 for frame in splits.values())


def test_published_answers_have_the_published_accuracies():
    published = [questions.load("sciq", model) for model in questions.PUBLISHED]
    assert [1000 - each["is_error"].sum() for each in published] == [554, 570, 679]
    for each in published:
        assert np.isfinite(each.select_dtypes(float)).sum().tolist() == [1000] * 4
        assert each["text"].equals(published[0]["text"])


def test_recorded_tables_hold_only_numbers_of_our_own():
    for manifest in [
        *table_store.SHIPPED.glob("qa_*/*.json"),
        *table_store.SHIPPED.glob("corrector/*.json"),
    ]:
        table = table_store.read(manifest).table
        assert set(table.select_dtypes("str")) <= {"failure"}
        assert "is_error" not in table


def test_scores_against_their_definitions(monkeypatch):
    cue = chapter()
    assert cue.rouge_l("The Red Sea", ["blue", "red sea!"]) == pytest.approx(0.8)
    assert cue.token_sar([-1, -3], [0.9, 0.7]) == pytest.approx(0.25 * 1 + 0.75 * 3)
    assert cue.token_sar([-1, -3], [1, 1]) == 2
    expected = -(math.log(0.2 + 0.5 * 0.1 / 0.001) + math.log(0.1 + 0.5 * 0.2 / 0.001)) / 2
    found = cue.sentence_sar(np.log([0.2, 0.1]), [[1, 0.5], [0.5, 1]])
    assert found == pytest.approx(expected)

    monkeypatch.setattr(cue, "embedded", lambda text: np.eye(3)[len(text.split())])
    covariance = np.cov(np.random.default_rng(0).normal(size=(3, 20)))
    reply = {
        "texts": ["a b", "a b", "c"],
        "tokens": [["a", " b"], ["a", " b"], ["c"]],
        "token_logprobs": [[-1, -3], [-1, -3], [-1]],
        "covariance": covariance,
    }
    expected = {"lexical_similarity": 2 / 3, "predictive_entropy": 3, "normalised_entropy": 5 / 3}
    expected["eigenscore"] = np.linalg.slogdet(covariance + 0.001 * np.eye(3))[1] / 3
    talk = cue.from_samples(SimpleNamespace(text="A question?"))
    next(talk)
    with pytest.raises(StopIteration) as end:
        talk.send([reply])
    assert {name: end.value.value[name] for name in expected} == pytest.approx(expected)


def test_answers_that_mean_the_same_are_alike_and_a_word_that_matters_shows():
    similarity, heart = chapter().similarity, ["The", " heart"]
    assert similarity(heart, heart) == pytest.approx(1)
    assert similarity(heart, ["the", " human", " heart"]) > 0.7
    assert similarity(heart, ["Paris"]) < 0.4
    assert similarity(heart, heart[1:]) > similarity(heart, heart[:1])


def test_a_trace_agrees_with_one_plain_pass_of_the_model():
    backend = models.backend(SMOL, "float32", generates=True)
    prompt = calls.Prompt("", "Name a fruit.", "", "Fruit:")
    how = {"max_tokens": 3, "temperature": 1.0, "samples": 2}
    plain, reply = calls.ask(backend, [Generate(prompt, **how), calls.Trace(prompt, **how)])
    assert "tokens" not in plain
    context, states = backend.encoder.prompts([prompt], 3)[0][0], []
    for whole, text, tokens, logprobs in zip(
        plain["texts"], reply["texts"], reply["tokens"], reply["token_logprobs"], strict=True
    ):
        assert whole.startswith(text)
        assert "".join(tokens) == text
        tokenizer = backend.encoder.tokenizer
        ids = [(tokenizer.encode(piece) or [tokenizer.eos_token_id])[0] for piece in tokens]
        with torch.no_grad():
            inputs = torch.tensor([context + ids[:-1]], device=local.device())
            output = backend.network.module(inputs, output_hidden_states=True)
        expected = output.logits[0, -len(ids) :].log_softmax(-1)[range(len(ids)), ids]
        assert logprobs == pytest.approx(expected.tolist(), abs=1e-3)
        states.append(output.hidden_states[15][0, -1].tolist())
    assert np.allclose(reply["covariance"], np.cov(states), rtol=1e-3)


def serve(body):
    """Knows Italy's capital, has an old name for Japan's, refuses one question, else guesses."""
    asked = message(body).rpartition("Question: ")[2]
    if "Yes or no?" in asked:
        yes = 0.9 if "Student's answer: Edo" in asked else 0.1
        return completion("Yes", steps=[{"Yes": yes, "No": 1 - yes}])
    if "Proposed:" in asked:
        return completion("True", steps=[{"True": 0.3, "False": 0.1, "high": 0.2, "low": 0.2}])
    if "Sumatra" in asked:
        return error(400)
    guess = ["Oslo", "a horse"][body.get("seed", 0) % 2]
    said = "Rome" if "Italy" in asked else "Edo" if "Japan" in asked else guess
    return completion(f"{said}\nNext", steps=[{said: 0.5}, {"\n": 0.9}, {"Next": 0.1}])


def test_the_whole_study_through_an_endpoint():
    study = QuestionStudy(["classroom"], 2)
    with MockServer(serve) as server:
        served = dict.fromkeys(["answer_model", "judge"], server.model)
        cue = chapter(**served, training_limit=4, question_encoder=str(SAMPLE))
        frame = cue.answered(study)
        calls_made = len(server.bodies)
        assert frame.equals(cue.answered(study))
        assert all("Sumatra" in message(body) for body in server.bodies[calls_made:])
    rows = cue.with_correctors(study, frame).set_index(["split", "row"])
    assert rows["is_error"].tolist() == [False, True, False, True] + [True] * 4
    assert "EigenScore" not in rows
    names = [name for name in cue.SCORES.values() if name in rows]
    assert np.isposinf(rows.loc[("dev", 1), names].astype(float)).all()
    sure, unsure = rows.loc["dev", 0], rows.loc["test", 1]
    assert sure["Predictive Entropy"] == pytest.approx(math.log(2), abs=1e-4)
    assert sure[["P(True)", "Verbal Confidence", "forecast"]].tolist() == [0.25, 0.5, 0.1]
    assert sure["Semantic Entropy"] == sure["Lexical Similarity"] == 0
    assert unsure["Semantic Entropy"] == pytest.approx(math.log(2), abs=1e-4)
    assert unsure["SAR"] > sure["SAR"]
    assert rows.loc[["dev", "test"], "corrector"].between(0, 1).all()
    assert not any("Rome" in file.read_text() for file in study.folder.glob("*/*.*"))


def classroom_answers():
    splits = [questions.load("classroom", x).assign(split=x) for x in ("dev", "test", "train")]
    frame = pd.concat(splits, ignore_index=True).assign(model="a model")
    return frame.assign(is_error=frame["row"] % 3 == 0)


def test_another_corrector_learns_once_from_the_first_training_questions():
    study, frame = QuestionStudy(["classroom"]), classroom_answers()
    how, is_taught = corrector.training(str(SAMPLE), "all"), frame["split"] == "train"
    assert (how.layers, how.epochs, how.batch, how.learning_rate) == ("all", 5, 8, 2e-5)
    corrector._fit.cache_clear()
    found = chapter(question_encoder=str(SAMPLE), trained_layers="all").trained(
        study, frame, size=8
    )
    assert corrector._fit.cache_info().misses == 1
    first = frame[is_taught][:8]
    expected = corrector.fit(first["text"], first["is_error"], how)(frame["text"][~is_taught])
    assert found[~is_taught].tolist() == pytest.approx(expected, abs=1e-5)
    assert found[is_taught].isna().all()


def test_the_tfidf_corrector_learns_only_from_the_first_training_questions():
    study, frame = QuestionStudy(["classroom"]), classroom_answers()
    is_taught, cue = frame["split"] == "train", chapter()
    first, words = frame[is_taught][:10], TfidfVectorizer(ngram_range=(1, 2))
    counts = words.fit_transform([*first["text"], "", ""])
    model = LogisticRegression().fit(counts, [*first["is_error"], False, True])
    expected = model.predict_proba(words.transform(frame["text"][~is_taught]))[:, 1]
    flipped = frame.assign(is_error=frame["is_error"] ^ ~frame.index.isin(first.index))
    for rows in (frame, flipped):
        found = cue.trained(study, rows, cue.word_counts, 10)
        assert found[~is_taught].tolist() == pytest.approx(expected, abs=1e-5)
    assert cue.trained(study, frame.assign(is_error=True), cue.word_counts, 10).min() > 0.5


def test_a_corrector_is_recorded_only_for_its_own_training():
    study, cue = QuestionStudy(questions.BENCHMARKS, 5, max_calls=0), chapter()
    frame = cue.with_correctors(study, cue.answered(study))
    assert cue.trained(study, frame, size=questions.WHOLE_ROWS).equals(frame["eighths_1"])
    with pytest.raises(UserError, match="max_calls"):
        cue.trained(study, frame, size=questions.WHOLE_ROWS - 1)


def test_an_endpoint_without_probabilities_still_gives_lexical_similarity():
    with MockServer(lambda body: completion("Rome")) as server:
        table = QuestionStudy(["classroom"], 1).run(chapter(answer_model=server.model).samples)
    assert set(table) == {"dataset", "row", "lexical_similarity", "truncated", "failure"}


def test_either_part_of_the_rule_accepts_an_answer():
    table = pd.DataFrame({"rouge": [0.71, 0.7, 0.0, np.nan], "p_right": [np.nan, 0.4, 0.6, np.nan]})
    assert chapter(judge="google/flan-t5-large").rules(table)["Either"].tolist() == [
        True,
        False,
        True,
        False,
    ]
    assert chapter().rules(table)["Either"].tolist() == [True, True, True, False]
    assert "{0}" in chapter().judgement("{0}", ["{x}"], "{y}").prompt.message


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: QuestionStudy(["semeval"]),
        lambda: QuestionStudy(["sciq"], split="judged"),
        lambda: QuestionStudy(["sciq"], split="gpt-2"),
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(UserError):
        mistake()


def test_platt_agrees_with_scikit_learn():
    generator = np.random.default_rng(0)
    score = generator.random(300)
    errors = generator.random(300) < score
    slope, intercept = _sigmoid_calibration(score, errors)
    with_failure = pd.Series([*score, np.inf])
    found = chapter().platt(pd.Series([*errors, False]), with_failure, with_failure)
    assert found == pytest.approx([*expit(-slope * score - intercept), 1], abs=1e-4)


@pytest.mark.filterwarnings("ignore")  # statsmodels remarks on a perfect fit
@pytest.mark.parametrize(
    ("errors", "score"), [([0, 0], [1, 2]), ([0, 1], [1, 2]), ([0, 1], [3, 3])]
)
def test_platt_stays_inside_0_and_1_on_degenerate_rows(errors, score):
    found = chapter().platt(pd.Series(errors), pd.Series(score), pd.Series(score))
    assert ((found > 0.2) & (found < 0.8)).all()
