"""One training loop, and the two things it trains: an adapter, and an encoder's top layers."""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peft
import torch
import transformers
from numpy.typing import ArrayLike
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm import tqdm

from bcare import paths
from bcare.errors import UserError
from bcare.inference.adapters import WEIGHTS
from bcare.inference.backends import checkpoints, compact, deberta, encoding, local
from bcare.scores import Floats

RANK, BATCH = 16, 16
MAX_TOKENS = 128
_HEAD = "head.safetensors"
# A text's token ids.
Ids = tuple[int, ...]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


@functools.lru_cache(maxsize=2)
def _memory(*frozen_layers: object) -> dict[Ids, Tensor]:
    """What these layers made of each text, for all the models in this process that have them."""
    return {}


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy against class indices, or against probabilities, where NaN teaches nothing."""
    if not targets.is_floating_point():
        return nn.functional.cross_entropy(logits, targets)
    known = ~targets.isnan()
    return nn.functional.binary_cross_entropy_with_logits(logits[known], targets[known])


class _PartlyFrozen(ABC):
    """A model whose frozen layers read a text once, into `memory`, and whose `top` is trained."""

    memory: dict[Ids, Tensor]
    top: nn.Module
    # Rows are sorted by length within random pools of this many batches, so that little is padding.
    pool: int
    clips_gradients: bool

    @abstractmethod
    def _lower(self, ids: Tensor, mask: Tensor) -> Tensor:
        """What the frozen layers make of a padded batch."""

    @abstractmethod
    def _upper(self, states: Tensor, mask: Tensor) -> Tensor:
        """The logits, from that."""

    def _batch(self, texts: Sequence[Ids], keep: bool = True) -> Tensor:
        """A batch's logits. Unless it is to `keep` them, new texts leave nothing in memory."""
        states = self.memory if keep else {x: self.memory[x] for x in texts if x in self.memory}
        if new := [ids for ids in texts if ids not in states]:
            with torch.no_grad():
                read = self._lower(*deberta.padded(new, local.device())).cpu()
            states |= {ids: row[: len(ids)].clone() for ids, row in zip(new, read, strict=True)}
        return self._upper(*deberta.padded([states[ids] for ids in texts], local.device())).cpu()

    @torch.no_grad()
    def _logits(self, texts: Sequence[Ids], keep: bool = True) -> Tensor:
        order = torch.tensor(list(map(len, texts))).argsort(stable=True)
        batches = tqdm(order.split(BATCH), "Reading", leave=False, delay=5)
        found = [self._batch([texts[i] for i in batch], keep) for batch in batches]
        return torch.cat(found)[order.argsort()]

    def _train(
        self, texts: Sequence[Ids], targets: Tensor, groups: list[Any], epochs: int, batch: int
    ) -> None:
        """AdamW, at rates that rise for a tenth of the steps and then fall to zero."""
        lengths = torch.tensor(list(map(len, texts)))
        steps = epochs * math.ceil(len(texts) / batch)
        optimizer = torch.optim.AdamW(groups, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

        def batches() -> Iterator[Tensor]:
            for _ in range(epochs):
                pools = torch.randperm(len(texts)).split(self.pool * batch)
                dealt = torch.cat([x[lengths[x].argsort(stable=True)] for x in pools]).split(batch)
                yield from (dealt[i] for i in torch.randperm(len(dealt)))

        for rows in tqdm(batches(), "Training", steps, leave=False, delay=5):
            _loss(self._batch([texts[i] for i in rows]), targets[rows]).backward()
            if self.clips_gradients:
                nn.utils.clip_grad_norm_([x for each in groups for x in each["params"]], 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        self.top.eval()


class Lora(_PartlyFrozen):
    """A DeBERTa `encoder` with a head of some `outputs`, under the adapter saved in `folder`.

    With no folder, a new adapter goes on every product of the top `layers`. The methods take a
    frame with a `target` and a `text`.
    """

    pool, clips_gradients = 32, True

    def __init__(
        self, encoder: str, outputs: int, folder: Path | None = None, layers: int = 4, seed: int = 0
    ) -> None:
        self.encoder, self.seed = checkpoints.resolve(encoder), seed
        if folder:
            self.model = compact.adapted(self.encoder, outputs, folder)
        else:
            module = compact.classifier(self.encoder, outputs)
            config = peft.LoraConfig(
                r=RANK,
                lora_alpha=2 * RANK,
                target_modules=["query_proj", "key_proj", "value_proj", "dense"],
                layers_to_transform=list(range(module.config.num_hidden_layers))[-layers:],
                modules_to_save=["pooler", "classifier"],
            )
            with _seeded(seed):
                self.model = peft.get_peft_model(module, config)
        self.network = deberta.Pass(self.model.to(local.device()).eval().get_base_model())
        self.frozen = min(self.model.active_peft_config.layers_to_transform)
        self.top = nn.ModuleList([*self.network.layers[self.frozen :], self.model.pooler])
        self.memory = _memory(Lora, self.encoder, self.frozen)

    def _ids(self, rows: pd.DataFrame) -> list[Ids]:
        return list(map(tuple, compact.pairs(self.encoder, rows["target"], rows["text"])))

    def _lower(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.network.through(self.network.embed(ids), mask, range(self.frozen)).half()

    def _upper(self, states: Tensor, mask: Tensor) -> Tensor:
        layers = range(self.frozen, len(self.network.layers))
        return self.network.head(self.network.through(states.float(), mask, layers))

    def blank_head(self, outputs: int) -> None:
        """Put a head of zeros in the place of the trained one."""
        head = nn.Linear(self.model.config.pooler_hidden_size, outputs, device=local.device())
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        self.model.classifier.modules_to_save["default"] = head

    def read_in_int8(self, rows: pd.DataFrame) -> None:
        """Read these texts with the frozen layers in int8, so that training meets its rounding."""
        texts, self.memory = self._ids(rows), {}
        with paths.draft_folder(paths.work()) as draft:
            compact.quantise(self.encoder, compact.classifier(self.encoder, 1), draft)
            lower = functools.partial(deberta.Int8Pass(draft).lower, layers=self.frozen)
            read = tqdm(deberta.side_by_side(lower, texts), "Reading", len(texts), delay=5)
            for ids, states in zip(texts, read, strict=True):
                self.memory[ids] = torch.from_numpy(states).half()

    def logits(self, rows: pd.DataFrame, dropout_seed: int | None = None) -> Floats:
        """A row of logits per text. With a seed, the upper layers keep their dropout."""
        self.top.train(dropout_seed is not None)
        with _seeded(dropout_seed or 0):
            return self._logits(self._ids(rows)).double().numpy()

    def fit(self, rows: pd.DataFrame, wanted: ArrayLike, epochs: int, rate: float) -> None:
        """Train on each text's class index, with dropout, or on its evidence, shape (n, k)."""
        targets = torch.tensor(np.asarray(wanted))
        self.top.train(targets.ndim == 1)
        if targets.ndim == 2:
            targets = targets.float() / 3
        trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        groups = [
            {"params": [x for name, x in trained.items() if part in name], "lr": rate * factor}
            for part, factor in {"lora_": 1, "pooler": 0.2, "classifier": 2}.items()
        ]
        with _seeded(self.seed):
            self._train(self._ids(rows), targets, groups, epochs, BATCH)

    def save(self, folder: Path, kept: float = 1) -> None:
        """Write the adapter as PEFT does, in half precision, with a share of its change `kept`."""
        weights = peft.get_peft_model_state_dict(self.model, save_embedding_layers=False).items()
        halved = {name: (x * kept if "lora_B" in name else x).half() for name, x in weights}
        with checkpoints.writing(folder) as draft:
            self.model.save_pretrained(draft, save_embedding_layers=False)
            (draft / "README.md").unlink(missing_ok=True)  # an empty template of a model card
            save_file(halved, draft / WEIGHTS, {"format": "pt"})


class _Given(nn.Module):
    """Stands in for the embeddings, and passes on the frozen layers' output."""

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        return next(x for x in (*inputs, *named.values()) if getattr(x, "ndim", 0) == 3)


def _last_states(model: Any, inputs: Tensor, mask: Tensor) -> Tensor:
    name = "inputs_embeds" if inputs.ndim == 3 else "input_ids"
    return model(**{name: inputs}, attention_mask=mask.long()).last_hidden_state


class Classifier(_PartlyFrozen):
    """An encoder with one logit on token 0: as a `corrector.Training` says, or a `saved` one."""

    pool, clips_gradients = 4, False

    def __init__(self, how: Any, saved: Path | None = None) -> None:
        encoder, layers = (str(saved), "all") if saved else (how.encoder, how.layers)
        checkpoint, verbosity = checkpoints.resolve(encoder), transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # the pretraining head is dropped on purpose
        try:
            model = checkpoint.load("AutoModel", dtype=torch.float32).to(local.device())
        finally:
            transformers.logging.set_verbosity(verbosity)
        if model.config.is_encoder_decoder or not hasattr(model, "embeddings"):
            raise UserError(f"{checkpoint.name} is not a text encoder: name one such as RoBERTa.")
        model.pooler = None
        self.how, self.model, self.tokenizer = how, model, checkpoint.load("AutoTokenizer")
        self.head = nn.Linear(model.config.hidden_size, 1, device=local.device())
        if saved:
            self.head.load_state_dict(load_file(saved / _HEAD))
        self.bottom, self.top = None, model
        stack = next(each for each in model.modules() if isinstance(each, nn.ModuleList))
        frozen = max(0, len(stack) - layers) if isinstance(layers, int) else 0
        self.memory = _memory(Classifier, checkpoint, frozen)
        if frozen:
            self._cut(stack, frozen)
        # Only the first token is read, so after the last attention the others are not needed.
        if block := dict(stack[-1].named_modules()).get("attention.output"):
            block.register_forward_pre_hook(lambda _, inputs: tuple(x[:, :1] for x in inputs))

    def _cut(self, stack: nn.ModuleList, frozen: int) -> None:
        """Make `bottom` and `top` two encoders that share the whole one's layers between them."""

        def part(embeddings: nn.Module, layers: nn.Module) -> Any:
            swapped = {id(self.model.embeddings): embeddings, id(stack): layers}
            return copy.deepcopy(self.model, swapped)

        # What all layers share, such as DeBERTa's relative positions, is frozen too.
        self.model.requires_grad_(False)
        self.bottom = part(self.model.embeddings, stack[:frozen])
        self.top = part(_Given(), stack[frozen:].requires_grad_(True))
        ids, mask = deberta.padded(self._ids(["A check."]), local.device())
        in_parts = _last_states(self.top, self._lower(ids, mask), mask)
        if not torch.allclose(_last_states(self.model, ids, mask), in_parts, atol=1e-2):
            raise UserError('This encoder cannot be cut between layers: train "all" of them.')

    def _ids(self, texts: Sequence[str]) -> list[Ids]:
        limit = min(MAX_TOKENS, self.tokenizer.model_max_length)
        plain = encoding.as_text(self.tokenizer, texts)
        return list(map(tuple, self.tokenizer(plain, truncation=True, max_length=limit).input_ids))

    def _lower(self, ids: Tensor, mask: Tensor) -> Tensor:
        return _last_states(self.bottom, ids, mask) if self.bottom else ids

    def _upper(self, states: Tensor, mask: Tensor) -> Tensor:
        return self.head(_last_states(self.top, states, mask)[:, 0])[:, 0]

    def fit(self, texts: Sequence[str], errors: Sequence[bool]) -> None:
        """Train by binary cross-entropy."""
        how, targets = self.how, torch.tensor(errors).float()
        # The head starts at the error rate, so that what is not learnt is still calibrated.
        error_rate = (targets.sum() + 1) / (len(texts) + 2)
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, float(error_rate.logit()))
        weights = [*self.top.parameters(), *self.head.parameters()]
        self.top.train()
        with _seeded(how.seed):
            if how.layers == "all":
                # At the paper's small rate, a head of zeros stays near zero and little is learnt.
                bound = self.head.in_features**-0.5
                nn.init.uniform_(self.head.weight, -bound, bound)
            groups = [{"params": weights, "lr": how.learning_rate}]
            self._train(self._ids(texts), targets, groups, how.epochs, how.batch)

    def probabilities(self, texts: Sequence[str], keep: bool = False) -> Floats:
        """Each text's probability. `keep` remembers its frozen states for other classifiers."""
        if not texts:
            return np.empty(0)
        return self._logits(self._ids(texts), keep).sigmoid().double().numpy()

    def save(self, folder: Path) -> None:
        """Write the whole encoder, its tokenizer and the head."""
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD)
