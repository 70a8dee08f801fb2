"""The back end of the compact verifiers: int8 on a CPU, and half precision on a GPU."""

import ctypes
import functools
import platform
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import peft
import torch
from torch import nn

from bcare.errors import UserError
from bcare.inference import adapters, prompts
from bcare.inference.adapters import Adapter
from bcare.inference.backends import batching, checkpoints, deberta, distilling, local
from bcare.inference.backends.int8_products import through_int8
from bcare.inference.calls import Reply, Request, Score

# Texts that are tokenized and sorted together, and whose ids are in memory at once.
_CHUNK = 8192
_SAVE_SECONDS = 2


class CompactModel(local.LocalModel):
    """An adapter merged into its encoder. It answers the requests of `adapters.profile`."""

    def __init__(self, adapter: Adapter, precision: str | None = None) -> None:
        super().__init__(checkpoints.resolve(adapter.encoder), precision)
        self.adapter, self.name = adapter, adapter.name
        if precision in (None, "int8"):
            self.precision = "int8" if local.device() == "cpu" else "float16"

    @property
    def identity(self) -> dict[str, Any]:
        # Without the name, so that a folder which is moved or copied keeps its cached replies.
        return {"adapter": self.adapter.version, "precision": self.precision}

    @property
    def network(self) -> deberta.Pass:
        return local.resident(_network, self.adapter, self.precision, local.device())

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies, a few seconds' worth at a time."""
        for request in requests:
            if not isinstance(request, Score) or set(request.options) - set(self.adapter.labels):
                raise UserError(
                    f"{self.name} only rates the evidence for {', '.join(self.adapter.labels)}, "
                    "and cannot be asked anything else: name a language model."
                )
        network, done, start = self.network, {}, time.perf_counter()
        for first in range(0, len(requests), _CHUNK):
            asked: Sequence[Any] = requests[first : first + _CHUNK]
            ids, cut = zip(*token_ids(self.checkpoint, asked), strict=True)
            for batch, rows in _logprobs(network, ids, self.precision):
                for i, row in zip(batch, rows, strict=True):
                    logprobs = [row[self.adapter.labels.index(x)] for x in asked[i].options]
                    done[first + i] = {"logprobs": logprobs, "truncated": cut[i]}
                if time.perf_counter() - start > _SAVE_SECONDS:
                    yield _timed(done, start)
                    _return_memory()
                    done, start = {}, time.perf_counter()
        yield _timed(done, start)


def _return_memory() -> None:
    """glibc keeps what was freed between live blocks, which in a long run comes to a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _timed(replies: dict[int, Reply], start: float) -> dict[int, Reply]:
    seconds = (time.perf_counter() - start) / max(1, len(replies))
    return {i: reply | {"seconds": seconds} for i, reply in replies.items()}


def token_ids(
    encoder: checkpoints.Checkpoint, requests: Sequence[Request]
) -> list[tuple[list[int], bool]]:
    """Each request's token ids, and whether its text was cut to fit."""
    reader = local.LocalModel(encoder).encoder
    texts, claims = ([getattr(x.prompt, part) for x in requests] for part in ("text", "lead"))
    pairs = reader.tokenizer(
        texts, claims, truncation=True, max_length=reader.context, split_special_tokens=True
    )
    return [(ids, len(ids) == reader.context) for ids in pairs["input_ids"]]


def pairs(
    encoder: checkpoints.Checkpoint, targets: Iterable[str], texts: Iterable[str]
) -> list[list[int]]:
    """The token ids of each target with its text, as a verifier reads them."""
    asked = [adapters.profile(*each, ()) for each in zip(targets, texts, strict=True)]
    return [ids for ids, _ in token_ids(encoder, asked)]


def _logprobs(
    network: deberta.Pass, ids: Sequence[list[int]], precision: str
) -> Iterator[tuple[list[int], list[list[float]]]]:
    """Batches of positions, each with its rows of log-probabilities."""
    place = local.device()

    @torch.inference_mode()
    def work(batch: list[int]) -> tuple[list[int], list[list[float]]]:
        logits = network(*deberta.padded_ids([ids[i] for i in batch], place))
        return batch, nn.functional.logsigmoid(logits.float()).tolist()

    if precision != "int8":
        order = sorted(range(len(ids)), key=lambda i: -len(ids[i]))
        tokens = batching.BATCH_TOKENS * batching.scale(place)
        yield from batching.run(order, lambda i: tokens // len(ids[i]), work)
        return
    # int8 magnifies the least change in rounding, so each thread reads one text at a time.
    yield from batching.side_by_side(work, ([i] for i in range(len(ids))))


@torch.no_grad()
def _network(adapter: Adapter, precision: str, place: str) -> deberta.Pass:
    encoder = checkpoints.resolve(adapter.encoder)
    module = distilling.classifier(encoder, len(adapter.labels))
    module = peft.PeftModel.from_pretrained(module, adapter.folder, torch_device="cpu")
    module = module.merge_and_unload().eval().to(place)
    network = deberta.Pass(module if precision == "int8" else _cast(module, precision))
    network.fix()
    if precision == "int8":
        _quantise(network, encoder)
    return network


def rounded(encoder: checkpoints.Checkpoint) -> deberta.Pass:
    """The bare encoder in int8, so that an adapter in training meets its rounding."""
    network = deberta.Pass(distilling.classifier(encoder, 1).eval())
    network.fix()
    _quantise(network, encoder)
    return network


def _cast(module: Any, precision: str) -> Any:
    return module if precision == "float32" else module.to(getattr(torch, precision))


@torch.no_grad()
def _quantise(network: deberta.Pass, encoder: checkpoints.Checkpoint) -> None:
    """Reroute each layer's products, from what they are given for a few fixed texts."""
    texts, targets, _ = zip(*prompts.DEMONSTRATIONS, strict=True)
    states = [network.embed(torch.tensor([ids])) for ids in pairs(encoder, targets, texts)]
    for depth, block in enumerate(network.layers):
        seen: dict[Any, list[Any]] = {x: [] for x in block.modules() if type(x) is nn.Linear}
        hooks = [x.register_forward_pre_hook(functools.partial(_note, seen)) for x in seen]
        states = [
            network.through(each, torch.ones(each.shape[:2], dtype=bool), range(depth, depth + 1))
            for each in states
        ]
        for (layer, inputs), hook in zip(seen.items(), hooks, strict=True):
            hook.remove()
            layer.forward = through_int8(layer, torch.cat(inputs))
            layer.weight = None


def _note(seen: dict[Any, list[Any]], layer: nn.Module, inputs: tuple[Any, ...]) -> None:
    seen[layer].append(inputs[0][0])
