"""What the builder writes into the prose pages."""

import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_notebook, new_output

from bcare import metrics
from bcare.builder import pages
from bcare.chapter import explorer, parameters
from bcare.chapter.notebook import Claim
from bcare.experiment import table_store


def test_the_explorers_counts_are_error_capture():
    generator = np.random.default_rng(0)
    rows = pd.DataFrame({"dataset": "semeval", "model": "</script>", "verifier": "v"}, range(250))
    rows["in_panel"] = False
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
    assert explorer.offer([queue]).data.count("</script>") == 1


def test_comments_are_read_from_beside_or_above():
    cell = 'a = "# é"  # beside\n# above, in\n# two lines\nb = [\n    1,\n]\nc = 3'
    assert parameters.comments(cell) == {"a": "beside", "b": "above, in two lines", "c": ""}


@pytest.fixture
def one_table(tmp_path, monkeypatch):
    monkeypatch.setattr(table_store, "SHIPPED", tmp_path / "recorded")
    run = table_store.run("an abacus", rows=1234, calls=5.0, epochs=2)
    record = table_store.Record({"stage": "novel"}, pd.DataFrame(), "fp32", [run])
    table_store.write(table_store.SHIPPED, record)


def cells(markdown):
    """The text of each cell of a Markdown table's body, row by row."""
    page = MarkdownIt().enable("table").render(markdown).partition("<tbody>")[2]
    rows = [re.findall("<td[^>]*>(.*)</td>", row) for row in page.split("<tr>")[1:]]
    return [[" ".join(re.sub("<.*?>", " ", each).split()) for each in row] for row in rows]


def test_the_scorecard_opens_with_the_short_claims_and_splits_the_rest(one_table):
    def claim(statement, whose, verifier, verdict, glance=""):
        said = Claim(statement, "a | b", verifier, "0.1", verdict, "9 rows", "A test", "", glance)
        return asdict(said) | {"whose": whose, "chapter": "05_x"}

    claims = [
        claim("Long", "B-CARE", "small", "holds", "Short"),
        claim("Long", "B-CARE", "big", "does not hold", "Short"),
        claim("Other", "B-CARE", "big", "inconclusive"),
        claim("Theirs", "CUE", "answers", "holds"),
    ]
    parts = pages.without_running({}, claims)
    assert cells(parts["glance"]) == [["Short", "holds (small) does not hold (big)"]]
    assert cells(parts["scorecard"]) == [
        ["Long The paper: a | b", "holds 0.1 9 rows", "does not hold 0.1 9 rows"],
        ["Other The paper: a | b", "–", "inconclusive 0.1 9 rows"],
    ]
    assert "(../notebooks/05_x.ipynb#a-test)" in parts["scorecard_cue"]
    assert "No chapter" in parts["scorecard_ours"]
    assert cells(parts["tables"]) == [["novel", "–", "–", "fp32", "1,234", "5", "0.0"]]


def test_a_prose_page_can_quote_a_cell_whether_or_not_it_ran(one_table, tmp_path):
    said = new_output("display_data", {"text/markdown": "See [this](04_x.ipynb)."})
    quoted = [
        new_code_cell(outputs=[said], metadata={"tags": ["quote-ran"]}),
        new_code_cell(metadata={"tags": ["quote-skipped"]}),
    ]
    pages.write(tmp_path, {tmp_path / "07_y.ipynb": new_notebook(cells=quoted)}, {})
    assert (tmp_path / "ran.txt").read_text() == "See [this](../notebooks/04_x.ipynb).\n"
    assert (tmp_path / "skipped.txt").read_text() == "\n"
