"""A compact verifier, trained further on the evidence in a user's file."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare.errors import UserError
from bcare.files.labels import LabelSet
from bcare.inference import adapters
from bcare.inference.backends import checkpoints

EPOCHS, RATE = 2, 1.5e-3
FEWEST, MOST = 20, 50_000


def check_destination(out: Path) -> None:
    """Refuse a place that holds anything."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is in use: name a new or empty folder for the verifier.")


def distil(
    rows: pd.DataFrame,
    evidence: ArrayLike,
    labels: LabelSet,
    out: Path,
    start: str = adapters.DEFAULT,
    epochs: int = EPOCHS,
    seed: int = 0,
) -> int:
    """Train `start` on each row's `target`, `text` and evidence, and save it in the folder `out`.

    Labels that it has no outputs for get a new head. Returns the rows that it learnt from.
    """
    check_destination(out)
    if not (adapter := adapters.find(start)):
        raise UserError(
            f"Only {' and '.join(adapters.SHIPPED)}, or a folder from `bcare distil`, can be "
            f"trained further, not {start!r}."
        )
    values = np.asarray(evidence, dtype=float)
    is_rated = ~np.isnan(values).all(axis=1)
    if not FEWEST <= is_rated.sum() <= MOST or epochs < 1:
        raise UserError(
            f"Training takes from {FEWEST} to {MOST:,} rows with evidence and at least one epoch, "
            f"not {is_rated.sum():,} and {epochs}: a few hundred rows are a good start."
        )
    try:
        from bcare.inference.backends import compact, distilling
    except ImportError as error:
        raise checkpoints.missing_extra() from error
    known = [LabelSet(adapter.labels).find(name) for name in labels.names]
    keeps_head = len(set(known) - {""}) == len(known)
    outputs = adapter.labels if keeps_head else labels.names
    wanted = pd.DataFrame(values[is_rated], columns=known if keeps_head else outputs)
    encoder = checkpoints.resolve(adapter.encoder)
    ids = compact.pairs(encoder, rows["target"][is_rated], rows["text"][is_rated])
    model = distilling.continued(adapter, None if keeps_head else len(outputs))
    distilling.fit(model, ids, wanted.reindex(columns=outputs).to_numpy(), epochs, RATE, seed)
    distilling.save(model, out)
    origin = {"start": adapter.version, "rows": len(ids), "epochs": epochs, "seed": seed}
    adapters.write_manifest(out, adapter.encoder, outputs, **origin)
    return len(ids)
