"""CUE's corrector: an encoder fine-tuned to predict a model's error from the input text alone."""

import functools
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcare import metrics, paths, versioned
from bcare.errors import UserError
from bcare.experiment.study import KEY, Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import calls, models
from bcare.inference.backends import checkpoints
from bcare.inference.cache import digest
from bcare.inference.prompts import clean
from bcare.scores import Floats

FORMAT = 1
ENCODER = "FacebookAI/roberta-base"
FOLDS = 5
_MANIFEST = "corrector.json"


@dataclass(frozen=True)
class Training:
    """How a corrector is trained: the top `layers` of the `encoder`, or "all" of it.

    The frozen layers read each text once per process, for all correctors. See also `training`.
    """

    encoder: str = ENCODER
    layers: int | str = 1
    epochs: int = 3
    batch: int = 16
    learning_rate: float = 3e-4
    seed: int = 0

    def __post_init__(self) -> None:
        if self.layers != "all" and not (type(self.layers) is int and self.layers > 0):
            raise UserError(f'layers must be a whole number above 0 or "all", not {self.layers!r}.')
        if not (self.epochs >= 1 and self.batch >= 1 and self.learning_rate > 0):
            raise UserError("epochs, batch and learning_rate must all be above 0.")
        if models.is_endpoint(self.encoder):
            raise UserError(f"A corrector is trained locally: name a folder or, say, {ENCODER}.")

    def key(self) -> Spec:
        """What a table's spec holds. Stored tables have these names, so they never change."""
        names = ("layers", "epochs", "batch", "learning_rate", "seed")
        return {name: getattr(self, name) for name in names}


def training(encoder: str = ENCODER, layers: int | str = 1) -> Training:
    """The paper's settings for "all" layers, and else a shorter, faster schedule."""
    if layers == "all":
        return Training(encoder, "all", epochs=5, batch=8, learning_rate=2e-5)
    return Training(encoder, int(layers) if str(layers).isdecimal() else layers)


def _listed(texts: Iterable[str]) -> list[str]:
    found = list(texts)
    if not all(isinstance(text, str) for text in found):
        raise UserError("A corrector reads only text: fill in or drop the missing values.")
    return found


class Corrector:
    """A corrector, which `fit` trains. Call it on a text, or many, for the probability of error."""

    def __init__(self, training: Training, saved: Path | None = None) -> None:
        with checkpoints.extra():
            from bcare.inference.backends.training import Classifier
        self.training, self.classifier = training, Classifier(training, saved)

    def __call__(self, texts: str | Iterable[str]) -> Floats:
        if isinstance(texts, str):
            return self([texts])[0]
        return self.classifier.probabilities(_listed(texts))

    def save(self, folder: str | Path) -> None:
        """Write safetensors and JSON files into a folder, which is all that `load` needs."""
        with checkpoints.writing(Path(folder).expanduser()) as draft:
            self.classifier.save(draft)
            manifest = versioned.dumps(FORMAT, {"training": asdict(self.training)})
            paths.replace(draft / _MANIFEST, manifest)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """The corrector that `save` wrote."""
        folder = Path(folder).expanduser()
        manifest = (folder / _MANIFEST).read_bytes() if (folder / _MANIFEST).is_file() else ""
        damaged = f"{folder} holds no saved corrector: name another folder."
        with versioned.reading(manifest, FORMAT, folder, damaged) as saved:
            how = Training(**saved["training"])
        return cls(how, folder)


def fit(texts: Iterable[str], errors: ArrayLike, how: Training | None = None) -> Corrector:
    """A corrector trained on these texts, and on whether the model got each of them wrong."""
    found = _listed(texts)
    if not found or len(found) != np.size(errors):
        raise UserError("A corrector needs one or more training texts, each with an error flag.")
    flags = metrics.checked(errors, np.zeros(len(found)))[0].tolist()
    return _fit(tuple(found), tuple(flags), how or Training())


# The dev rows and the test rows are scored by separate stages, and need the same corrector.
@functools.lru_cache(maxsize=1)
def _fit(texts: tuple[str, ...], errors: tuple[bool, ...], how: Training) -> Corrector:
    found = Corrector(how)
    found.classifier.fit(texts, errors)
    return found


def identity(text: str) -> str:
    """A hash that copies of a text share, whatever their case, spacing and punctuation."""
    return digest("".join(filter(str.isalnum, text.casefold())))


def folds(texts: Iterable[str], errors: ArrayLike) -> np.ndarray:
    """Each text's fold. Copies of a text stay together, and errors are dealt out evenly.

    A fold with more than its share of errors would be scored by a corrector that saw fewer, and
    that alone drags a weak corrector's AUROC below 0.5.
    """
    keys = list(map(identity, texts))
    rates = pd.Series(np.asarray(errors, dtype=float)).groupby(np.array(keys)).mean()
    return rates.sort_values(kind="stable").index.get_indexer(keys) % FOLDS


def _inputs(examples: pd.DataFrame) -> list[str]:
    """What a corrector reads: a question, or a stance example's target and text."""
    texts = examples["text"].map(clean)
    return list(examples["target"] + ": " + texts if "target" in examples else texts)


def scores(
    study: Study,
    taught: pd.DataFrame,
    how: Training | None = None,
    *,
    name: str = "",
    split: str | None = None,
    size: int | None = None,
    rows: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A stage's table with the column `corrector`, for the study's rows or the given `rows`.

    `taught` lists the training rows of one model, called `name`: `dataset`, `row` and `is_error`
    (which a source file may supply), all in `split`, by default the study's. One corrector learns
    from the first `size` of them, whatever their dataset. A dataset and split that it learns from
    is cross-fitted; from any other, the texts that are to be scored are left out of training.

    The table matches on the training rows and their errors, so record it for a fixed set of rows.
    Each training batch counts as one call toward `max_calls`.
    """
    how, split = how or Training(), split or study.split
    taught = taught[taught["prediction"] != ""] if "prediction" in taught else taught
    taught = taught.filter(items=[*KEY, "is_error"])
    sources = list(taught["dataset"].unique())
    if not sources:
        raise UserError("A corrector needs one or more training rows.")

    def recipe(dataset: str) -> Spec:
        return {
            "name": name,
            "training": how.key(),
            "taught": {
                "split": split,
                "sources": {each: study.catalogue.fingerprint(each, split) for each in sources},
                "rows": len(taught),
                "size": size,
                "digest": digest(taught.to_csv(index=False, lineterminator="\n")),
            },
            "folds": FOLDS,
        } | ({"head": "random"} if how.layers == "all" else {})

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        known = pd.concat(study.catalogue.load(each, split) for each in sources)
        known = taught.merge(known.drop(columns=taught.columns.drop(KEY), errors="ignore"), on=KEY)
        if len(known) != len(taught):
            raise UserError(f"Some training rows are not in the {split} split: name their split.")
        known = known.assign(input=_inputs(known), key=known["text"].map(identity))
        known["fold"] = folds(known["text"], known["is_error"])
        found = pd.Series(0.5, examples.index, name="corrector")
        for dataset, part in examples.assign(input=_inputs(examples), fold=-1).groupby("dataset"):
            if dataset in sources and split == study.split:
                fold_of = dict(zip(known["key"], known["fold"], strict=True))
                part["fold"] = [fold_of.get(identity(text), 0) for text in part["text"]]
                usable = known
            else:
                unseen = study.catalogue.load(dataset, study.split)["text"].map(identity)
                usable = known[~known["key"].isin(unseen)]
            lessons = {fold: usable[usable["fold"] != fold][:size] for fold in set(part["fold"])}
            steps = sum(how.epochs * math.ceil(len(x) / how.batch) for x in lessons.values())
            if calls.allow(how.encoder, [recipe(dataset), dataset], steps, study.max_calls):
                for fold, scored in part.groupby("fold"):
                    model = fit(lessons[fold]["input"], lessons[fold]["is_error"], how).classifier
                    found[scored.index] = model.probabilities(list(scored["input"]), keep=True)
        return found.round(5).to_frame()

    return study.run(Stage("corrector", 1, how.encoder, recipe, compute), rows)
