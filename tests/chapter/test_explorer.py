"""The folded answers of book/explorer.md, against the recorded results."""

import html
import json
import re

import numpy as np
import pytest

from bcare.chapter import explorer


@pytest.mark.slow
def test_the_answers_to_things_to_try_are_true(monkeypatch):
    shown = {}
    monkeypatch.setattr(explorer, "display", lambda bundle, raw: shown.update(bundle))
    explorer.show()
    data = re.search('id="explorer-data">(.*?)</script>', html.unescape(shown["text/html"]))[1]
    queues = {(each["setting"], each["verifier"]): each for each in json.loads(data)}
    assert {verifier for _, verifier in queues} == {"laptop verifier", "large verifier"}

    def caught(setting, method="B-CARE", verifier="laptop verifier", percent=20):
        return queues[setting, verifier]["caught"][method][percent - 1]

    weak, better = "SemEval, flan-t5-base", "SemEval, TF-IDF"
    first = queues[weak, "laptop verifier"]
    ceiling = first["reviewed"][9]
    assert 0.8 * ceiling < caught(weak, percent=10) <= ceiling < first["errors"] / 2
    assert queues[better, "laptop verifier"]["errors"] < first["errors"]

    for setting, is_method in [(weak, True), (better, False)]:
        by_method = caught(setting) - caught(setting, "Predictive Entropy")
        by_verifier = caught(setting, verifier="large verifier") - caught(setting)
        assert (by_method > by_verifier) == is_method

    assert caught(f"{better} (panel)", "Predictive Entropy") > caught(f"{better} (panel)")
    assert 0.9 * caught(better) < caught(better, "Predictive Entropy") < caught(better)

    slopes = np.diff(first["caught"]["Evidence-Label Disagreement"]) / np.diff(first["reviewed"])
    on_a_line = np.isclose(slopes[:, None], slopes[[0, -1]], atol=0.001).any(axis=1)
    assert np.sum(~on_a_line) <= 1  # the step at the corner
