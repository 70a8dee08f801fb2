"""Everything in a review's folder that may hold decisions, read or named as left."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bcare.errors import UserError
from bcare.files.labels import LabelSet
from bcare.review import label_studio, log, sheets, storage
from bcare.review.decisions import Decision
from bcare.review.sheets import Item


@dataclass
class Returns:
    """The `decisions` that were found, the places that were `read`, and those that were `left`."""

    decisions: list[Decision] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def gather(
    folder: Path,
    manifest: storage.Manifest,
    named: Sequence[Path],
    items: Mapping[int, Item],
    labels: LabelSet,
    encoding: str,
) -> Returns:
    """Read the files that were `named`, and every file that a person has put in the folder.

    One that is meant as a copy of the queue must be readable. Any other is left with the reason,
    unless it has decisions on items.
    """
    found, saved = Returns(), storage.saved_by_people(folder, manifest)
    for path in dict.fromkeys([*saved, *named]):
        is_meant = path in named or sheets.is_sheet(path)
        if path.is_file() and log.is_log(path):
            logged = log.read(path, manifest["review"])
            found.decisions += [Decision(*each, f"the log {path}") for each in logged.items()]
            found.read.append(path.name)
        elif label_studio.is_export(path):
            found.decisions += label_studio.read(path, manifest["review"], items, labels)
            found.read.append(path.name)
        else:
            _add(found, path, is_meant, (items, labels, encoding, manifest["shown"]))
    if (earlier := folder / storage.EARLIER).is_dir():
        found.left.append(f"{earlier.name}/, which holds the reviews that this one replaced")
    return found


def _add(
    found: Returns,
    path: Path,
    is_meant: bool,
    how: tuple[Mapping[int, Item], LabelSet, str, Collection[str]],
) -> None:
    try:
        decided, read, left = sheets.read_all(path, *how)
    except sheets.NoQueue as error:
        if is_meant:
            raise
        decided, read, left = [], [], [str(error).removesuffix(".").replace(str(path), path.name)]
    except UserError as error:
        cure = f" If it is of an earlier draw, that review is in {path.parent / storage.EARLIER}."
        raise UserError(f"{error}{cure * (path.parent / storage.EARLIER).is_dir()}") from None
    found.decisions += decided
    found.read += read
    found.left += left
