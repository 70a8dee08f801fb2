"""The paper's rating requests, and what counts as an answer to one."""

import json

import pytest

from bcare.experiment.datasets import LABELS
from bcare.inference import ratings

ORDINAL = ratings.request("blind", "homework", "I love it", LABELS)
CONTINUOUS = ratings.request("continuous", "homework", "I love it", LABELS)


def test_a_fraction_is_kept_when_continuous_and_refused_when_ordinal():
    answer = '{"FAVOR": 2.7, "AGAINST": 0.5, "NONE": 0}'
    assert ratings.parse(answer, CONTINUOUS) == {"FAVOR": 2.7, "AGAINST": 0.5, "NONE": 0}
    with pytest.raises(ValueError, match="2.7 for FAVOR"):
        ratings.parse(answer, ORDINAL)


@pytest.mark.parametrize("asked", [ORDINAL, CONTINUOUS])
@pytest.mark.parametrize("value", ["true", "4", "-1", '"2"', "null", "NaN", "Infinity", "[1]"])
def test_only_a_number_on_the_scale_is_a_rating(asked, value):
    with pytest.raises(ValueError, match="AGAINST"):
        ratings.parse(f'{{"FAVOR": 1, "AGAINST": {value}, "NONE": 0}}', asked)


@pytest.mark.parametrize(
    "answer", ["", "FAVOR", "[3, 0, 0]", '{"FAVOR": 3, "AGAINST": 0}', '{"FAVOR": 3, "AGAINST": 0']
)
def test_an_incomplete_answer_is_refused(answer):
    with pytest.raises(ValueError, match="the reply"):
        ratings.parse(answer, ORDINAL)


@pytest.mark.parametrize(
    "answer",
    [
        'Here it is:\n```json\n{"none": 0, "Favor": 3.0, " AGAINST": 1}\n```',
        '<think>{"FAVOR": 0, "AGAINST": 0, "NONE": 3}</think>{"FAVOR": 3, "AGAINST": 1, "NONE": 0}',
    ],
)
def test_ratings_are_found_by_key_whatever_surrounds_them(answer):
    assert list(ratings.parse(answer, ORDINAL).items()) == [
        ("FAVOR", 3),
        ("AGAINST", 1),
        ("NONE", 0),
    ]


def test_the_aware_request_is_the_blind_one_plus_a_line():
    aware = ratings.request("aware", "homework", "I love it", LABELS, shown="AGAINST")
    lines = aware.prompt.message.splitlines()
    (added,) = [line for line in lines if line not in ORDINAL.prompt.message.splitlines()]
    assert added.endswith("AGAINST")
    assert aware.prompt.message.replace(f"{added}\n", "") == ORDINAL.prompt.message
    assert (aware.schema, aware.max_tokens, aware.temperature) == (ORDINAL.schema, 80, 0)


def test_the_direct_request_has_one_key():
    direct = ratings.request("direct", "homework", "I love it", LABELS, shown="NONE")
    assert ratings.parse('{"correct": 2}', direct) == {"correct": 2}


def test_a_two_class_task_never_mentions_the_third():
    asked = ratings.request("blind", "homework", "I love it", LABELS[:2])
    assert "NONE" not in asked.prompt.message
    assert json.loads(asked.schema)["required"] == ["FAVOR", "AGAINST"]
