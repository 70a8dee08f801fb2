"""Made-up files of predictions and evidence, with a known AUROC, and a made-up model."""

import os
import zlib

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

TWO, FIVE = ["yes", "no"], ["praise", "complaint", "suggestion", "question", "unrelated"]


def write(path, labels, rows=300, seed=0):
    """A made-up file, and the AUROC of B-CARE's risk on it."""
    generator = np.random.default_rng(seed)
    truth = np.eye(len(labels))[gold := generator.integers(len(labels), size=rows)]
    logits = 1.5 * truth + generator.normal(size=truth.shape)
    evidence = np.clip(1.5 * truth + generator.normal(0.7, size=truth.shape), 0, 3).round()
    predicted = logits.argmax(axis=1)
    frame = pd.DataFrame({"target": "lanes", "text": [f"text {i}" for i in range(rows)]})
    frame["gold"], frame["prediction"] = np.take(labels, gold), np.take(labels, predicted)
    frame[[f"evidence_{x}" for x in labels]] = evidence
    if len(labels) > 2:
        frame[[f"p_{x}" for x in labels]] = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    frame.assign(risk_mine=generator.random(rows)).to_csv(path, index=False)
    is_predicted = np.eye(len(labels), dtype=bool)[predicted]
    risk = np.where(is_predicted, 0, evidence).max(axis=1) - evidence[is_predicted]
    return roc_auc_score(gold != predicted, risk)


class Model:
    """A back end whose log-probabilities are a hash of the prompt. It answers two at a time."""

    hardware = "none"

    def __init__(self, name, precision=None, generates=False):
        self.name, self.precision = name, precision or os.environ.get("BCARE_PRECISION", "float32")
        self.identity = {"model": name, "precision": self.precision}

    def answer(self, requests):
        usual = {"truncated": False, "seconds": 0}
        replies = [usual | {"logprobs": self.logprobs(each)} for each in requests]
        for start in range(0, len(replies), 2):
            yield dict(enumerate(replies[start : start + 2], start))

    def logprobs(self, request):
        asked = request.prompt.message + request.prompt.lead
        return [-4 * zlib.crc32(f"{x}{asked}{x}".encode()) / 2**32 for x in request.options]
