"""Quicker kernels for a network that only infers, where the default is a slow one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Forward = Callable[[torch.Tensor], torch.Tensor]
PLAIN_ATTENTION_TOKENS = 1024
# Layers that are a plain RMS norm. Others of that name, such as Gemma's, add 1 to their weights.
_RMS_NORMS = ("T5LayerNorm", "LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


def has_bfloat16() -> bool:
    """Whether this processor has instructions for bfloat16 products."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("amx_bf16", "avx512_bf16", "bf16"))


def through_onednn(layer: nn.Linear) -> Forward:
    """The layer's product by oneDNN. On AMD, the default float32 library takes twice as long."""
    ops, weight = torch.ops.mkldnn, layer.weight.detach()
    # A second copy in oneDNN's layout is quicker still. Two in bfloat16 weigh as one in float32.
    if weight.dtype == torch.bfloat16:
        weight = ops._reorder_linear_weight(weight, None)
    return lambda inputs: ops._linear_pointwise(inputs, weight, layer.bias, "none", [], "")


def through_float32(layer: nn.Linear) -> Forward:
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


def _rms_norm(layer: Any, states: torch.Tensor) -> torch.Tensor:
    return nn.functional.rms_norm(states, layer.weight.shape, layer.weight, layer.variance_epsilon)


def fuse(module: Any) -> None:
    """Give each norm and GELU one kernel, where transformers spells it out in six to eight.

    On a GPU those steps move more memory than the products do. Results change by rounding alone.
    """
    # In float16 T5 keeps some layers in float32, and relies on its own norm to cast them back.
    if len({each.dtype for each in module.parameters()}) > 1:
        return
    for layer in module.modules():
        if "forward" in vars(layer):  # accelerate's, which brings the layer to its device
            continue
        if type(layer).__name__ in _RMS_NORMS:
            layer.forward = functools.partial(_rms_norm, layer)
        elif type(layer).__name__ == "NewGELUActivation":
            layer.forward = functools.partial(nn.functional.gelu, approximate="tanh")
