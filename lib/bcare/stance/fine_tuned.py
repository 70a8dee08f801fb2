"""The competent base model: a transformer that is fine-tuned on each dataset's own training rows.

It starts from the same pretrained encoder as the compact verifier, but not from its adapter.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import softmax

from bcare import paths
from bcare.errors import UserError
from bcare.experiment import datasets, frames
from bcare.experiment.table_store import Spec
from bcare.inference import adapters, calls, models
from bcare.inference.backends import checkpoints
from bcare.inference.cache import digest

NAME = "fine-tuned"
# A name for each seed.
SEEDS = (NAME, f"{NAME}-2", f"{NAME}-3")
ENCODER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
# The rate was chosen on dev. The layers, rows and epochs are what two cores allow.
LAYERS, ROWS, EPOCHS, RATE = 4, 1500, 2, 1e-3


def recipe(model: str, dataset: str) -> Spec:
    """The model's settings, and the hashes of what it learns from."""
    if "train" not in datasets.describe(dataset).files:
        raise UserError(f"{dataset} has no training rows to fine-tune on: name another model.")
    training = {"layers": LAYERS, "rows": ROWS, "epochs": EPOCHS, "rate": RATE}
    return {"name": model, "training": training, "taught": datasets.fingerprint(dataset, "train")}


def probabilities(
    examples: pd.DataFrame, model: str, max_calls: int | None, passes: int = 0
) -> pd.DataFrame:
    """`p_<label>` for each example: with `passes`, the mean of that many runs with dropout on.

    Each batch of training, and each text of each run, counts as one call toward `max_calls`.
    """
    parts = []
    for dataset, rows in examples.groupby("dataset"):
        key, labels = [models.pin(ENCODER), recipe(model, dataset)], datasets.labels(dataset)
        folder = paths.work() / "fine_tuned" / digest(key)[:16]
        steps = 0 if (folder / adapters.WEIGHTS).exists() else EPOCHS * math.ceil(ROWS / 16)
        found = np.full((len(rows), len(labels)), 1 / len(labels))
        if calls.allow(ENCODER, [key, passes], steps + len(rows) * max(1, passes), max_calls):
            with checkpoints.extra():
                from bcare.inference.backends.training import Lora
            if steps:
                train = datasets.in_panel_order(datasets.load(dataset, "train"), "train").head(ROWS)
                new = Lora(ENCODER, len(labels), layers=LAYERS, seed=SEEDS.index(model))
                new.fit(train, list(map(labels.index, train["gold"])), EPOCHS, RATE)
                new.save(folder)
            saved = Lora(ENCODER, len(labels), folder)
            logits = [saved.logits(rows, seed) for seed in range(passes) or [None]]
            found = softmax(logits, axis=-1).mean(axis=0)
        parts.append(pd.DataFrame(found.round(6), rows.index, frames.class_columns("p", labels)))
    return pd.concat(parts).loc[examples.index].assign(truncated=False, failure="")
