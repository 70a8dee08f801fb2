"""What reaches a model, and what is read from its answer."""

import pandas as pd
import pytest

from bcare import UserError
from bcare.experiment import cells, stages
from bcare.experiment.datasets import LABELS
from bcare.experiment.study import Study
from bcare.inference import prompts, ratings
from bcare.inference.verifier import Verifier
from bcare.stance import classifiers, evidence


@pytest.mark.parametrize(
    "model", ["compact", evidence.LAPTOP, stages.ENTAILER, "m@http://127.0.0.1:1/v1"]
)
def test_the_blind_request_is_the_same_whatever_the_prediction_or_gold_label(model):
    stage, asked = evidence.stage(Verifier(model)), []

    def ask(requests, _):
        asked.append(repr(requests).encode())
        return [[{"failure": "not run"}] for _ in requests]

    example = {"dataset": "classroom", "target": "homework", "text": "I love it"}
    for prediction, gold in [("FAVOR", "FAVOR"), ("AGAINST", "NONE")]:
        stage.compute(pd.DataFrame([example | {"prediction": prediction, "gold": gold}]), ask)
    assert b"I love it" in asked[0]
    assert asked[0] == asked[1]


def test_braces_in_a_text_or_target_are_not_a_template():
    text, target = "see {prediction}, {0} and {target}", "{options}"
    wordings = [prompts.ZERO_SHOT, prompts.FEW_SHOT, prompts.INSTRUCTION]
    requests = [prompts.classify(target, text, LABELS, wording) for wording in wordings]
    requests += prompts.blind_questions(target, text, LABELS)
    requests += cells.run("08_prediction_aware").aware_questions(target, text, LABELS, "FAVOR")
    for request in requests:
        assert text in request.prompt.message
        assert target in request.prompt.message


def test_a_two_class_prompt_never_mentions_the_third():
    request = prompts.classify("homework", "I love it", LABELS[:2], prompts.FEW_SHOT)
    assert request.options == ("favor", "against")
    assert "neutral" not in request.prompt.message


def test_cleaning():
    assert prompts.clean("Q&amp;A\n at  https://t.co/x1 #Vote #SemST") == "Q&A at #Vote"


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        (" against\n\nText: favor", "AGAINST"),
        ("Neutral.", "NONE"),
        ("**NONE**", "NONE"),
        ("favorite", ""),
        ("", ""),
    ],
)
def test_reading_a_generated_label(answer, label):
    assert prompts.read_label(answer, LABELS, prompts.FEW_SHOT) == label


SUPPLIED = """
classify: "On {target}: {text} Say {options}."
blind: |
  {target} / {text}
  Like {"FAVOR": 0, "other": {}} {0} {prediction}
blind_binary: "Two. {text}"
aware: "{base_prediction}? {text}"
"""


def test_a_file_of_prompts_takes_the_place_of_ours(tmp_path):
    (file := tmp_path / "prompts.yml").write_text(SUPPLIED, encoding="utf-8-sig")
    study = Study(["classroom"], prompt_style=str(file))
    (blind,) = Verifier(evidence.LAPTOP, prompt_style=str(file)).requests("tea", "{target}!")
    assert (
        blind.prompt.message == 'tea / {target}!\nLike {"FAVOR": 0, "other": {}} {0} {prediction}\n'
    )
    assert blind.schema == ratings.request("blind", "", "", LABELS).schema
    assert (
        ratings.request("blind", "tea", "Hi", LABELS[:2], style=str(file)).prompt.message
        == "Two. Hi"
    )
    assert (
        ratings.request("aware", "tea", "Hi", LABELS, str(file), "NONE").prompt.message
        == "NONE? Hi"
    )
    direct = "direct", "a", "b", LABELS
    assert ratings.request(*direct, str(file), "NONE") == ratings.request(*direct, shown="NONE")
    asked = prompts.classify("tea", "Hi.", LABELS, classifiers.wording(study, evidence.LAPTOP))
    assert (asked.prompt.message, asked.options) == (
        "On tea: Hi. Say FAVOR, AGAINST or NONE.",
        LABELS,
    )


def test_an_edited_file_of_prompts_matches_no_old_table(tmp_path):
    file, specs = tmp_path / "prompts.yml", []
    for template in ("A {text}", "B {text}"):
        file.write_text(f"blind: {template}")
        stage = evidence.stage(Verifier(evidence.LAPTOP, prompt_style=str(file)))
        specs.append(Study().spec(stage, "classroom"))
    assert specs[0] != specs[1]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "are named"),
        ("TEXT: {text}", "are named"),
        ("blind_binary: a {text}", "are named"),
        ("blind: [", "YAML"),
        ("blind: no text", "once"),
        ("blind: a {text} {text}", "once"),
        ("blind: a {text} {base_prediction}", "aware and direct alone"),
        ("aware: a {text}", "aware and direct alone"),
    ],
)
def test_a_file_of_prompts_that_would_mislead_is_refused(tmp_path, content, said):
    (file := tmp_path / "prompts.yml").write_text(content)
    with pytest.raises(UserError, match=said):
        Study(prompt_style=str(file))
