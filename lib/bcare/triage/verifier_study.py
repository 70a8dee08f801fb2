"""The stages behind the book's guide to verifiers: adapting one, and timing each."""

import math
from dataclasses import replace

import pandas as pd

from bcare import paths
from bcare.experiment import datasets, frames, table_store
from bcare.experiment.study import KEY, Ask, Stage, Study
from bcare.files.labels import LabelSet
from bcare.inference import adapters, calls, models
from bcare.inference.cache import digest
from bcare.stance import evidence, large_verifier
from bcare.triage import distil

PART = "compact"
# The dev rows per benchmark that the large verifier rated.
DEV_ROWS = 400
TIMED = (
    "google/flan-t5-small",
    "google/flan-t5-base",
    "facebook/bart-large-mnli",
    evidence.LAPTOP,
    *adapters.SHIPPED,
)
TIMED_ROWS = 10


def adapted(study: Study, start: str = adapters.DEFAULT) -> Stage:
    """The stage of `start`'s evidence after `bcare distil` on the large verifier's dev rows.

    It learns from all four benchmarks' dev rows at once, and from no gold label.
    """
    dev = study.but(datasets=datasets.BENCHMARKS, split="dev", limit=DEV_ROWS, refresh=False)
    taught = large_verifier.evidence(dev.rows(), split="dev")
    how = {
        "epochs": distil.EPOCHS,
        "rate": distil.RATE,
        "taught": digest(taught.to_numpy(str).tolist()),
    }

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        folder = paths.work() / "adapted" / digest([models.pin(start), how])[:16]
        steps = distil.EPOCHS * math.ceil(len(taught) / 16)
        if not adapters.find(str(folder)) and calls.allow(start, how, steps, study.max_calls):
            texts = pd.concat(datasets.load(name, "dev") for name in dev.datasets)
            rows = taught.merge(texts.drop(columns="gold"), on=KEY)
            values = rows[frames.class_columns("evidence", datasets.LABELS)]
            distil.distil(rows, values, LabelSet(), folder, start)
        backend = models.backend(str(folder) if adapters.find(str(folder)) else start)
        return evidence.one_pass(start).compute(
            examples, lambda requests: calls.ask_each(backend, requests, study.max_calls)
        )

    return replace(
        evidence.one_pass(start), name="adapted", recipe=lambda dataset: how, compute=compute
    )


def timing(verifier: str) -> Stage:
    """A verifier's own stage under another name, to be recorded for all in one run."""
    stage = evidence.one_pass(verifier) if adapters.find(verifier) else evidence.small(verifier)
    return replace(stage, name="verifier_timing")


def seconds_per_text() -> pd.DataFrame:
    """Each timed `verifier`'s `seconds` per text, and the `hardware` that they were taken on."""
    found = []
    for verifier in TIMED:
        for name in datasets.BENCHMARKS:
            record = table_store.find(table_store.SHIPPED, Study().spec(timing(verifier), name))
            who = {"verifier": models.short_name(verifier)}
            found += [who | run["setting"] | run["cost"] for run in record.runs] if record else []
    totals = pd.DataFrame(found).groupby(["verifier", "hardware"])[["seconds", "rows"]].sum()
    return (totals["seconds"] / totals["rows"]).rename("seconds").reset_index("hardware")
