"""A user's label set, and the ways in which people spell its labels."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import tables

_SPELLINGS = {
    "FAVOR": "favor favour infavor infavour infavorof infavourof favors favours pro for support",
    "AGAINST": "against anti con contra oppose opposed opposes",
    "NONE": "none neutral neither nostance",
}
STANCES = tuple(_SPELLINGS)
_STANCE_OF = {word: stance for stance, words in _SPELLINGS.items() for word in words.split()}
_CODE = r"[+-]?\d+"
MOST = 30


def spelling(label: str) -> str:
    """A label without case or word breaks: `In-Favor` gives `infavor`, and `1.0` gives `1`."""
    text = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
    # As a list of one, as a language model's bold type, and as a pipeline's LABEL_1.
    text = re.sub(r"""^\[["']?([^,]*?)["']?\]$|^\*\*(.*)\*\*$|^label_(\d+)$""", r"\1\2\3", text)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)|(?<=\d)[.,]0+$", "", text)


def is_code(label: str) -> bool:
    """Whether a label is only a number."""
    return bool(re.fullmatch(_CODE, spelling(label)))


def stance(label: str) -> str | None:
    """FAVOR, AGAINST or NONE, if the label is a usual word for one of them."""
    return _STANCE_OF.get(spelling(label))


@dataclass(frozen=True)
class LabelSet:
    """The classes of a task, what each means, and the `codes` that stand for them in a file."""

    names: tuple[str, ...] = STANCES
    meanings: Mapping[str, str] = field(default_factory=dict)
    codes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spelt = {spelling(name) for name in self.names} - {"", "?"}
        if len(spelt) != len(self.names) or not 2 <= len(spelt) <= MOST:
            raise UserError(
                f"Name from 2 to {MOST} different labels, as in --labels FAVOR,AGAINST,NONE, "
                f"not {','.join(self.names)!r}."
            )
        if any(map(is_code, self.names)):
            raise UserError(f"A number does not say what a label means: {_NUMBERED}.")

    @classmethod
    def parse(cls, items: Sequence[str]) -> "LabelSet":
        """From names such as `FAVOR`, each of which may follow its code in the file: `1=FAVOR`."""
        pairs = [[part.strip() for part in item.rpartition("=")[::2]] for item in items]
        codes = {spelling(code): name for code, name in pairs if code}
        if len(codes) < sum(bool(code) for code, _ in pairs):
            raise UserError(f"--labels gives one code two meanings, in {','.join(items)!r}.")
        return cls(tuple(dict.fromkeys(name for _, name in pairs)), codes=codes)

    def described(self, meanings: Mapping[str, str]) -> "LabelSet":
        """The same labels, with descriptions for the verifier."""
        if unknown := [label for label in meanings if not self.find(label)]:
            raise UserError(f"{unknown[0]!r} is described, but the labels are {self}.")
        found = {self.find(label): meaning for label, meaning in meanings.items()}
        return LabelSet(self.names, found, self.codes)

    def __str__(self) -> str:
        return ", ".join(self.names)

    @cached_property
    def stances(self) -> dict[str, str]:
        """Each label's stance, if all are words for different stances; otherwise empty."""
        found = {name: str(stance(name)) for name in self.names if stance(name)}
        return found if len(set(found.values())) == len(self.names) else {}

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        usual = {w: name for name, each in self.stances.items() for w in _SPELLINGS[each].split()}
        own = {spelling(name): name for name in self.names}
        return usual | own | {spelling(code): name for code, name in self.codes.items()}

    def find(self, label: str) -> str:
        """The name that a spelling stands for, or "" if none."""
        return self._by_spelling.get(spelling(label), "")

    def recognise(self, cells: pd.Series) -> pd.Series:
        """A column of labels as names, with "" for each cell that is not one."""
        positions, distinct = cells.factorize()
        names = pd.array([self.find(each) for each in distinct], dtype=str)
        return pd.Series(names.take(positions), index=cells.index, name=cells.name)

    def read(self, cells: pd.Series, missing: Collection[str] = (), hint: str = "") -> pd.Series:
        """A column of labels as names. A cell that is empty or `missing` gives "".

        Any other must be a label, and `hint` ends the refusal.
        """
        names = self.recognise(cells)
        unknown = (names == "") & ~cells.str.strip().str.lower().isin(["", *missing])
        tables.refuse(cells, unknown, self._cure(cells[unknown].head(1)) + hint)
        return names

    def indices(self, names: pd.Series) -> np.ndarray:
        """A column of names as class indices, which is how scores take predictions."""
        return np.asarray(pd.Index(self.names).get_indexer(names))

    def _cure(self, unknown: Iterable[str]) -> str:
        if any(each.strip().startswith("[") and "," in each for each in unknown):
            return "a row takes one label, so keep one of these"
        if self.codes:
            return (
                f"--labels has no such code or label, only {', '.join([*self.codes, *self.names])}"
            )
        if any(re.fullmatch(f"(?:label)?{_CODE}", spelling(each)) for each in unknown):
            return f"benchmarks number their labels differently, so {_NUMBERED}"
        return f"the labels are {self}, so correct it, or name your own with --labels A,B,C"


_NUMBERED = "say what each code stands for, as in --labels 0=AGAINST,1=FAVOR,2=NONE"
