"""Evidence on a GPU: bcare, cache included, against plain transformers in sorted batches of 256.

Speed does not depend on the weights' values, so `--random` needs only a configuration and a
tokenizer for each model. On a CPU, set BCARE_PRECISION=float32.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

from bcare.builder.verifier_training import posts
from bcare.inference import adapters, calls, models
from bcare.inference.backends import local
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.verifier import Verifier

_load = Checkpoint.load


def random_weights(self: Checkpoint, kind: str, **options: Any) -> Any:
    """Stands in for `Checkpoint.load`."""
    if not kind.startswith("AutoModel"):
        return _load(self, kind, **options)
    dtype = torch.float16 if options["dtype"] == "auto" else options["dtype"]
    with torch.device(local.device() if "device_map" in options else "cpu"):
        config = _load(self, "AutoConfig")
        return getattr(transformers, kind).from_config(config, dtype=dtype).eval()


@torch.inference_mode()
def plain_loop(backend: Any, requests: list[Any]) -> None:
    """What one would write first, on the same weights at the same precision."""
    module = backend.network.module
    tokenizer, place = backend.encoder.tokenizer, module.device
    checkpoint, prompts = backend.checkpoint, [each.prompt for each in requests]
    prompts.sort(key=lambda each: len(each.message + each.lead))
    for start in range(0, len(prompts), 256):
        batch = prompts[start : start + 256]
        texts, options = [[each.message for each in batch]], {}
        if checkpoint.classifier:
            texts.append([each.lead for each in batch])
        elif checkpoint.causal:
            turns = [[{"role": "user", "content": each}] for each in texts[0]]
            texts = [
                tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
            ]
            options = {"logits_to_keep": 1, "use_cache": False}
        else:
            options = {"decoder_input_ids": torch.zeros(len(batch), 1, device=place).long()}
        side = "left" if checkpoint.causal else "right"
        inputs = tokenizer(*texts, padding=True, padding_side=side, return_tensors="pt").to(place)
        module(**inputs, **options).logits[..., :2].tolist()


def library(backend: Any, requests: list[Any]) -> None:
    with tempfile.TemporaryDirectory() as os.environ["BCARE_WORK"]:
        calls.ask(backend, requests)


def seconds(run: Callable[[Any, list[Any]], None], backend: Any, requests: list[Any]) -> float:
    start = time.perf_counter()
    run(backend, requests)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--random", action="store_true")
    arguments = parser.parse_args()
    if arguments.random:
        Checkpoint.load = random_weights  # type: ignore[method-assign]
    rows = posts().drop_duplicates("text").sample(arguments.rows, random_state=0)
    for model in arguments.models:
        backend = models.backend(model)
        ask = Verifier(model).requests
        requests = [each for row in rows.itertuples() for each in ask(row.target, row.text)]
        rivals = (library, plain_loop)
        # In turns, and the first turn only warms up.
        turns = [[seconds(x, backend, requests) for x in rivals] for _ in range(4)]
        ours, plain = (len(rows) / sorted(each)[1] for each in zip(*turns[1:], strict=True))
        name = model if model in adapters.SHIPPED else models.short_name(model)
        print(f"{name}: {ours:,.0f} texts a second, against {plain:,.0f}", flush=True)
    print(backend.hardware)


if __name__ == "__main__":
    main()
