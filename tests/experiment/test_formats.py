"""What a release stored opens in every later one. `formats/N` is a work folder of format N."""

import shutil
from pathlib import Path

import pytest

from bcare.experiment.study import Study
from bcare.inference.verifier import Verifier
from bcare.stance import evidence
from conftest import T5


@pytest.mark.slow
@pytest.mark.parametrize("refresh", [False, True], ids=["table", "cache"])
def test_format_1(work, monkeypatch, refresh):
    shutil.copytree(Path(__file__).parents[1] / "formats" / "1", work, dirs_exist_ok=True)
    monkeypatch.setenv("BCARE_PRECISION", "float32")
    study = Study(["classroom"], 2, refresh, max_calls=0)
    table = study.run(evidence.stage(Verifier(T5)))
    assert table["row"].tolist() == [87, 46]
    assert table["logodds_none"].tolist() == pytest.approx([2.79545, 2.67537], abs=1e-9)
    assert study.uses[-1].earlier == (0 if refresh else 2)
