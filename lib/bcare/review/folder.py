"""A review: a queue drawn from a ranked file, and the decisions that people make on it."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import paths
from bcare.audit import cells as design_cells
from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables, typed
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Layout, Predictions
from bcare.label_model import LabelModel
from bcare.review import decisions, drawing, sheets, storage
from bcare.review.decisions import UNSURE, Decision, Said
from bcare.review.drawing import ROLES, Amount
from bcare.review.report import Report, is_page, joined, of_file
from bcare.review.sheets import Item
from bcare.review.storage import EVIDENCE, FILE, PROBABILITY, Manifest, Store
from bcare.triage import ordering, reopening

_DEFAULTS = {"seed": 0, "shown": [], "by": "", "minimum": 0, "reviewers": [], "overlap": 0.0}
_RANKERS = {
    "combined": "a model of the true label that joins the classifier's output and the evidence",
    "bcare": "B-CARE's risk",
    "entropy": "the entropy of the classifier's probabilities",
    "": "the file's own priority",
}
Files = Path | str | Iterable[Path | str]


def queue(
    ranked: Predictions | tables.Source,
    folder: Path | str,
    budget: Amount = None,
    audit: Amount = None,
    seed: int | None = None,
    show: Sequence[str] = (),
    *,
    by: str = "",
    minimum: int | None = None,
    reviewers: Sequence[str] = (),
    overlap: float | None = None,
    carry: Sequence["Review | Path | str"] | Path | str = (),
    reviewer: str = "",
    since: float = math.inf,
    **reading: Any,
) -> "Review":
    """Draw a review of a frame or file from `bcare.rank`, or join the one that is in `folder`.

    As a cell's last line, the result shows the panel, in which `reviewer` decides.

    `budget` is a share of the rows or a count, by default the number marked `review`. `audit` is a
    share of the budget or a count. `show` names further columns for the sheets. `by` names a column
    whose groups each get a `minimum` of audited rows. The `reviewers` get a sheet each, and the
    share `overlap` of the items goes to two. What the reviews to `carry` decided costs nothing. A
    review drawn after the time `since` is never replaced. `reading` is as for `bcare.rank`.

    >>> frame = pd.DataFrame({"target": "trams", "text": list("abcd"), "prediction": "FAVOR"})
    >>> frame[["evidence_favor", "evidence_against", "evidence_none"]] = 1, 2, 0
    >>> review = bcare.queue(bcare.rank(frame, budget=2), "review", audit=1)
    >>> review.waiting()
    [1, 2]
    """
    if not isinstance(ranked, Predictions):
        source, reading = prediction_file.opened(ranked, reading, queue)
        ranked = reopening.read(source, Layout.parse(**reading))
        if ranked.frame is None:
            typed.tell(ranked.notes)
    encoding = reading.get("encoding", "utf-8")
    sources = [x if isinstance(x, Review) else Review(x, (), encoding) for x in _several(carry)]
    store, rows = Store(Path(folder).expanduser()), storage.stored(ranked)
    known = _known(sources, ranked, rows["key"])
    there = store.manifest() if store.has(storage.MANIFEST) else {}
    numbers = {"seed": seed and int(seed), "minimum": minimum, "overlap": overlap}
    asked = _asked(ranked, show, by, reviewers, numbers)
    if budget is not None:
        asked["budget"] = drawing.budget_size(ranked, budget)
    if audit is not None:
        size = (there | asked).get("budget") or drawing.budget_size(ranked, None)
        asked["audited"] = drawing.audit_size(size, audit)

    origin = storage.origin(ranked, [each.id for each in sources])
    if not (there and store.is_joined(asked, origin, since)):
        store.begin(*_drawn(ranked, rows, origin | asked, sources, known))
    elif there["format"] == storage.FORMAT and not store.has(storage.PLAN):
        options = {name: there[name] for name in (*_DEFAULTS, "budget", "audited")}
        store.restore(*_drawn(ranked, rows, origin | options, sources, known))
    with store.lock:
        if store.manifest()["ranked"] == origin["ranked"]:  # other columns may have changed
            store.keep(rows)
        if sources:
            store.carry(known)
        if ranked.labels.meanings:
            store.update(meanings=dict(ranked.labels.meanings))

    review = Review(folder, (), encoding, reviewer)
    if ranked.frame is not None:
        review._cells = ranked.frame.take(storage.matched(review._rows, ranked))
    # Somebody who joins a team must not change what is on the others' sheets.
    review.plan_again([review.reviewer])
    review.write_sheets()
    return review


def report(
    review: "Review | Path | str",
    by: str | Sequence[str] = (),
    *,
    level: float = 0.95,
    method: str = "exact",
    bound: float | None = None,
    out: Files = (),
    decisions: Files = (),
    **reading: Any,
) -> Report:
    """What a review found, how many errors are left, and each label's true share.

    `review` comes from `bcare.queue`, or is its folder. `by` names columns whose groups get figures
    of their own. `method="ppi"` gives prediction-powered intervals, and `bound` is an error rate to
    certify. `out` names files to write: a page to send if one ends in .html, or else the table.
    A folder takes further sheets or logs as `decisions`. In its place you may name a ranked file
    with a `decision` column, for which `reading` is as for `bcare.rank`.

    When the panel of `review` gets its last decision, the result, what it shows and its files are
    brought up to date.

    >>> frame = pd.DataFrame({"target": "trams", "text": ["Never"], "prediction": "FAVOR"})
    >>> frame[["evidence_favor", "evidence_against", "evidence_none"]] = 1, 2, 0
    >>> review = bcare.queue(bcare.rank(frame, budget=1), "finished")
    >>> review.decide(1, "against")
    'AGAINST'
    >>> bcare.report(review).summary
    'No row is left unchecked. The review labelled 1 of 1 row and changed 1 prediction.'
    """
    typed.check_names(reading, [*prediction_file.OPTIONS, *report.__kwdefaults__], "option")
    files = [Path(each).expanduser().absolute() for each in _several(out)]
    if not isinstance(review, Review | Path | str):
        raise UserError("Give the review from bcare.queue(ranked, folder), or its folder.")
    if isinstance(review, Review) or not Path(review).expanduser().is_file():
        if set(reading) - {"encoding"}:
            raise UserError("A review keeps its own labels and columns: give only an encoding.")
        review = review if isinstance(review, Review) else Review(review, decisions, **reading)
        sources, current = review._parts(), review.report
    elif decisions:
        raise UserError(f"{review} is not a review folder, which --decisions needs: name one.")
    else:
        sources, current = (
            [Path(review).expanduser().resolve()],
            partial(_without_queue, review, reading),
        )
    for path in files:
        if not is_page(path) and tables.check_destination(path).resolve() in sources:
            raise UserError(f"{path} is a part of the review: choose another name.")

    def saved() -> Report:
        made = current(by=by, level=level, method=method, bound=bound)
        for path in files:
            made.save(path)
        return made

    result = saved()
    if isinstance(review, Review):
        review.listeners.append(lambda: result.become(saved()))
    return result


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _without_queue(file: Path | str, reading: dict[str, Any], **options: Any) -> Report:
    """The report on a ranked file with a `decision` column. No row of it was drawn at random."""
    try:
        ranked = reopening.read(file, Layout.parse(**reading))
    except UserError as error:
        cure = f"If it is a review's sheet, run `bcare report FOLDER --decisions {file}`."
        raise UserError(f"{error} {cure}") from None
    decided = decisions.column(ranked.table, ranked.labels)
    rows = ranked.tidy[list(ROLES)].assign(stratum="rest", item=0, decision=decided)
    rows[["picked", "reached", "is_extra"]] = False
    # With no audit to protect, the model learns from every decision.
    chances = ranked.model().chances(ranked.labels.indices(decided))
    cells = ranked.table.drop(columns=decided.name)
    made = of_file(rows, cells, ranked.labels.names, chances=chances, **options)
    return replace(made, notes=ranked.notes)


def _asked(ranked: Predictions, show: Any, by: str, reviewers: Any, numbers: Manifest) -> Manifest:
    """The options that were given, as a manifest has them."""
    headers, team = list(ranked.table), typed.listed(reviewers or ())
    shown = typed.listed(show or ())
    shown = [ranked.headers.get(x) or columns.named(headers, x, "queue") for x in shown]
    if taken := [x for x in shown if tables.key(x) in (*sheets.COLUMNS, *sheets.MARKS)]:
        raise UserError(f"The queue has its own column {taken[0]!r}: leave out --show {taken[0]}.")
    is_plain = all(re.fullmatch(r"\w[\w-]*", name) for name in team)
    if not is_plain or len({name.casefold() for name in team}) < len(team):
        raise UserError("Give each reviewer a name of their own, of letters and digits, as in A,B.")
    if by and by not in ROLES[:3]:
        by = columns.named(headers, by, "groups")
    found = {"by": by, "shown": list(dict.fromkeys(shown)), "reviewers": team, **numbers}
    return {name: value for name, value in found.items() if value not in (None, "", [])}


def _known(sources: Sequence["Review"], ranked: Predictions, key: pd.Series) -> storage.Carried:
    """All that these reviews know, by key. A later one has the last word."""
    known: dict[str, list[Decision]] = {}
    for each in sources:
        if sorted(each.labels.names) != sorted(ranked.labels.names):
            raise UserError(f"{each.folder} has the labels {each.labels}: give the same ones.")
        said, found = each.said(), dict(each._store.carried())
        found |= {own: said[x] for x, own in each.entries["key"].items() if own and x in said}
        older = zip(key, storage.exact_keys(ranked.tidy), strict=True)
        known |= {own: found[old] for own, old in older if old in found} | found
    return known


def _drawn(
    ranked: Predictions,
    rows: pd.DataFrame,
    asked: Manifest,
    sources: Sequence["Review"],
    known: storage.Carried,
) -> tuple[Manifest, pd.DataFrame]:
    """A new review's manifest and plan."""
    new: Manifest = _DEFAULTS | {"sources": []} | asked
    size = new["budget"] = asked.get("budget") or drawing.budget_size(ranked, None)
    audited = new["audited"] = asked.get("audited", drawing.audit_size(size, None))
    if not 0 <= new["overlap"] <= 1 or (new["overlap"] and len(new["reviewers"]) < 2):
        raise UserError("--overlap is a share from 0 to 1, such as 0.2, and needs two --reviewers.")
    if new["seed"] < 0:
        raise UserError(f"seed must be 0 or more, not {new['seed']}.")
    if new["minimum"] and not new["by"]:
        raise UserError("--minimum needs --by, the column whose groups it is for.")
    if new["by"] and "minimum" not in asked:
        new["minimum"] = min(30, 3 * audited // (4 * len(set(_groups(rows, new["by"])))))
    earlier = [
        each
        for each in sources
        if (each.options["ranked"], each.budget - each.audited) == (new["ranked"], size - audited)
        and not (each.options["by"] or new["by"])
    ]
    new["continues"] = bool(earlier)
    new["shuffled"] = bool(earlier) and earlier[-1]._design.is_shuffled
    # What other reviews decided must tell nothing about this one's random order.
    design, seed = _design(new, rows), [new["seed"], *(int(x[-16:], 16) for x in new["sources"])]
    if earlier:
        plan = design.go_on(earlier[-1]._store.plan(), rows["key"], seed, known)
    else:
        plan = design.draw(rows["key"], size - audited, seed, known)
    # The letter keeps a spreadsheet from taking it for a number.
    new["review"] = "r" + storage.fingerprint(plan.astype(int), str(sorted(new.items())))
    # An order that the user chose over the model's is kept.
    ranks = rows[["priority"]].assign(model=ranked.model().wrong()).rank(pct=True)
    is_models = (ranks["priority"] - ranks["model"]).abs().mean() < 0.05
    new["learns"] = bool(is_models and not new["shuffled"])
    new["ranker"] = _RANKERS[ordering.ranker_of(ranked)]
    labels = {"meanings": dict(ranked.labels.meanings), "codes": dict(ranked.labels.codes)}
    return new | labels | {"rows": len(rows), "files": {}}, plan


def _groups(rows: pd.DataFrame, by: str) -> np.ndarray:
    return drawing.group_names(rows[by if by in ROLES else FILE + by]).factorize()[0]


def _design(manifest: Manifest, rows: pd.DataFrame) -> drawing.Design:
    return drawing.Design(
        manifest["audited"],
        _groups(rows, manifest["by"]) if manifest["by"] else 0,
        manifest["minimum"],
        max(1, len(manifest["reviewers"])),
        manifest["overlap"],
        manifest["shuffled"],
    )


class Review:
    """A review folder. Decisions are read from disk each time that they are asked for.

    As a cell's last line it shows the panel, which calls its `listeners` once no item is left.
    """

    def __init__(
        self,
        folder: Path | str,
        decisions: Files = (),
        encoding: str = "utf-8",
        reviewer: str | None = "",
    ) -> None:
        self.folder, self.encoding = Path(folder).expanduser(), encoding
        self._store = Store(self.folder)
        self._log = self._store.home / storage.LOG
        self._others = [Path(each).expanduser().resolve() for each in _several(decisions)]
        self._read_once = cache(self._read)
        self.options = found = self._store.manifest()
        self.labels = LabelSet(tuple(found["labels"]), found["meanings"], found["codes"])
        self.size, self.budget, self.audited = found["rows"], found["budget"], found["audited"]
        self.id, self.reviewers, self.learns = found["review"], found["reviewers"], found["learns"]
        self.reviewer = self.named(reviewer)
        self.listeners: list[Callable[[], object]] = []

    @classmethod
    def create(cls, folder: Path | str, ranked: Any, *options: Any, **named: Any) -> "Review":
        """`queue`, with the folder first."""
        return queue(ranked, folder, *options, **named)

    @classmethod
    def open(cls, folder: Path | str, *options: Any, **named: Any) -> "Review":
        """An existing review. `decisions` are further sheets or logs, from outside its folder."""
        return cls(folder, *options, **named)

    def __repr__(self) -> str:
        words = (
            f"A review of {self.budget:,} of {self.size:,} rows: the "
            f"{self.budget - self.audited:,} riskiest, and an audit of {self.audited:,} drawn at "
            "random from the rest."
        )
        items = len(self.dealt())
        return words if items == self.budget else f"{words} Its queue has {items:,} items."

    def _repr_mimebundle_(self, **options: Any) -> Any:
        from bcare.review.panel import Panel

        return Panel(self)._repr_mimebundle_(**options)

    def named(self, reviewer: str | None) -> str:
        """A reviewer's name as the team spells it."""
        name, team = (reviewer or "").strip(), {each.casefold(): each for each in self.reviewers}
        if name and team and name.casefold() not in team:
            raise UserError(f"The reviewers are {', '.join(self.reviewers)}, and not {name!r}.")
        return team.get(name.casefold(), name)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        return self._store.rows().assign(number=self._store.plan()["number"])

    @cached_property
    def _design(self) -> drawing.Design:
        return _design(self.options, self._rows)

    @cached_property
    def entries(self) -> pd.DataFrame:
        """The row that stands for each item, by its number: its riskiest that has a text."""
        rows = self._rows.sort_values("text", key=lambda text: text == "", kind="stable")
        return rows.drop_duplicates("number").set_index("number")

    @cached_property
    def every_item(self) -> dict[int, Item]:
        """Each item that may ever be in the queue, by its number."""
        rows = self.entries
        rated = storage.part(rows, EVIDENCE).to_dict("records")
        evidence = ({name: x for name, x in each.items() if not math.isnan(x)} for each in rated)
        items = map(Item, rows["target"], rows["text"], rows["prediction"], evidence)
        return dict(zip(rows.index, items, strict=True))

    @cached_property
    def _cells(self) -> pd.DataFrame:
        """The ranked file's cells, row for row. `queue` puts the user's own frame here."""
        return storage.part(self._rows, FILE)

    @cached_property
    def model(self) -> LabelModel:
        """The model of the rows' true labels."""
        rows = self._rows
        probabilities = storage.part(rows, PROBABILITY)
        if probabilities.empty:  # formats 1 and 2
            probabilities = columns.probabilities(storage.part(rows, FILE), self.labels)
        return LabelModel(
            self.labels.indices(rows["prediction"]),
            probabilities,
            storage.part(rows, EVIDENCE).to_numpy(),
            rows.get("rated_by", rows.get(FILE + columns.RATED_BY, "")),
            rows["target"],
            rows["text"],
            self.labels.names,
        )

    @property
    def items(self) -> dict[int, Item]:
        """The queue as it is now planned, in its order, by item number."""
        return {number: self.every_item[number] for number in self.dealt()}

    def dealt(self) -> dict[int, list[str]]:
        """Each item of the queue, in its order, with the one or two reviewers that it goes to."""
        turns, names = drawing.queued(self._store.plan()), self.reviewers or [""]
        first, second = self._design.holder(turns), self._design.second(turns)
        hands = zip(turns.index, first, second, strict=True)
        return {item: [names[each] for each in hand if each >= 0] for item, *hand in hands}

    def waiting(self, reviewer: str = "") -> list[int]:
        """The items that this reviewer has yet to decide, in order; or that nobody has decided."""
        said, dealt = self.said(), self.dealt()
        if not (reviewer and self.reviewers):
            return [item for item in dealt if item not in said]

        def is_due(hand: list[str], own: list[Decision]) -> bool:
            people, is_settled = {x.person for x in own}, any(x.settles for x in own)
            return reviewer in set(hand) - people and len(people) < len(hand) and not is_settled

        return [item for item, hand in dealt.items() if is_due(hand, said.get(item, []))]

    def decide(
        self,
        item: int,
        label: str,
        *,
        reviewer: str = "",
        settles: bool = False,
        replacing: str | None = None,
    ) -> str:
        """Log a label, "?" for unsure or "" to withdraw, and return it as it was logged.

        With `replacing`, the reviewer's decision in the log must still be that ("" for none).
        """
        person = self.named(reviewer) or self.reviewer
        if item not in self.entries.index:
            raise UserError(f"There is no item {item!r} in this review.")
        if (decision := decisions.meaning(str(label), self.labels)) is None:
            raise UserError(f"{label!r} is no decision: {decisions.cure(self.labels)}.")
        with self._store.lock:
            review = self._store.manifest()["review"]
            logged = "" if replacing is None else self.logged(person).get(item, "")
            if logged not in (replacing or "", decision):
                raise UserError(f"Another window has made item {item} {logged}, which stands.")
            decisions.log(self._log, review, int(item), decision, person, settles)
        return decision

    def logged(self, reviewer: str = "") -> dict[int, str]:
        """One reviewer's opinions in the log, by item, oldest first."""
        found = decisions.latest(decisions.history(self._log, self.id))
        return {x.item: x.label for x in found if x.person == reviewer and not x.settles}

    def _files(self) -> dict[Path, sheets.Returned]:
        """What is in each file that people have saved or named. Each version is read once."""
        files = dict(self._store.saved_by_people()) | {x: paths.checksum(x) for x in self._others}
        times = self._store.first_seen(files)
        return {path: self._read_once(path, x, times[x]) for path, x in files.items()}

    def _read(self, path: Path, checksum: str, time: float) -> sheets.Returned:
        name = str(path).removeprefix(f"{self._store.home}{os.sep}")
        was_queue = "queue" in name and name in self._store.manifest()["files"]
        return sheets.read(self, path, name, was_queue or path in self._others, time)

    def _made(self) -> list[Decision]:
        """The log's decisions and the files'. A copy of the log undoes no correction."""
        lines = decisions.history(self._log, self.id)
        logged, files = set(lines), self._files().values()
        returned = [each for file in files for each in file.decisions if each not in logged]
        return decisions.latest(lines) + returned

    def said(self) -> Said:
        """The decisions that stand on each item: the log's, the files' and those carried over."""
        made = self._made()
        known, here = self._store.carried(), {(x.item, x.person, x.settles) for x in made}
        keys = self.entries["key"]
        carried = [
            each._replace(item=item)
            for item, key in keys[keys.isin(known)].items()
            for each in known[key]
            if (item, each.person, each.settles) not in here
        ]
        return decisions.standing(made + carried, self.reviewers)

    def decisions(self) -> dict[int, str]:
        """Each decided item's label or "?", from everywhere. An item in dispute has "?"."""
        return {item: decisions.verdict(own) for item, own in sorted(self.said().items())}

    def _progress(self, plan: pd.DataFrame, said: Said) -> np.ndarray:
        """The last turn of each reviewer. An item's second tells that only once all are decided."""
        dealt = self.dealt()
        is_done = dealt.keys() <= said.keys()
        free = {item for item, own in said.items() if all(x.place == storage.CARRIED for x in own)}
        seen = [
            item
            for item, hand in dealt.items()
            if is_done or any(each.person not in hand[1:] for each in said.get(item, ()))
        ]
        return self._design.progress(plan, seen, () if self.options["continues"] else free)

    def _decided(self, said: Said) -> pd.DataFrame:
        """Each row with its design and its decision, which holds for all the copies of a text."""
        plan, design = self._store.plan(), self._design
        rows = self._rows[list(ROLES)].join(design.described(plan))
        rows = rows.join(design.sample(plan, self._progress(plan, said)))
        verdicts = {item: decisions.verdict(own) for item, own in said.items()}
        rows["decision"] = plan["number"].map(verdicts).astype(str).fillna("")
        is_labelled, cell = rows["decision"].isin(self.labels.names), self._cell(rows)
        is_used = (is_labelled & rows["reached"]) | is_labelled.groupby(cell).transform("all")
        return rows.assign(review_weight=is_used / is_used.groupby(cell).transform("mean"))

    def _cell(self, rows: pd.DataFrame) -> np.ndarray:
        return design_cells(rows["picked"], self._design.groups)

    def _chances(self, rows: pd.DataFrame) -> np.ndarray:
        """The model learns from the picked rows and no others, so that the audit can judge it."""
        return self.model.chances(np.where(rows["picked"], self.truth(rows), -1))

    def truth(self, rows: pd.DataFrame | None = None) -> np.ndarray:
        """The class index that a model may learn from each row, or -1. A decision counts once."""
        decided = (self.rows() if rows is None else rows)["decision"]
        return np.where(self._rows["number"].duplicated(), -1, self.labels.indices(decided))

    def plan_again(self, reviewers: Sequence[str] | None = None) -> int:
        """Pick these reviewers' later items again, by what is decided; return how many are new.

        By default that is everybody's. Whoever has handed in nothing may be at work on their
        sheet, and keeps it.
        """
        with self._store.lock:
            plan, said = self._store.plan(), self.said()
            ends = self._progress(plan, said)
            names = self.reviewers or [""]
            asked = np.isin(names, ["", *(names if reviewers is None else reviewers)])
            team = np.flatnonzero(asked & (ends > 0) & (ends < math.inf)).tolist()
            if not (self.learns and team):
                return 0
            wrong = self.model.against(self._chances(self._decided(said)))
            risk = np.where(self._rows["priority"] == math.inf, 2, wrong)
            new = self._design.again(plan, risk, ends, team, said)
            if new["pick"].equals(plan["pick"]):
                return 0
            self._store.save(storage.PLAN, new)
            self._store.update(replanned=self._store.manifest()["replanned"] + 1)
        return len(drawing.queued(new).index.difference(drawing.queued(plan).index))

    def _sheet(self, items: Sequence[int], **marks: Any) -> pd.DataFrame:
        """What a reviewer sees. Nothing in it marks the audit."""
        rows = self.entries.loc[items].reset_index(drop=True)
        shown = {header: rows[FILE + header] for header in self.options["shown"]}
        own = rows.assign(item=items, decision="")[list(sheets.COLUMNS)]
        return own.assign(**shown | marks | {"review": self.id})

    def _put(self, name: str, table: pd.DataFrame) -> Path:
        return self._store.put(name, table, partial(sheets.write, table, self.labels))

    def write_sheets(self) -> list[Path]:
        """Bring `design.csv` and the sheets of waiting items up to date; return the workbooks."""
        with self._store.lock:
            rows = self._rows[["id", "target"]].join(self._design.described(self._store.plan()))
            self._put("design.csv", rows.set_axis(rows.index + 1).reset_index(names="rank"))
            found = []
            for name in self.reviewers or [""]:
                if items := self.waiting(name):
                    stem = f"queue-{name}" if name else "queue"
                    table = self._sheet(items, reviewer=name)
                    self._put(f"{stem}.csv", table)
                    found.append(self._put(f"{stem}.xlsx", table))
        return found

    def for_label_studio(self) -> Path:
        """Write the undecided items as Label Studio's tasks, and return their folder."""
        with self._store.lock:
            table = self._sheet(self.waiting())
            self._put("label-studio/config.xml", table)
            return self._put("label-studio/tasks.json", table).parent

    def notes(self) -> list[str]:
        """What was read and left, and where to settle the disputes, whose sheet this writes."""
        said, files = self.said(), self._files().values()
        stand = [each for own in said.values() for each in own]
        read = [x for x in ("the log", storage.CARRIED) if any(y.place == x for y in stand)]
        read += [place for file in files for place in file.read]
        origin = f"Read: {'; '.join(read)}" if read else "Name a sheet elsewhere with --decisions"
        notes = [f"Items decided: {len(said):,} of {len({*self.dealt(), *said}):,}. {origin}."]
        notes += [f"Seen and left: {place}." for file in files for place in file.left]
        labels = {(x.item, x.label) for x in stand}
        if old := [
            x for x in self._made() if x.label != UNSURE and (x.item, x.label) not in labels
        ]:
            listed = ", ".join(f"item {x.item} in {x.place}" for x in old[:20])
            notes.append(f"Labels that the same person's later one replaced: {listed}.")
        if items := decisions.disputed(said):
            told = [
                "; ".join(f"{x.label} from {x.person or x.place}" for x in said[item])
                for item in items
            ]
            where = "a copy of this folder that can be written to"
            with contextlib.suppress(OSError), self._store.lock:
                table = self._sheet(items, said=told, reviewer="")
                where = f"the decision column of {self._put('disputed.xlsx', table)}"
            notes.append(f"Items with two labels: {len(items):,}. Settle them in {where}.")
        return notes

    def rows(self) -> pd.DataFrame:
        """Every row, riskiest first, with its design and decision, then the file's columns."""
        return joined(self._decided(self.said()), self._cells)

    def weighted_rows(self) -> pd.DataFrame:
        """The rows that speak for the file, with `is_error`, their `weight` and its `cell`."""
        rows = self._decided(self.said()).rename(columns={"review_weight": "weight"})
        if rows["weight"].isna().any():
            raise UserError(
                "A part of this review's design has no labelled row, so nothing speaks for it: "
                "decide more items, or draw a queue with an audit."
            )
        rows = rows.assign(cell=self._cell(rows), is_error=rows["prediction"] != rows["decision"])
        return rows[rows["weight"] > 0]

    def report(self, by: str | Sequence[str] = (), **options: Any) -> Report:
        """What the review found and left. The options are those of `bcare.report`."""
        manifest, said = self._store.manifest(), self.said()
        origin = {name: manifest[name] for name in ("ranker", "seed", "replanned")}
        origin["carried"] = int((self._store.plan()["pick"] == drawing.BEFORE).sum())
        rows = self._decided(said)
        made = of_file(
            rows,
            self._cells,
            self.labels.names,
            by,
            stratified=manifest["by"],
            origin=origin | decisions.summary(said),
            chances=self._chances(rows),
            **options,
        )
        return replace(made, notes=self.notes())

    def corrected(self) -> pd.DataFrame:
        """The ranked file's columns, then the design, `decision` and the best labels."""
        return self.report().table

    def _parts(self) -> list[Path]:
        """The files that make up the review, over which no result may be written."""
        own = [self._store.home / x for x in (*storage.RECORDS, *self._store.manifest()["files"])]
        return own + [path for path, found in self._files().items() if found.read]

    def outcome(self) -> Any:
        from types import SimpleNamespace

        return SimpleNamespace(
            sample=self.weighted_rows, model=self.model, truth=self.truth(), notes=self.notes()
        )
