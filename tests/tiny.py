"""Tiny random models, for tests of mechanics. None needs a download."""

import string

import tokenizers
import torch
import transformers

from bcare.inference import adapters
from bcare.inference.backends import training

WORDS = ["I", "love", "hate", "zoo", "zoos", "The", "author", "is", "in", "favor", "of"]
LETTERS = ["▁", *string.ascii_letters, *string.digits, *string.punctuation]


def _saved(kind, config, tokenizer, folder):
    torch.manual_seed(0)
    module = kind(config)
    if config.is_encoder_decoder:  # flan-t5 has a head of its own
        module.lm_head.weight = torch.nn.Parameter(torch.randn_like(module.lm_head.weight))
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def chat_tokenizer(**options):
    """A byte-level tokenizer with a chat template, which spells most words."""
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    learnt = tokenizers.ByteLevelBPETokenizer()
    text = "The council met again to talk about the new road. Yes or No? Read this text"
    learnt.train_from_iterator([text] * 2, 330, show_progress=False, special_tokens=control)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    options |= {"bos_token": control[1], "eos_token": control[2], "chat_template": template}
    return transformers.TokenizersBackend(tokenizer_object=learnt._tokenizer, **options)


def llama(folder):
    """The path of a causal model."""
    tokenizer = chat_tokenizer()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_attention_heads=2, initializer_range=0.4, **sizes
    )
    return _saved(transformers.LlamaForCausalLM, config, tokenizer, folder)


def t5(folder):
    """The path of a sequence-to-sequence model of flan-t5's kind, which spells every word."""
    vocabulary = [(x, 0.0) for x in ["<pad>", "</s>", "<unk>"]] + [(x, -5.0) for x in LETTERS]
    vocabulary += [(f"▁{x}", -1.0) for x in ("a", "b", "word", "Yes", "No")]
    tokenizer = transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0, model_max_length=512)
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_heads": 2, "num_layers": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
        initializer_factor=0.5,
        **sizes,
    )
    return _saved(transformers.T5ForConditionalGeneration, config, tokenizer, folder)


def encoder(folder):
    """The path of a DeBERTa-v3 entailment model of 3 layers, which spells all but `WORDS`."""
    control = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    vocabulary = [(x, 0.0) for x in control] + [(f"▁{x}", -1.0) for x in WORDS]
    vocabulary += [(x, -5.0) for x in LETTERS]
    tokenizer = transformers.DebertaV2Tokenizer(vocab=vocabulary, model_max_length=512)
    config = transformers.DebertaV2Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        pooler_hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=2,
        initializer_range=0.15,
        relative_attention=True,
        position_buckets=256,
        position_biased_input=False,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        id2label={0: "entailment", 1: "not_entailment"},
    )
    return _saved(transformers.DebertaV2ForSequenceClassification, config, tokenizer, folder)


def verifier(folder, labels=("FAVOR", "AGAINST", "NONE")):
    """The path of a compact verifier with random evidence. Its encoder is in a folder beside it."""
    under = encoder(folder.with_name(f"{folder.name}-encoder"))
    lora = training.Lora(under, len(labels), layers=2)
    for name, weight in lora.model.named_parameters():
        if weight.requires_grad and ("lora_B" in name or "classifier" in name):
            torch.nn.init.normal_(weight, std=0.1)
    lora.save(folder)
    adapters.write_manifest(folder, under, labels)
    return str(folder)
