"""Trains a shipped verifier from the model-written posts, which hold no benchmark's text or target.

python -m bcare.builder.verifier_training compact --out FOLDER
"""

import argparse
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from bcare import paths
from bcare.experiment import frames
from bcare.experiment.datasets import LABELS
from bcare.inference import adapters
from bcare.inference.backends import checkpoints

EVIDENCE = frames.class_columns("evidence", LABELS)


@dataclass(frozen=True)
class Recipe:
    """An encoder, how many of its top `layers` get an adapter, and how they are trained.

    `runs` has the epochs and the learning rate for a kind of post, or for "all". They are averaged.
    """

    encoder: str
    layers: int
    runs: dict[str, tuple[int, float]]
    seed: int = 0


RECIPES = {
    "compact": Recipe(
        "MoritzLaurer/deberta-v3-base-zeroshot-v2.0", 8, {"everyday": (1, 6e-4), "all": (2, 1e-3)}
    ),
    "compact-large": Recipe("MoritzLaurer/deberta-v3-large-zeroshot-v2.0", 10, {"all": (1, 5e-4)}),
}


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


def train(recipe: Recipe, rows: pd.DataFrame, out: Path) -> None:
    """Train a new adapter on these rows, and save it as a verifier."""
    from bcare.inference.backends import compact, distilling

    encoder = checkpoints.resolve(recipe.encoder)
    with tempfile.TemporaryDirectory() as scratch:
        for kind, (epochs, rate) in recipe.runs.items():
            part = rows if kind == "all" else rows[rows["kind"] == kind]
            asked = [adapters.profile(row.target, row.text, LABELS) for row in part.itertuples()]
            ids = [each for each, _ in compact.token_ids(encoder, asked)]
            module = distilling.classifier(encoder, len(LABELS))
            model = distilling.adapted(module, recipe.layers, recipe.seed)
            distilling.fit(model, ids, part[EVIDENCE].to_numpy(), epochs, rate, recipe.seed)
            distilling.save(model, Path(scratch, kind))
        distilling.average([Path(scratch, kind) for kind in recipe.runs], out)
    adapters.write_manifest(out, labels=LABELS, rows=len(rows), **asdict(recipe))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    train(RECIPES[arguments.name], posts(), arguments.out)
