"""One training loop, and the two things that it trains: an encoder's top layers, and an adapter.

In both, the frozen layers underneath read each text once.
"""

import copy
import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from numpy.typing import ArrayLike
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm import tqdm

from bcare import paths
from bcare.errors import UserError
from bcare.inference.adapters import WEIGHTS, Adapter
from bcare.inference.backends import checkpoints, compact, deberta, encoding, local
from bcare.inference.backends.checkpoints import Checkpoint
from bcare.scores import Floats

RANK, BATCH = 16, 16
MAX_TOKENS = 128
_READ_AT_ONCE = 32
_HEAD = "head.safetensors"


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _chunks(items: Sequence[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _fit(
    groups: list[dict[str, Any]],
    loss: Callable[[list[int]], Tensor],
    lengths: list[int],
    epochs: int,
    batch: int,
    pool: int,
    clip: bool,
) -> None:
    """AdamW on `loss(rows)`, at rates that rise for a tenth of the steps and then fall to zero.

    Rows are sorted by length within random pools of `pool` batches, so that little is padding.
    """
    steps = epochs * math.ceil(len(lengths) / batch)
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    with tqdm(total=steps, desc="Training", leave=False, delay=5) as bar:
        for _ in range(epochs):
            pools = _chunks(torch.randperm(len(lengths)).tolist(), pool * batch)
            batches = _chunks([i for x in pools for i in sorted(x, key=lengths.__getitem__)], batch)
            for i in torch.randperm(len(batches)).tolist():
                loss(batches[i]).backward()
                if clip:
                    nn.utils.clip_grad_norm_([x for each in groups for x in each["params"]], 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                bar.update()


class Lora:
    """A PEFT model of a DeBERTa classifier, run from its lowest adapted layer on.

    `memory` has the frozen layers' output by token ids, and models with those layers may share it.
    """

    def __init__(self, model: Any, memory: dict[tuple[int, ...], Tensor] | None = None) -> None:
        self.model, self.place = model, local.device()
        self.network = deberta.Pass(model.to(self.place).eval().get_base_model())
        self.frozen = min(model.active_peft_config.layers_to_transform)
        self.memory = {} if memory is None else memory

    def _remember(self, pairs: Sequence[list[int]]) -> None:
        new = sorted(sorted({*map(tuple, pairs)} - self.memory.keys()), key=len)
        # The longest go first, so that each batch fits in the memory that the last one freed.
        for batch in tqdm(_chunks(new, BATCH)[::-1], "Reading", leave=False, delay=5):
            ids, mask = deberta.padded(batch, self.place)
            with torch.no_grad():
                states = self.network.through(self.network.embed(ids), mask, range(self.frozen))
            for each, row in zip(batch, states, strict=True):
                self.memory[each] = row[: len(each)].half().cpu()

    def remember_in_int8(self, encoder: Checkpoint, pairs: Sequence[list[int]]) -> None:
        """Read these texts with the frozen layers in int8, so that training meets its rounding."""
        with paths.draft_folder(paths.work()) as draft:
            compact.quantise(encoder, compact.classifier(encoder, 1), draft)
            lower = functools.partial(deberta.Int8Pass(draft).lower, layers=self.frozen)
            read = tqdm(compact.side_by_side(lower, pairs), "Reading", len(pairs), delay=5)
            for ids, states in zip(pairs, read, strict=True):
                self.memory[tuple(ids)] = torch.from_numpy(states).half()

    def _logits(self, pairs: Sequence[list[int]]) -> Tensor:
        states, mask = deberta.padded([self.memory[tuple(each)] for each in pairs], self.place)
        upper = range(self.frozen, len(self.network.layers))
        return self.network.head(self.network.through(states.float(), mask, upper))

    @torch.no_grad()
    def logits(self, pairs: Sequence[list[int]], dropout_seed: int | None = None) -> Tensor:
        """A row of logits per text. With a seed, the upper layers keep their dropout."""
        self._remember(pairs)
        order = torch.tensor(list(map(len, pairs))).argsort(stable=True)
        self.model.train(dropout_seed is not None)
        with _seeded(dropout_seed or 0):
            found = [self._logits([pairs[i] for i in batch]) for batch in order.split(BATCH)]
        self.model.eval()
        return torch.cat(found).cpu()[order.argsort()]

    def fit(
        self, pairs: Sequence[list[int]], wanted: ArrayLike, epochs: int, rate: float, seed: int
    ) -> None:
        """Train on each text's class index, with dropout, or on its evidence, shape (n, k).

        Evidence is learnt by cross-entropy against a third of it, and a NaN teaches nothing.
        """
        self._remember(pairs)
        targets = torch.tensor(np.asarray(wanted))

        def loss(rows: list[int]) -> Tensor:
            logits = self._logits([pairs[i] for i in rows]).cpu()
            if targets.ndim == 1:
                return nn.functional.cross_entropy(logits, targets[rows])
            shares = targets[rows].float() / 3
            known = ~shares.isnan()
            return nn.functional.binary_cross_entropy_with_logits(logits[known], shares[known])

        trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        groups = [
            {"params": [x for name, x in trained.items() if part in name], "lr": rate * factor}
            for part, factor in {"lora_": 1, "pooler": 0.2, "classifier": 2}.items()
        ]
        self.model.train(targets.ndim == 1)
        with _seeded(seed):
            _fit(groups, loss, list(map(len, pairs)), epochs, BATCH, pool=32, clip=True)
        self.model.eval()

    def save(self, folder: Path, kept: float = 1) -> None:
        """Write the adapter as PEFT does, in half precision, with a share of its change `kept`."""
        with checkpoints.writing(folder) as draft:
            self.model.save_pretrained(draft, save_embedding_layers=False)
            (draft / "README.md").unlink(missing_ok=True)  # an empty template of a model card
            weights = load_file(draft / WEIGHTS).items()
            halved = {name: (x * kept if "lora_B" in name else x).half() for name, x in weights}
            save_file(halved, draft / WEIGHTS, {"format": "pt"})


def new_adapter(encoder: Checkpoint, outputs: int, layers: int, seed: int) -> Any:
    """The encoder with a new head, and a new adapter on every product of its top `layers`."""
    module = compact.classifier(encoder, outputs)
    config = peft.LoraConfig(
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=["query_proj", "key_proj", "value_proj", "dense"],
        layers_to_transform=list(range(module.config.num_hidden_layers))[-layers:],
        modules_to_save=["pooler", "classifier"],
    )
    with _seeded(seed):
        return peft.get_peft_model(module, config)


def continued(adapter: Adapter, outputs: int | None = None) -> Any:
    """An adapter ready to be trained further. With a number of `outputs`, it gets a blank head."""
    encoder = checkpoints.resolve(adapter.encoder)
    config = peft.LoraConfig.from_pretrained(str(adapter.folder))
    config.inference_mode = False
    model = peft.get_peft_model(compact.classifier(encoder, outputs or len(adapter.labels)), config)
    weights = load_file(adapter.folder / WEIGHTS)
    if outputs:
        heads = {name: x for name, x in weights.items() if ".classifier." in name}
        weights |= {name: torch.zeros(outputs, *x.shape[1:]) for name, x in heads.items()}
    peft.set_peft_model_state_dict(model, weights)
    return model


class _Given(nn.Module):
    """Stands in for the embeddings, and passes on the frozen layers' output."""

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        return next(x for x in (*inputs, *named.values()) if getattr(x, "ndim", 0) == 3)


def _first_token(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(each[:, :1] for each in inputs)


def _stack(model: Any) -> nn.ModuleList:
    return next(each for each in model.modules() if isinstance(each, nn.ModuleList))


def _forward(model: Any, inputs: Sequence[Tensor]) -> Tensor:
    """The last states for a batch of token ids, or of states from lower layers."""
    padded, mask = deberta.padded(inputs, local.device())
    name = "inputs_embeds" if padded.ndim == 3 else "input_ids"
    return model(**{name: padded}, attention_mask=mask.long()).last_hidden_state


class Pretrained:
    """An encoder that is never changed, with a memory of what its lower layers made of a text."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # the pretraining head is dropped on purpose
        try:
            self.model = local.load(transformers.AutoModel, checkpoint, dtype=torch.float32)
        finally:
            transformers.logging.set_verbosity(verbosity)
        if self.model.config.is_encoder_decoder or not hasattr(self.model, "embeddings"):
            raise UserError(f"{checkpoint.name} is not a text encoder: name one such as RoBERTa.")
        self.model.pooler = None
        self.model.to(local.device()).eval()
        self.tokenizer = local.load(transformers.AutoTokenizer, checkpoint)
        self._states: dict[tuple[int, str], Tensor] = {}

    def _copy(self, embeddings: nn.Module, layers: nn.Module) -> Any:
        swapped = {id(self.model.embeddings): embeddings, id(_stack(self.model)): layers}
        return copy.deepcopy(self.model, swapped)

    def top(self, frozen: int) -> Any:
        """A copy of all that lies above the `frozen` lowest layers. With none, that is all."""
        if not frozen:
            return copy.deepcopy(self.model)
        layers = copy.deepcopy(_stack(self.model)[frozen:])
        # What all layers share, such as DeBERTa's relative positions, is frozen too.
        top = self._copy(_Given(), layers).requires_grad_(False)
        layers.requires_grad_(True)
        with torch.no_grad():
            whole, split = (
                _forward(model, self.inputs(["A check."], below))
                for model, below in [(self.model, 0), (top, frozen)]
            )
        if not torch.allclose(whole, split, atol=1e-2):
            raise UserError('This encoder cannot be cut between layers: train "all" of them.')
        return top

    def joined(self, top: Any, frozen: int) -> Any:
        """One whole encoder, from the frozen layers and a trained `top`."""
        if not frozen:
            return top
        layers = [*_stack(self.model)[:frozen], *_stack(top)]
        return self._copy(self.model.embeddings, nn.ModuleList(layers))

    @torch.no_grad()
    def inputs(self, texts: Sequence[str], frozen: int, keep: bool = True) -> list[Tensor]:
        """Each text's token ids, or its states after the `frozen` lowest layers."""
        limit = min(MAX_TOKENS, self.tokenizer.model_max_length)
        plain = encoding.as_text(self.tokenizer, texts)
        found_ids = self.tokenizer(plain, truncation=True, max_length=limit)["input_ids"]
        ids = dict(zip(texts, map(torch.tensor, found_ids), strict=True))
        if not frozen:
            return [ids[text] for text in texts]
        new = sorted((x for x in ids if (frozen, x) not in self._states), key=lambda x: len(ids[x]))
        bottom = self._copy(self.model.embeddings, _stack(self.model)[:frozen]) if new else None
        found = self._states if keep else ChainMap({}, self._states)
        for batch in _chunks(new, _READ_AT_ONCE):
            states = _forward(bottom, [ids[text] for text in batch]).cpu()
            for text, each in zip(batch, states, strict=True):
                found[frozen, text] = each[: len(ids[text])].clone()
        return [found[frozen, text] for text in texts]

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Floats:
        """The mean of each text's last states, at unit length."""
        means = []
        for batch in _chunks(self.inputs(texts, 0), _READ_AT_ONCE):
            states = zip(_forward(self.model, batch), batch, strict=True)
            means += [each[: len(tokens)].mean(dim=0) for each, tokens in states]
        return np.asarray(nn.functional.normalize(torch.stack(means)).cpu().numpy(), dtype=float)


@functools.lru_cache(maxsize=2)
def pretrained(checkpoint: Checkpoint) -> Pretrained:
    """The encoder for a checkpoint, shared by all that use it in this process."""
    return Pretrained(checkpoint)


class Classifier:
    """The top `layers` of a pretrained encoder, or "all" of it, and one logit on token 0."""

    def __init__(self, checkpoint: Checkpoint, layers: int | str) -> None:
        self.base = pretrained(checkpoint)
        depth = self.base.model.config.num_hidden_layers
        self.frozen = max(0, depth - layers) if isinstance(layers, int) else 0
        self.top, self.is_whole = self.base.top(self.frozen), layers == "all"
        self.head = nn.Linear(self.top.config.hidden_size, 1, device=local.device())
        # Only the first token is read, so after the last attention the others are not needed.
        attention = getattr(_stack(self.top)[-1], "attention", None)
        if attention is not None and hasattr(attention, "output"):
            attention.output.register_forward_pre_hook(_first_token)

    def _logits(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.head(_forward(self.top, inputs)[:, 0])[:, 0]

    def fit(self, texts: Sequence[str], errors: Sequence[bool], how: Any) -> None:
        """Train by binary cross-entropy, as a `corrector.Training` says."""
        inputs = self.base.inputs(texts, self.frozen)
        targets = torch.tensor(errors, device=local.device()).float()

        def loss(rows: list[int]) -> Tensor:
            logits = self._logits([inputs[i] for i in rows])
            return nn.functional.binary_cross_entropy_with_logits(logits, targets[rows])

        # The head starts at the error rate, so that what is not learnt is still calibrated.
        error_rate = (targets.sum() + 1) / (len(texts) + 2)
        nn.init.zeros_(self.head.weight)
        nn.init.constant_(self.head.bias, float(error_rate.logit()))
        weights = [*self.top.parameters(), *self.head.parameters()]
        self.top.train()
        with _seeded(how.seed):
            if self.is_whole:
                # At the paper's small rate, a head of zeros stays near zero and little is learnt.
                bound = self.head.in_features**-0.5
                nn.init.uniform_(self.head.weight, -bound, bound)
            groups = [{"params": weights, "lr": how.learning_rate}]
            _fit(groups, loss, list(map(len, inputs)), how.epochs, how.batch, pool=4, clip=False)
        self.top.eval()

    @torch.no_grad()
    def probabilities(self, texts: Sequence[str], keep: bool = False) -> Floats:
        """Each text's probability. `keep` remembers its frozen states for other classifiers."""
        found = np.empty(len(texts))
        order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
        for batch in _chunks(order, _READ_AT_ONCE):
            inputs = self.base.inputs([texts[i] for i in batch], self.frozen, keep)
            found[batch] = self._logits(inputs).sigmoid().cpu().numpy()
        return found

    def save(self, folder: Path) -> None:
        """Write the whole encoder, its tokenizer and the head."""
        self.base.joined(self.top, self.frozen).save_pretrained(folder)
        self.base.tokenizer.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD)

    def load_head(self, folder: Path) -> None:
        """Read the head that `save` wrote."""
        self.head.load_state_dict(load_file(folder / _HEAD))
