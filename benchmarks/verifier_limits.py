"""How well a compact verifier reads questions as targets, and other languages.

    python benchmarks/verifier_limits.py compact-large

The texts are model-written and model-labelled. Each label in turn is taken as the prediction.
"""

import sys

import numpy as np
import pandas as pd

import bcare
from bcare import paths

LABELS = ["FAVOR", "AGAINST", "NONE"]
OPPOSITE = {"FAVOR": "AGAINST", "AGAINST": "FAVOR"}


def cases() -> pd.DataFrame:
    """Sixty classroom texts under four forms of their target, and nine texts in each language."""
    texts = pd.read_csv(paths.DATA / "classroom.csv").groupby("target").sample(20, random_state=0)
    topic, opposite = texts["target"], texts["gold"].replace(OPPOSITE)
    forms = [
        texts.assign(case="a topic"),
        texts.assign(case="a question", target="Should we support " + topic + "?"),
        texts.assign(case="a ban", target="Should we ban " + topic + "?", gold=opposite),
        texts.assign(case="negated", target="Should we not support " + topic + "?", gold=opposite),
    ]
    languages = pd.read_csv(paths.DATA / "languages.csv").rename(columns={"language": "case"})
    return pd.concat([*forms, languages], ignore_index=True)[["case", "target", "text", "gold"]]


if __name__ == "__main__":
    rated = bcare.rank(cases().assign(prediction="NONE"), verifier=sys.argv[1]).sort_index()
    for case, rows in rated.groupby("case", sort=False):
        evidence = rows[[f"evidence_{label.lower()}" for label in LABELS]].to_numpy()
        gold = rows["gold"].map(LABELS.index).to_numpy()
        predicted = np.repeat(range(3), len(rows))
        risk = bcare.risk(np.tile(evidence, (3, 1)), predicted)
        auroc = bcare.metrics.auroc(predicted != np.tile(gold, 3), risk)
        print(
            f"{case}: {np.sum(evidence.argmax(axis=1) == gold)} of {len(rows)}, AUROC {auroc:.2f}"
        )
