"""Trains a shipped verifier from the model-written posts, which hold no benchmark's text or target.

python -m bcare.builder.verifier_training compact --out FOLDER
"""

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from bcare import paths
from bcare.experiment import frames
from bcare.experiment.datasets import LABELS
from bcare.inference import adapters

EVIDENCE = frames.class_columns("evidence", LABELS)


@dataclass(frozen=True)
class Recipe:
    """An encoder whose top `layers` get an adapter, trained for one epoch on some `kinds` of post.

    No kinds means all. Only the share `kept` of the adapter's change to the encoder is saved, since
    a model that stays near the pretrained one does better on real texts.
    """

    encoder: str
    rate: float
    kept: float
    kinds: tuple[str, ...] = ()
    layers: int = 4
    seed: int = 0

    def chosen(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that it learns from."""
        return pd.concat(rows[rows["kind"] == x] for x in self.kinds or rows["kind"].unique())


# Posts that imitate a keyword search's results: blunt, noisy, and often only implying a stance.
STREAMS = (
    *("campaigns", "causes", "politicians", "programmes"),
    *("restrictions", "rollouts", "rules", "worldviews"),
)
_ENCODER = "MoritzLaurer/deberta-v3-{}-zeroshot-v2.0"
RECIPES = {
    "compact": Recipe(_ENCODER.format("base"), 4e-4, 0.6),
    "compact-large": Recipe(
        _ENCODER.format("large"), 3e-4, 0.65, ("comments", "everyday", *STREAMS)
    ),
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
    """Train a new adapter on the recipe's share of these rows, and save it as a verifier."""
    from bcare.inference.backends import training

    rows = recipe.chosen(rows)
    model = training.Lora(recipe.encoder, len(LABELS), layers=recipe.layers, seed=recipe.seed)
    model.read_in_int8(rows)
    model.fit(rows, rows[EVIDENCE], 1, recipe.rate)
    model.save(out, recipe.kept)
    adapters.write_manifest(out, labels=LABELS, rows=len(rows), **asdict(recipe))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    train(RECIPES[arguments.name], posts(), arguments.out)
