"""Which rows a study covers, and how a stage's table for them is loaded or computed."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from bcare.errors import UserError
from bcare.experiment import cells, datasets, table_store
from bcare.experiment.table_store import Record, Spec
from bcare.inference import calls, models, prompts
from bcare.inference.backends import sharding
from bcare.inference.cache import digest
from bcare.inference.calls import Backend, Generate, Reply

KEY = ["dataset", "row"]
Limit = int | str | None
# Gives each example's replies to its requests: from the stage's model, or from another stage's.
Ask = Callable[..., list[list[Reply]]]


def resolve_limit(
    limit: Limit, available: int, recorded: int, name: str = "limit", least: int = 1
) -> int:
    """The rows to take, of those `available`: a number, "all" or None, or those "recorded"."""
    wanted = {"all": available, "None": available, "recorded": recorded}.get(str(limit))
    if wanted is None and type(limit) is int and limit >= least:
        wanted = limit
    if wanted is None:
        kind = "a whole number above 0" if least else "a whole number"
        raise UserError(f'{name} must be {kind}, "all" or "recorded", not {limit!r}.')
    return min(wanted, available)


@dataclass(frozen=True)
class Stage:
    """A computation that needs a model or the source data, and gives one row per example.

    `recipe(dataset)` is everything besides the source files that defines the result.
    `compute(examples, ask)` gets examples with their text and gold label, and returns the new
    columns, in the same order. Raise `version` when `compute` changes its results. Unless it
    `is_stored`, it has no table on disk, and is computed each time from the cached calls.
    """

    name: str
    version: int
    model: str | None
    recipe: Callable[[str], Spec]
    compute: Callable[[pd.DataFrame, Ask], pd.DataFrame]
    is_stored: bool = True


@dataclass(frozen=True)
class Use:
    """One table that a study drew on, and how many of its rows came from where."""

    spec: Spec
    recorded: int = 0
    earlier: int = 0
    computed: int = 0
    failed: int = 0
    truncated: int = 0


@dataclass(frozen=True)
class Study:
    """Some rows of some datasets, and the rules for getting results about them.

    `limit` is the number of rows per dataset, taken in panel order; "all"; or "recorded", for as
    many as the shipped tables cover in this `part` of the study. `refresh` ignores stored tables,
    but not cached calls. A stage that needs more than `max_calls` new calls stops. `prompt_style`
    is "small", tuned for laptop models, "paper", or a file of prompts. New tables go to `folder`.

    Under `accelerate launch` only the first process gets as far as a table: see `sharding`.
    """

    # The module whose `describe`, `fingerprint` and `load` know the datasets.
    catalogue: ClassVar[Any] = datasets

    datasets: Sequence[str] = datasets.BENCHMARKS
    limit: Limit = "recorded"
    refresh: bool = False
    max_calls: int | None = 1000
    prompt_style: str = "small"
    split: str = "test"
    part: str = "main"
    folder: Path = field(default_factory=table_store.work_folder, repr=False)
    uses: list[Use] = field(default_factory=list, repr=False, compare=False)
    # The examples, by dataset and row, for which some base model gave no prediction.
    left_out: set[tuple[str, int]] = field(default_factory=set, repr=False, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.datasets, str) or not self.datasets:
            raise UserError("datasets must be a list of one or more names.")
        object.__setattr__(self, "datasets", tuple(dict.fromkeys(self.datasets)))
        for name in self.datasets:
            self.catalogue.describe(name, self.split)
        resolve_limit(self.limit, 0, 0)
        prompts.check_style(self.prompt_style)

    def but(self, **changes: Any) -> Self:
        """The same study with some fields changed. The two share their `uses`."""
        return replace(self, **changes)

    def rows(self) -> pd.DataFrame:
        """The examples covered, in panel order: `dataset`, `row`, `target` and `text_check`."""
        frames = []
        for name in self.datasets:
            _, index = self._whole(self._spec("examples", 1, name), _index, name, self.split)
            recorded = table_store.covered(self.part) if name in datasets.BENCHMARKS else len(index)
            ordered = datasets.in_panel_order(index, self.split)
            frames.append(ordered.head(resolve_limit(self.limit, len(index), recorded)))
        return pd.concat(frames, ignore_index=True)

    def spec(self, stage: Stage, dataset: str) -> Spec:
        """Everything that a stored table must match to stand for this stage."""
        model = models.pin(stage.model) if stage.model else {}
        return self._spec(stage.name, stage.version, dataset) | model | stage.recipe(dataset)

    def _spec(self, stage: str, version: int, dataset: str) -> Spec:
        spec = {"stage": stage, "version": version, "dataset": dataset, "split": self.split}
        return spec | {"sources": self.catalogue.fingerprint(dataset, self.split)}

    def run(self, stage: Stage, rows: pd.DataFrame | None = None) -> pd.DataFrame:
        """A stage's table for the study's rows, or the given ones. Computes what is missing."""
        sharding.join()
        rows = (self.rows() if rows is None else rows)[KEY]
        specs = {name: self.spec(stage, name) for name in rows["dataset"].unique()}
        parts = []
        for name, spec in specs.items() if stage.is_stored and not self.refresh else ():
            for origin, record in self.stored(spec).items():
                table = record.table.assign(dataset=name, origin=origin)
                # A row that failed is tried again.
                parts.append(table[table["failure"] == ""] if "failure" in table else table)
        have = pd.MultiIndex.from_frame(pd.concat(parts or [rows.head(0)])[KEY])
        missing = rows[~pd.MultiIndex.from_frame(rows).isin(have)]
        if len(missing):
            parts.append(self._compute(stage, specs, missing).assign(origin="computed"))
        result = rows.merge(pd.concat(parts).drop_duplicates(KEY), on=KEY, how="left")
        for name, part in result.groupby("dataset", sort=False):
            failed = int(part.get("failure", pd.Series()).ne("").sum())
            truncated = int(part.get("truncated", pd.Series()).sum())
            origins = part["origin"].value_counts().to_dict()
            self._note(Use(specs[name], failed=failed, truncated=truncated, **origins))
        return result.drop(columns="origin")

    def _precision(self, stage: Stage, dataset: str) -> str:
        """The precision at which this stage's table for a dataset goes on, or "" for any."""
        if self.refresh and os.environ.get("BCARE_PRECISION"):
            return ""
        stored = self.stored(self.spec(stage, dataset)).values()
        return next((record.precision for record in stored), None) or ""

    def _note(self, use: Use) -> None:
        if not calls.in_dry_run():
            self.uses.append(use)

    def _save(self, record: Record) -> None:
        if not calls.in_dry_run():
            table_store.write(self.folder, record)

    def stored(self, spec: Spec) -> dict[str, Record]:
        """The shipped record and our own, as far as they exist and share one precision."""
        shipped = table_store.find(table_store.SHIPPED, spec)
        own = table_store.find(self.folder, spec)
        # A summary may call any function, so one from an earlier run is never trusted.
        if spec["stage"] == "summaries" or (shipped and own and own.precision != shipped.precision):
            own = None
        return {name: each for name, each in [("recorded", shipped), ("earlier", own)] if each}

    def _compute(self, stage: Stage, specs: dict[str, Spec], rows: pd.DataFrame) -> pd.DataFrame:
        calls.take_turn()
        names = rows["dataset"].unique()
        sources = pd.concat(self.catalogue.load(name, self.split) for name in names)
        examples = rows.merge(sources, on=KEY, validate="one_to_one")
        costs: dict[str, Counter[str]] = defaultdict(Counter)
        backends: dict[str, Backend] = {}

        def ask(requests: Sequence[Any], of: Stage | None = None) -> list[list[Reply]]:
            of = of or stage
            generates = any(isinstance(request, Generate) for each in requests for request in each)
            precisions = examples["dataset"].map({x: self._precision(of, x) for x in names})
            found: dict[int, list[Reply]] = {}
            for precision, part in examples["dataset"].groupby(precisions):
                backend = models.backend(str(of.model), precision or None, generates)
                replies = calls.ask_each(backend, [requests[i] for i in part.index], self.max_calls)
                found.update(zip(part.index, replies, strict=True))
                for i, name in part.items() if of is stage else ():
                    backends[name] = backend
                    for reply in found[i]:
                        costs[name].update(calls.cost(reply))
            return [found[i] for i in examples.index]

        start = time.perf_counter()
        try:
            table = examples[KEY].join(stage.compute(examples, ask).reset_index(drop=True))
        except UserError as error:
            if not isinstance(error.__cause__, ImportError):
                raise
            known = ", ".join(map(models.short_name, table_store.models(names[0], self.split)))
            raise UserError(f"Recorded for {names[0]}: {known or 'no model'}. {error}") from None
        each_took = (time.perf_counter() - start) / len(table)
        for name, part in table.groupby("dataset", sort=False) if stage.is_stored else ():
            new = Record(specs[name], part.drop(columns="dataset"))
            if backend := backends.get(name):
                new.precision = backend.precision
                new.runs = [table_store.run(backend.hardware, rows=len(part), **costs[name])]
            else:
                new.runs = [table_store.run(None, rows=len(part), seconds=each_took * len(part))]
            self._save(table_store.extended(table_store.find(self.folder, new.spec), new))
        return table

    def summary(self, function: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
        """`function(*arguments)`, for an analysis that needs texts or gold labels.

        The result is stored under the function's code and its arguments, so with the defaults it
        is read from the record and needs no source data. It must hold no text or gold label, and
        the function must take as arguments all that its `cells.source` does not show.
        The index is dropped. `bcare record --check` finds a shipped result that is out of date.
        """
        sources = {name: self.catalogue.fingerprint(name, self.split) for name in self.datasets}
        spec = {
            "stage": "summaries",
            "name": function.__name__,
            "code": digest(_keyed(function)),
            "arguments": digest(list(map(_keyed, arguments))),
            "sources": sources,
        }
        origin, table = self._whole(spec, function, *arguments)
        self._note(Use(spec, **{origin: len(table)}))
        return table

    def _whole(
        self, spec: Spec, function: Callable[..., pd.DataFrame], *arguments: Any
    ) -> tuple[str, pd.DataFrame]:
        """A table that is stored or computed in one piece, after where it came from."""
        sharding.join()
        if not self.refresh and (stored := self.stored(spec)):
            origin = next(iter(stored))
            return origin, stored[origin].table
        start = time.perf_counter()
        table = function(*arguments).reset_index(drop=True)
        run = table_store.run(None, rows=len(table), seconds=time.perf_counter() - start)
        self._save(Record(spec, table, runs=[run]))
        return "computed", table


def _keyed(value: Any) -> Any:
    """What stands for a summary's function or argument in its spec."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_csv(lineterminator="\n", float_format="%.6g")
    return cells.source(value) if callable(value) else value


def _index(dataset: str, split: str) -> pd.DataFrame:
    examples = datasets.load(dataset, split)
    if dataset in datasets.HELD_OUT:  # their targets are source text too, which is never stored
        examples["target"] = "target " + examples["target"].map(digest).str[:8]
    return examples[[*KEY, "target"]].assign(text_check=examples["text"].map(datasets.text_check))
