"""Verifiers on label sets other than the three stances, in a model-written, model-labelled sample.

The figure is B-CARE's AUROC with each label in turn as the prediction. Choose on dev.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bcare import metrics, paths, scores
from bcare.files.labels import LabelSet
from bcare.inference import adapters, calls, models
from bcare.inference.verifier import Verifier
from bcare.stance import evidence

MEANINGS = {
    "support": "the author says that it is true",
    "deny": "the author says that it is false",
    "query": "the author asks whether it is true",
    "comment": "the author only comments on it",
    "praise": "the author praises it",
    "complaint": "the author complains about it",
    "suggestion": "the author suggests a change",
    "question": "the author asks a question",
    "unrelated": "the text is about something else",
}


def evidence_of(model: str, rows: pd.DataFrame, labels: LabelSet) -> dict[str, Any]:
    """The verifier's evidence, and for a compact one, also each label's entailment on its own."""
    verifier = Verifier(model, labels)
    asked = list(map(verifier.requests, rows["target"], rows["text"]))
    replies = calls.ask_each(models.backend(verifier.asked), asked)
    logodds = np.array(list(map(verifier.read, replies)))
    if verifier.is_centred:
        return {"centred": verifier.evidence(logodds)}
    return {"softmax": softmax(logodds, axis=1), "each on its own": expit(logodds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="dev")
    parser.add_argument("verifiers", nargs="*", default=[*adapters.SHIPPED, evidence.LAPTOP])
    arguments, found = parser.parse_args(), []
    sample = pd.read_csv(paths.DATA / "other_labels.csv").query("split == @arguments.split")
    for verifier in arguments.verifiers:
        for task, rows in sample.groupby("task"):
            names = tuple(name for name in MEANINGS if name in set(rows["gold"]))
            predicted = np.repeat(range(len(names)), len(rows))
            is_error = np.take(names, predicted) != np.tile(rows["gold"], len(names))
            for told, meanings in {
                "names": {},
                "described": {x: MEANINGS[x] for x in names},
            }.items():
                for how, values in evidence_of(verifier, rows, LabelSet(names, meanings)).items():
                    risk = scores.risk(np.tile(values, (len(names), 1)), predicted)
                    found.append([verifier, how, told, task, metrics.auroc(is_error, risk)])
    table = pd.DataFrame(found, columns=["verifier", "evidence", "labels", "task", "AUROC"])
    print(table.pivot_table("AUROC", ["verifier", "evidence"], ["labels", "task"]).round(3))


if __name__ == "__main__":
    main()
