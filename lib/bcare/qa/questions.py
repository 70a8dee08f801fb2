"""The question sets, in splits that share no question, and the study of some of their rows.

Besides train, dev and test, a benchmark has one split per published model, holding that model's
answers, and TriviaQA has `judged`, which holds answers that people judged.
"""

import functools
import hashlib
import json
import sys
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.experiment import coverage, limits, sources
from bcare.experiment.corrector import identity
from bcare.experiment.study import Study

BENCHMARKS = ("sciq", "triviaqa")
PUBLISHED = ("Llama-2-7b-hf", "vicuna-13b-v1.3", "LLaMA-30b-GPTQ")
JUDGED = "judged"
# The recorded study has this many training questions for each dev question.
TRAINING_RATIO = 10

_EVOUNA, _TRIVIA = "qa/evouna/TQ.json", "qa/triviaqa/test.txt"
_SCIQ = {"test": "test", "dev": "validation", "train": "train"}
_CLASSROOM = paths.DATA / "classroom_questions.csv"
_CHAT_SYSTEMS = ("gpt35", "chatgpt", "gpt4", "newbing")
_SIZES = {"train": 9000, "dev": 500, "test": 500} | dict.fromkeys(PUBLISHED, 1000)


@dataclass(frozen=True)
class Questions:
    """A question set's display name, and the number of rows in each split."""

    title: str
    sizes: dict[str, int]


CATALOGUE = {
    "sciq": Questions("SciQ", _SIZES),
    "triviaqa": Questions("TriviaQA", _SIZES | {JUDGED: 1000}),
    "classroom": Questions("Classroom", {"train": 24, "dev": 12, "test": 12}),
}


def describe(name: str, split: str = "test") -> Questions:
    """The catalogue's entry for a question set that has this split."""
    if name not in CATALOGUE:
        raise UserError(f"There is no question set {name!r}: choose from {', '.join(CATALOGUE)}.")
    if split not in CATALOGUE[name].sizes:
        raise UserError(f"{name} has no {split!r}: choose from {', '.join(CATALOGUE[name].sizes)}.")
    return CATALOGUE[name]


def smaller(rows: int) -> dict[str, int]:
    """The sizes, by name, of the two smaller training sets that stand beside one of `rows`."""
    return {f"eighths_{n}": max(1, rows * n // 8) for n in (1, 3)}


def _files(name: str, split: str) -> list[str]:
    if split in PUBLISHED:
        return [f"qa/{name}/answers-{split}.jsonl"]
    if name == "sciq":
        return [f"qa/sciq/{file}.txt" for file in _SCIQ.values()]
    return [_EVOUNA, _TRIVIA] if split == "train" else [_EVOUNA]


def fingerprint(name: str, split: str = "test") -> list[str]:
    """The SHA-256 of each file behind a split. Needs no download."""
    describe(name, split)
    if name == "classroom":
        return [hashlib.sha256(_CLASSROOM.read_text(encoding="utf-8").encode()).hexdigest()]
    return [sources.sha256(file) for file in _files(name, split)]


def load(name: str, split: str = "test") -> pd.DataFrame:
    """One split: `dataset`, `row`, the question as `text`, and a tuple of `references`.

    A benchmark's rows are in the order of their questions' hashes, so the first n are a random
    sample. A published split also has `is_error` (model-labelled, by GPT-4) and its answer's token
    `probabilities` and `entropies`. `judged` has a `system`'s `answer`, and people's `is_error`.
    """
    size = describe(name, split).sizes[split]
    if name == "classroom":
        frame = pd.read_csv(_CLASSROOM, dtype=str).query("split == @split").drop(columns="split")
        frame["references"] = frame["references"].str.split("|").map(tuple)
    elif split in PUBLISHED:
        frame = _published(*_files(name, split))
    elif split == JUDGED:
        frame = judged(evouna()[:size])
    else:
        frame = _sciq(split) if name == "sciq" else _trivia(split)
    frame = frame[:size].reset_index(drop=True)
    return frame.assign(dataset=name, row=frame.index)


def _shuffled(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(frame["text"].map(identity).to_numpy()).sort_index(kind="stable")


@functools.cache
def _pairs(file: str) -> pd.DataFrame:
    """A file of questions and answers. A repeated question keeps all of its answers."""
    blocks = sources.fetch(file).read_text(encoding="utf-8").strip("\n").split("\n\n")
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    for question, answer in (block.split("\n") for block in blocks):
        text, references = found.get(key := identity(question), (question, ()))
        found[key] = text, tuple(dict.fromkeys([*references, answer]))
    return pd.DataFrame(found.values(), list(found), ["text", "references"]).sort_index()


def _sciq(split: str) -> pd.DataFrame:
    files = [f"qa/sciq/{file}.txt" for file in _SCIQ.values()]
    *earlier, own = map(_pairs, files[: list(_SCIQ).index(split) + 1])
    return own.drop([key for each in earlier for key in each.index], errors="ignore")


@functools.cache
def _evouna() -> pd.DataFrame:
    frame = pd.DataFrame(json.loads(sources.fetch(_EVOUNA).read_text(encoding="utf-8")))
    frame = frame[~frame["improper"]].rename(columns={"question": "text"})
    return _shuffled(frame.assign(references=frame["golden_answer"].str.split("/").map(tuple)))


def evouna() -> pd.DataFrame:
    """EVOUNA's proper questions. The first 500 are the test split, and the next 500 are dev."""
    return _evouna().copy()


def _trivia(split: str) -> pd.DataFrame:
    aliased, size = _evouna()[["text", "references"]], _SIZES["test"]
    if split != "train":
        return aliased[:size] if split == "test" else aliased[size : 2 * size]
    # EVOUNA's other questions come first, since only they have all their aliases.
    return pd.concat([aliased[2 * size :], _pairs(_TRIVIA).drop(aliased.index, errors="ignore")])


def judged(questions: pd.DataFrame) -> pd.DataFrame:
    """One answer to each `evouna` question: FiD's short one, or a chat system's, in turn."""
    rows = []
    for turn, question in enumerate(questions.to_dict("records")):
        system = _CHAT_SYSTEMS[turn // 2 % len(_CHAT_SYSTEMS)] if turn % 2 else "fid"
        answer, right = question[f"answer_{system}"], question[f"judge_{system}"]
        rows.append([question["text"], question["references"], system, answer, not right])
    return pd.DataFrame(rows, columns=["text", "references", "system", "answer", "is_error"])


@functools.cache
def _published(file: str) -> pd.DataFrame:
    with sources.fetch(file).open(encoding="utf-8") as lines:
        rows = [
            {
                "text": each["question"],
                "references": (each["gold_answer"],),
                "is_error": not each["rouge_correct_first_answer"],
                "probabilities": tuple(each["scores"][0]),
                "entropies": tuple(each["entropy"][0]),
            }
            for each in map(json.loads, lines)
        ]
    return _shuffled(pd.DataFrame(rows))


@dataclass(frozen=True)
class QuestionStudy(Study):
    """A study of question sets. `limit` takes a split's first rows; `panel_seed` plays no part."""

    catalogue: ClassVar[Any] = sys.modules[__name__]

    def rows(self) -> pd.DataFrame:
        """The questions covered: `dataset` and `row`. Needs no source file."""
        frames = []
        for name in self.datasets:
            size = describe(name, self.split).sizes[self.split]
            recorded = coverage.rows(self.part) * (TRAINING_RATIO if self.split == "train" else 1)
            count = limits.resolve(self.limit, size, recorded if name in BENCHMARKS else size)
            frames.append(pd.DataFrame({"row": range(count)}).assign(dataset=name))
        return pd.concat(frames, ignore_index=True)[["dataset", "row"]]
