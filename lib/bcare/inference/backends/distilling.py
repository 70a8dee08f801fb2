"""Training a compact verifier: LoRA on an encoder's upper layers, against graded evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers
from numpy.typing import ArrayLike
from safetensors.torch import load_file
from torch import Tensor, nn

from bcare.inference.adapters import WEIGHTS, Adapter
from bcare.inference.backends import checkpoints, deberta, local, upper_layers
from bcare.inference.backends.checkpoints import Checkpoint

RANK = 16


def classifier(encoder: Checkpoint, outputs: int) -> Any:
    """An entailment encoder with a new head, whose first output starts as the entailment's."""
    kind = transformers.AutoModelForSequenceClassification
    module = local.load(kind, encoder, dtype="auto")
    # The word embeddings are over half of the weights, and stay as they are stored.
    words, module.deberta.embeddings.word_embeddings = module.get_input_embeddings(), None
    module.float().set_input_embeddings(words)
    old, new = module.classifier, nn.Linear(module.classifier.in_features, outputs)
    with torch.no_grad():
        new.weight.zero_()[0] = (old.weight[0] - old.weight[1]) / 4
        new.bias.zero_()
    module.classifier = new
    return module


def adapted(module: Any, layers: int, seed: int = 0) -> Any:
    """The module with a new adapter on every product of its top `layers`."""
    depth = module.config.num_hidden_layers
    config = peft.LoraConfig(
        r=RANK,
        lora_alpha=2 * RANK,
        target_modules=["query_proj", "key_proj", "value_proj", "dense"],
        layers_to_transform=list(range(depth - layers, depth)),
        modules_to_save=["pooler", "classifier"],
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return peft.get_peft_model(module, config)


def continued(adapter: Adapter, outputs: int | None = None) -> Any:
    """An adapter ready to be trained further. With a number of `outputs`, it gets a blank head."""
    module = classifier(checkpoints.resolve(adapter.encoder), outputs or len(adapter.labels))
    config = peft.LoraConfig.from_pretrained(str(adapter.folder))
    config.inference_mode = False
    model, weights = peft.get_peft_model(module, config), load_file(adapter.folder / WEIGHTS)
    if outputs:
        heads = {name: x for name, x in weights.items() if ".classifier." in name}
        weights |= {name: torch.zeros(outputs, *x.shape[1:]) for name, x in heads.items()}
    peft.set_peft_model_state_dict(model, weights)
    return model


def fit(
    model: Any,
    pairs: Sequence[list[int]],
    evidence: ArrayLike,
    epochs: int,
    rate: float,
    seed: int,
    lower: deberta.Pass | None = None,
) -> None:
    """Train on token ids, by cross-entropy against evidence / 3. A NaN teaches nothing."""

    def loss(logits: Tensor, wanted: Tensor) -> Tensor:
        known = ~wanted.isnan()
        return nn.functional.binary_cross_entropy_with_logits(logits[known], wanted[known])

    shares = torch.tensor(evidence, dtype=torch.float32) / 3
    upper = upper_layers.Upper(model, lower=lower)
    upper.fit(pairs, shares, loss, epochs, rate, seed, dropout=False)


@torch.no_grad()
def shrink(model: Any, kept: float) -> None:
    """Keep this share of the adapter's change. It goes into the weights, which are its version."""
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight *= kept


def save(model: Any, folder: Path) -> None:
    """Write the adapter as PEFT does, in half precision."""
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty template of a model card
    halved = {name: each.half() for name, each in load_file(folder / WEIGHTS).items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(halved, {"format": "pt"}))
