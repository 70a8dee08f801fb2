"""Joining predictions to evidence."""

import numpy as np
import pandas as pd

from bcare.experiment import frames
from bcare.stance import risk_frames


def predictions(*labels, dataset="semeval"):
    return pd.DataFrame({"dataset": dataset, "row": range(len(labels)), "prediction": labels})


def profiles(by_row, dataset="semeval"):
    columns = frames.class_columns("evidence", ["FAVOR", "AGAINST", "NONE"])
    return pd.DataFrame(by_row.values(), columns=columns).assign(dataset=dataset, row=list(by_row))


def test_evidence_is_joined_by_row_and_not_by_position():
    joined = risk_frames.with_evidence(
        predictions("FAVOR", "AGAINST"), profiles({1: (0, 3, 0), 0: (3, 0, 0)})
    )
    assert joined["B-CARE"].tolist() == [-3, -3]


def test_the_label_set_is_the_datasets_and_not_the_slices():
    assert (
        risk_frames.with_evidence(predictions("FAVOR"), profiles({0: (1, 0, 3)}))["B-CARE"][0] == 2
    )


def test_a_two_class_dataset_has_no_third_class_to_miss():
    evidence = profiles({0: (1, 0, np.nan)}, "pstance")
    assert (
        risk_frames.with_evidence(predictions("FAVOR", dataset="pstance"), evidence)["B-CARE"][0]
        == -1
    )


def test_a_failed_row_is_kept_as_the_riskiest():
    evidence = profiles({0: (np.nan,) * 3, 1: (0, 3, 0), 2: (3, 0, 0)})
    joined = risk_frames.with_evidence(predictions("FAVOR", "FAVOR", ""), evidence)
    assert joined["B-CARE"].tolist() == [np.inf, 3, np.inf]
