"""The steps of `bcare rank`: check the options, get the evidence that is missing, and rank."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bcare import priorities, second_opinion
from bcare.errors import UserError
from bcare.files.prediction_file import Predictions
from bcare.triage import ordering

if TYPE_CHECKING:
    from bcare.triage.verifying import Verifier


@dataclass(frozen=True)
class Plan:
    """How to rank: the options of `bcare rank` that do not concern reading the file."""

    budget: float | str = 0.2
    ranker: str = priorities.DEFAULT
    seed: int = 0
    verifier: str = ""
    base_url: str = ""
    scale: str = ""
    prompt_style: str = "small"
    max_calls: int | str | None = "auto"
    second_verifier: str = ""
    second_budget: float | str = ""

    def __post_init__(self) -> None:
        if self.base_url and not self.verifier:
            raise UserError(
                "--base-url needs --verifier, the name of the model that the server has."
            )
        if self.base_url and "://" not in self.base_url:
            raise UserError("--base-url must begin with http:// or https://.")
        if self.second_budget != "" and not self.second_verifier:
            raise UserError("--second-budget needs --second-verifier, such as NAME@URL.")
        for budget in (self.budget, self._second_budget):
            ordering.budget_size(1, budget)

    @property
    def _second_budget(self) -> float | str:
        return "10%" if self.second_budget == "" else self.second_budget

    def check(self, given: Predictions) -> tuple["Verifier | None", "Verifier | None"]:
        """The first verifier and the second, as far as they are needed, once all suits the file."""
        ordering.ranker(self.ranker, given)
        is_asked = given.evidence is None or bool(self.verifier)
        first = second = None
        if is_asked or self.second_verifier:
            from bcare.triage.verifying import Verifier  # slow to import

            model = (self.verifier or Verifier.model) + f"@{self.base_url}" * bool(self.base_url)
            asked = Verifier(model, self.scale, self.prompt_style, self.max_calls)
            first = asked if is_asked else None
            second = replace(asked, model=self.second_verifier) if self.second_verifier else None
        if second:
            second.method(given.labels)
        if first and given.evidence is None:
            method = first.method(given.labels)
            ordering.ranker(self.ranker, given, ({method.name}, method.scale))
        if second and self.ranker.lower().endswith(".json"):
            raise UserError(
                "An error model knows one verifier's evidence: leave out --ranker or "
                "--second-verifier."
            )
        return first, second

    def calls_needed(self, given: Predictions) -> str:
        """A sentence on the calls that `run` would make. It makes none."""
        first, second = self.check(given)
        needed = 0
        if first:
            from bcare.triage import verifying

            if (gaps := np.flatnonzero(verifying.unrated(given))).size:
                needed = verifying.calls_needed(given.take(gaps), first)
        sent = ordering.budget_size(len(given.table), self._second_budget)
        return (
            f"The {len(given.table):,} rows are valid, and need {needed:,} model calls."
            + f" The second verifier would then be asked about {sent:,} rows." * bool(second)
        )

    def run(self, given: Predictions) -> tuple[Predictions, ordering.Ranking]:
        """The predictions with all their evidence, and their ranking."""
        first, second = self.check(given)
        flags = np.full(len(given.table), "", object)
        if first:
            from bcare.triage import verifying

            given, flags[:] = verifying.fill(given, first)
        if second:
            given = self._ask_again(given, second, flags)
        return given, ordering.rank(given, self.budget, self.ranker, self.seed, list(flags))

    def _ask_again(self, given: Predictions, second: "Verifier", flags: np.ndarray) -> Predictions:
        """Let the second verifier's evidence replace the first's, and bring `flags` up to date."""
        from bcare.triage import verifying

        rows = len(given.table)
        sizes = (ordering.budget_size(rows, x) for x in (self.budget, self._second_budget))
        table = ordering.rank(given, self.budget, self.ranker, self.seed).table
        sent = np.flatnonzero(second_opinion.chosen(table["rank"].loc[given.table.index], *sizes))
        after, failures = verifying.verify(given.take(sent), second)
        flags[sent] = [
            f"second verifier: {new}" if new else "" if old.startswith("no evidence") else old
            for old, new in zip(flags[sent], failures, strict=True)
        ]
        answered = np.flatnonzero(~verifying.unrated(after))
        return given.updated(sent[answered], after.take(answered))
