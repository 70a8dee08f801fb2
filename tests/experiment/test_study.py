"""Loading, extending and resuming stages, with a made-up model."""

import json
import signal
import sqlite3
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import made_up
from bcare import UserError, paths
from bcare.experiment import stages, table_store
from bcare.experiment.study import Stage, Study
from bcare.inference import models, prompts
from bcare.inference.calls import ask
from bcare.inference.verifier import Verifier
from bcare.stance import classifiers, evidence
from conftest import T5

REAL_BACKEND = models.backend


@pytest.fixture(autouse=True)
def made_up_model(monkeypatch):
    monkeypatch.setattr(models, "backend", made_up.Model)


def questions(model):
    return evidence.stage(Verifier(model))


def classroom(limit, **options):
    return Study(["classroom"], limit, **options)


def origin(study):
    use = study.uses[-1]
    return use.recorded, use.earlier, use.computed


def test_a_superset_computes_only_the_missing_rows_and_a_subset_nothing(capsys):
    stage = questions(T5)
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
        classroom(10, max_calls=29).run(questions(T5))
    assert not table_store.work_folder().exists()


def test_a_changed_prompt_or_model_needs_new_calls(monkeypatch):
    classroom(1).run(questions(T5))
    with pytest.raises(UserError, match="needs 3 calls"):
        classroom(1, max_calls=0).run(questions("HuggingFaceTB/SmolLM2-135M-Instruct"))
    monkeypatch.setitem(prompts.QUESTIONS, "FAVOR", ("Does the author like {target}?", "Yes"))
    with pytest.raises(UserError, match="needs 1 calls"):
        classroom(1, max_calls=0).run(questions(T5))


@pytest.mark.slow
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


def test_a_reader_of_ones_own_never_gets_an_old_table():
    def read(replies, labels):
        return {"logodds_favor": factor * replies[0]["logprobs"][0]}

    stage = stages.asking("evidence", 1, evidence.LAPTOP, prompts.blind_questions, read)
    study, factor = classroom(2), 1
    assert study.spec(stage, "classroom") == study.spec(questions(evidence.LAPTOP), "classroom")
    first = study.run(stage)["logodds_favor"]
    assert origin(study) == (0, 0, 2)
    factor = 2
    assert classroom(2, max_calls=0).run(stage)["logodds_favor"].equals(2 * first)
    assert not table_store.work_folder().exists()


def test_without_pytorch_the_recorded_models_are_listed(monkeypatch):
    monkeypatch.setattr(models, "backend", REAL_BACKEND)
    monkeypatch.delattr("bcare.inference.backends.local", raising=False)
    monkeypatch.setitem(sys.modules, "bcare.inference.backends.local", None)
    with pytest.raises(UserError, match="Recorded for classroom: TF-IDF.*flan-t5-base.*PyTorch"):
        classroom(1).run(questions(T5))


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
    first, again, *others = (use.spec for use in study.uses)
    assert first == again
    assert first not in others


def test_a_summary_is_stored_under_the_code_of_a_function_that_it_is_given():
    def applied(function):
        return pd.DataFrame({"value": [function()]})

    def constant():
        return 1

    study = classroom(1)
    study.summary(applied, constant)

    def constant():
        return 2

    assert study.summary(applied, constant)["value"].item() == 2
    assert study.uses[0].spec != study.uses[1].spec


def test_a_summary_made_by_other_code_is_made_again():
    def measured():
        return pd.DataFrame({"value": [metric]})

    metric = 1
    classroom(1).summary(measured)
    metric = 2
    assert classroom(1).summary(measured)["value"].item() == 2


def test_base_models_that_show_the_same_label_share_their_calls(capsys):
    def stage(label):
        def read(replies, labels):
            return {"shown": label}

        return stages.asking("shown", 1, T5, lambda t, x, _: [prompts.yes_or_no(x, label)], read)

    shown = pd.DataFrame(
        {"dataset": "classroom", "row": 0, "prediction": ["NONE", "FAVOR", "NONE", ""]}
    )
    table = stages.showing(classroom(1), stage, shown)
    assert table["shown"].tolist()[:3] == ["NONE", "FAVOR", "NONE"]
    assert (table["failure"] != "").tolist() == [False, False, False, True]
    assert capsys.readouterr().err.count("1 calls to make") == 2


KILLED = f"""
import os, signal, made_up
from bcare.experiment.study import Study
from bcare.inference import models
from bcare.stance import evidence

class Killed(made_up.Model):
    def answer(self, requests):
        yield next(super().answer(requests))
        os.kill(os.getpid(), signal.SIGKILL)

models.backend = Killed
evidence.profiles(Study(["classroom"], 20), {T5!r})
"""


@pytest.mark.slow
def test_a_killed_run_resumes_from_its_last_batch(capsys):
    run = subprocess.run([sys.executable, "-c", KILLED], cwd=paths.HOME / "tests", check=False)
    assert run.returncode == -signal.SIGKILL
    assert len(classroom(20).run(questions(T5))) == 20
    assert "58 calls to make, 2 cached" in capsys.readouterr().err


@pytest.mark.slow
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
