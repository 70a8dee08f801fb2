import pytest

import tiny
from bcare.experiment import cells
from bcare.experiment.study import Study
from bcare.stance import evidence

pytestmark = pytest.mark.slow


def test_adapting_trains_once_and_changes_the_evidence(tmp_path, work):
    chapter = cells.run("12_verifier_strength")
    chapter.dev_rows = 8
    start, study = str(tiny.verifier(tmp_path / "start")), Study(["covid19"], 3)
    before = evidence.profiles(study, start, "continuous").filter(like="evidence_")
    after = study.run(chapter.adapted(study, start))[before.columns]
    assert (after - before).abs().max(axis=None) > 1e-3
    assert study.but(limit=4, max_calls=1).run(chapter.adapted(study, start)).shape[0] == 4
    assert len(list((work / "adapted").iterdir())) == 1
