"""Training the adapter on an encoder's upper layers. The layers under it read each text once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from tqdm import tqdm

from bcare.inference.backends import batching, deberta, local
from bcare.inference.backends.fine_tuning import shuffled_batches

BATCH = 16
# The frozen layers' output for some token ids. Models that share those layers may share it.
Memory = dict[tuple[int, ...], Tensor]


class Upper:
    """A PEFT model, run from its lowest adapted layer on. `lower` runs the rest in int8."""

    def __init__(
        self, model: Any, memory: Memory | None = None, lower: deberta.Pass | None = None
    ) -> None:
        self.model, self.place = model, local.device()
        self.network = deberta.Pass(model.to(self.place).eval().get_base_model())
        self.lower = lower or self.network
        self.frozen = min(model.active_peft_config.layers_to_transform)
        self.memory: Memory = {} if memory is None else memory

    def remember(self, pairs: Sequence[list[int]]) -> None:
        """Pass those of the texts that are new through the frozen layers, without dropout."""
        self.model.eval()
        new = sorted(sorted({*map(tuple, pairs)} - self.memory.keys()), key=len)
        if not new:
            return
        # The longest go first, so that each batch fits in the memory that the last one freed.
        batches = [new[start : start + BATCH] for start in range(0, len(new), BATCH)][::-1]
        each = map if self.lower is self.network else batching.side_by_side
        for states in tqdm(each(self._read, batches), "Reading", len(batches)):
            self.memory.update(states)

    @torch.no_grad()
    def _read(self, batch: list[tuple[int, ...]]) -> Memory:
        ids, mask = deberta.padded_ids(list(map(list, batch)), self.lower.module.device)
        states = self.lower.through(self.lower.embed(ids), mask, range(self.frozen))
        return {x: each[: len(x)].half().cpu() for x, each in zip(batch, states, strict=True)}

    def _logits(self, pairs: Sequence[list[int]]) -> Tensor:
        states, mask = deberta.padded([self.memory[tuple(each)] for each in pairs], self.place)
        upper = range(self.frozen, len(self.network.layers))
        return self.network.head(self.network.through(states.float(), mask, upper))

    @torch.no_grad()
    def logits(self, pairs: Sequence[list[int]], dropout_seed: int | None = None) -> Tensor:
        """A row of logits per text. With a seed, the upper layers keep their dropout."""
        self.remember(pairs)
        order = torch.tensor(list(map(len, pairs))).argsort(stable=True)
        self.model.train(dropout_seed is not None)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(dropout_seed or 0)
            found = [self._logits([pairs[i] for i in batch]) for batch in order.split(BATCH)]
        self.model.eval()
        return torch.cat(found).cpu()[order.argsort()]

    def fit(
        self,
        pairs: Sequence[list[int]],
        wanted: Tensor,
        loss: Callable[[Tensor, Tensor], Tensor],
        epochs: int,
        rate: float,
        seed: int,
        dropout: bool = True,
    ) -> None:
        """AdamW on `loss(logits, wanted)`, at a rate that rises for a tenth of the steps."""
        self.remember(pairs)
        trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        groups = [
            {"params": [x for name, x in trained.items() if part in name], "lr": rate * factor}
            for part, factor in {"lora_": 1, "pooler": 0.2, "classifier": 2}.items()
        ]
        steps = epochs * math.ceil(len(pairs) / BATCH)
        optimizer = torch.optim.AdamW(groups, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
        self.model.train(dropout)
        with torch.random.fork_rng(devices=[]), tqdm(total=steps, desc="Training") as bar:
            torch.manual_seed(seed)
            for _ in range(epochs):
                for batch in shuffled_batches(list(map(len, pairs)), BATCH, pool=32):
                    logits = self._logits([pairs[i] for i in batch])
                    loss(logits, wanted[batch].to(self.place)).backward()
                    nn.utils.clip_grad_norm_(trained.values(), 1.0)
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                    bar.update()
        self.model.eval()
