"""The back end of the compact verifiers: int8 on a CPU, and half precision on a GPU."""

import ctypes
import itertools
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from bcare import paths
from bcare.errors import UserError
from bcare.inference import adapters, prompts
from bcare.inference.adapters import Adapter
from bcare.inference.backends import checkpoints, deberta, decoding, encoding, local
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.cache import digest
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
    def network(self) -> deberta.Pass | deberta.Int8Pass:
        return local.resident(_network, self.adapter, self.precision, local.device())

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies, a few seconds' worth at a time."""
        labels = self.adapter.labels
        if any(not isinstance(x, Score) or set(x.options) - set(labels) for x in requests):
            raise UserError(
                f"{self.name} only rates the evidence for {', '.join(labels)}, and cannot be "
                "asked anything else: name a language model."
            )
        network, done, start = self.network, {}, time.perf_counter()
        for first in range(0, len(requests), _CHUNK):
            asked: Sequence[Any] = requests[first : first + _CHUNK]
            ids = _token_ids(self.checkpoint, asked)
            for i, logits in _logits(network, ids):
                row = nn.functional.logsigmoid(logits.float()).tolist()
                done[first + i] = {
                    "logprobs": [row[labels.index(option)] for option in asked[i].options],
                    "truncated": len(ids[i]) == self.encoder.context,
                }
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


def _token_ids(encoder: Checkpoint, requests: Sequence[Request]) -> list[list[int]]:
    reader = local.encoder(encoder)
    texts = encoding.as_text(reader.tokenizer, [each.prompt.text for each in requests])
    claims = encoding.as_text(reader.tokenizer, [each.prompt.lead for each in requests])
    found = reader.tokenizer(texts, claims, truncation=True, max_length=reader.context)
    return list(found["input_ids"])


def pairs(encoder: Checkpoint, targets: Iterable[str], texts: Iterable[str]) -> list[list[int]]:
    """The token ids of each target with its text, as a verifier reads them."""
    asked = [adapters.profile(*each, ()) for each in zip(targets, texts, strict=True)]
    return _token_ids(encoder, asked)


def _logits(network: Any, ids: Sequence[list[int]]) -> Iterator[tuple[int, Tensor]]:
    if isinstance(network, deberta.Int8Pass):
        return enumerate(side_by_side(network, ids))

    @torch.inference_mode()
    def work(batch: list[int]) -> Iterator[tuple[int, Tensor]]:
        return zip(batch, network([ids[i] for i in batch]).cpu(), strict=True)

    order = sorted(range(len(ids)), key=lambda i: -len(ids[i]))
    tokens = decoding.batch_tokens(local.device())
    return itertools.chain.from_iterable(
        local.batched(order, lambda i: tokens // len(ids[i]), work)
    )


def side_by_side(work: Callable[[list[int]], Any], ids: Sequence[list[int]]) -> Iterator[Any]:
    """`work` on each text, in order, a core to each.

    int8 magnifies the least change in rounding, so no text shares a batch with another.
    """
    with ThreadPool(torch.get_num_threads()) as pool:
        yield from pool.imap(work, ids)


def classifier(encoder: Checkpoint, outputs: int) -> Any:
    """An entailment encoder with a new head, whose first output starts as the entailment's."""
    module = local.load(transformers.AutoModelForSequenceClassification, encoder, dtype="auto")
    module.name_or_path = encoder.name  # a saved adapter names it
    # The word embeddings are over half of the weights, and stay as they are stored.
    words, module.deberta.embeddings.word_embeddings = module.get_input_embeddings(), None
    module.float().set_input_embeddings(words)
    old, new = module.classifier, nn.Linear(module.classifier.in_features, outputs)
    with torch.no_grad():
        new.weight.zero_()[0] = (old.weight[0] - old.weight[1]) / 4
        new.bias.zero_()
    module.classifier = new
    return module.eval()


def adapted(encoder: Checkpoint, outputs: int, folder: Path) -> Any:
    """The encoder under the adapter that is saved in `folder`."""
    with checkpoints.extra():
        import peft  # slow, and not needed once an adapter has been quantised

    return peft.PeftModel.from_pretrained(classifier(encoder, outputs), folder, torch_device="cpu")


def quantise(encoder: Checkpoint, module: Any, folder: Path) -> None:
    """Write a classifier in int8, fitted to a few fixed texts."""
    texts, targets, _ = zip(*prompts.DEMONSTRATIONS, strict=True)
    deberta.quantise(module, pairs(encoder, targets, texts), folder)


@torch.no_grad()
def _network(adapter: Adapter, precision: str, place: str) -> deberta.Pass | deberta.Int8Pass:
    encoder = checkpoints.resolve(adapter.encoder)

    def merged() -> Any:
        return adapted(encoder, len(adapter.labels), adapter.folder).merge_and_unload().eval()

    if precision != "int8":
        return deberta.Pass(merged().to(place, getattr(torch, precision)))
    version = digest([adapter.version, encoder.version, deberta.INT8_VERSION])[:40]
    return local.converted(
        adapter.name, version, lambda draft: quantise(encoder, merged(), draft), deberta.Int8Pass
    )


def seconds(adapter: Adapter, texts: Sequence[str]) -> float:
    """About how long this processor needs for these texts, from its speed on one small layer."""
    config = local.load(transformers.AutoConfig, checkpoints.resolve(adapter.encoder))
    depth = config.num_hidden_layers
    config.update({"num_hidden_layers": 1, "vocab_size": 1})
    module = transformers.DebertaV2ForSequenceClassification(config).eval()
    with paths.draft_folder(paths.work()) as draft:
        deberta.quantise(module, [[0]], draft)
        network, ids = deberta.Int8Pass(draft), [[0] * 50] * 20 * torch.get_num_threads()
        start = time.perf_counter()
        list(side_by_side(lambda each: network.lower(each, 1), ids))
        per_token = depth * (time.perf_counter() - start) / sum(map(len, ids))
    # A token is about 4.3 characters of English, and the claim about the target adds 14.
    tokens = sum(min(14 + len(text) / 4.3, config.max_position_embeddings) for text in texts)
    return float(tokens * per_token)
