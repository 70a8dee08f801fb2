"""The call cache: its keys, who may read it, and damage."""

import os
import sqlite3
from contextlib import closing

import pytest

from bcare.inference import calls
from bcare.inference.calls import Generate, Prompt, Score, Trace

PROMPT = Prompt("Text: ", "caf\u00e9", "\nLabel?", "Label: ")


class Model:
    name, identity, asked = "model", {"model": "model"}, 0

    def answer(self, requests):
        self.asked += len(requests)
        reply = {"logprobs": [-1.0, -2.0], "texts": ["yes"], "truncated": False}
        yield dict.fromkeys(range(len(requests)), reply)


def stored(work, statement, *values):
    with closing(sqlite3.connect(work / "calls.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.mark.parametrize(
    ("asked", "key"),
    [
        (Score(PROMPT, ("Yes", "No")), "a40c6b908d21564b"),
        (Generate(PROMPT, 8, 0.5, 0.9, 5, 1, "{}"), "3bbab3157f20dd21"),
        (Trace(PROMPT), "576598ebaf05dfea"),
    ],
)
def test_keys_are_those_in_users_caches(asked, key, work):
    calls.ask(Model(), [asked])
    assert stored(work, "SELECT substr(key, 1, 16) FROM replies") == [(key,)]


@pytest.mark.parametrize("damage", [b'{"logprobs": [-1', b"\xff\xfe\x80", b"7", b"{}", None])
def test_a_damaged_reply_is_asked_for_again(damage, work):
    model, requests = Model(), [Score(PROMPT, ("Yes", "No")), Generate(PROMPT)]
    replies = calls.ask(model, requests)
    stored(work, "UPDATE replies SET reply = CAST(? AS TEXT) WHERE rowid = 1", damage)
    assert calls.ask(model, requests) == calls.ask(model, requests) == replies
    assert model.asked == 3


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_can_read_a_new_or_an_older_cache(work):
    for _ in range(2):
        calls.ask(Model(), [Generate(PROMPT)])
        assert (work / "calls.sqlite").stat().st_mode & 0o777 == 0o600
        (work / "calls.sqlite").chmod(0o644)
