"""Which rows a stance corrector learns from and scores, and that its record stays readable."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from bcare.experiment import cells, corrector, datasets
from bcare.experiment.study import Study
from bcare.stance import classifiers

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("limit", [20, 400, "all"])
def test_the_record_serves_a_study_of_any_size(limit):
    study = Study(["covid19"], limit, max_calls=0)
    found = cells.run("14_combining_signals").corrector_scores(study)
    assert found["row"].tolist() == study.rows()["row"].tolist()
    assert found["corrector"].between(0, 1).all()
    assert sum(use.computed for use in study.uses) == 0


@pytest.mark.parametrize("dataset", ["vaccines", "classroom"])
def test_no_row_is_scored_by_a_corrector_that_learnt_from_it(dataset, monkeypatch):
    def memorise(texts, errors, how):
        seen = set(texts)
        assert len(seen) > 20

        def probabilities(asked, keep):
            return np.array([text in seen for text in asked], dtype=float)

        return SimpleNamespace(classifier=SimpleNamespace(probabilities=probabilities))

    monkeypatch.setattr(corrector, "fit", memorise)
    study = Study([dataset], 50)
    # An encoder with no stance record, so that every table is computed.
    chapter = cells.run("14_combining_signals", stance_encoder=corrector.ENCODER, cross_fit_rows=50)
    found = chapter.corrector_scores(study)
    assert sum(use.computed for use in study.uses) == len(found) >= 50
    assert not found["corrector"].any()


@pytest.mark.parametrize("dataset", datasets.BENCHMARKS)
def test_the_tfidf_model_is_not_fitted_on_the_dev_rows_it_predicts(dataset):
    dev = Study([dataset], 400, split="dev").rows()[["row"]].merge(datasets.load(dataset, "dev"))
    fitted_on = pd.concat(training for training, _ in classifiers._folds(dev, "dev"))
    assert len(fitted_on) > 1000
    assert fitted_on.merge(dev, on=["target", "text"]).empty
