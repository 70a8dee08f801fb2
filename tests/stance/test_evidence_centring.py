import zlib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from bcare.errors import UserError
from bcare.experiment import cells
from bcare.experiment.study import Study
from bcare.inference import models
from bcare.inference.verifier import Verifier
from bcare.stance import evidence, risk_frames

pytestmark = pytest.mark.slow

LAPTOP = evidence.LAPTOP
chapter = cells.run("08_prediction_aware")


def values(table):
    return table.filter(like="evidence_").to_numpy(dtype=float)


@pytest.fixture
def study():
    return Study(["semeval"], 400, max_calls=0)


def test_uncentred_evidence_is_three_times_the_recorded_probability(study):
    asked = study.run(evidence.stage(Verifier(LAPTOP))).filter(like="logodds_").to_numpy()
    found = evidence.profiles(study, LAPTOP, "continuous", "none")
    assert values(found) == pytest.approx(3 * expit(asked))


def test_centring_on_the_shown_label_cancels_its_mean_pull(study):
    lots = chapter.random_labels(study.rows())
    seeing = chapter.aware_profiles(study, LAPTOP, lots, "continuous", "shown")
    blind = evidence.profiles(study, LAPTOP, "continuous")
    moved = pd.DataFrame(logit(values(seeing) / 3) - logit(values(blind) / 3))
    means = moved.groupby(lots["prediction"]).apply(lambda rows: rows.head(40).mean())
    assert means.to_numpy() == pytest.approx(np.zeros((3, 3)), abs=1e-6)


def test_blind_centring_subtracts_the_same_leaning_from_aware_and_blind_answers(study):
    lots = chapter.random_labels(study.rows())
    removed = [
        logit(values(raw) / 3) - logit(values(centred) / 3)
        for raw, centred in [
            [
                chapter.aware_profiles(study, LAPTOP, lots, "continuous", how)
                for how in ("none", "blind")
            ],
            [evidence.profiles(study, LAPTOP, "continuous", how) for how in ("none", "blind")],
        ]
    ]
    assert removed[0] == pytest.approx(removed[1], abs=1e-6)
    assert np.abs(removed[0]).max() > 0.1


def test_a_rows_evidence_does_not_depend_on_the_other_rows_or_models(study):
    many = risk_frames.predictions(study, ["tfidf", risk_frames.LLMS[0]])
    among_many = chapter.aware_profiles(study, LAPTOP, many, "continuous", "shown")
    alone = chapter.aware_profiles(study.but(limit=2), LAPTOP, many.head(2), "continuous", "shown")
    assert values(alone) == pytest.approx(values(among_many.head(2)))


def test_a_label_that_no_row_drew_has_no_shift(study, monkeypatch):
    monkeypatch.setattr(chapter, "random_labels", lambda rows: rows.assign(prediction="FAVOR"))
    assert chapter.label_shift(study, LAPTOP, "semeval", "NONE").tolist() == [0, 0, 0]


def test_an_unknown_centring_is_named(study):
    with pytest.raises(UserError, match="centring"):
        evidence.profiles(study, LAPTOP, centring="shown")
    with pytest.raises(UserError, match="centring"):
        chapter.aware_profiles(study, LAPTOP, chapter.random_labels(study.rows()), centring="both")


class Swayed:
    """A made-up verifier: a lot for each blind question, plus a fixed shift per label shown."""

    name, precision, hardware = "swayed", "float32", "none"
    identity = property(lambda self: {"model": "swayed"})

    def answer(self, requests):
        yield {i: {"logprobs": [self.logodds(x), 0], "seconds": 0} for i, x in enumerate(requests)}

    def logodds(self, request):
        lines = request.prompt.message.splitlines()
        shown = "".join(line for line in lines if line.startswith("A classifier says"))
        lot = zlib.crc32("".join(line for line in lines if line != shown).encode()) / 2**32
        return 4 * lot - 2 + 3 * shown.endswith("positive.") - 2 * shown.endswith("neutral.")


def test_a_shift_that_ignores_the_text_is_undone_on_twelve_classroom_rows(monkeypatch):
    monkeypatch.setattr(models, "backend", lambda *_: Swayed())
    study, verifier = Study(["classroom"], 12), "google/flan-t5-small"
    shown = study.rows().assign(prediction=["FAVOR", "AGAINST", "NONE"] * 3 + ["FAVOR"] * 2 + [""])
    blind = values(evidence.profiles(study, verifier, "continuous"))
    even = values(chapter.aware_profiles(study, verifier, shown, "continuous", "shown"))
    uneven = values(chapter.aware_profiles(study, verifier, shown, "continuous", "blind"))
    assert even[:11] == pytest.approx(blind[:11], abs=1e-4)
    assert (uneven[0] > blind[0]).all() and (uneven[2] < blind[2]).all()
    assert np.isnan(even[11]).all()
