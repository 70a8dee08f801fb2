"""The fine-tuned base model, with a tiny encoder on a task that has a known answer."""

import numpy as np
import pandas as pd
import pytest

from bcare import UserError
from bcare.experiment import cells
from bcare.experiment.study import Study
from bcare.stance import fine_tuned, risk_frames


@pytest.mark.slow
def test_it_learns_the_training_labels_and_dropout_varies_around_them(tmp_path, monkeypatch):
    import tiny

    texts = [f"I {verb} zoo {i}" for i in range(10) for verb in ("love", "hate")]
    rows = pd.DataFrame({"target": "zoos", "text": texts, "gold": ["AGAINST", "FAVOR"] * 10})
    rows.assign(split=["train"] * 16 + ["test"] * 4).to_csv(tmp_path / "zoos.csv", index=False)
    monkeypatch.setattr(fine_tuned, "ENCODER", tiny.encoder(tmp_path / "encoder"))
    monkeypatch.setattr(fine_tuned, "EPOCHS", 30)
    monkeypatch.setattr(fine_tuned, "RATE", 0.01)
    study = Study([str(tmp_path / "zoos.csv")], max_calls=None)
    found = risk_frames.predictions(study, ["fine-tuned"])
    assert len(found) == 4 and not found["is_error"].any()
    assert set(found["family"]) == {"supervised"}

    # The kept adapter is used again: training would take more calls than this.
    dropped = study.run(
        cells.run("17_better_classifiers").dropout(study.but(max_calls=20), "fine-tuned")
    )
    gaps = np.abs(dropped["p_favor"] - found["p_favor"])
    assert 0 < gaps.max() < 0.3


def test_it_needs_training_rows():
    with pytest.raises(UserError, match="classroom has no training rows"):
        risk_frames.predictions(Study(["classroom"]), ["fine-tuned"])
