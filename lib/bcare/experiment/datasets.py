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
_SOURCES = pd.read_csv(paths.DATA / "sources.tsv", sep="\t", index_col="file")


@dataclass(frozen=True)
class Dataset:
    """A dataset's display name, label set, and source files by split."""

    title: str
    labels: tuple[str, ...]
    files: dict[str, list[str]]


def source_files(name: str) -> dict[str, list[str]]:
    """A benchmark's published files by split, as `data/sources.tsv` lists them."""
    splits = _SOURCES.loc[_SOURCES["dataset"] == name, "splits"].str.split().explode()
    return {split: list(splits.index[splits == split]) for split in splits}


CATALOGUE = {
    "semeval": Dataset("SemEval", LABELS, source_files("semeval")),
    "vaccines": Dataset("Vaccines", LABELS, source_files("vaccines")),
    "covid19": Dataset("COVID-19", LABELS, source_files("covid19")),
    "pstance": Dataset("P-Stance", LABELS[:2], source_files("pstance")),
    "semeval_trump": Dataset("SemEval Trump", LABELS, source_files("semeval_trump")),
    "vast": Dataset("VAST", LABELS, source_files("vast")),
    "xstance": Dataset("x-stance", LABELS[:2], source_files("xstance")),
    "classroom": Dataset("Classroom", LABELS, {"test": ["classroom.csv"]}),
}
_COLUMNS = {
    "Tweet": "text", "tweet": "text", "Target": "target", "Target 1": "target",
    "Stance": "gold", "Stance 1": "gold", "label": "gold", "majority_label": "gold",
    "comment": "text", "question": "target",
}  # fmt: skip
_VACCINE_LABELS = {"ProVax": "FAVOR", "AntiVax": "AGAINST", "Neutral": "NONE"}
_ANNOTATORS = ["label1", "label2", "label3"]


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
    if not file.splits:
        raise UserError(f"{name} has no gold label, which a dataset needs: add a column 'gold'.")
    return Dataset(Path(name).stem, file.labels, {split: [name] for split in file.splits})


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
    return [own.read(name).digest] if own.is_file(name) else list(map(sha256, files))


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
    frame = pd.concat(map(_read, describe(name, split).files[split]), ignore_index=True)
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
        encoding="cp1252" if file.endswith("task6-trainingdata.txt") else "utf-8",
        dtype=str,
        keep_default_na=False,
    ).rename(columns=_COLUMNS)


@functools.cache
def _rated_dev_rows(name: str) -> pd.Series:
    rated = pd.read_csv(paths.DATA / "large_verifier" / "dev.csv")
    return rated.loc[rated["dataset"] == name, "row"]


def sha256(name: str) -> str:
    """The hash of a published file, or of one of ours as text, whatever its line ends."""
    if name in _SOURCES.index:
        return str(_SOURCES.at[name, "sha256"])
    return hashlib.sha256(fetch(name).read_text(encoding="utf-8").encode()).hexdigest()


def fetch(name: str) -> Path:
    """A file of ours, or a verified copy of a published one: mirrored, or downloaded once."""
    if name not in _SOURCES.index:
        return paths.DATA / name
    import pooch  # slow to import, and a book built from the record never needs it

    url = URL.format_map(_SOURCES.loc[name])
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
