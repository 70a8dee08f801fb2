"""From a model's name to what runs or trains it. PyTorch is imported only for a local one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bcare.errors import UserError
from bcare.inference import adapters
from bcare.inference.backends import checkpoints, sharding
from bcare.inference.backends.endpoint import Endpoint
from bcare.inference.calls import Backend

FEWEST_ROWS, MOST_ROWS = 20, 50_000


def is_endpoint(model: str) -> bool:
    """Whether a model is named as `name@URL`, to be served by an OpenAI-compatible endpoint."""
    return "://" in model


def pin(model: str) -> dict[str, Any]:
    """What a table records about its model. Loads no weights."""
    if is_endpoint(model):
        return backend(model).identity
    if adapter := adapters.find(model):
        return {"model": adapter.name, "revision": adapter.version}
    checkpoint = checkpoints.resolve(model)
    found: dict[str, Any] = {"model": checkpoint.name, "revision": checkpoint.version}
    if checkpoint.causal and not checkpoint.is_pinned:
        with checkpoints.extra():
            from bcare.inference.backends import local
        found |= local.corrections(checkpoint)
    return found


def backend(model: str, precision: str | None = None, generates: bool = False) -> Backend:
    """The back end for a model, at `precision`, else `BCARE_PRECISION`, else the fastest.

    An endpoint serves its model at a precision of its own.
    """
    if is_endpoint(model):
        return Endpoint(model)
    processes = sharding.join()
    precision = precision or os.environ.get("BCARE_PRECISION") or None
    with checkpoints.extra():
        from bcare.inference.backends import local
    if adapter := adapters.find(model):
        with checkpoints.extra():
            from bcare.inference.backends import compact
        found: local.LocalModel = compact.CompactModel(adapter, precision)
    else:
        found = local.LocalModel(checkpoints.resolve(model), precision, generates)
    return sharding.Sharded(found) if processes > 1 else found


def seconds(model: str, texts: Sequence[str]) -> float | None:
    """About how long a compact verifier in int8 needs for these texts. None for other models."""
    if not (adapter := adapters.find(model)) or backend(model).precision != "int8":
        return None
    from bcare.inference.backends import compact

    return compact.seconds(adapter, texts)


def embed(model: str, texts: Sequence[str]) -> np.ndarray:
    """The mean of each text's last states in an encoder, at unit length."""
    with checkpoints.extra():
        from bcare.inference.backends import training
    return training.pretrained(checkpoints.resolve(model)).embed(texts)


def distil(
    rows: Any,
    evidence: ArrayLike,
    labels: Sequence[str],
    out: Path,
    start: str = "compact",
    epochs: int = adapters.EPOCHS,
    seed: int = 0,
) -> int:
    """Train `start` on a frame's `target` and `text` and their evidence, and save it in `out`.

    Labels that it has no outputs for get a new head. Rows with no evidence are skipped, and the
    number of the others is returned.
    """
    if out.is_file():
        raise UserError(f"{out} is a file: name a folder for the verifier.")
    if not (adapter := adapters.find(start)):
        raise UserError(
            f"Only {' and '.join(adapters.SHIPPED)}, or a folder from `bcare distil`, can be "
            f"trained further, not {start!r}."
        )
    values = np.asarray(evidence, dtype=float)
    is_rated = ~np.isnan(values).all(axis=1)
    if not FEWEST_ROWS <= is_rated.sum() <= MOST_ROWS or epochs < 1:
        raise UserError(
            f"Training takes from {FEWEST_ROWS} to {MOST_ROWS:,} rows with evidence and at least "
            f"one epoch, not {is_rated.sum():,} and {epochs}: a few hundred rows are a good start."
        )
    with checkpoints.extra():
        from bcare.inference.backends import compact, training
    keeps_head = set(labels) <= set(adapter.labels)
    outputs = adapter.labels if keeps_head else tuple(labels)
    wanted = np.full((is_rated.sum(), len(outputs)), np.nan)
    wanted[:, list(map(outputs.index, labels))] = values[is_rated]
    encoder = checkpoints.resolve(adapter.encoder)
    pairs = compact.pairs(encoder, rows["target"][is_rated], rows["text"][is_rated])
    model = training.Lora(training.continued(adapter, None if keeps_head else len(outputs)))
    model.fit(pairs, wanted, epochs, adapters.RATE, seed)
    model.save(out)
    origin = {"start": adapter.version, "rows": len(pairs), "epochs": epochs, "seed": seed}
    adapters.write_manifest(out, adapter.encoder, outputs, **origin)
    return len(pairs)


def short_name(model: str) -> str:
    """A model's name for a legend or a table."""
    name = model.partition("@")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"tfidf": "TF-IDF", "large": "large (recorded)"}.get(
        name, name.removesuffix("-Instruct")
    )
