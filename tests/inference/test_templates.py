"""Chat templates and architectures that people run, as tiny random models."""

import json

import pytest
import tokenizers
import torch
import transformers

import tiny
from bcare.inference import models
from bcare.inference.backends import checkpoints, local
from bcare.inference.backends.decoding import PlainNetwork
from bcare.inference.backends.encoding import Encoder
from bcare.inference.backends.local import LocalModel
from bcare.inference.calls import Generate, Prompt, Score, ask

pytestmark = pytest.mark.slow
PROMPT = Prompt("Text: ", "Love it", "\nLabel?")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 16}


def template(user, assistant, prompting="", opening=""):
    """A template in the manner of a model's own, with its markers around each turn."""
    turns = "{% for m in messages %}{% if m.role == 'user' %}" + user + "{% else %}" + assistant
    ending = "{% endif %}{% endfor %}{% if add_generation_prompt %}" + prompting + "{% endif %}"
    return (opening + turns + ending).replace("@", "{{ m.content }}")


TEMPLATES = {
    "phi-4": template("user<|im_start|>@<|im_end|>", "bot<|im_start|>@", "bot<|im_start|>"),
    "mistral small": template("[INST]@[/INST]", "@", opening="{{ strftime_now('%Y-%m-%d') }}"),
    "mistral 7b": template("[INST] @ [/INST]", " @"),
    "qwen3": template(
        "user\n@\n",
        "bot\n<think>\n\n</think>\n\n@",
        "bot\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
    ),
    "always thinks": template("user\n@\n", "bot:@", "bot:<think>\n"),
}


@pytest.fixture
def tokenizer():
    return tiny.chat_tokenizer()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_label_has_the_tokens_of_the_templates_own_answer(name, tokenizer):
    tokenizer.chat_template = TEMPLATES[name]
    encoder = Encoder(tokenizer, causal=True, context=999)
    turns = [{"role": "user", "content": PROMPT.message}, {"role": "assistant", "content": "FAVOR"}]
    undated = TEMPLATES[name].replace("strftime_now('%Y-%m-%d')", "'2026-01-01'")
    whole = tokenizer.apply_chat_template(turns, tokenize=False, chat_template=undated)
    (label,) = encoder.options(PROMPT, ("FAVOR",))
    assert encoder.prompts([PROMPT], 9)[0][0] + label == tokenizer(whole).input_ids
    assert encoder.corrections == ["template"]


def saved(config, tokenizer, folder, kind=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    config.get_text_config().vocab_size = len(tokenizer)
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return LocalModel(checkpoints.resolve(str(folder)), "float32")


@pytest.mark.parametrize(
    "config",
    [
        transformers.Lfm2Config(**SIZES, **HEADS, layer_types=["conv", "full_attention"]),
        transformers.Qwen3_5TextConfig(
            **SIZES,
            **HEADS,
            head_dim=8,
            layer_types=["linear_attention", "full_attention"],
            linear_key_head_dim=4,
            linear_value_head_dim=4,
        ),
        transformers.MambaConfig(**SIZES),
        transformers.MptConfig(d_model=16, n_heads=2, n_layers=2, initializer_range=0.3),
    ],
    ids=lambda config: config.model_type,
)
@torch.no_grad()
def test_a_model_that_would_count_padding_gets_a_plain_pass(config, tokenizer, tmp_path):
    model = saved(config, tokenizer, tmp_path / "model")
    asked = [Prompt("Text: ", text, "?") for text in ("No", "The council met again today")]
    replies = ask(model, [Score(each, ("PRO_LIFE",)) for each in asked])
    assert isinstance(model.network, PlainNetwork)
    for each, reply in zip(asked, replies, strict=True):
        context, answer = model.encoder.prompts([each], 9)[0][0], tokenizer("PRO_LIFE").input_ids
        logprobs = model.network.module(torch.tensor([context + answer])).logits[0].log_softmax(-1)
        expected = logprobs[len(context) - 1 : -1].gather(1, torch.tensor(answer)[:, None]).sum()
        assert reply["logprobs"][0] == pytest.approx(float(expected), abs=2e-4)
    assert ask(model, [Generate(asked[0], 2)])[0]["lengths"] == [2]


def test_only_a_model_that_was_asked_wrongly_loses_its_stored_replies(tokenizer, tmp_path):
    sound = saved(transformers.LlamaConfig(**SIZES, **HEADS), tokenizer, tmp_path / "sound")
    assert list(sound.identity) == ["model", "revision", "precision"]
    assert not isinstance(sound.network, PlainNetwork)
    tokenizer.chat_template = TEMPLATES["phi-4"]
    mended = saved(transformers.LlamaConfig(**SIZES, **HEADS), tokenizer, tmp_path / "mended")
    assert mended.identity["corrections"] == models.pin(mended.name)["corrections"] == ["template"]


def test_mistral_3_loads_and_its_published_pattern_is_mended(tokenizer, tmp_path):
    folder = tmp_path / "model"
    config = transformers.Mistral3Config(
        text_config={"model_type": "mistral", "head_dim": 8, **SIZES, **HEADS},
        vision_config={"model_type": "pixtral", "num_attention_heads": 2, **SIZES},
    )
    # transformers mends only a large vocabulary that an earlier version of it saved.
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    words = described["model"]["vocab"]
    words |= {f"filler{i}": i for i in range(len(words), 100_001)}
    tokenizer.backend_tokenizer.model = tokenizers.Tokenizer.from_str(json.dumps(described)).model
    model = saved(config, tokenizer, folder, transformers.AutoModelForImageTextToText)
    written = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(written | {"transformers_version": "4.50.0"}))
    (folder / "tekken.json").write_text("for mistral-common, whose tokenizer has no template")
    pieces = model.encoder.tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str("iPhone")
    assert [piece for piece, _ in pieces] == ["i", "Phone"]
    assert model.identity["corrections"] == ["pattern"]
    assert ask(model, [Score(PROMPT, ("Yes", "No"))])[0]["logprobs"][0] < 0


def test_batches_shrink_when_memory_runs_out_and_lose_no_item():
    def work(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return [{} for _ in batch]

    batches = local.batched(dict.fromkeys(range(7), 1), lambda _: 12, work)
    assert list(map(list, batches)) == [[0, 1, 2], [3, 4, 5], [6]]
