"""The question sets, in splits that share no question, and the study of some of their rows.

Besides train, dev and test, a benchmark has one split per published model, holding that model's
answers, and TriviaQA has `judged`, which holds answers that people judged.
"""

import functools
import json
import sys
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bcare.experiment import datasets, table_store
from bcare.experiment.corrector import identity
from bcare.experiment.study import Study, resolve_limit
from bcare.files.typed import check_names

BENCHMARKS = ("sciq", "triviaqa")
PUBLISHED = ("Llama-2-7b-hf", "vicuna-13b-v1.3", "LLaMA-30b-GPTQ")
JUDGED = "judged"
# The recorded study has this many training questions for each dev question.
TRAINING_RATIO = 10
# The recorded correctors with every layer trained: their training questions, and their seeds.
WHOLE_ROWS, WHOLE_SEEDS = 625, (0, 1, 2)
# What is recorded for each published model, to blend its scores with.
PARTNERS = ("corrector", "transfer", "sizes", "forecast")

_EVOUNA, _TRIVIA = "qa/evouna/TQ.json", "qa/triviaqa/test.txt"
_CLASSROOM = "classroom_questions.csv"
_CHAT_SYSTEMS = ("gpt35", "chatgpt", "gpt4", "newbing")
_SIZES = {"train": 9000, "dev": 500, "test": 500} | dict.fromkeys(PUBLISHED, 1000)
TITLES = {"sciq": "SciQ", "triviaqa": "TriviaQA", "classroom": "Classroom"}
SIZES = {
    "sciq": _SIZES,
    "triviaqa": _SIZES | {JUDGED: 1000},
    "classroom": {"train": 24, "dev": 12, "test": 12},
}


def describe(name: str, split: str = "test") -> int:
    """The number of rows in a split of a question set."""
    check_names([name], SIZES, "question set")
    check_names([split], SIZES[name], f"split of {name}")
    return SIZES[name][split]


def _files(name: str, split: str) -> list[str]:
    return [_CLASSROOM] if name == "classroom" else datasets.source_files(name)[split]


def fingerprint(name: str, split: str = "test") -> list[str]:
    """The SHA-256 of each file behind a split. Needs no download."""
    return list(map(datasets.sha256, _files(name, split)))


def load(name: str, split: str = "test") -> pd.DataFrame:
    """One split: `dataset`, `row`, the question as `text`, and a tuple of `references`.

    A benchmark's rows are in the order of their questions' hashes, so the first n are a random
    sample. A published split also has an `answer`, `is_error` (model-labelled, by GPT-4) and four
    risks. `judged` has a `system`'s `answer`, and people's `is_error`.
    """
    size = describe(name, split)
    if name == "classroom":
        frame = pd.read_csv(datasets.fetch(_CLASSROOM), dtype=str).query("split == @split")
        frame = frame[["text"]].assign(references=frame["references"].str.split("|").map(tuple))
    elif split in PUBLISHED:
        frame = _published(*_files(name, split))
    elif split == JUDGED:
        frame = _judged(evouna()[:size])
    else:
        frame = _sciq(split) if name == "sciq" else _trivia(split)
    frame = frame[:size].reset_index(drop=True)
    return frame.assign(dataset=name, row=frame.index)


def _shuffled(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(frame["text"].map(identity).to_numpy()).sort_index(kind="stable")


@functools.cache
def _pairs(file: str) -> pd.DataFrame:
    """A file of questions and answers. A repeated question keeps all of its answers."""
    blocks = datasets.fetch(file).read_text(encoding="utf-8").strip("\n").split("\n\n")
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    for question, answer in (block.split("\n") for block in blocks):
        text, references = found.get(key := identity(question), (question, ()))
        found[key] = text, tuple(dict.fromkeys([*references, answer]))
    return pd.DataFrame(found.values(), list(found), ["text", "references"]).sort_index()


def _sciq(split: str) -> pd.DataFrame:
    *earlier, own = map(_pairs, _files("sciq", split)[: ["test", "dev", "train"].index(split) + 1])
    return own.drop([key for each in earlier for key in each.index], errors="ignore")


@functools.cache
def evouna() -> pd.DataFrame:
    """EVOUNA's proper questions, with all their aliases: 500 for test, then 500 for dev."""
    frame = pd.DataFrame(json.loads(datasets.fetch(_EVOUNA).read_text(encoding="utf-8")))
    frame = frame[~frame["improper"]].rename(columns={"question": "text"})
    return _shuffled(frame.assign(references=frame["golden_answer"].str.split("/").map(tuple)))


def _trivia(split: str) -> pd.DataFrame:
    aliased, size = evouna()[["text", "references"]], _SIZES["test"]
    if split != "train":
        return aliased[:size] if split == "test" else aliased[size : 2 * size]
    # EVOUNA's other questions come first, since only they have all their aliases.
    return pd.concat([aliased[2 * size :], _pairs(_TRIVIA).drop(aliased.index, errors="ignore")])


def _judged(questions: pd.DataFrame) -> pd.DataFrame:
    """One answer to each `evouna` question: FiD's short one, or a chat system's, in turn."""
    rows = []
    for turn, question in enumerate(questions.to_dict("records")):
        system = _CHAT_SYSTEMS[turn // 2 % len(_CHAT_SYSTEMS)] if turn % 2 else "fid"
        answer, right = question[f"answer_{system}"], question[f"judge_{system}"]
        rows.append([question["text"], question["references"], system, answer, not right])
    return pd.DataFrame(rows, columns=["text", "references", "system", "answer", "is_error"])


@functools.cache
def _published(file: str) -> pd.DataFrame:
    """LitCab's answers (Liu et al.). With one sample, entropy is a negative log-probability."""
    rows = []
    for each in map(json.loads, datasets.fetch(file).read_bytes().splitlines()):
        # A few probabilities were published as 0. None of the others is this small.
        surprise = -np.log(np.maximum(each["scores"][0], 1e-12))
        rows.append(
            {
                "text": each["question"],
                "references": (each["gold_answer"],),
                "answer": each["answer"][0],
                "is_error": not each["rouge_correct_first_answer"],
                "Predictive Entropy": surprise.sum(),
                "Normalised Entropy": surprise.mean(),
                "Token Entropy": np.mean(each["entropy"][0]),
                "Least Likely Token": surprise.max(),
            }
        )
    return _shuffled(pd.DataFrame(rows))


@dataclass(frozen=True)
class QuestionStudy(Study):
    """A study of question sets. `limit` takes a split's first rows."""

    catalogue: ClassVar[Any] = sys.modules[__name__]
    part: str = "cue_local"

    def rows(self) -> pd.DataFrame:
        """The questions covered: `dataset` and `row`. Needs no source file."""
        frames = []
        for name in self.datasets:
            size = describe(name, self.split)
            recorded = table_store.covered(self.part)
            if self.split == "train":
                recorded *= TRAINING_RATIO
            count = resolve_limit(self.limit, size, recorded if name in BENCHMARKS else size)
            frames.append(pd.DataFrame({"row": range(count)}).assign(dataset=name))
        return pd.concat(frames, ignore_index=True)[["dataset", "row"]]
