"""A checkpoint that classifies a pair of texts, such as an entailment model, as a local model.

It answers `Score` requests whose options are its labels. A prompt's message is the first text of
the pair, and its `lead` is the second.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from bcare.errors import UserError
from bcare.inference.backends.batching import BATCH_TOKENS, scale
from bcare.inference.backends.encoding import Encoder
from bcare.inference.calls import Prompt


class PairEncoder(Encoder):
    """Gives each token as a tuple of all the model's inputs, since some want a segment id too."""

    def __init__(self, tokenizer: Any, config: Any, context: int) -> None:
        super().__init__(tokenizer, False, min(context, tokenizer.model_max_length))
        self._labels = {label.lower(): index for index, label in config.id2label.items()}
        if "not_entailment" in self._labels:  # a model with two labels, such as a zero-shot one
            self._labels.setdefault("contradiction", self._labels["not_entailment"])

    def _wholes(self, prompts: Sequence[Prompt]) -> list[list[Any]]:
        # A text that spells a control token, such as </s>, stays text.
        texts, leads = [each.message for each in prompts], [each.lead for each in prompts]
        pairs = self.tokenizer(texts, leads, split_special_tokens=True, verbose=False)
        inputs = zip(*(pairs[name] for name in self.tokenizer.model_input_names), strict=True)
        return [list(zip(*each, strict=True)) for each in inputs]

    def options(self, prompt: Prompt, options: tuple[str, ...]) -> list[list[int]]:
        """Each option's position among the model's labels."""
        if unknown := [option for option in options if option not in self._labels]:
            raise UserError(
                f"{self.tokenizer.name_or_path} only sorts pairs of texts into "
                f"{', '.join(self._labels)}, and cannot say {unknown[0]!r}: name another model."
            )
        return [[self._labels[option]] for option in options]


class PairNetwork:
    """Runs a batch of encoded pairs."""

    def __init__(self, module: Any, tokenizer: Any) -> None:
        self.module, self.tokenizer = module, tokenizer

    def batch_size(self, tokens: int) -> int:
        """How many pairs of this many tokens to run together."""
        return max(1, BATCH_TOKENS * scale(self.module.device) // tokens)

    @torch.inference_mode()
    def score(
        self, contexts: list[list[Any]], shared: list[int], options: list[list[int]]
    ) -> list[list[float]]:
        """Each option's log-probability for each pair."""
        names, width = self.tokenizer.model_input_names, max(map(len, contexts))
        padding = tuple(self.tokenizer.pad_token_id * (name == "input_ids") for name in names)
        inputs = torch.from_numpy(np.array([x + [padding] * (width - len(x)) for x in contexts]))
        batch = dict(zip(names, inputs.to(self.module.device).permute(2, 0, 1), strict=True))
        logprobs = self.module(**batch).logits.float().log_softmax(dim=-1)
        return list(logprobs[:, [label for (label,) in options]].tolist())

    def generate(self, *request: Any) -> NoReturn:
        raise UserError(
            f"{self.tokenizer.name_or_path} only classifies pairs of texts and cannot write an "
            "answer: name a language model."
        )

    trace = generate
