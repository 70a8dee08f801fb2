"""Scoring and sampling with a causal or a sequence-to-sequence network."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from transformers import TopPLogitsWarper
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from bcare.inference.cache import digest
from bcare.inference.calls import Generate, Reply, Trace

# Tokens in a batch, counting a shared prefix once per sequence, since its cache is copied.
BATCH_TOKENS = 3072
# Enough prompts that CTranslate2 reads the decoder's weights once for many.
_INT8_BATCH = 16
Decode = Callable[[list[int]], str]


def batch_tokens(device: torch.device | str) -> int:
    """The tokens that a device's batch starts with: a CPU's, for every 5 GB of a GPU's memory."""
    if torch.device(device).type != "cuda":
        return BATCH_TOKENS
    return BATCH_TOKENS * max(1, int(torch.cuda.get_device_properties(device).total_memory // 5e9))


def opening(contexts: list[list[int]]) -> list[int]:
    """The tokens that all these contexts start with, short of the last of any."""
    columns = zip(*(each[:-1] for each in contexts), strict=False)
    return [ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns)]


@dataclass
class Answer:
    """Token ids, their log-probabilities, and the middle layer's state as it chose the last.

    Only a `Trace` has a state, and only if the answer goes on past its first token.
    """

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    state: list[float] = field(default_factory=list)


def reply(answers: list[Answer], how: Generate, decode: Decode) -> Reply:
    """One request's answers, as `Generate` and `Trace` describe them."""
    found = {
        "texts": [decode(each.ids) for each in answers],
        "logprobs": [sum(each.logprobs) for each in answers],
        "lengths": [len(each.ids) for each in answers],
    }
    if not isinstance(how, Trace):
        return found
    # Alone, a token can lose its leading space, so each piece is what it adds to the text.
    so_far = [[decode(each.ids[:n]) for n in range(len(each.ids) + 1)] for each in answers]
    width = max(2, *(len(each.state) for each in answers))
    states = [each.state or [0.0] * width for each in answers]
    return found | {
        "tokens": [[b[len(a) :] for a, b in pairwise(texts)] for texts in so_far],
        "token_logprobs": [each.logprobs for each in answers],
        "covariance": np.atleast_2d(np.cov(states)).tolist(),
    }


class Network:
    """Runs a batch of contexts, then extends them one token at a time.

    A causal model reads their `shared` opening once, for all the batches that have it.
    """

    def __init__(self, module: Any) -> None:
        self.module = module
        self.causal = not module.config.is_encoder_decoder
        accepted = inspect.signature(module.forward).parameters
        self._cache_name = "cache" if "cache" in accepted else "past_key_values"  # its older name
        self._optional = {"position_ids", "logits_to_keep"} & set(accepted)
        self._prefix = functools.lru_cache(maxsize=4)(self._read_prefix)
        self._cache: Any = None
        self._states: list[list[float]] = []
        self._mask = self._encoded = torch.empty(0)

    def batch_size(self, tokens: int) -> int:
        """How many requests of this many tokens to run together."""
        # A sliding window would count padding, which can double a sequence.
        window = getattr(self.module.config.get_text_config(), "sliding_window", None)
        if window and 2 * tokens > window:
            return 1
        return batch_tokens(self.module.device) // tokens

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.from_numpy(np.array(values, dtype=np.int64)).to(self.module.device)

    def _forward(self, ids: torch.Tensor, watch: bool = False) -> torch.Tensor:
        inputs = {self._cache_name: self._cache, "use_cache": True}
        if self.causal:
            positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            inputs |= {"input_ids": ids} | {name: optional[name] for name in self._optional}
        else:
            inputs |= {"decoder_input_ids": ids, "encoder_outputs": (self._encoded,)}
        inputs |= {"output_hidden_states": True} if watch else {}
        output = self.module(attention_mask=self._mask, **inputs)
        layers = output.get("hidden_states" if self.causal else "decoder_hidden_states")
        self._states = layers[len(layers) // 2][:, -1].tolist() if watch else []
        self._cache = output[self._cache_name]
        return torch.log_softmax(output.logits[:, -1].float(), dim=-1)

    def _read_prefix(self, ids: tuple[int, ...]) -> Any:
        self._cache, self._mask = None, self._tensor([[1] * len(ids)])
        self._forward(self._tensor([ids]))
        return self._cache

    def _start(self, contexts: list[list[int]], shared: list[int]) -> torch.Tensor:
        """Next-token log-probabilities after each context, shape (contexts, vocabulary)."""
        self._cache = None  # the last batch's may be what filled the memory
        if not self.causal:
            width = max(map(len, contexts))
            ids = self._tensor([each + [0] * (width - len(each)) for each in contexts])
            self._mask = self._tensor([[1] * len(c) + [0] * (width - len(c)) for c in contexts])
            self._encoded = self.module.get_encoder()(ids, attention_mask=self._mask)[0]
            first = self.module.generation_config.decoder_start_token_id
            return self._forward(self._tensor([[first]] * len(contexts)))
        self._cache = copy.deepcopy(self._prefix(tuple(shared))) if shared else None
        self._mask = self._tensor([[1] * len(shared)])
        return self._extend([0] * len(contexts), [each[len(shared) :] for each in contexts])

    def _extend(
        self, parents: list[int], pieces: list[list[int]], watch: bool = False
    ) -> torch.Tensor:
        """Extend sequence `parents[i]` by `pieces[i]`; sequences not named are dropped."""
        if parents != list(range(len(self._mask))):
            index = self._tensor(parents)
            self._mask = self._mask[index]
            if self._cache is not None:
                self._cache.reorder_cache(index)
            if not self.causal:
                self._encoded = self._encoded[index]
        # Padding goes before a piece, so that all sequences end together.
        width = max(map(len, pieces))
        if self.causal:
            mask = self._tensor([[0] * (width - len(each)) + [1] * len(each) for each in pieces])
            self._mask = torch.cat([self._mask, mask], dim=1)
        return self._forward(self._tensor([[0] * (width - len(x)) + x for x in pieces]), watch)

    @torch.inference_mode()
    def score(
        self, contexts: list[list[int]], shared: list[int], options: list[list[int]]
    ) -> list[list[float]]:
        """Each option's summed log-probabilities after each context."""
        logprobs = self._start(contexts, shared)
        totals = [[0.0] * len(options) for _ in contexts]
        live = [(i, i, k) for i in range(len(contexts)) for k in range(len(options))]
        for position in range(max(map(len, options))):
            slots, tokens = self._tensor([(slot, options[k][position]) for slot, _, k in live]).T
            for (_, i, k), value in zip(live, logprobs[slots, tokens].tolist(), strict=True):
                totals[i][k] += value
            if live := [each for each in live if len(options[each[2]]) > position + 1]:
                pieces = [[options[k][position]] for _, _, k in live]
                logprobs = self._extend([slot for slot, _, _ in live], pieces)
                live = [(slot, i, k) for slot, (_, i, k) in enumerate(live)]
        return totals

    @torch.inference_mode()
    def generate(
        self, contexts: list[list[int]], shared: list[int], how: Generate, decode: Decode
    ) -> list[list[Answer]]:
        """For each context, `how.samples` answers. Each ends at a stop token, or a `Trace`'s line.

        Every sample has its own generator, so it does not depend on the rest of the batch.
        """
        stop = torch.tensor(self.module.generation_config.eos_token_id or []).flatten().tolist()
        n, is_trace = how.samples, isinstance(how, Trace)

        def goes_on(ids: list[int]) -> bool:
            return ids[-1] not in stop and not (is_trace and "\n" in decode(ids).lstrip())

        # Seeding from the context too keeps different prompts from sharing their random numbers.
        seeds = [int(digest([how.seed, context])[:15], 16) for context in contexts]
        generators = [torch.Generator().manual_seed(s + k) for s in seeds for k in range(n)]
        answers = [Answer() for _ in generators]
        logprobs = self._start(contexts, shared)
        live = [(j // n, j) for j in range(len(generators))]
        for position in range(how.max_tokens):
            logprobs = logprobs.cpu()
            choose = [_chooser(each, how) for each in logprobs]
            for slot, j in live:
                answers[j].ids.append(token := choose[slot](generators[j]))
                answers[j].logprobs.append(float(logprobs[slot, token]))
                answers[j].state = self._states[slot] if self._states else []
            # Samples that agree so far share one sequence.
            steps = {j: (slot, answers[j].ids[-1]) for slot, j in live if goes_on(answers[j].ids)}
            if not steps or position + 1 == how.max_tokens:
                break
            distinct = list(dict.fromkeys(steps.values()))
            parents, tokens = [slot for slot, _ in distinct], [[token] for _, token in distinct]
            logprobs = self._extend(parents, tokens, watch=is_trace)
            live = [(distinct.index(step), j) for j, step in steps.items()]
        return [answers[first : first + n] for first in range(0, len(answers), n)]


class PlainNetwork(Network):
    """A causal model that reads each sequence whole and alone, with no cache and no padding."""

    def batch_size(self, tokens: int) -> int:
        return 1

    def _start(self, contexts: list[list[int]], shared: list[int]) -> torch.Tensor:
        self._sequences: list[list[int]] = [[]]
        return self._extend([0] * len(contexts), contexts)

    def _extend(
        self, parents: list[int], pieces: list[list[int]], watch: bool = False
    ) -> torch.Tensor:
        self._sequences = [self._sequences[i] + x for i, x in zip(parents, pieces, strict=True)]
        logits, self._states = [], []
        for ids in self._sequences:
            output = self.module(self._tensor([ids]), use_cache=False, output_hidden_states=watch)
            logits.append(output.logits[0, -1].float())
            if watch:
                layers = output.hidden_states
                self._states.append(layers[len(layers) // 2][0, -1].tolist())
        return torch.stack(logits).log_softmax(dim=-1)


@torch.inference_mode()
def network_for(module: Any) -> Network:
    """A `Network` if its shared, padded cache gives what a plain pass does, else a `PlainNetwork`.

    A recurrent or convolutional layer would count the padding, and so would some kinds of position.
    """
    network, plain = Network(module), PlainNetwork(module)
    if not network.causal:
        return network
    cache = module(network._tensor([[5, 6]]), use_cache=True).get("past_key_values")
    kinds = {type(layer) for layer in getattr(cache, "layers", [None])}
    if not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
        return plain
    contexts = [[5, 6, 7], [5, 6, *range(8, 14)]]
    gap = (network._start(contexts, [5, 6]) - plain._start(contexts, [])).abs().mean()
    return network if gap < (1e-4 if module.dtype == torch.float32 else 0.5) else plain


def _chooser(logprobs: torch.Tensor, how: Generate) -> Callable[[torch.Generator], int]:
    """What draws the next token from these log-probabilities, for each sample in turn."""
    if how.temperature == 0:
        return lambda generator: int(logprobs.argmax())
    logits = logprobs[None] / how.temperature
    if how.top_p < 1:
        nucleus: Any = TopPLogitsWarper(how.top_p)
        logits = nucleus(None, logits)
    weights = logits[0].softmax(-1)
    return lambda generator: int(torch.multinomial(weights, 1, generator=generator))


class Int8Network:
    """Teacher forcing for a T5 model in int8, through CTranslate2, with one batch per thread."""

    def __init__(self, translator: Any, tokenizer: Any) -> None:
        self._model, self._tokens = translator, tokenizer.convert_ids_to_tokens

    def batch_size(self, tokens: int) -> int:
        """How many requests to hand over at once: enough to keep every thread busy."""
        return _INT8_BATCH * (2 * self._model.num_translators - 1)

    def score(
        self, contexts: list[list[int]], shared: list[int], options: list[list[int]]
    ) -> list[list[float]]:
        """Each option's summed log-probabilities. An encoder cannot reuse `shared`."""
        sources = [self._tokens(each) for each in contexts]
        limits = {"max_batch_size": _INT8_BATCH, "max_input_length": 0}
        if all(len(option) == 1 for option in options):
            # One decoder step rates every option, so the encoder runs once.
            results = self._model.translate_batch(
                sources, beam_size=1, min_decoding_length=0, max_decoding_length=1,
                return_logits_vocab=True, **limits,
            )  # fmt: skip
            logits = np.array([np.asarray(result.logits[0][0]) for result in results], dtype=float)
            return list(log_softmax(logits, axis=1)[:, [ids[0] for ids in options]].tolist())
        columns = []
        for option in options:
            results = self._model.score_batch(
                sources, [self._tokens(option)] * len(sources), **limits
            )
            columns.append([sum(result.log_probs[: len(option)]) for result in results])
        return [list(row) for row in zip(*columns, strict=True)]
