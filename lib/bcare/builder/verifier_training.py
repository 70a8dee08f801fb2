"""Trains a shipped verifier from the model-written posts, which hold no benchmark's text or target.

python -m bcare.builder.verifier_training compact --out FOLDER
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd

from bcare import paths
from bcare.experiment import frames
from bcare.experiment.datasets import LABELS
from bcare.inference import adapters

EVIDENCE = frames.class_columns("evidence", LABELS)


def recipe(name: str) -> dict[str, Any]:
    """How a shipped verifier was trained, as its manifest says."""
    manifest = json.loads((adapters.SHIPPED[name] / adapters.MANIFEST).read_bytes())
    return {"encoder": manifest["encoder"], **manifest["training"]}


def posts() -> pd.DataFrame:
    """A row per text and target: its `kind`, `text`, `target` and model-labelled evidence.

    A line of a file is `text ||| target ||| FAN`, with a digit for each class. More targets and
    their digits may follow.
    """
    rows = []
    for path in sorted((paths.DATA / "posts").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            text, *rest = (part.strip() for part in line.split("|||"))
            rated = zip(rest[::2], rest[1::2], strict=True)
            rows += [(path.stem, text, target, *map(int, digits)) for target, digits in rated]
    return pd.DataFrame(rows, columns=["kind", "text", "target", *EVIDENCE])


def train(how: dict[str, Any], rows: pd.DataFrame, out: Path) -> None:
    """Train an adapter on the top `layers` for one epoch, on some `kinds` of post or else all.

    Only the share `kept` of its change to the encoder is saved, since a model that stays near the
    pretrained one does better on real texts.
    """
    from bcare.inference.backends import training

    rows = pd.concat(rows[rows["kind"] == kind] for kind in how["kinds"] or rows["kind"].unique())
    model = training.Lora(how["encoder"], len(LABELS), layers=how["layers"], seed=how["seed"])
    model.read_in_int8(rows)
    model.fit(rows, rows[EVIDENCE], 1, how["rate"])
    model.save(out, how["kept"])
    origin: dict[str, Any] = how | {"rows": len(rows)}
    adapters.write_manifest(out, labels=LABELS, **origin)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=adapters.SHIPPED)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    train(recipe(arguments.name), posts(), arguments.out)
