"""A DeBERTa-v3 classifier's forward pass, cut to what a short text needs: in floats, and in int8.

transformers' own pass scores every token against all 512 relative positions, in every layer. These
take only the distances that occur, and in the last layer only the first token, which is all that
the head reads.
"""

import ctypes
import functools
import platform
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import onnxruntime
import torch
from onnx import numpy_helper, parser
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DebertaV2Config
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position


def padded(rows: Sequence[Any], device: Any) -> tuple[Tensor, Tensor]:
    """Rows of token ids or of states as one batch, and a mask that is false for padding."""
    lengths = torch.tensor([len(each) for each in rows])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    batch = pad_sequence(list(map(torch.as_tensor, rows)), batch_first=True)
    return batch.to(device), mask.to(device)


def _positions(config: Any, width: int) -> tuple[Tensor, Tensor]:
    """The embedding's row for each distance in a text, and each pair of tokens' distance."""
    span, places = config.position_buckets, torch.arange(width)
    buckets = make_log_bucket_position(
        torch.arange(1 - width, width), span, config.max_position_embeddings
    )
    return (buckets.long() + span).clamp(0, 2 * span - 1), places[:, None] - places + width - 1


class Pass:
    """Runs a `DebertaV2ForSequenceClassification`, whole or between two of its layers.

    In training it drops hidden units as transformers does, but no attention weights.
    """

    def __init__(self, module: Any) -> None:
        self.module, self.layers = module, module.deberta.encoder.layer
        self.positions = module.deberta.encoder.get_rel_embedding().detach()

    def embed(self, ids: Tensor) -> Tensor:
        """The states that enter the first layer."""
        embeddings = self.module.deberta.embeddings
        return embeddings.LayerNorm(embeddings.word_embeddings(ids).to(self.positions.dtype))

    def through(self, states: Tensor, mask: Tensor, layers: range) -> Tensor:
        """The states after these layers. After the last, only the first token's."""
        near, pairs = (x.to(states.device) for x in _positions(self.module.config, states.shape[1]))
        for depth in layers:
            layer = self.layers[depth]
            asking = states[:, :1] if depth == len(self.layers) - 1 else states
            read = _attend(layer.attention.self, asking, states, mask, self.positions[near], pairs)
            states = _added(layer.attention.output, read, asking)
            states = _added(layer.output, layer.intermediate(states), states)
        return states

    def head(self, states: Tensor) -> Tensor:
        """The logits, from the last layer's states."""
        return self.module.classifier(self.module.pooler(states))

    def __call__(self, ids: Sequence[list[int]]) -> Tensor:
        batch, mask = padded(ids, self.module.device)
        return self.head(self.through(self.embed(batch), mask, range(len(self.layers))))


def _added(block: Any, update: Tensor, states: Tensor) -> Tensor:
    return block.LayerNorm(block.dropout(block.dense(update)) + states)


def _heads(attention: Any, values: Tensor) -> Tensor:
    return values.unflatten(-1, (attention.num_attention_heads, -1)).transpose(-2, -3)


def _attend(
    attention: Any, asking: Tensor, states: Tensor, mask: Tensor, positions: Tensor, pairs: Tensor
) -> Tensor:
    """Disentangled attention: content to content, content to distance, and distance to content."""
    heads = functools.partial(_heads, attention)
    by_query, by_key = heads(attention.query_proj(positions)), heads(attention.key_proj(positions))
    query, key = heads(attention.query_proj(asking)), heads(attention.key_proj(states))
    distance, shape = pairs[: asking.shape[1]], (*query.shape[:2], -1, -1)
    bias = (query @ by_key.mT).gather(-1, distance.expand(shape))
    bias = bias + (key @ by_query.mT).gather(-1, distance.T.expand(shape)).mT
    scale = (3 * query.shape[-1]) ** -0.5
    bias = (bias * scale).masked_fill(~mask[:, None, None], -torch.inf)
    value = heads(attention.value_proj(states))
    read = nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return read.transpose(1, 2).flatten(2)


# The int8 pass is a chain of ONNX graphs, for one text: the embedding, each layer and the head.
_GRAPH = jinja2.Template(Path(__file__).with_name("deberta_int8.j2").read_text(encoding="utf-8"))
# Each of a layer's products, and its module.
_PRODUCTS = {
    "query": "attention.self.query_proj",
    "key": "attention.self.key_proj",
    "value": "attention.self.value_proj",
    "update": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
}
# With weights of seven bits, AVX2's sums of two products cannot overflow.
_LARGEST = 63
_WILD = 16
# Stored graphs are kept under this number. Raise it when they change.
INT8_VERSION = 1


def _graph(step: str, constants: dict[str, Tensor], **numbers: float) -> bytes:
    model = parser.parse_model(_GRAPH.render(numbers, step=step))
    model.graph.initializer.extend(
        numpy_helper.from_array(values.detach().numpy(), name) for name, values in constants.items()
    )
    return bytes(model.SerializeToString())


def _named(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    return {prefix + name: values for name, values in module.named_parameters()}


def _product(name: str, layer: nn.Linear, sample: Tensor) -> dict[str, Tensor]:
    """A product's constants. `sample` holds some of the layer's inputs, one per row.

    A few of DeBERTa's inputs are a hundred times the rest, and would leave those no digits. So
    the inputs' means, and the inputs that stray furthest from them, stay in float32.
    """
    weight, mean = layer.weight.T, sample.mean(dim=0)
    wild = (sample - mean).abs().amax(dim=0).topk(_WILD).indices
    is_tame = torch.ones(len(mean)).index_fill(0, wild, 0)
    tame = weight * is_tame[:, None]
    steps = tame.abs().amax(dim=0).clamp(min=1e-12) / _LARGEST
    constants = {
        "mean": mean,
        "is_tame": is_tame,
        "weight": (tame / steps).round().to(torch.int8),
        "steps": steps,
        "wild": wild,
        "wild_weight_and_bias": torch.vstack([weight[wild], layer.bias + mean @ weight]),
    }
    return {f"{name}_{part}": values for part, values in constants.items()}


def _layer(network: Pass, layer: Any, seen: dict[Any, list[Tensor]]) -> bytes:
    attention = layer.attention.self
    constants = _named(layer.attention.output.LayerNorm, "middle_")
    constants |= _named(layer.output.LayerNorm, "y_")
    for name, path in _PRODUCTS.items():
        linear = layer.get_submodule(path)
        constants |= _product(name, linear, torch.cat(seen.pop(linear)))
    constants["by_query"] = _heads(attention, attention.query_proj(network.positions))
    constants["by_key"] = _heads(attention, attention.key_proj(network.positions))
    heads, _, size = constants["by_key"].shape
    constants["split"] = torch.tensor([0, heads, size])
    return _graph("layer", constants, scale=(3 * size) ** -0.5, epsilon=layer.output.LayerNorm.eps)


@torch.no_grad()
def quantise(module: Any, samples: Sequence[list[int]], folder: Path) -> None:
    """Write a float32 classifier for `Int8Pass`, from what it makes of a few texts' token ids."""
    network, seen = Pass(module), defaultdict(list)

    def note(linear: nn.Linear, inputs: tuple[Tensor]) -> None:
        if inputs[0].ndim == 3:  # a text's tokens, and not the positions
            seen[linear].append(inputs[0][0])

    for each in network.layers.modules():
        if type(each) is nn.Linear:
            each.register_forward_pre_hook(note)
    embeddings = module.deberta.embeddings
    module.config.save_pretrained(folder)
    np.save(folder / "words.npy", embeddings.word_embeddings.weight.detach().numpy())
    first = _graph("embed", _named(embeddings.LayerNorm), epsilon=embeddings.LayerNorm.eps)
    (folder / "embed.onnx").write_bytes(first)
    states = [network.embed(torch.tensor([ids])) for ids in samples]
    masks = [torch.ones(1, len(ids), dtype=torch.bool) for ids in samples]
    for depth, layer in enumerate(network.layers):
        step = functools.partial(network.through, layers=range(depth, depth + 1))
        states = list(map(step, states, masks))
        (folder / f"{depth}.onnx").write_bytes(_layer(network, layer, seen))
    constants = _named(module.pooler.dense, "dense_") | _named(module.classifier)
    (folder / "head.onnx").write_bytes(_graph("head", constants))


class Int8Pass:
    """Runs what `quantise` wrote, with each text on one thread."""

    def __init__(self, folder: Path) -> None:
        self._config = DebertaV2Config.from_pretrained(folder)
        self._words = np.load(folder / "words.npy", mmap_mode="r")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self._embed, self._head, *self._layers = (
            onnxruntime.InferenceSession(folder / f"{x}.onnx", options, ["CPUExecutionProvider"])
            for x in ("embed", "head", *range(self._config.num_hidden_layers))
        )

    def _through(self, states: np.ndarray, layers: Sequence[Any], asked: int) -> np.ndarray:
        near, pairs = (each.numpy() for each in _positions(self._config, len(states)))
        distance, heads = pairs[:asked].astype(np.int32), (self._config.num_attention_heads, 1, 1)
        inputs = {"asked": np.array([asked]), "near": near}
        inputs |= {"from_query": np.tile(distance, heads), "from_key": np.tile(distance.T, heads)}
        for layer in layers:
            (states,) = layer.run(None, inputs | {"x": states})
        return states

    def lower(self, ids: Sequence[int], layers: int) -> np.ndarray:
        """A text's states after the lowest `layers`."""
        (states,) = self._embed.run(None, {"x": self._words[list(ids)].astype(np.float32)})
        return self._through(states, self._layers[:layers], len(ids))

    def _logits(self, ids: list[int]) -> np.ndarray:
        first = self._through(self.lower(ids, len(self._layers) - 1), self._layers[-1:], 1)
        return self._head.run(None, {"x": first})[0][0]

    def __call__(self, ids: Sequence[list[int]]) -> Tensor:
        # glibc keeps what was freed between live blocks, which in a long run comes to a gigabyte.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        return torch.from_numpy(np.stack(list(side_by_side(self._logits, ids))))


def side_by_side(work: Callable[[Any], Any], texts: Sequence[Sequence[int]]) -> Iterator[Any]:
    """`work` on each text's ids, in order, a core to each.

    int8 magnifies the least change in rounding, so no text shares a batch with another.
    """
    with ThreadPool(torch.get_num_threads()) as pool:
        yield from pool.imap(work, texts)
