"""The stage that adapts a compact verifier to the benchmarks."""

import math
from dataclasses import replace

import pandas as pd

from bcare import paths
from bcare.experiment import datasets, frames
from bcare.experiment.study import KEY, Ask, Stage, Study
from bcare.inference import adapters, calls, models
from bcare.inference.cache import digest
from bcare.inference.verifier import Verifier
from bcare.stance import evidence, large_verifier

# The dev rows per benchmark that the large verifier rated.
DEV_ROWS = 400


def adapted(study: Study, start: str = "compact") -> Stage:
    """The stage of `start`'s evidence after `bcare distil` on the large verifier's dev rows.

    It learns from all four benchmarks' dev rows at once, and from no gold label.
    """
    dev = study.but(datasets=datasets.BENCHMARKS, split="dev", limit=DEV_ROWS, refresh=False)
    taught = large_verifier.evidence(dev.rows(), split="dev")
    stage = evidence.stage(Verifier(start))
    lessons = digest(taught.to_numpy(str).tolist())
    how = {"epochs": adapters.EPOCHS, "rate": adapters.RATE, "taught": lessons}

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        folder = paths.work() / "adapted" / digest([models.pin(start), how])[:16]
        steps = adapters.EPOCHS * math.ceil(len(taught) / 16)
        if not adapters.find(str(folder)) and calls.allow(start, how, steps, study.max_calls):
            texts = pd.concat(datasets.load(name, "dev") for name in dev.datasets)
            rows = taught.merge(texts.drop(columns="gold"), on=KEY)
            values = rows[frames.class_columns("evidence", datasets.LABELS)]
            models.distil(rows, values, datasets.LABELS, folder, start)
        backend = models.backend(str(folder) if adapters.find(str(folder)) else start)
        return stage.compute(examples, lambda x, _: calls.ask_each(backend, x, study.max_calls))

    return replace(stage, name="adapted", recipe=lambda dataset: how, compute=compute)
