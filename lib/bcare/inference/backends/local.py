"""The local back end: a causal, sequence-to-sequence or entailment model, on CPU, CUDA or MPS."""

import contextlib
import functools
import gc
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from bcare import paths
from bcare.errors import UserError
from bcare.inference.backends import checkpoints, decoding, encoding, sharding
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.calls import Prompt, Reply, Request, Score

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
# The requests whose token ids are in memory at once.
_CHUNK = 8192
# Pairs for each thread between two saves to the cache, in int8.
_INT8_BATCH = 32
Batches = Iterator[dict[int, Reply]]


def device() -> str:
    """`BCARE_DEVICE` if set, else CUDA if there is a GPU for it, else the CPU."""
    return os.environ.get("BCARE_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")


@functools.lru_cache(maxsize=1)
def resident(loader: Callable[..., Any], *arguments: Any) -> Any:
    """`loader(*arguments)`. Only the last model's weights stay in memory between stages."""
    # The last model goes before this one loads. It has reference cycles, so it must be collected.
    resident.cache_clear()
    gc.collect()
    return loader(*arguments)


@contextlib.contextmanager
def converted(name: str, version: str, convert: Callable[[Path], object]) -> Iterator[Path]:
    """The folder to read a model's int8 form from, which `convert` writes the first time."""
    folder = paths.work() / "int8" / version
    if not folder.is_dir():
        print(f"Converting {name} to int8, once.", file=sys.stderr)
        with paths.draft_folder(folder.parent) as draft:
            convert(draft)
            with contextlib.suppress(OSError):  # another process finished first
                draft.rename(folder)
        gc.collect()
    try:
        yield folder
    except Exception as error:  # onnxruntime's have no narrower base
        why = checkpoints.first_cause(error)
        raise UserError(f"{folder} cannot be read ({why}): delete it, and run again.") from error


def _int8_network(checkpoint: Checkpoint) -> decoding.Int8Network:
    with checkpoints.extra():
        import ctranslate2

    def convert(draft: Path) -> None:
        converter = ctranslate2.converters.TransformersConverter(str(checkpoint.folder()))
        converter.convert(str(draft), quantization="int8", force=True)

    threads = {"inter_threads": torch.get_num_threads(), "intra_threads": 1}
    with converted(checkpoint.name, checkpoint.version, convert) as folder:
        translator = ctranslate2.Translator(str(folder), compute_type="int8", **threads)
    return decoding.Int8Network(translator, encoding.encoder(checkpoint).tokenizer)


def _network(checkpoint: Checkpoint, precision: str, place: str) -> Any:
    if precision == "int8":
        return _int8_network(checkpoint)
    if checkpoint.classifier:
        kind = "AutoModelForSequenceClassification"
    elif not checkpoint.causal:
        kind = "AutoModelForSeq2SeqLM"
    elif type(checkpoint.load("AutoConfig")) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        kind = "AutoModelForCausalLM"
    else:
        kind = "AutoModelForImageTextToText"  # such as Mistral 3, given only text
    # "auto" lets accelerate spread a large model over all the visible GPUs.
    device_map = "auto" if place == "cuda" else place
    module = checkpoint.load(kind, dtype=getattr(torch, precision), device_map=device_map)
    has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ["amx_bf16", "avx512_bf16", "bf16"]))
    if place == "cpu" and precision == "bfloat16" and not has_bfloat16:
        for layer in module.modules():
            if type(layer) is nn.Linear:
                layer.forward = functools.partial(_through_float32, layer)
    return module if checkpoint.classifier else decoding.network_for(module)


def _through_float32(layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    """The layer's product summed in float32 and then rounded, as bfloat16 instructions do it.

    Without those instructions, PyTorch's own bfloat16 can be a hundred times slower.
    """
    bias = None if layer.bias is None else layer.bias.float()
    return nn.functional.linear(inputs.float(), layer.weight.float(), bias).to(inputs.dtype)


def batched(
    lengths: Mapping[int, int], size: Callable[[int], int], work: Callable[[list[int]], list[Reply]]
) -> Batches:
    """Timed replies from `work` on batches of requests, whose `lengths` are given by position.

    The longest go first, so that little is padding, and a batch holds `size(its longest)`. One that
    does not fit in memory is halved, and so are all that follow it.
    """
    waiting, shrunk = sorted(lengths, key=lambda i: -lengths[i]), 1
    while waiting:
        batch, start = waiting[: max(1, size(lengths[waiting[0]]) // shrunk)], time.perf_counter()
        try:
            replies = work(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise UserError(
                    "The device's memory cannot hold this model and one text: choose a smaller "
                    "model, or set BCARE_DEVICE=cpu."
                ) from error
            shrunk *= 2
            continue
        del waiting[: len(batch)]
        seconds = (time.perf_counter() - start) / len(batch)
        yield {i: reply | {"seconds": seconds} for i, reply in zip(batch, replies, strict=True)}


def _best_precision(checkpoint: Checkpoint, generates: bool) -> str:
    if device() == "cpu" and not generates and checkpoint.int8:
        return "int8"
    if device().startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    has_matrix_unit = torch.cpu.get_capabilities().get("amx_bf16")
    return "bfloat16" if device() == "cpu" and has_matrix_unit else "float32"


class LocalModel:
    """A checkpoint at one precision. With `precision=None` the processor decides.

    `generates` rules out int8, which only scores.
    """

    def __init__(
        self, checkpoint: Checkpoint, precision: str | None = None, generates: bool = False
    ):
        self.checkpoint, self.name = checkpoint, checkpoint.name
        if precision not in (None, *PRECISIONS):
            raise UserError(f"There is no precision {precision!r}: use {', '.join(PRECISIONS)}.")
        if precision == "int8" and (generates or checkpoint.causal or checkpoint.classifier):
            precision = None  # int8 distorts a causal model's label probabilities too much
        self.precision = precision or _best_precision(checkpoint, generates)

    @property
    def identity(self) -> dict[str, Any]:
        return encoding.pin(self.checkpoint) | {"precision": self.precision}

    @property
    def hardware(self) -> str:
        found = torch.cuda.get_device_name() if device().startswith("cuda") else device()
        if found == "cpu":
            processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
            found = f"{processor}, {torch.get_num_threads()} thread(s)"
        processes = sharding.join()
        return found if processes == 1 else f"{processes} processes, the first on {found}"

    @property
    def encoder(self) -> encoding.Encoder:
        return encoding.encoder(self.checkpoint)

    @property
    def network(self) -> Any:
        return resident(_network, self.checkpoint, self.precision, device())

    def answer(self, requests: Sequence[Request]) -> Batches:
        """Batches of replies, from all the processes if `accelerate launch` started several."""
        if sharding.join() > 1:
            scale = decoding.batch_tokens(device()) // decoding.BATCH_TOKENS
            yield from sharding.answer(self.answer_here, requests, scale)
            return
        for first in range(0, len(requests), _CHUNK):
            yield from self.answer_here(dict(enumerate(requests[first : first + _CHUNK], first)))

    def answer_here(self, requests: Mapping[int, Request]) -> Batches:
        """This process's replies. A batch has requests that differ only in their texts."""
        groups: dict[Request, dict[int, Request]] = defaultdict(dict)
        for position, request in requests.items():
            before = request.prompt.before if self.checkpoint.causal else ""
            pattern = replace(request, prompt=Prompt(before, "", "", request.prompt.lead[-1:]))
            groups[pattern][position] = request
        for pattern, group in groups.items():
            yield from self._answer_alike(pattern, group)

    def _answer_alike(self, pattern: Request, requests: dict[int, Request]) -> Batches:
        if isinstance(pattern, Score):
            options = self.encoder.options(pattern.prompt, pattern.options)
            room = max(map(len, options))
            copies = len(options) if room > 1 else 1
        else:
            room, copies = pattern.max_tokens, pattern.samples
        asked = [each.prompt for each in requests.values()]
        encoded = dict(zip(requests, self.encoder.prompts(asked, room), strict=True))
        shared, network = decoding.opening([ids for ids, _ in encoded.values()]), self.network

        def work(batch: list[int]) -> list[Reply]:
            contexts = [encoded[i][0] for i in batch]
            if isinstance(pattern, Score):
                replies = [{"logprobs": row} for row in network.score(contexts, shared, options)]
            else:
                decode = functools.partial(self.encoder.tokenizer.decode, skip_special_tokens=True)
                drawn = network.generate(contexts, shared, pattern, decode)
                replies = [decoding.reply(answers, pattern, decode) for answers in drawn]
            return [x | {"truncated": encoded[i][1]} for i, x in zip(batch, replies, strict=True)]

        lengths = {i: len(ids) * copies for i, (ids, _) in encoded.items()}
        return batched(lengths, network.batch_size, work)


class PairModel(LocalModel):
    """A classifier of pairs of texts, such as an entailment model. It only scores its `labels`."""

    @property
    def labels(self) -> dict[str, int]:
        """The position of each output, by its name."""
        found = {x.lower(): i for i, x in self.checkpoint.load("AutoConfig").id2label.items()}
        if "not_entailment" in found:  # a model with two labels, such as a zero-shot one
            found.setdefault("contradiction", found["not_entailment"])
        return found

    def logprobs(self, prompts: list[Prompt]) -> torch.Tensor:
        """Each output's log-probability for each pair."""
        inputs = self.encoder.pairs(prompts, padding=True, return_tensors="pt")
        return self.network(**inputs.to(self.network.device)).logits.float().log_softmax(dim=-1)

    def answer_here(self, requests: Mapping[int, Any]) -> Batches:
        labels = self.labels
        if any(not isinstance(x, Score) or set(x.options) - set(labels) for x in requests.values()):
            raise UserError(
                f"{self.name} only rates pairs of texts for {', '.join(labels)}, and cannot be "
                "asked anything else: name a language model."
            )
        encoded = self.encoder.pairs([each.prompt for each in requests.values()])
        lengths = dict(zip(requests, map(len, encoded["input_ids"]), strict=True))

        @torch.inference_mode()
        def work(batch: list[int]) -> list[Reply]:
            rows = self.logprobs([requests[i].prompt for i in batch]).tolist()
            return [
                {
                    "logprobs": [row[labels[option]] for option in requests[i].options],
                    "truncated": lengths[i] == self.encoder.context,
                }
                for i, row in zip(batch, rows, strict=True)
            ]

        if self.precision == "int8":  # nothing is padded, so the texts keep their order
            size = _INT8_BATCH * torch.get_num_threads()
            return batched(dict.fromkeys(lengths, 1), lambda _: size, work)
        return batched(lengths, lambda longest: decoding.batch_tokens(device()) // longest, work)
