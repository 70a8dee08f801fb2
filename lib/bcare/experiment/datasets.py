"""The stance datasets as tidy frames, from published files whose hashes are checked."""

import csv
import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.experiment import own
from bcare.files.labels import LabelSet

LABELS = ("FAVOR", "AGAINST", "NONE")
BENCHMARKS = ("semeval", "vaccines", "covid19", "pstance")
# Other domains and languages, on which nothing was tuned. Each has 1,000 test rows.
HELD_OUT = ("vast", "xstance")
URL = "https://raw.githubusercontent.com/{github_repo}/{commit}/{path}"


@dataclass(frozen=True)
class Dataset:
    """A dataset's display name, label set, and source files by split."""

    title: str
    labels: tuple[str, ...]
    files: dict[str, tuple[str, ...]]


def _one_column_files(folder: str) -> dict[str, tuple[str, ...]]:
    names = {"train": "train", "dev": "val", "test": "test"}
    return {split: (f"{folder}/raw_{name}_all_onecol.csv",) for split, name in names.items()}


_SEMEVAL_TRAINING = "semeval2016/semeval2016-task6-trainingdata.txt"
CATALOGUE = {
    "semeval": Dataset(
        "SemEval",
        LABELS,
        {
            "train": (_SEMEVAL_TRAINING, "semeval2016/semeval2016-task6-trialdata.txt"),
            "dev": (_SEMEVAL_TRAINING,),
            "test": ("semeval2016/SemEval2016-Task6-subtaskA-testdata-gold.txt",),
        },
    ),
    "vaccines": Dataset(
        "Vaccines",
        LABELS,
        {
            "train": ("vaccines/cotfas_data.csv",),
            "dev": ("vaccines/our_labelled_data_additional.csv",),
            "test": ("vaccines/our_labelled_data.csv",),
        },
    ),
    "covid19": Dataset("COVID-19", LABELS, _one_column_files("covid19")),
    "pstance": Dataset("P-Stance", LABELS[:2], _one_column_files("pstance")),
    "semeval_trump": Dataset(
        "SemEval Trump",
        LABELS,
        {"test": ("semeval2016/SemEval2016-Task6-subtaskB-testdata-gold.txt",)},
    ),
    "vast": Dataset(
        "VAST",
        LABELS,
        {
            "train": ("vast/raw_train_all_subset10_onecol.csv",),
            "test": ("vast/raw_test_all_onecol.csv",),
        },
    ),
    "xstance": Dataset(
        "x-stance", LABELS[:2], dict.fromkeys(["train", "test"], ("xstance/valid.jsonl",))
    ),
    "classroom": Dataset("Classroom", LABELS, {"test": ()}),
}

_COLUMNS = {
    "Tweet": "text", "tweet": "text", "Target": "target", "Target 1": "target",
    "Stance": "gold", "Stance 1": "gold", "label": "gold", "majority_label": "gold",
    "comment": "text", "question": "target",
}  # fmt: skip
_VACCINE_LABELS = {"ProVax": "FAVOR", "AntiVax": "AGAINST", "Neutral": "NONE"}
_ANNOTATORS = ["label1", "label2", "label3"]
_CLASSROOM = paths.DATA / "classroom.csv"


def describe(name: str, split: str = "test") -> Dataset:
    """The entry for a dataset, or for a user's file, that has this split."""
    if (found := _own(name) if own.is_file(name) else CATALOGUE.get(name)) is None:
        known = ", ".join(CATALOGUE)
        raise UserError(f"There is no dataset {name!r}: name a file, or choose from {known}.")
    if split not in found.files:
        raise UserError(f"{name} has no {split!r} split: choose from {', '.join(found.files)}.")
    return found


def _own(name: str) -> Dataset:
    file = own.read(name)
    splits = file.rows.loc[file.rows["gold"] != "", "split"].unique()
    if not len(splits):
        raise UserError(f"{name} has no gold label, which a dataset needs: add a column 'gold'.")
    return Dataset(Path(name).stem, file.labels, dict.fromkeys(splits, (name,)))


def title(name: str) -> str:
    """A dataset's name for a page or a figure."""
    return describe(name).title


def labels(name: str) -> tuple[str, ...]:
    """A dataset's classes, in the order used for every array."""
    return describe(name).labels


def label_set(name: str) -> LabelSet:
    """The classes as a verifier is told them: stances as ours, and others as a file spells them."""
    found = LabelSet(labels(name))
    return own.read(name).label_set if own.is_file(name) and not found.stances else found


def fingerprint(name: str, split: str = "test") -> list[str]:
    """The SHA-256 of each file behind a split. Needs no download."""
    files = describe(name, split).files[split]
    if own.is_file(name):
        return [own.read(name).digest]
    if name == "classroom":
        # Hashed as text, so that a checkout with CRLF line ends has the same fingerprint.
        return [hashlib.sha256(_CLASSROOM.read_text(encoding="utf-8").encode()).hexdigest()]
    return [sha256(file) for file in files]


def load(name: str, split: str = "test") -> pd.DataFrame:
    """One split, with columns `dataset`, `row`, `target`, `text` and `gold`.

    `row` is the 0-based position among the data rows of the published file (SemEval's trial
    file continues the numbering of its training file). `vaccines` also has the annotators' own
    `label1` to `label3`, and `classroom` has each text's `kind`. A user's file gives its rows
    that have a gold label.
    """
    if own.is_file(name):
        describe(name, split)
        rows = own.read(name).rows.query("split == @split and gold != ''").assign(dataset=name)
        return rows[["dataset", "row", "target", "text", "gold"]].reset_index(drop=True)
    return _load(name, split).copy()


@functools.cache
def _load(name: str, split: str) -> pd.DataFrame:
    files = describe(name, split).files[split]
    if name == "classroom":
        frame = pd.read_csv(_CLASSROOM, dtype=str, keep_default_na=False)
    else:
        frame = pd.concat([_read(file) for file in files], ignore_index=True)
    if name == "vaccines":
        frame = frame[frame["gold"] != ""].assign(target="COVID-19 vaccines")
        frame = frame.replace(dict.fromkeys(["gold", *_ANNOTATORS], _VACCINE_LABELS))
        frame = frame.head(1000) if split == "test" else frame
    if name == "semeval" and split != "test":
        # SemEval has no dev split: ours is the training rows that the large verifier rated.
        frame = frame[frame.index.isin(_rated_dev_rows(name)) == (split == "dev")]
    if name == "xstance" or (name, split) == ("vast", "test"):
        # Whole comments or authors, in a fixed random order. x-stance trains on the other authors.
        lot = frame["author" if name == "xstance" else "text"].map(text_check)
        test = lot.sort_values(kind="stable").head(1000)
        frame = frame.loc[test.index.sort_values()] if split == "test" else frame[~lot.isin(test)]
    frame = frame.assign(dataset=name, row=frame.index)
    kept = ["dataset", "row", "target", "text", "gold", "kind", *_ANNOTATORS]
    return frame.filter(items=kept).reset_index(drop=True)


def _read(file: str) -> pd.DataFrame:
    if file.endswith(".jsonl"):
        return pd.read_json(fetch(file), lines=True, dtype=str).rename(columns=_COLUMNS)
    tabbed = file.endswith(".txt")
    return pd.read_csv(
        fetch(file),
        sep="\t" if tabbed else ",",
        quoting=csv.QUOTE_NONE if tabbed else csv.QUOTE_MINIMAL,
        encoding="cp1252" if file == _SEMEVAL_TRAINING else "utf-8",
        dtype=str,
        keep_default_na=False,
    ).rename(columns=_COLUMNS)


@functools.cache
def _rated_dev_rows(name: str) -> pd.Series:
    rated = pd.read_csv(paths.DATA / "large_verifier" / "dev.csv")
    return rated.loc[rated["dataset"] == name, "row"]


@functools.cache
def _sources() -> pd.DataFrame:
    """Each source file's repository, commit, path, size and SHA-256, indexed by its name."""
    return pd.read_csv(paths.DATA / "sources.tsv", sep="\t", index_col="file")


def sha256(name: str) -> str:
    """The hash that the published file must have."""
    return str(_sources().at[name, "sha256"])


def fetch(name: str) -> Path:
    """A verified local copy: from the `BCARE_DATA_MIRROR` folder if set, else downloaded once."""
    import pooch  # slow to import, and a book built from the record never needs it

    url = URL.format_map(_sources().loc[name])
    if mirror := os.environ.get("BCARE_DATA_MIRROR"):
        path = Path(mirror).expanduser() / name
        if not path.is_file():
            raise UserError(f"BCARE_DATA_MIRROR has no {name}: save {url} as {path}.")
        if pooch.file_hash(str(path)) != sha256(name):
            raise UserError(f"{path} is not the published file (its hash differs): fetch {url}.")
        return path
    target = paths.work() / "sources" / name
    try:
        return Path(pooch.retrieve(url, sha256(name), target.name, target.parent))
    except OSError as error:
        raise UserError(
            f"This step needs the source file {name}, which could not be downloaded: connect to "
            f"the internet, or save {url} as {name} in a folder named by BCARE_DATA_MIRROR."
        ) from error
    except ValueError as error:
        raise UserError(f"The download of {url} is not the published file: try again.") from error


def in_panel_order(frame: pd.DataFrame, split: str) -> pd.DataFrame:
    """One dataset's rows, shuffled and dealt from each target in turn.

    The first n rows are the panel of size n, so a larger panel contains every smaller one. In
    the dev split the rows that the large verifier rated come first.
    """
    rows, targets = (tuple(frame[column].tolist()) for column in ("row", "target"))
    order = _panel_order(frame["dataset"].iloc[0], split, rows, targets)
    return frame.take(order).reset_index(drop=True)


@functools.lru_cache(maxsize=32)
def _panel_order(
    name: str, split: str, rows: tuple[int, ...], targets: tuple[str, ...]
) -> pd.Index:
    keys = pd.DataFrame({"row": rows, "target": targets})
    keys["late"] = (split == "dev") & ~keys["row"].isin(_rated_dev_rows(name))
    # A hash, unlike a generator's stream, is the same in every version of NumPy.
    keys["lot"] = [hashlib.sha256(f"0:{row}".encode()).hexdigest() for row in rows]
    keys["turn"] = keys.sort_values("lot").groupby(["late", "target"]).cumcount()
    return keys.sort_values(["late", "turn", "lot"]).index


def text_check(text: str) -> str:
    """Eight hex digits that identify a text whatever its whitespace, for checking a join."""
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:8]
