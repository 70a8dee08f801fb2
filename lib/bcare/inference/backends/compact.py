"""The back end of the compact verifiers: int8 on a CPU, and half precision on a GPU."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from bcare import paths
from bcare.inference import adapters, prompts
from bcare.inference.adapters import Adapter
from bcare.inference.backends import checkpoints, deberta, encoding, local
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.inference.cache import digest
from bcare.inference.calls import Prompt


class CompactModel(local.PairModel):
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

    @property
    def labels(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.adapter.labels)}

    def logprobs(self, prompts: list[Prompt]) -> torch.Tensor:
        logits = self.network(self.encoder.pairs(prompts)["input_ids"])
        return nn.functional.logsigmoid(logits.float())

    def seconds(self, texts: Sequence[str]) -> float:
        """About how long these texts take in int8, from this processor's speed on one layer."""
        config = self.checkpoint.load("AutoConfig")
        depth = config.num_hidden_layers
        config.update({"num_hidden_layers": 1, "vocab_size": 1})
        module = transformers.DebertaV2ForSequenceClassification(config).eval()
        with paths.draft_folder(paths.work()) as draft:
            deberta.quantise(module, [[0]], draft)
            network, ids = deberta.Int8Pass(draft), [[0] * 50] * 20 * torch.get_num_threads()
            start = time.perf_counter()
            list(deberta.side_by_side(lambda each: network.lower(each, 1), ids))
            per_token = depth * (time.perf_counter() - start) / sum(map(len, ids))
        # A token is about 4.3 characters of English, and the claim about the target adds 14.
        tokens = sum(min(14 + len(text) / 4.3, config.max_position_embeddings) for text in texts)
        return float(tokens * per_token)


def pairs(encoder: Checkpoint, targets: Iterable[str], texts: Iterable[str]) -> list[list[int]]:
    """The token ids of each target with its text, as a verifier reads them."""
    asked = [adapters.profile(*each, ()).prompt for each in zip(targets, texts, strict=True)]
    return encoding.encoder(encoder).pairs(asked)["input_ids"]


def classifier(encoder: Checkpoint, outputs: int) -> Any:
    """An entailment encoder with a new head, whose first output starts as the entailment's."""
    module = encoder.load("AutoModelForSequenceClassification", dtype="auto")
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
    """The encoder under the adapter that is saved in `folder`, which can be trained further."""
    with checkpoints.extra():
        import peft  # slow, and not needed once an adapter has been quantised
    module = classifier(encoder, outputs)
    return peft.PeftModel.from_pretrained(module, folder, is_trainable=True, torch_device="cpu")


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
    with local.converted(adapter.name, version, lambda x: quantise(encoder, merged(), x)) as folder:
        return deberta.Int8Pass(folder)
