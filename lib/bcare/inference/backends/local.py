"""The local back end: a causal, sequence-to-sequence or entailment model, on CPU, CUDA or MPS."""

import functools
import gc
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from bcare.errors import UserError
from bcare.inference.backends import batching, kernels
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.backends.decoding import Answer, network_for
from bcare.inference.backends.encoding import Encoder
from bcare.inference.backends.pair_classifier import PairEncoder, PairNetwork
from bcare.inference.cache import digest
from bcare.inference.calls import Generate, Prompt, Reply, Request, Score, Trace

PRECISIONS = ("float32", "bfloat16", "float16", "int8")


def device() -> str:
    """`BCARE_DEVICE` if set, else the accelerator that PyTorch finds, else the CPU."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return os.environ.get("BCARE_DEVICE") or (found.type if found else "cpu")


def load(kind: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """`kind.from_pretrained` for a checkpoint."""
    try:
        return kind.from_pretrained(checkpoint.name, revision=checkpoint.revision, **options)
    except OSError as error:
        raise UserError(
            f"The files of {checkpoint.name} could not be loaded: connect to the Hugging Face hub "
            "once to download them, or name a folder that holds them."
        ) from error


@functools.cache
def _encoder(checkpoint: Checkpoint) -> Encoder:
    whole = load(transformers.AutoConfig, checkpoint)
    config = whole.get_text_config()
    # Mistral's larger vocabulary was published with a wrong pattern for splitting text. The
    # tokenizer of `mistral-common` has no template to read, and is not used.
    is_mistral = whole.model_type.startswith(("mistral", "ministral", "mixtral", "pixtral"))
    options = {"mistral_format": False} if is_mistral else {}
    options |= {"fix_mistral_regex": True} if is_mistral and config.vocab_size > 100_000 else {}
    tokenizer = load(transformers.AutoTokenizer, checkpoint, **options)
    context = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
    if checkpoint.classifier:
        return PairEncoder(tokenizer, config, context)
    encoder = Encoder(tokenizer, checkpoint.causal, context)
    kinds = set(getattr(config, "layer_types", None) or ["full_attention"])
    encoder.corrections += ["pattern"] * ("fix_mistral_regex" in options)
    encoder.corrections += ["cache"] * bool(kinds - {"full_attention", "sliding_attention"})
    return encoder


def corrections(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """What keeps a model's replies apart from the wrong ones that an earlier release stored."""
    found = _encoder(checkpoint).corrections if checkpoint.may_have_changed else []
    return {"corrections": found} if found else {}


@functools.lru_cache(maxsize=1)
def resident(loader: Callable[..., Any], *arguments: Any) -> Any:
    """`loader(*arguments)`. Only the last model's weights stay in memory between stages."""
    # The last model goes before this one loads. It has reference cycles, so it must be collected.
    resident.cache_clear()
    gc.collect()
    return loader(*arguments)


def _network(checkpoint: Checkpoint, precision: str, place: str) -> Any:
    if precision == "int8":
        from bcare.inference.backends.int8 import Int8Network

        return Int8Network(checkpoint, _encoder(checkpoint).tokenizer, torch.get_num_threads())
    causal = checkpoint.causal
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
    config = type(load(transformers.AutoConfig, checkpoint))
    if causal and config not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        kind = transformers.AutoModelForImageTextToText  # such as Mistral 3, given only text
    # "auto" lets accelerate spread a large model over all the visible GPUs.
    device_map = "auto" if place == "cuda" else place
    options = {"dtype": getattr(torch, precision), "device_map": device_map}
    if checkpoint.classifier:
        module = load(transformers.AutoModelForSequenceClassification, checkpoint, **options)
    else:
        module = load(kind, checkpoint, **options)
    if place == "cpu":
        kernels.fit_to_processor(module, precision)
    elif place.startswith("cuda"):
        kernels.fuse(module)
    if checkpoint.classifier:
        return PairNetwork(module, _encoder(checkpoint).tokenizer)
    return network_for(module)


class LocalModel:
    """A checkpoint at one precision. With `precision=None` the processor decides.

    `generates` rules out int8, which only scores.
    """

    def __init__(
        self, checkpoint: Checkpoint, precision: str | None = None, generates: bool = False
    ):
        transformers.logging.disable_progress_bar()
        self.checkpoint, self.name = checkpoint, checkpoint.name
        if precision not in (None, *PRECISIONS):
            raise UserError(f"There is no precision {precision!r}: use {', '.join(PRECISIONS)}.")
        if precision == "int8" and (generates or checkpoint.causal or checkpoint.classifier):
            precision = None  # int8 distorts a causal model's label probabilities too much
        self.precision = precision or self._best_precision(generates)

    @property
    def identity(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "revision": self.checkpoint.version,
            "precision": self.precision,
        } | corrections(self.checkpoint)

    @property
    def hardware(self) -> str:
        if device().startswith("cuda"):
            return str(torch.cuda.get_device_name())
        processor = torch.cpu.get_capabilities().get("cpu_name", "CPU")
        return (
            f"{processor}, {torch.get_num_threads()} thread(s)" if device() == "cpu" else device()
        )

    def _best_precision(self, generates: bool) -> str:
        if device() == "cpu" and not generates and self.checkpoint.int8:
            return "int8"
        if device().startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False):
            return "bfloat16"
        has_matrix_unit = torch.cpu.get_capabilities().get("amx_bf16")
        return "bfloat16" if device() == "cpu" and has_matrix_unit else "float32"

    @property
    def encoder(self) -> Encoder:
        return _encoder(self.checkpoint)

    @property
    def network(self) -> Any:
        return resident(_network, self.checkpoint, self.precision, device())

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies in batches of like requests and near-equal length, so that little is padding."""
        groups: dict[Request, list[int]] = {}
        for position, request in enumerate(requests):
            before = request.prompt.before if self.checkpoint.causal else ""
            pattern = replace(request, prompt=Prompt(before, "", "", request.prompt.lead[-1:]))
            if isinstance(pattern, Score):
                pattern = replace(pattern, options=tuple(sorted(pattern.options)))
            groups.setdefault(pattern, []).append(position)
        for pattern, positions in groups.items():
            yield from self._answer_alike(pattern, {i: requests[i] for i in positions})

    def _answer_alike(
        self, pattern: Request, requests: dict[int, Any]
    ) -> Iterator[dict[int, Reply]]:
        if isinstance(pattern, Score):
            options = self.encoder.options(pattern.prompt, pattern.options)
            room = max(map(len, options))
            copies = len(options) if room > 1 else 1
        else:
            room, copies = pattern.max_tokens, pattern.samples
        asked = [each.prompt for each in requests.values()]
        encoded = dict(zip(requests, self.encoder.prompts(asked, room), strict=True))
        shared, network = self.encoder.shared(pattern.prompt), self.network
        # A causal model's requests about one text stay together, since it reads that text once.
        causal = self.checkpoint.causal
        about = {i: each.prompt.text if causal else i for i, each in requests.items()}
        longest: dict[Any, int] = {}
        for i, (ids, _) in encoded.items():
            longest[about[i]] = max(len(ids) * copies, longest.get(about[i], 0))

        def work(batch: list[int]) -> dict[int, Reply]:
            contexts, start = [encoded[i][0] for i in batch], time.perf_counter()
            if isinstance(pattern, Score):
                texts = {"texts": [about[i] for i in batch]} if causal else {}
                rows = network.score(contexts, shared, options, **texts)
                replies = [
                    {"logprobs": [row[pattern.options.index(x)] for x in requests[i].options]}
                    for i, row in zip(batch, rows, strict=True)
                ]
            else:
                replies = self._generate(contexts, shared, pattern)
            seconds = (time.perf_counter() - start) / len(batch)
            return {
                i: reply | {"truncated": encoded[i][1], "seconds": seconds}
                for i, reply in zip(batch, replies, strict=True)
            }

        order = sorted(requests, key=lambda i: (-longest[about[i]], about[i]))
        return batching.run(order, lambda i: network.batch_size(longest[about[i]]), work)

    def _generate(self, contexts: list[list[int]], shared: list[int], how: Generate) -> list[Reply]:
        # Seeding from the context too keeps different prompts from sharing their random numbers.
        seeds = [int(digest([how.seed, context])[:15], 16) for context in contexts]
        decode = functools.partial(self.encoder.tokenizer.decode, skip_special_tokens=True)
        if isinstance(how, Trace):
            drawn = self.network.trace(
                contexts, shared, how, seeds, lambda ids: "\n" in decode(ids).lstrip()
            )
            return [_traced(answers, decode) for answers in drawn]
        return [
            {
                "texts": [decode(ids) for ids, _ in answers],
                "logprobs": [logprob for _, logprob in answers],
                "lengths": [len(ids) for ids, _ in answers],
            }
            for answers in self.network.generate(contexts, shared, how, seeds)
        ]


def _traced(answers: list[Answer], decode: Callable[[list[int]], str]) -> Reply:
    # Alone, a token can lose its leading space, so each piece is what it adds to the text.
    so_far = [[decode(each.ids[:n]) for n in range(len(each.ids) + 1)] for each in answers]
    width = max(2, *(len(each.state) for each in answers))
    states = [each.state or [0.0] * width for each in answers]
    return {
        "texts": [texts[-1] for texts in so_far],
        "logprobs": [sum(each.logprobs) for each in answers],
        "lengths": [len(each.ids) for each in answers],
        "tokens": [[b[len(a) :] for a, b in itertools.pairwise(texts)] for texts in so_far],
        "token_logprobs": [each.logprobs for each in answers],
        "covariance": np.atleast_2d(np.cov(states)).tolist(),
    }
