"""Evidence from bcare's int8 path against a plain float32 transformers loop, on the same prompts.

Prints examples per second, the fast path's peak memory, and B-CARE's AUROC on dev under each.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from bcare import compare
from bcare.experiment import datasets, frames, stages
from bcare.experiment.study import Study
from bcare.inference import prompts
from bcare.inference.backends import checkpoints
from bcare.inference.backends.local import LocalModel
from bcare.inference.calls import Score
from bcare.inference.verifier import on_scale
from bcare.stance import evidence, risk_frames

LogOdds = Callable[[Sequence[Score]], list[float]]
CHECKPOINT = checkpoints.resolve(evidence.LAPTOP)


def fast(requests: Sequence[Score]) -> list[float]:
    """The library's back end, without its cache."""
    batches = LocalModel(CHECKPOINT, "int8").answer(requests)
    replies = {position: each["logprobs"] for batch in batches for position, each in batch.items()}
    return [replies[position][0] - replies[position][1] for position in range(len(requests))]


def plain_loop() -> LogOdds:
    """What one would write first: one forward pass per prompt."""
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT.folder())
    model = AutoModelForSeq2SeqLM.from_pretrained(CHECKPOINT.folder(), dtype=torch.float32)

    @torch.inference_mode()
    def one(request: Score) -> float:
        inputs = tokenizer(request.prompt.message, return_tensors="pt")
        logits = model(**inputs, decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
        first, second = (tokenizer(option).input_ids[0] for option in request.options)
        return float(logits[first] - logits[second])

    return lambda requests: [one(request) for request in requests]


def auroc(predictions: pd.DataFrame, logodds: dict[str, np.ndarray], scale: str) -> float:
    """B-CARE's mean AUROC over the settings, from each dataset's log-odds in panel order."""
    profiles = []
    for name, values in logodds.items():
        columns = frames.class_columns("evidence", datasets.labels(name))
        rows = predictions.loc[predictions["dataset"] == name, "row"].unique()
        levels = on_scale(values - values.mean(axis=0), scale)
        profiles.append(pd.DataFrame(levels, columns=columns).assign(dataset=name, row=rows))
    scored = risk_frames.with_evidence(predictions, pd.concat(profiles))
    return float(compare.measure(scored, ["B-CARE"])["AUROC"].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=stages.PRIOR_ROWS, help="dev rows per dataset")
    study = Study(limit=parser.parse_args().rows, split="dev", max_calls=None)
    predictions = risk_frames.predictions(study, risk_frames.LLMS)
    requests = {}
    for name, rows in study.rows().groupby("dataset", sort=False):
        examples = rows.merge(datasets.load(name, "dev")).itertuples()
        asked = [prompts.blind_questions(x.target, x.text, datasets.labels(name)) for x in examples]
        requests[name] = [request for each in asked for request in each]

    warm_up = max(requests.values(), key=len)[:48]
    fast(warm_up)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    paths: dict[str, LogOdds] = {"int8": fast, "float32": plain_loop()}
    paths["float32"](warm_up[:2])

    seconds = dict.fromkeys(paths, 0.0)
    logodds: dict[str, dict[str, np.ndarray]] = {path: {} for path in paths}
    for name, asked_of_dataset in requests.items():  # in turns, since a machine's speed drifts
        for path, run in paths.items():
            start = time.perf_counter()
            logodds[path][name] = np.reshape(
                run(asked_of_dataset), (-1, len(datasets.labels(name)))
            )
            seconds[path] += time.perf_counter() - start

    count = len(study.rows())
    print(f"{count} dev examples on {LocalModel(CHECKPOINT).hardware}")
    for path in paths:
        ordinal, continuous = (
            auroc(predictions, logodds[path], s) for s in ("ordinal", "continuous")
        )
        print(f"{path}: {count / seconds[path]:.2f} examples/s, ", end="")
        print(f"AUROC {ordinal:.4f} ordinal and {continuous:.4f} continuous")
    flat = [np.concatenate([each.ravel() for each in logodds[path].values()]) for path in paths]
    print(f"speed-up {seconds['float32'] / seconds['int8']:.2f}, int8 peak memory {peak:.1f} GB")
    print(f"correlation of the log-odds {np.corrcoef(flat)[0, 1]:.3f}")


if __name__ == "__main__":
    main()
