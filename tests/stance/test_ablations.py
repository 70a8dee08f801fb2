"""The panel of rows that the ablations use, and the random labels that they show."""

import pandas as pd
import pytest
from scipy.stats import chisquare

from bcare.errors import UserError
from bcare.experiment import cells, table_store
from bcare.experiment.study import Study
from bcare.stance import baselines

random_labels = cells.run("08_prediction_aware").random_labels


def examples(dataset, count):
    return pd.DataFrame({"dataset": dataset, "row": range(count)})


def test_a_random_label_does_not_depend_on_the_other_rows():
    rows = pd.concat([examples("semeval", 200), examples("pstance", 200)], ignore_index=True)
    some = rows.sample(60, replace=True, random_state=0)
    expected = random_labels(rows).loc[some.index]
    pd.testing.assert_frame_equal(random_labels(some), expected)


def test_random_labels_stay_those_of_the_recorded_tables():
    drawn = random_labels(examples("semeval", 12))["prediction"]
    assert "".join(drawn.str[0]) == "NAANFNFNAFAN"


@pytest.mark.parametrize(("dataset", "classes"), [("covid19", 3), ("pstance", 2)])
def test_random_labels_are_even_over_the_datasets_own_classes(dataset, classes):
    counts = random_labels(examples(dataset, 3000))["prediction"].value_counts()
    assert set(counts.index) == set(["FAVOR", "AGAINST", "NONE"][:classes])
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("recorded", "limit", "size", "rows"),
    [
        (0, "recorded", "recorded", 0),
        (7, "recorded", "recorded", 7),
        (7, 5, "recorded", 5),
        (0, "recorded", 4, 4),
        (0, 12, "all", 12),
        (0, 12, None, 12),
        (7, "recorded", 0, 0),
    ],
)
def test_the_panel_is_the_start_of_the_study(monkeypatch, recorded, limit, size, rows):
    monkeypatch.setattr(table_store, "covered", {"main": 30, "ablations": recorded}.get)
    study = Study(["covid19"], limit)
    panel = baselines.panel(study, size, baselines.ABLATIONS)
    assert panel.rows().equals(study.rows().head(rows)) if rows else panel is None


def test_each_part_has_its_own_recorded_panel(monkeypatch):
    monkeypatch.setattr(table_store, "covered", {"main": 30, "ablations": 7, "verifiers": 9}.get)
    assert len(baselines.panel(Study(["covid19"]), "recorded", "verifiers").rows()) == 9


def test_a_dataset_outside_the_benchmarks_has_no_recorded_panel():
    assert baselines.panel(Study(["classroom"]), "recorded") is None


@pytest.mark.parametrize("size", [-1, 2.5, "some", True])
def test_a_bad_panel_size_is_named(size):
    with pytest.raises(UserError, match="panel_size"):
        baselines.panel(Study(["classroom"]), size)
