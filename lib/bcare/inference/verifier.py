"""The one path from a verifier's name to evidence, for the review tool and the book alike.

A verifier is blind: its requests are built from a target, a text and the labels, and nothing else.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from bcare import paths, scores
from bcare.errors import UserError
from bcare.files.labels import LabelSet
from bcare.files.typed import check_names
from bcare.inference import adapters, calls, models, prompts, ratings
from bcare.inference.backends import checkpoints
from bcare.inference.calls import Reply, Request, Score
from bcare.scores import Floats

MAX_CALLS = 10_000
SCALES = ("ordinal", "continuous")
# Where P(yes) passes from none to weak, moderate and strong. Chosen on dev, with the prompts.
CUT_POINTS = (0.25, 0.5, 0.75)
Pair = tuple[str, str]


def kind(model: str, prompt_style: str = "small") -> str:
    """How a model is asked for evidence.

    - "compact": one pass gives every label's evidence.
    - "ratings": it writes the paper's JSON object, as every model behind an endpoint does.
    - "entailment": it judges a hypothesis per label.
    - "questions": it answers a yes-or-no question per label.
    - "stored": it cannot be asked. "large" is the book's record, and "own" a file's columns.
    """
    if model in ("large", "own"):
        return "stored"
    if models.is_endpoint(model):
        return "ratings"
    if adapters.find(model):
        return "compact"
    if checkpoints.resolve(model).classifier:
        return "entailment"
    return "questions" if prompt_style == "small" else "ratings"


def on_scale(logodds: Floats, scale: str) -> Floats:
    """Evidence from centred log-odds: the level of P(yes), or three times P(yes)."""
    return scores.levels(expit(logodds), CUT_POINTS) if scale == "ordinal" else 3 * expit(logodds)


class Verifier:
    """A model, and how it is asked about these labels. No weights are loaded until it rates.

    With no `scale`, ratings are ordinal and other evidence is continuous, which costs no more.
    `prompt_style` is "small", "paper" or a file of prompts. `max_calls` is a number, None for no
    limit, or "auto": none for a compact verifier, and `MAX_CALLS` for any other.

    Its rows are signed `rated_by`. `asked` is the model that answers: for labels that a shipped
    compact verifier did not learn, that is its encoder, by entailment.
    """

    def __init__(
        self,
        model: str = adapters.DEFAULT,
        labels: LabelSet | None = None,
        scale: str = "",
        prompt_style: str = "small",
        max_calls: int | str | None = "auto",
    ) -> None:
        check_names([scale or "ordinal"], SCALES, "scale")
        prompts.check_style(prompt_style)
        self.model, self.labels, self.prompt_style = model, labels or LabelSet(), prompt_style
        self.kind = kind(model, prompt_style)
        if self.kind == "stored":
            raise UserError(f"The {model} verifier is a record and cannot be asked: name a model.")
        self.scale = scale or ("ordinal" if self.kind == "ratings" else "continuous")
        self.is_centred = self.kind in ("questions", "entailment")
        if max_calls == "auto":
            max_calls = None if self.kind == "compact" else MAX_CALLS
        if isinstance(max_calls, str):
            raise UserError(f'max_calls must be a whole number or "auto", not {max_calls!r}.')
        self.max_calls, self.asked, self.rated_by = max_calls, model, models.short_name(model)
        if adapter := adapters.find(model):
            self._adopt(adapter)
        models.pin(self.asked)  # so that a bad address or key is refused before any call

    def _adopt(self, adapter: adapters.Adapter) -> None:
        self.rated_by = adapter.rated_by
        self._outputs = list(map(LabelSet(adapter.labels).find, self.labels.names))
        has_outputs = len(set(self._outputs) - {""}) == len(self._outputs)
        # A description may give a stance another meaning than the one that was learnt.
        if has_outputs and not (self.labels.stances and self.labels.meanings):
            return
        if self.model not in adapters.SHIPPED:
            raise UserError(
                f"{adapter.name} learnt the labels {', '.join(adapter.labels)}, and takes no "
                "others and no descriptions: leave out --verifier, or distil one for these."
            )
        self.kind, self.asked = "entailment", adapter.encoder
        self.rated_by += ", by entailment"

    def requests(self, target: str, text: str) -> Sequence[Request]:
        """What to ask about a text."""
        names = self.labels.names
        if self.kind == "compact":
            return [adapters.profile(target, text, self._outputs)]
        if self.kind == "ratings":
            usual = {name: ratings.MEANINGS[each] for name, each in self.labels.stances.items()}
            meanings = usual | dict(self.labels.meanings)
            form = "blind" if self.scale == "ordinal" else "continuous"
            return [ratings.request(form, target, text, names, self.prompt_style, "", meanings)]
        ask = self._hypothesis if self.kind == "entailment" else self._question
        return [ask(target, text, name) for name in names]

    def _stance(self, name: str) -> str:
        """The stance whose frozen wording serves for this label, or "" if none does."""
        return "" if name in self.labels.meanings else self.labels.stances.get(name, "")

    def _question(self, target: str, text: str, name: str) -> Score:
        if stance := self._stance(name):
            return prompts.blind_questions(target, text, [stance])[0]
        if meaning := self.labels.meanings.get(name, "").rstrip("."):
            return prompts.yes_or_no(text, f"Regarding {target}, is it true that {meaning}?")
        return prompts.yes_or_no(text, f'Is the author\'s stance on {target} "{name}"?')

    def _hypothesis(self, target: str, text: str, name: str) -> Score:
        if stance := self._stance(name):
            return prompts.hypothesis(text, prompts.HYPOTHESES[stance].format(target=target))
        meaning = self.labels.meanings.get(name, f'the author\'s stance is "{name}"')
        return prompts.hypothesis(text, f"Regarding {target}, {meaning.rstrip('.')}.")

    def read(self, replies: Sequence[Reply]) -> list[float]:
        """A text's answer for each label: its evidence, or the log-odds of a yes."""
        if self.kind == "compact":
            return [round(3 * math.exp(each), 4) for each in replies[0]["logprobs"]]
        if self.kind == "ratings":
            return list(ratings.parse(replies[0]["texts"][0], self.requests("", "")[0]).values())
        return [round(calls.logodds(reply), 5) for reply in replies]

    def evidence(self, answers: Floats, leaning: ArrayLike | None = None) -> Floats:
        """Evidence from 0 to 3, from what `read` gave for n texts. Both have shape (n, k).

        A small model says yes to some questions more than to others, whatever the text. So if
        it `is_centred`, each label's `leaning` is subtracted: by default its `reference_leaning`.
        """
        if self.is_centred:
            leaning = self.reference_leaning() if leaning is None else leaning
            return on_scale(answers - np.asarray(leaning), self.scale)
        if self.kind == "entailment":
            answers = 3 * softmax(answers, axis=1)
        return answers.round(0 if self.scale == "ordinal" else 4)

    def reference_leaning(self) -> Floats:
        """Each label's mean log-odds on fixed texts, so that no row depends on its neighbours.

        For the book's models and the stances, it is recorded from the benchmarks' dev rows.
        Otherwise it is measured on 18 classroom texts: two for each stance and target.
        """
        recorded = pd.read_csv(paths.DATA / "leanings.csv", index_col="model")
        stances = list(map(self._stance, self.labels.names))
        if self.model in recorded.index and all(stances):
            return np.asarray(recorded.loc[self.model, stances])
        sample = pd.read_csv(paths.DATA / "classroom.csv").groupby(["gold", "target"]).head(2)
        answers, _ = self._answers(list(zip(sample["target"], sample["text"], strict=True)))
        return np.asarray(answers.mean(axis=0))

    def rate(
        self, targets: Iterable[str], texts: Iterable[str], leaning: ArrayLike | None = None
    ) -> tuple[Floats, list[str]]:
        """Each row's `evidence`, shape (n, k), and a flag that is empty unless something is amiss.

        Each distinct target and text is asked about once, and every reply is cached. A row that
        is blank, or whose call failed, has NaN.
        """
        rows = list(zip(targets, texts, strict=True))
        # Sorted, so that the batches, and with them the last decimals, do not depend on row order.
        pairs = sorted({row for row in rows if all(map(str.strip, row))})
        answers, flags = self._answers(pairs)
        if pairs and np.isnan(answers).all() and not calls.in_dry_run():
            raise UserError(f"The verifier rated no row, and the first has {flags[0]}.")
        blank = np.full(len(self.labels.names), np.nan)
        values = np.vstack([self.evidence(answers, leaning).round(4), blank])
        flags.append("no evidence: the text or its target is blank")
        places = {pair: place for place, pair in enumerate(pairs)}
        found = [places.get(row, -1) for row in rows]
        return values[found], [flags[place] for place in found]

    def calls_needed(self, targets: Iterable[str], texts: Iterable[str]) -> int:
        """How many new model calls `rate` would make. It makes none."""
        return sum(calls.dry_run(lambda: self.rate(targets, texts)).values())

    def _answers(self, pairs: Sequence[Pair]) -> tuple[Floats, list[str]]:
        backend = models.backend(self.asked, None, self.kind == "ratings")
        answered = calls.ask_each(backend, [self.requests(*x) for x in pairs], self.max_calls)
        answers, flags = np.full((len(pairs), len(self.labels.names)), np.nan), []
        for place, replies in enumerate(answered):
            failure = next((reply["failure"] for reply in replies if "failure" in reply), "")
            try:
                answers[place] = np.nan if failure else self.read(replies)
            except ratings.Unreadable as error:
                failure = str(error)
            cut = "text cut to fit" if any(reply.get("truncated") for reply in replies) else ""
            flags.append(f"no evidence: {failure}" if failure else cut)
        return answers, flags
