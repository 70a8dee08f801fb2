"""How chapter 12 reads the published answers on the Trump tweets."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bcare import paths
from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.stance import evidence, risk_frames

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def answers():
    cells = json.loads((paths.HOME / "notebooks" / "12_verifier_strength.ipynb").read_bytes())
    code = ["".join(cell["source"]) for cell in cells["cells"] if cell["cell_type"] == "code"]
    names = {"json": json, "pd": pd, "corpora": datasets, "trump_models": []}
    exec(next(cell for cell in code if "def published_answers" in cell), names)
    exec(code[0], names)
    return pd.concat(names["published_answers"](names["trump_models"]))


def test_every_published_model_answers_the_same_tweets(answers):
    table = answers.pivot(index="row", columns="model", values="prediction")
    assert table.shape == (435, 12)
    assert table.isin(datasets.LABELS).all(axis=None)


def test_chatgpt_gives_the_reference_auroc(answers):
    plain = answers[(answers["model"] == "chatgpt") & ~answers["answer"].str.startswith("&")]
    profiles = evidence.profiles(Study(["semeval_trump"], "all"), "large")
    rows = risk_frames.with_evidence(plain, profiles)
    assert len(rows) == 411
    assert roc_auc_score(rows["is_error"], rows["B-CARE"]) == pytest.approx(0.752, abs=5e-4)


def test_answers_land_on_their_own_tweets(answers):
    """Each line also gives its tweet's label, which is SemEval's but for 45 known rows."""
    differing = answers[answers["their_gold"].str.upper() != answers["gold"]]
    assert differing.groupby("model").size().tolist() == [45] * 12
    assert set(differing["their_gold"].str.upper() + differing["gold"]) == {"NONEAGAINST"}
