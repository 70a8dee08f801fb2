"""The local back end: a causal, sequence-to-sequence or entailment model, on CPU, CUDA or MPS."""

import contextlib
import functools
import gc
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from bcare import paths
from bcare.errors import UserError
from bcare.inference.backends import checkpoints, decoding
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.backends.encoding import Encoder, PairEncoder
from bcare.inference.cache import digest
from bcare.inference.calls import Generate, Prompt, Reply, Request, Score, Trace

PRECISIONS = ("float32", "bfloat16", "float16", "int8")
PLAIN_ATTENTION_TOKENS = 1024


def device() -> str:
    """`BCARE_DEVICE` if set, else CUDA if there is a GPU for it, else the CPU."""
    return os.environ.get("BCARE_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")


def load(kind: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """`kind.from_pretrained` on a checkpoint's files. No code that comes with them is run."""
    transformers.logging.disable_progress_bar()
    folder = checkpoint.folder(kind not in (transformers.AutoConfig, transformers.AutoTokenizer))
    try:
        return kind.from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise UserError(
            f"The files of {checkpoint.name} cannot be loaded ({checkpoints.first_cause(error)}): "
            f"put whole ones in {folder}, or name another model."
        ) from error


@functools.cache
def encoder(checkpoint: Checkpoint) -> Encoder:
    """What turns prompts into a checkpoint's token ids."""
    whole = load(transformers.AutoConfig, checkpoint)
    config = whole.get_text_config()
    # Mistral's larger vocabulary was published with a wrong pattern for splitting text. The
    # tokenizer of `mistral-common` has no template to read, and is not used.
    is_mistral = whole.model_type.startswith(("mistral", "ministral", "mixtral", "pixtral"))
    options = {"mistral_format": False} if is_mistral else {}
    if is_mistral and config.vocab_size > 100_000:
        options["fix_mistral_regex"] = True
    tokenizer = load(transformers.AutoTokenizer, checkpoint, **options)
    context = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
    if checkpoint.classifier:
        return PairEncoder(tokenizer, config, context)
    found = Encoder(tokenizer, checkpoint.causal, context)
    if "fix_mistral_regex" in options:
        found.corrections.append("pattern")
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        found.corrections.append("cache")
    return found


def corrections(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """What keeps a model's replies apart from the wrong ones that an earlier release stored."""
    found = (
        encoder(checkpoint).corrections if checkpoint.causal and not checkpoint.is_pinned else []
    )
    return {"corrections": found} if found else {}


@functools.lru_cache(maxsize=1)
def resident(loader: Callable[..., Any], *arguments: Any) -> Any:
    """`loader(*arguments)`. Only the last model's weights stay in memory between stages."""
    # The last model goes before this one loads. It has reference cycles, so it must be collected.
    resident.cache_clear()
    gc.collect()
    return loader(*arguments)


def converted(
    name: str, version: str, convert: Callable[[Path], object], read: Callable[[Path], Any]
) -> Any:
    """`read` on a model's int8 form in the work folder, which `convert` writes the first time."""
    folder = paths.work() / "int8" / version
    if not folder.is_dir():
        print(f"Converting {name} to int8, once.", file=sys.stderr)
        with paths.draft_folder(folder.parent) as draft:
            convert(draft)
            with contextlib.suppress(OSError):  # another process finished first
                draft.rename(folder)
        gc.collect()
    try:
        return read(folder)
    except Exception as error:  # onnxruntime's have no narrower base
        why = checkpoints.first_cause(error)
        raise UserError(f"{folder} cannot be read ({why}): delete it, and run again.") from error


def _int8_network(checkpoint: Checkpoint) -> decoding.Int8Network:
    with checkpoints.extra():
        import ctranslate2

    def convert(draft: Path) -> None:
        converter = ctranslate2.converters.TransformersConverter(str(checkpoint.folder()))
        converter.convert(str(draft), quantization="int8", force=True)

    def read(folder: Path) -> Any:
        threads = {"inter_threads": torch.get_num_threads(), "intra_threads": 1}
        return ctranslate2.Translator(str(folder), compute_type="int8", **threads)

    translator = converted(checkpoint.name, checkpoint.version, convert, read)
    return decoding.Int8Network(translator, encoder(checkpoint).tokenizer)


def _network(checkpoint: Checkpoint, precision: str, place: str) -> Any:
    if precision == "int8":
        return _int8_network(checkpoint)
    if checkpoint.classifier:
        kind = transformers.AutoModelForSequenceClassification
    elif not checkpoint.causal:
        kind = transformers.AutoModelForSeq2SeqLM
    elif (
        type(load(transformers.AutoConfig, checkpoint)) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        kind = transformers.AutoModelForCausalLM
    else:
        kind = transformers.AutoModelForImageTextToText  # such as Mistral 3, given only text
    # "auto" lets accelerate spread a large model over all the visible GPUs.
    device_map = "auto" if place == "cuda" else place
    module = load(kind, checkpoint, dtype=getattr(torch, precision), device_map=device_map)
    if place == "cpu":
        fit_to_processor(module, precision)
    if checkpoint.classifier:
        return decoding.PairNetwork(module, encoder(checkpoint).tokenizer)
    return decoding.network_for(module)


def has_bfloat16() -> bool:
    """Whether this processor has instructions for bfloat16 products."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("amx_bf16", "avx512_bf16", "bf16"))


def through_onednn(layer: nn.Linear) -> Callable[[Any], Any]:
    """The layer's product by oneDNN. On AMD, the default float32 library takes twice as long."""
    ops, weight = torch.ops.mkldnn, layer.weight.detach()
    # A second copy in oneDNN's layout is quicker still. Two in bfloat16 weigh as one in float32.
    if weight.dtype == torch.bfloat16:
        weight = ops._reorder_linear_weight(weight, None)
    return lambda inputs: ops._linear_pointwise(inputs, weight, layer.bias, "none", [], "")


def through_float32(layer: nn.Linear) -> Callable[[Any], Any]:
    """The layer's product summed in float32 and then rounded, as bfloat16 instructions do it.

    Without those instructions, PyTorch's own bfloat16 can be a hundred times slower.
    """
    bias = None if layer.bias is None else layer.bias.float()
    return lambda x: nn.functional.linear(x.float(), layer.weight.float(), bias).to(x.dtype)


def _choose_attention(module: Any, _: Any, inputs: dict[str, Any]) -> None:
    """On AMD, plain bfloat16 attention takes half the time of the fused kind, but more memory."""
    mask = inputs.get("attention_mask")
    is_short = mask is not None and mask.shape[1] <= PLAIN_ATTENTION_TOKENS
    module.set_attn_implementation("eager" if is_short else "sdpa")


def fit_to_processor(module: Any, precision: str) -> None:
    """Reroute the linear layers of a network that only infers. Results change by rounding alone."""
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    if precision == "bfloat16" and not has_bfloat16():
        route = through_float32
    elif precision != "float16" and is_amd and torch.backends.mkldnn.is_available():
        route = through_onednn
        if precision == "bfloat16" and module.config.model_type == "llama":
            module.register_forward_pre_hook(_choose_attention, with_kwargs=True)
    else:
        return
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.forward = route(layer)


def batched(
    order: Sequence[int], size: Callable[[int], int], work: Callable[[list[int]], Any]
) -> Iterator[Any]:
    """`work` on each batch of `order`, where a batch that opens with i holds `size(i)` items.

    A batch that does not fit in memory is halved, and so are all that follow it.
    """
    start, shrunk = 0, 1
    while start < len(order):
        batch = list(order[start : start + max(1, size(order[start]) // shrunk)])
        try:
            result = work(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise UserError(
                    "The device's memory cannot hold this model and one text: choose a smaller "
                    "model, or set BCARE_DEVICE=cpu."
                ) from error
            shrunk *= 2
            continue
        start += len(batch)
        yield result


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
        return encoder(self.checkpoint)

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
        return batched(order, lambda i: network.batch_size(longest[about[i]]), work)

    def _generate(self, contexts: list[list[int]], shared: list[int], how: Generate) -> list[Reply]:
        # Seeding from the context too keeps different prompts from sharing their random numbers.
        seeds = [int(digest([how.seed, context])[:15], 16) for context in contexts]
        decode = functools.partial(self.encoder.tokenizer.decode, skip_special_tokens=True)

        def is_finished(ids: list[int]) -> bool:
            return isinstance(how, Trace) and "\n" in decode(ids).lstrip()

        drawn = self.network.generate(contexts, shared, how, seeds, is_finished)
        return [_reply(answers, how, decode) for answers in drawn]


def _reply(answers: list[decoding.Answer], how: Generate, decode: Callable[..., str]) -> Reply:
    reply = {
        "texts": [decode(each.ids) for each in answers],
        "logprobs": [sum(each.logprobs) for each in answers],
        "lengths": [len(each.ids) for each in answers],
    }
    if not isinstance(how, Trace):
        return reply
    # Alone, a token can lose its leading space, so each piece is what it adds to the text.
    so_far = [[decode(each.ids[:n]) for n in range(len(each.ids) + 1)] for each in answers]
    width = max(2, *(len(each.state) for each in answers))
    states = [each.state or [0.0] * width for each in answers]
    return reply | {
        "tokens": [[b[len(a) :] for a, b in itertools.pairwise(texts)] for texts in so_far],
        "token_logprobs": [each.logprobs for each in answers],
        "covariance": np.atleast_2d(np.cov(states)).tolist(),
    }
