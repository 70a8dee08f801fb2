"""Each route for a network's layers against PyTorch's own, whatever processor runs the test."""

import copy

import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module

from bcare.inference.backends import kernels, local

pytestmark = pytest.mark.slow

PROCESSORS = {
    "AMD": {"cpu_name": "AMD EPYC", "avx512_bf16": torch.cpu.get_capabilities().get("avx512_bf16")},
    "old": {"cpu_name": "Intel Xeon"},
}


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("tokens", [7, kernels.PLAIN_ATTENTION_TOKENS + 1])
@torch.no_grad()
def test_a_rerouted_network_differs_by_rounding_alone(
    processor, precision, tolerance, tokens, monkeypatch
):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, mlp_bias=True, **sizes)
    plain = transformers.LlamaForCausalLM(config).eval()
    plain.model.layers[0].mlp.down_proj.bias.normal_(std=0.1)
    rerouted = copy.deepcopy(plain).to(getattr(torch, precision))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: PROCESSORS[processor])
    kernels.fit_to_processor(rerouted, precision)

    ids = torch.randint(50, (2, tokens))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    found = rerouted(**inputs).logits
    assert found.dtype == getattr(torch, precision)
    torch.testing.assert_close(found.float(), plain(**inputs).logits, atol=tolerance, rtol=0)
    is_plain = (processor, precision, tokens) == ("AMD", "bfloat16", 7) and kernels.has_bfloat16()
    assert rerouted.config._attn_implementation == ("eager" if is_plain else "sdpa")
    is_rerouted = processor == "AMD" or precision == "bfloat16"
    assert ("forward" in vars(rerouted.lm_head)) == is_rerouted


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@torch.no_grad()
def test_pytorchs_private_onednn_calls_are_as_we_use_them():
    layer, inputs = torch.nn.Linear(8, 4), torch.randn(3, 8)
    torch.testing.assert_close(kernels.through_onednn(layer)(inputs), layer(inputs))
    # Only a processor with bfloat16 instructions can run this one.
    schema = str(torch.ops.mkldnn._reorder_linear_weight.default._schema)
    assert "(Tensor self, int? batch_size=None)" in schema


def tiny(family):
    torch.manual_seed(0)
    if family == "t5":
        sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 1}
        config = transformers.T5Config(vocab_size=50, feed_forward_proj="gated-gelu", **sizes)
        module = transformers.T5ForConditionalGeneration(config)
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
        config = transformers.AutoConfig.for_model(family, vocab_size=50, **sizes, **heads)
        module = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in module.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return module.eval()


@pytest.mark.parametrize("place", sorted({"cpu", local.device()}))
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
@pytest.mark.parametrize(
    ("family", "layers"),
    [("t5", 9), ("llama", 3), ("mistral", 3), ("qwen2", 3), ("qwen3", 5), ("gemma", 0)],
)
@torch.no_grad()
def test_a_fused_network_differs_by_rounding_alone(family, layers, precision, tolerance, place):
    plain = tiny(family)
    fused = copy.deepcopy(plain).to(place, getattr(torch, precision))
    kernels.fuse(fused)
    assert sum("forward" in vars(each) for each in fused.modules()) == layers

    ids = torch.randint(50, (2, 7))
    names = ["input_ids", "decoder_input_ids"] if family == "t5" else ["input_ids"]
    found = fused(**dict.fromkeys(names, ids.to(place))).logits.float().cpu()
    wanted = plain(**dict.fromkeys(names, ids)).logits
    torch.testing.assert_close(found, wanted, atol=tolerance * wanted.std().item(), rtol=0)


def test_fusing_leaves_mixed_precisions_and_accelerates_hooks_alone():
    mixed, hooked = tiny("t5").half(), tiny("llama")
    mixed.encoder.block[0].layer[1].DenseReluDense.wo.float()
    kernels.fuse(mixed)
    assert not any("forward" in vars(each) for each in mixed.modules())

    moving = add_hook_to_module(hooked.model.norm, AlignDevicesHook("cpu")).forward
    kernels.fuse(hooked)
    assert hooked.model.norm.forward is moving
