"""Loading, extending and resuming stages, with a real small model."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest

from bcare import UserError
from bcare.experiment import stages, table_store
from bcare.experiment.study import Stage, Study
from bcare.inference import models, prompts
from bcare.inference.cache import Cache
from bcare.inference.calls import ask
from bcare.stance import classifiers, evidence
from conftest import T5

pytestmark = pytest.mark.slow


def classroom(limit, **options):
    return Study(["classroom"], limit, **options)


def origin(study):
    use = study.uses[-1]
    return use.recorded, use.earlier, use.computed


def test_a_superset_computes_only_the_missing_rows_and_a_subset_nothing(capsys):
    stage = evidence.questions(T5)
    first = classroom(2).run(stage)
    assert "6 calls to make" in capsys.readouterr().err
    more = classroom(3)
    assert more.run(stage).head(2).equals(first)
    assert "3 calls to make, 0 cached" in capsys.readouterr().err
    assert origin(more) == (0, 2, 1)
    assert classroom(1, max_calls=0).run(stage).equals(first.head(1))
    (run,) = table_store.find(more.folder, more.spec(stage, "classroom")).runs
    assert (run["cost"]["rows"], run["cost"]["calls"]) == (3, 9)


def test_too_many_calls_stop_before_any_is_made():
    with pytest.raises(UserError, match="needs 30 calls.*-p max_calls 30"):
        classroom(10, max_calls=29).run(evidence.questions(T5))
    assert not table_store.work_folder().exists()


def test_a_changed_prompt_or_model_needs_new_calls(monkeypatch):
    classroom(1).run(evidence.questions(T5))
    with pytest.raises(UserError, match="needs 3 calls"):
        classroom(1, max_calls=0).run(evidence.questions("HuggingFaceTB/SmolLM2-135M-Instruct"))
    monkeypatch.setitem(prompts.QUESTIONS, "FAVOR", ("Does the author like {target}?", "Yes"))
    with pytest.raises(UserError, match="needs 1 calls"):
        classroom(1, max_calls=0).run(evidence.questions(T5))


def test_refresh_computes_in_the_work_folder_and_leaves_the_record_alone():
    stage = classifiers.prediction(classroom(5), "tfidf")
    shipped = {path: path.read_bytes() for path in table_store.SHIPPED.glob("tfidf/*")}
    refreshed, later = classroom(5, refresh=True), classroom(5)
    pd.testing.assert_frame_equal(refreshed.run(stage), later.run(stage), atol=1e-4)
    assert (origin(refreshed), origin(later)) == ((0, 0, 5), (5, 0, 0))
    assert shipped == {path: path.read_bytes() for path in table_store.SHIPPED.glob("tfidf/*")}


def test_a_table_keeps_the_precision_that_it_began_with(monkeypatch):
    stage = classifiers.classification(classroom(1), T5)
    monkeypatch.setenv("BCARE_PRECISION", "float32")
    classroom(1).run(stage)
    monkeypatch.setenv("BCARE_PRECISION", "int8")
    classroom(2).run(stage)
    record = table_store.find(table_store.work_folder(), classroom(2).spec(stage, "classroom"))
    assert (record.precision, len(record.table)) == ("float32", 2)


def test_words_that_look_missing_survive_saving():
    words = ["None", "NONE", "none", "NA", "null", "n/a", "007", ""]
    stage = Stage(
        "words", 1, None, lambda dataset: {}, lambda rows, ask: pd.DataFrame({"word": words})
    )
    classroom(8).run(stage)
    again = classroom(8)
    assert again.run(stage)["word"].tolist() == words
    assert origin(again) == (0, 8, 0)


def test_a_summary_is_stored_under_its_code_and_arguments():
    def doubled(number):
        return pd.DataFrame({"value": [2 * number]})

    study = classroom(1)
    found = [study.summary(doubled, number)["value"][0] for number in (1, 1, 2)]

    def doubled(number):
        return pd.DataFrame({"value": [number + number + 1]})

    assert [*found, study.summary(doubled, 1)["value"][0]] == [2, 2, 4, 3]
    assert [use.computed for use in study.uses] == [1, 0, 1, 1]


def test_a_summary_made_by_other_code_is_made_again(monkeypatch):
    def measured():
        return pd.DataFrame({"value": [metric]})

    metric = 1
    classroom(1).summary(measured)
    metric = 2
    monkeypatch.setattr(table_store, "_code", lambda: "after a fix")
    assert classroom(1).summary(measured)["value"].item() == 2


def test_base_models_that_show_the_same_label_share_their_calls(capsys):
    def stage(label):
        def read(replies, labels):
            return {"shown": label}

        return stages.asking(
            "shown", 1, T5, lambda t, x, _: [prompts.is_it_right(t, x, label)], read
        )

    shown = pd.DataFrame(
        {"dataset": "classroom", "row": 0, "prediction": ["NONE", "FAVOR", "NONE", ""]}
    )
    table = stages.showing(classroom(1), stage, shown)
    assert table["shown"].tolist()[:3] == ["NONE", "FAVOR", "NONE"]
    assert (table["failure"] != "").tolist() == [False, False, False, True]
    assert capsys.readouterr().err.count("1 calls to make") == 2


def test_a_killed_run_resumes_from_its_last_batch(work, capsys):
    script = (
        "from bcare.stance import evidence; from bcare.experiment import study;"
        "from bcare.inference.backends import decoding;"
        "decoding.BATCH_TOKENS = 60;"
        f"study.Study(['classroom'], 20).run(evidence.questions({T5!r}))"
    )
    Cache().__exit__()
    database = sqlite3.connect(work / "calls.sqlite", timeout=60)

    def stored():
        return database.execute("SELECT count(*) FROM replies").fetchone()[0]

    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not stored():
            time.sleep(0.02)
        os.kill(process.pid, signal.SIGKILL)
    saved = stored()
    assert 0 < saved < 60
    assert len(classroom(20).run(evidence.questions(T5))) == 20
    assert f"{60 - saved} calls to make, {saved} cached" in capsys.readouterr().err


def test_files_from_a_newer_version_are_refused(work):
    stage = replace(classifiers.prediction(classroom(1), "tfidf"), version=99)
    classroom(1).run(stage)
    (manifest,) = table_store.work_folder().glob("tfidf/*.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(UserError, match="newer bcare"):
        classroom(1).run(stage)
    sqlite3.connect(work / "calls.sqlite").execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="newer bcare"):
        ask(models.backend(T5), [])


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"limit": "some"}, {"limit": 2.5}, {"prompt_style": "big"}, {"datasets": []}],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        Study(**options)
