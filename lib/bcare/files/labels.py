"""A user's labels: how people spell them, and the columns that come one for each."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import softmax

from bcare.errors import UserError
from bcare.files import tables
from bcare.scores import Floats

_SPELLINGS = {
    "FAVOR": "favor favour infavor infavour infavorof infavourof favors favours pro for support",
    "AGAINST": "against anti con contra oppose opposed opposes",
    "NONE": "none neutral neither nostance",
}
STANCES = tuple(_SPELLINGS)
_STANCE_OF = {word: stance for stance, words in _SPELLINGS.items() for word in words.split()}
MOST = 30
_NUMBERED = "say what each code stands for, as in --labels 0=AGAINST,1=FAVOR,2=NONE"
_LABEL = r"(?:[\s_.:(]+|-)(.+?)\)?"
# The headers of each kind of column, such as `evidence_favor`, `P(favor)` or `favor_prob`.
KINDS = {
    "evidence": f"evidence{_LABEL}",
    "p": rf"(?:pred(?:ict|icted)?_proba?|p(?:rob|roba|robability)?|\.pred(?!_class$)){_LABEL}"
    r"|(.+?)[\s_.-]+prob(?:a|ability)?",
    "logit": rf"log(?:it|_?prob)s?{_LABEL}|(.+?)[\s_.-]+logit",
}


def spelling(label: str) -> str:
    """A label without case or word breaks: `In-Favor` gives `infavor`, and `1.0` gives `1`."""
    text = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
    # As a list of one, as a language model's bold type, and as a pipeline's LABEL_1.
    text = re.sub(r"""^\[["']?([^,]*?)["']?\]$|^\*\*(.*)\*\*$|^label_(\d+)$""", r"\1\2\3", text)
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)|(?<=\d)[.,]0+$", "", text)


def is_code(label: str) -> bool:
    """Whether a label is only a number."""
    return bool(re.fullmatch(r"[+-]?\d+", spelling(label)))


def stance(label: str) -> str | None:
    """FAVOR, AGAINST or NONE, if the label is a usual word for one of them."""
    return _STANCE_OF.get(spelling(label))


def per_class(table: pd.DataFrame, kind: str) -> dict[str, str]:
    """The headers of one of the `KINDS`, each with the label that it names."""
    found = (re.fullmatch(f"(?i)(?!input_)(?:{KINDS[kind]})", header) for header in table)
    return {match[0]: match[match.lastindex or 0] for match in found if match}


def classes(table: pd.DataFrame, kind: str) -> dict[str, str]:
    """Those of `per_class` that are a stance's or hold numbers, unlike, say, `evidence_url`."""
    found = {}
    for header, label in per_class(table, kind).items():
        cells = table[header][table[header] != ""].head(100)
        if (stance(label) and len(cells)) or tables.numbers(cells, strict=False).count():
            found[header] = label
    return found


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
        return cells.map({each: self.find(each) for each in cells.unique()}).astype(str)

    def read(self, cells: pd.Series, missing: Collection[str] = ("",), hint: str = "") -> pd.Series:
        """A column of labels as names, with "" for a `missing` cell. `hint` ends a refusal."""
        names = self.recognise(cells)
        unknown = (names == "") & ~cells.str.strip().str.lower().isin(missing)
        cure = f"write one label out of {self}, or name your own with --labels A,B,C"
        if self.codes:
            cure = f"--labels has no such code or label, only {', '.join(self.codes)}, {self}"
        elif any(map(is_code, cells[unknown].head(1))):
            cure = f"benchmarks number their labels differently, so {_NUMBERED}"
        tables.refuse(cells, unknown, cure + hint)
        return names

    def indices(self, names: pd.Series) -> np.ndarray:
        """A column of names as class indices, which is how scores take predictions."""
        return np.asarray(pd.Index(self.names).get_indexer(names))

    def headers(self, table: pd.DataFrame, kind: str) -> dict[str, str]:
        """The headers of one of the `KINDS` that belong to these labels, each with its name."""
        found = per_class(table, kind).items()
        return {header: self.find(label) for header, label in found if self.find(label)}

    def filled(self, table: pd.DataFrame, kind: str) -> list[str]:
        """For each label, the one of its `headers` that holds anything; or none at all."""
        found = {x: name for x, name in self.headers(table, kind).items() if table[x].any()}
        for name in self.names if found else ():
            if (count := list(found.values()).count(name)) != 1:
                raise UserError(
                    f"With the labels {self}, there must be one filled column {kind}_{name.lower()}"
                    f", not {count}: mend the columns, or name the labels with --labels."
                )
        return sorted(found, key=lambda header: self.names.index(found[header]))

    def evidence(self, table: pd.DataFrame) -> Floats | None:
        """The evidence, shape (n, k) with NaN for an empty cell, if the table has any."""
        headers = self.filled(table, "evidence")
        return table[headers].apply(tables.within, top=3).to_numpy() if headers else None

    def probabilities(self, table: pd.DataFrame) -> Floats | None:
        """The class probabilities, shape (n, k), if the table has them or their logits."""
        shares = self.filled(table, "p")
        if not (headers := shares or self.filled(table, "logit")):
            return None
        values = table[headers].apply(partial(tables.within, top=1) if shares else tables.numbers)
        for header, numbers in values.items():
            tables.refuse(table[header], ~(numbers < np.inf), "write a number, or drop the columns")
        if not shares:
            return np.asarray(softmax(values, axis=1))
        totals = values.sum(axis=1)
        # Wide enough for probabilities that were rounded to one or two decimals.
        is_off = (totals - 1).abs() > 0.101
        sums = totals[is_off].round(3).astype(str).rename(" + ".join(headers))
        tables.refuse(sums, is_off, "make them add up to 1, or name every class with --labels")
        return np.asarray(values.div(totals, axis=0))


def inferred(
    rated: pd.DataFrame, table: pd.DataFrame, written: pd.Series, is_ranked: bool
) -> LabelSet:
    """The labels that have evidence in `rated`, or probabilities in `table`, or else the stances.

    The `written` labels may happen to lack one, so they only give the spelling.
    """
    names = list(classes(rated, "evidence").values())
    if is_ranked:  # perhaps with no verifier, which leaves these columns empty
        empty = [x for header, x in per_class(table, "evidence").items() if not table[header].any()]
        names, written = names or empty, pd.concat([written, table["suggested"]])
    counts = written.value_counts().sort_index(ascending=False).sort_values(kind="stable")
    spelt = {spelling(each): each.strip() for each in counts.index}
    if len(names) < 2:
        names = list((classes(table, "p") or classes(table, "logit")).values())
        is_own = any(spelling(name) in spelt and not stance(name) for name in names)
        if not is_own or any(map(is_code, names)):
            names = list(filter(stance, names))
    case = str.upper if "".join(spelt.values()).isupper() else str
    names = [spelt.get(spelling(name), case(name)) for name in names]
    found = LabelSet(tuple(names) if len(names) > 1 else STANCES)
    if found.stances and not is_ranked:  # which keeps the words that it was ranked with
        return LabelSet(tuple(each for each in STANCES if each in found.stances.values()))
    return found
