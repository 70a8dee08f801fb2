"""Each route for a network's layers against PyTorch's own, whatever processor runs the test."""

import copy

import pytest
import torch
import transformers

from bcare.inference.backends import local

pytestmark = pytest.mark.slow

PROCESSORS = {
    "AMD": {"cpu_name": "AMD EPYC", "avx512_bf16": torch.cpu.get_capabilities().get("avx512_bf16")},
    "old": {"cpu_name": "Intel Xeon"},
}


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
@pytest.mark.parametrize("tokens", [7, local.PLAIN_ATTENTION_TOKENS + 1])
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
    local.fit_to_processor(rerouted, precision)

    ids = torch.randint(50, (2, tokens))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    found = rerouted(**inputs).logits
    assert found.dtype == getattr(torch, precision)
    torch.testing.assert_close(found.float(), plain(**inputs).logits, atol=tolerance, rtol=0)
    is_plain = (processor, precision, tokens) == ("AMD", "bfloat16", 7) and local.has_bfloat16()
    assert rerouted.config._attn_implementation == ("eager" if is_plain else "sdpa")
    is_rerouted = processor == "AMD" or precision == "bfloat16"
    assert ("forward" in vars(rerouted.lm_head)) == is_rerouted


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@torch.no_grad()
def test_pytorchs_private_onednn_calls_are_as_we_use_them():
    layer, inputs = torch.nn.Linear(8, 4), torch.randn(3, 8)
    torch.testing.assert_close(local.through_onednn(layer)(inputs), layer(inputs))
    # Only a processor with bfloat16 instructions can run this one.
    schema = str(torch.ops.mkldnn._reorder_linear_weight.default._schema)
    assert "(Tensor self, int? batch_size=None)" in schema


def test_a_mac_uses_its_processor_unless_mps_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("BCARE_DEVICE", raising=False)
    assert local.device() == "cpu"
    monkeypatch.setenv("BCARE_DEVICE", "mps")
    assert local.device() == "mps"
