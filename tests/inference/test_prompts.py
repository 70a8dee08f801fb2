"""What reaches a model, and what is read from its answer."""

import pandas as pd
import pytest

from bcare.experiment.datasets import LABELS
from bcare.inference import prompts, ratings
from bcare.stance import evidence


@pytest.mark.parametrize(
    "stage", [evidence.questions("any"), evidence.rating("ratings", "any", ratings.blind)]
)
def test_the_blind_request_is_the_same_whatever_the_prediction_or_gold_label(stage):
    asked = []

    def ask(requests):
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
    requests += prompts.aware_questions(target, text, LABELS, "FAVOR")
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
