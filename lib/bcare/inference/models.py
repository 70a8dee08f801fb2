"""From a model's name to what runs or trains it. PyTorch is imported only for a local one."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare.errors import UserError
from bcare.files.labels import LabelSet
from bcare.inference import adapters
from bcare.inference.backends import checkpoints, encoding, sharding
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
    return encoding.pin(checkpoints.resolve(model))


def backend(model: str, precision: str | None = None, generates: bool = False) -> Backend:
    """The back end for a model, at `precision`, else `BCARE_PRECISION`, else the fastest.

    An endpoint serves its model at a precision of its own.
    """
    if is_endpoint(model):
        return Endpoint(model)
    sharding.join()  # first, since it gives each process its device
    precision = precision or os.environ.get("BCARE_PRECISION") or None
    if adapter := adapters.find(model):
        with checkpoints.extra():
            from bcare.inference.backends.compact import CompactModel
        return CompactModel(adapter, precision)
    with checkpoints.extra():
        from bcare.inference.backends.local import LocalModel, PairModel
    checkpoint = checkpoints.resolve(model)
    return (PairModel if checkpoint.classifier else LocalModel)(checkpoint, precision, generates)


def seconds(model: str, texts: Sequence[str]) -> float | None:
    """About how long a compact verifier in int8 needs for these texts. None for other models."""
    found: Any = backend(model)
    return found.seconds(texts) if adapters.find(model) and found.precision == "int8" else None


def distil(
    rows: pd.DataFrame,
    evidence: ArrayLike,
    labels: Sequence[str],
    out: Path,
    verifier: str = "compact",
    epochs: int = adapters.EPOCHS,
    seed: int = 0,
    rated_by: Iterable[str] = (),
) -> int:
    """Train a verifier on a frame's `target` and `text` and their evidence, and save it in `out`.

    Labels that it has no outputs for get a new head. Rows with no evidence are skipped, and so are
    those that were `rated_by` this verifier. The number of the others is returned.
    """
    if out.is_file():
        raise UserError(f"{out} is a file: name a folder for the verifier.")
    if not (start := adapters.find(verifier)):
        raise UserError(f"{verifier!r} cannot be trained further: name a compact verifier.")
    own = [row for row, name in enumerate(rated_by) if start.signed(name)]
    if own:
        print(f"Leaving out the {len(own):,} rows that {verifier} rated.", file=sys.stderr)
    wanted = pd.DataFrame(np.asarray(evidence, dtype=float), columns=list(labels))
    wanted = wanted.drop(own).dropna(how="all")
    if not FEWEST_ROWS <= len(wanted) <= MOST_ROWS or epochs < 1:
        raise UserError(
            f"Training takes from {FEWEST_ROWS} to {MOST_ROWS:,} rows with evidence and at least "
            f"one epoch, not {len(wanted):,} and {epochs}: a few hundred rows are a good start."
        )
    with checkpoints.extra():
        from bcare.inference.backends import training
    model = training.Lora(start.encoder, len(start.labels), start.folder, seed=seed)
    known = list(map(LabelSet(start.labels).find, labels))
    if len(set(known) - {""}) == len(known):
        wanted = wanted.set_axis(known, axis=1).reindex(columns=start.labels)
    else:
        model.blank_head(len(labels))
    model.fit(rows.iloc[wanted.index], wanted, epochs, adapters.RATE)
    model.save(out)
    origin = {"start": start.version, "rows": len(wanted), "epochs": epochs, "seed": seed}
    adapters.write_manifest(out, start.encoder, list(wanted.columns), **origin)
    return len(wanted)


def short_name(model: str) -> str:
    """A model's name for a legend or a table."""
    name = model.partition("@")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"tfidf": "TF-IDF", "large": "large (recorded)"}.get(
        name, name.removesuffix("-Instruct")
    )
