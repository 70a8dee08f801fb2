"""The shipped tables: complete as far as they claim, free of source data, and reproducible."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bcare import compare, metrics, paths
from bcare.builder import study_plan
from bcare.builder.study_plan import PLAN
from bcare.commands.cli import main
from bcare.experiment import datasets, frames, table_store
from bcare.experiment.study import Study
from bcare.inference.verifier import Verifier
from bcare.label_model import LabelModel
from bcare.stance import classifiers, evidence, fine_tuned, large_verifier, risk_frames

pytestmark = pytest.mark.slow

# N, errors, AUROC, AUPRC, E-AURC, EC@10, EC@20 and EC@30 of B-CARE on the TF-IDF model under the
# large verifier, computed independently of this library with scikit-learn.
REFERENCE = {
    "covid19": (800, 277, 0.9408, 0.8709, 0.0260, 0.2748, 0.5474, 0.7521),
    "pstance": (2157, 550, 0.8794, 0.7476, 0.0518, 0.3497, 0.6481, 0.7978),
    "semeval": (1249, 430, 0.8449, 0.6687, 0.0675, 0.2129, 0.4257, 0.6149),
    "vaccines": (1000, 525, 0.7903, 0.7847, 0.1516, 0.1741, 0.3429, 0.4952),
}
ABLATIONS = {
    "covid19": {"repeat": 0.9307, "continuous": 0.9474, "aware": 0.9388},
    "semeval": {"repeat": 0.8332, "continuous": 0.8535, "aware": 0.8443},
}


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_values(name):
    rows = risk_frames.load(Study([name], "all"), ["tfidf"], "large")
    errors, risk = rows["is_error"], rows["B-CARE"]
    found = [len(rows), errors.sum()]
    found += [metric(errors, risk) for metric in (metrics.auroc, metrics.auprc, metrics.eaurc)]
    found += [metrics.error_capture(errors, risk, budget) for budget in (0.1, 0.2, 0.3)]
    assert found == pytest.approx(REFERENCE[name], abs=5.1e-5)


@pytest.mark.parametrize("name", ABLATIONS)
def test_reference_values_of_the_ablations(name):
    predictions = risk_frames.predictions(Study([name], "all"), ["tfidf"])
    for condition, expected in ABLATIONS[name].items():
        rows = risk_frames.with_evidence(
            predictions, large_verifier.evidence(predictions, condition)
        )
        assert metrics.auroc(rows["is_error"], rows["B-CARE"]) == pytest.approx(
            expected, abs=5.1e-5
        )
    shown = large_verifier.evidence(predictions, "aware")["shown_prediction"]
    assert shown.tolist() == predictions["prediction"].tolist()


@pytest.mark.parametrize(
    "part", [p for p in PLAN if table_store.covered(p.name)], ids=lambda p: p.name
)
def test_every_row_that_the_record_claims_is_there(part):
    study = part.kind(part.datasets, table_store.covered(part.name), max_calls=0, split=part.split)
    for model in part.models:
        part.run(study, model)
    assert sum(use.recorded for use in study.uses) > 0
    assert sum(use.computed + use.failed for use in study.uses) == 0


def test_recording_goes_in_steps_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(table_store, "SHIPPED", tmp_path / "recorded")
    monkeypatch.setattr(table_store, "_COVERAGE", tmp_path / "coverage.json")
    (tmp_path / "coverage.json").write_text("{}")
    limits = []

    def run(study, model):
        limits.append(study.limit)
        if limits == [4, 8]:
            raise KeyboardInterrupt
        study.run(classifiers.prediction(study, model))

    part = study_plan.Part("trial", ["tfidf"], run, 10, ["classroom"])
    monkeypatch.setattr(study_plan, "PLAN", [part])
    assert main(["record", "--step", "4"]) == 130
    assert table_store.covered("trial") == 4
    assert main(["record", "--step", "4"]) == 0
    assert limits == [4, 8, 8, 10]
    (manifest,) = table_store.SHIPPED.glob("tfidf/*.json")
    assert len(table_store.read(manifest).table) == table_store.covered("trial") == 10


def test_is_error_agrees_with_the_sources():
    rows = risk_frames.predictions(Study(), risk_frames.BASE_MODELS)
    gold = rows.merge(pd.concat(map(datasets.load, datasets.BENCHMARKS)), "left")["gold"]
    assert rows["is_error"].equals(rows["prediction"] != gold)


def test_no_table_holds_a_text_or_a_gold_column():
    texts = pd.concat(datasets.load(name) for name in datasets.BENCHMARKS)["text"]
    openings = set(texts[texts.str.len() >= 30].str[:30])
    for manifest in table_store.SHIPPED.glob("*/*.json"):
        table = table_store.read(manifest).table
        assert not {"text", "gold"} & set(table)
        assert not {"row", "actual"} <= set(table)
        for name in table.select_dtypes("str"):
            assert not openings & set(table[name].str[:30])


def test_reading_the_record_needs_no_torch():
    script = (
        "import sys; from bcare.stance import evidence, risk_frames;"
        "from bcare.experiment import study;"
        "risk_frames.load(study.Study(), risk_frames.BASE_MODELS, evidence.LAPTOP);"
        "assert not {'torch', 'transformers', 'pooch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def differences(study, stage):
    recorded = study.run(stage).filter(regex="^(logp|logodds|p)_")
    assert study.uses[-1].computed == 0
    fresh = study.but(refresh=True).run(stage)[recorded.columns]
    assert study.uses[-1].recorded == 0
    return np.abs(fresh - recorded).stack().dropna()


@pytest.mark.parametrize("model", risk_frames.LLMS[:2])
def test_float32_rows_recompute_within_0_001(model):
    study = Study(["semeval"], 3)
    assert differences(study, classifiers.classification(study, model)).max() < 1e-3


def test_int8_rows_recompute_within_0_3_on_average():
    """Processors differ in their 8-bit arithmetic. The log-odds themselves spread by about 1.4."""
    assert differences(Study(limit=2), evidence.stage(Verifier(evidence.LAPTOP))).mean() < 0.3


def test_bfloat16_rows_recompute_within_0_1_on_average():
    """bfloat16 keeps about three digits of each logit, and batches change the rounding."""
    assert differences(Study(limit=2), evidence.stage(Verifier(risk_frames.LLMS[0]))).mean() < 0.1


def test_tfidf_recomputes_within_0_01():
    study = Study(["semeval", "vaccines"], 20)
    assert differences(study, classifiers.prediction(study, "tfidf")).max() < 0.01


def test_the_readmes_headline_is_that_of_the_record():
    study, readme = Study(), " ".join((paths.HOME / "README.md").read_text("utf-8").split())
    competent = risk_frames.predictions(study, fine_tuned.SEEDS).query("dataset != 'vaccines'")
    large = risk_frames.with_evidence(competent, evidence.profiles(study, large_verifier.NAME))
    assert f"alone it finds {compare.measure(large, ['B-CARE'])['EC'].mean():.0%}" in readme

    profiles = evidence.profiles(study, "compact-large", "continuous")
    rows, found = risk_frames.with_evidence(competent.query("model == 'fine-tuned'"), profiles), []
    for dataset, each in rows.groupby("dataset"):
        (p, predicted), (rated, _) = frames.arrays(each, "p"), frames.arrays(each)
        model = LabelModel(predicted, p, rated, "compact-large", labels=datasets.labels(dataset))
        risks = model.wrong(), each["MSP"]
        found.append([metrics.error_capture(each["is_error"], risk, 0.2) for risk in risks])
    ours, own = np.mean(found, axis=0)
    assert f"queue finds {ours:.0%}" in readme and f"confidence finds {own:.0%}" in readme

    curves = pd.concat(map(pd.read_csv, table_store.SHIPPED.glob("summaries/labels_left-*.csv")))
    weak = curves.query("model == 'TF-IDF' and share == 0.05 and dataset in @study.datasets")
    left = 100 * weak.groupby("method")["left"].mean()
    assert f"leaves {left['Label model, likeliest wrong']:.0f} wrong" in readme
    assert f"confidence leaves {left['Own confidence']:.0f}" in readme
    assert f"{len(study.rows()):,}" in readme
