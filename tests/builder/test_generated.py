"""What the builder writes into the prose pages."""

import json

import numpy as np
import pandas as pd
import pytest

from bcare import metrics, paths
from bcare.builder import dataflow, pages
from bcare.chapter import explorer, parameters
from bcare.chapter.notebook import CLAIMS_KEY
from bcare.experiment import table_store


def test_the_explorers_counts_are_error_capture():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"dataset": "semeval", "model": "</script>", "verifier": "v"}, range(250))
    rows["is_error"] = generator.random(250) < 0.3
    rows["tied"] = generator.choice([-3, 0, 1, np.inf], 250)
    rows["fine"], rows["partial"] = generator.random(250), rows["tied"].replace(0, np.nan)
    faultless = rows.assign(model="faultless", is_error=False)
    (queue,) = explorer.queues(pd.concat([rows, faultless]), ["tied", "fine", "partial"])
    assert list(queue["caught"]) == ["tied", "fine"]
    for method, caught in queue["caught"].items():
        shares = [
            metrics.error_capture(rows.is_error, rows[method], n / 100) for n in range(1, 101)
        ]
        assert np.divide(caught, rows["is_error"].sum()) == pytest.approx(shares, abs=1e-5)
    assert explorer.element([{"queues": json.dumps([queue])}]).count("</script>") == 1


def test_comments_are_read_from_beside_or_above():
    cell = 'a = "# é"  # beside\n# above, in\n# two lines\nb = [\n    1,\n]\nc = 3'
    assert parameters.comments(cell) == {"a": "beside", "b": "above, in two lines", "c": ""}


def test_only_parameters_that_feed_a_summary_are_found():
    code = """
rows = load(overwritten)
rows = load(direct)
rows["more"] = score(column)
parts = []
def scaled(unused):
    return unused * inside
for each in looped:
    parts.append(scaled(each))
if parts:
    counts = study.summary(count, rows, parts)
def wrapper(*arguments):
    return study.summary(count, hidden, *arguments)
try:
    wrapper(passed)
finally:
    plot(counts, later)
"""
    feeding = {"direct", "column", "inside", "looped", "hidden", "passed"}
    assert (
        dataflow.reaching_summaries(code, {*feeding, "overwritten", "unused", "later"}) == feeding
    )


def test_claims_are_split_and_an_unknown_stage_is_listed(tmp_path, monkeypatch):
    executed = {}
    for chapter, whose in {"20_new": "B-CARE", "13_cue": "CUE", "05_ours": "ours"}.items():
        claim = dict.fromkeys(["paper", "verifier", "ours", "rows"], "a | b")
        claim |= {"statement": f"Claim {chapter[:2]}", "verdict": "holds", "whose": whose}
        cell = {"outputs": [{"metadata": {CLAIMS_KEY: [claim]}}]}
        paths.replace(tmp_path / f"{chapter}.ipynb", json.dumps({"cells": [cell]}))
        executed[tmp_path / f"{chapter}.ipynb"] = 1.0
    monkeypatch.setattr(table_store, "SHIPPED", tmp_path / "recorded")
    run = table_store.run("an abacus", rows=1234, epochs=2)
    table_store.write(
        table_store.SHIPPED, table_store.Record({"stage": "novel"}, pd.DataFrame(), "fp32", [run])
    )

    pages.write(tmp_path, executed, {}, sorted(paths.HOME.glob("notebooks/*.ipynb")))
    written = {path.stem: path.read_text() for path in tmp_path.glob("*.txt")}
    for name, number in {"scorecard": "20", "scorecard_cue": "13", "scorecard_ours": "05"}.items():
        _, _, row = written[name].splitlines()
        assert f"Claim {number}" in row
        assert row.count("|") == 3  # the claim and one verdict
    assert "| novel | – | – | fp32 | 1,234 | 0 | 0.0 |" in written["tables"]
    budget = next(line for line in written["parameters"].splitlines() if "`budget`" in line)
    assert "04_ranking_errors.ipynb)," in budget
    assert "12_verifier_strength.ipynb)†" in budget


def test_the_scorecard_opens_with_the_claims_sorted_by_outcome(tmp_path):
    verdicts = {
        "Firm": ["holds", "not applicable"],
        "Split": ["holds", "does not hold", "inconclusive"],
        "Open": ["inconclusive", "inconclusive"],
        "Waiting": ["not recorded", "not applicable"],
    }
    claims = [
        {
            "statement": name,
            "paper": "",
            "verifier": str(i),
            "ours": "",
            "rows": "",
            "verdict": each,
        }
        for name, found in verdicts.items()
        for i, each in enumerate(found)
    ]
    cell = {"outputs": [{"metadata": {CLAIMS_KEY: claims}}]}
    paths.replace(tmp_path / "05_x.ipynb", json.dumps({"cells": [cell]}))
    pages.write(tmp_path, {tmp_path / "05_x.ipynb": 1.0}, {})
    lines = (tmp_path / "standing.txt").read_text().splitlines()
    expected = ["every verifier", "fails under another", "Inconclusive", "Not tested"]
    for line, heading, name in zip(lines, expected, verdicts, strict=True):
        assert heading in line and f"[{name}]" in line
