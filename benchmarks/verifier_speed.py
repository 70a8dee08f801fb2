"""The verifiers' texts per second on the same dev texts, beside two plain ways to run them."""

import argparse
import time
from collections.abc import Callable

import pandas as pd
import torch
import transformers

from bcare.experiment import datasets
from bcare.experiment.study import Study
from bcare.inference import adapters, models, prompts
from bcare.inference.backends import checkpoints, compact
from bcare.inference.verifier import Verifier
from bcare.stance import evidence

Run = Callable[[pd.DataFrame], object]


def ours(name: str) -> Run:
    """A verifier as `bcare rank` runs it, without the cache."""
    ask, backend = Verifier(name).requests, models.backend(name)
    return lambda rows: list(
        backend.answer([each for x in rows.itertuples() for each in ask(x.target, x.text)])
    )


def plain_loop() -> Run:
    """The same adapter in transformers: float32, in batches of 16 sorted by length."""
    adapter = adapters.find("compact")
    assert adapter
    encoder = checkpoints.resolve(adapter.encoder)
    tokenizer = encoder.load("AutoTokenizer")
    model = compact.adapted(encoder, 3, adapter.folder).merge_and_unload().float().eval()

    @torch.inference_mode()
    def run(rows: pd.DataFrame) -> None:
        asked = [adapters.profile(x.target, x.text, ()).prompt for x in rows.itertuples()]
        pairs = sorted([(each.text, each.lead) for each in asked], key=lambda x: len(x[0]))
        for start in range(0, len(pairs), 16):
            model(**tokenizer(pairs[start : start + 16], padding=True, return_tensors="pt"))

    return run


def pipeline() -> Run:
    """The untrained encoder in the zero-shot pipeline, with a hypothesis per class."""
    adapter = adapters.find("compact")
    assert adapter
    folder = str(checkpoints.resolve(adapter.encoder).folder())
    classify = transformers.pipeline("zero-shot-classification", folder, dtype="float32")
    return lambda rows: [
        classify(
            prompts.clean(x.text),
            [each.format(target=x.target) for each in prompts.HYPOTHESES.values()],
            hypothesis_template="{}",
            batch_size=3,
        )
        for x in rows.itertuples()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24, help="dev rows per dataset")
    study = Study(limit=parser.parse_args().rows, split="dev")
    rows = study.rows().merge(pd.concat(datasets.load(name, "dev") for name in study.datasets))
    ways: dict[str, Callable[[], Run]] = {
        "flan-t5-large": lambda: ours(evidence.LAPTOP),
        "compact": lambda: ours("compact"),
        "compact-large": lambda: ours("compact-large"),
        "compact, in a plain loop": plain_loop,
        "its encoder, in the zero-shot pipeline": pipeline,
    }
    print(f"{len(rows)} texts on {models.backend('compact').hardware}")
    rates = {}
    for name, make in ways.items():
        run = make()
        run(rows[:2])  # loads the model
        start = time.perf_counter()
        run(rows)
        rates[name] = len(rows) / (time.perf_counter() - start)
        print(
            f"{name}: {rates[name]:.2f} a second, {rates[name] / rates['flan-t5-large']:.1f} times"
        )


if __name__ == "__main__":
    main()
