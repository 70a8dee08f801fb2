import pytest

import tiny
from bcare.experiment.study import Study
from bcare.stance import evidence, verifier_study

pytestmark = pytest.mark.slow


def test_adapting_trains_once_and_changes_the_evidence(tmp_path, work, monkeypatch):
    monkeypatch.setattr(verifier_study, "DEV_ROWS", 8)
    start, study = str(tiny.verifier(tmp_path / "start")), Study(["covid19"], 3)
    before = evidence.profiles(study, start, "continuous").filter(like="evidence_")
    after = study.run(verifier_study.adapted(study, start))[before.columns]
    assert (after - before).abs().max(axis=None) > 1e-3
    assert study.but(limit=4, max_calls=1).run(verifier_study.adapted(study, start)).shape[0] == 4
    assert len(list((work / "adapted").iterdir())) == 1
