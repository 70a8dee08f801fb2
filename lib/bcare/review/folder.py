"""A review: a queue drawn from a ranked file, and the decisions that people make on it."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files import prediction_file, tables, typed
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Predictions
from bcare.label_model import LabelModel
from bcare.review import decisions, drawing, sheets, storage
from bcare.review.decisions import UNSURE, Decision, Said
from bcare.review.drawing import ROLES, Amount
from bcare.review.report import Report, is_page, joined, of_file
from bcare.review.storage import EVIDENCE, FILE, PROBABILITY, Manifest, Store
from bcare.triage import ordering, reopening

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
    prediction_file.check_options(reading, queue)
    if not isinstance(ranked, Predictions):
        ranked = reopening.read(ranked, **reading)
        if ranked.frame is None:  # `bcare.rank` has told a frame's
            typed.tell(ranked.notes)
    if "decision" in map(tables.key, ranked.table):
        typed.tell(["The ranked file's own decision column is no part of this review."])
    encoding = reading.get("encoding", "utf-8")
    sources = [x if isinstance(x, Review) else Review(x, (), encoding) for x in _several(carry)]
    store, rows = Store(folder), storage.stored(ranked)
    origin, known = storage.origin(ranked, [x.id for x in sources]), _known(sources, ranked, rows)
    numbers = {"seed": seed and int(seed), "minimum": minimum, "overlap": overlap}
    asked = _asked(ranked, show, by, reviewers, numbers)

    # Join the review that is there. Or else draw one, which replaces it unless that is refused.
    there = store.manifest() if store.has(storage.MANIFEST) else {}
    sizes = drawing.sizes(ranked, budget, audit, there)
    if not (there and store.is_joined(asked | sizes, origin, since)):
        asked |= drawing.sizes(ranked, budget, audit, {})
        store.begin(*_drawn(ranked, rows, origin | asked, sources, known))
    elif there["format"] == storage.FORMAT and not store.has(storage.PLAN):
        asked = {name: there[name] for name in (*storage.OPTIONS, *sizes)}
        again, plan = _drawn(ranked, rows, origin | asked, sources, known)
        if again["review"] == there["review"]:  # or else reading it says that it is missing
            store.save(storage.PLAN, plan)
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
    encoding: str = "utf-8",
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
    prediction_file.check_options(reading, report)
    if not isinstance(review, Review | Path | str):
        raise UserError("Give the review from bcare.queue(ranked, folder), or its folder.")
    if not isinstance(review, Review) and not Path(review).expanduser().is_file():
        review, decisions = Review(review, decisions, encoding), ()
    if decisions:
        raise UserError("--decisions goes with the name of a review's folder: give that.")
    if not isinstance(review, Review):
        current: Any = partial(_without_queue, review, reading | {"encoding": encoding})
        parts = [Path(review).expanduser()]
    elif reading:
        raise UserError(f"A review keeps its own labels and columns: leave out --{min(reading)}.")
    else:
        current, parts = review.report, review._parts()
    files = [Path(each).expanduser().absolute() for each in _several(out)]
    for path in files:
        if not is_page(path) and tables.check_destination(path, parts).resolve() in parts:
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
    """One path or review, or several, as a list."""
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _without_queue(file: Path | str, reading: dict[str, Any], **options: Any) -> Report:
    """The report on a ranked file with a `decision` column. No row of it was drawn at random."""
    try:
        ranked = reopening.read(file, **reading)
    except UserError as error:
        cure = f"If it is a review's sheet, run `bcare report FOLDER --decisions {file}`."
        raise UserError(f"{error} {cure}") from None
    if options["bound"] is not None or options["method"] != "exact":
        ranked.notes.append("--bound and --method need an audit, which `bcare queue` draws.")
    header = tables.matching(ranked.table, ["decision", "decisions"], "decision") or "decision"
    header = prediction_file.named(ranked.table, header, "reviewed labels")
    decided = decisions.meanings(ranked.table[header], ranked.labels)
    rows = ranked.tidy[list(ROLES)].assign(stratum="rest", item=0, decision=decided)
    rows[["picked", "reached", "is_extra"]] = False
    # With no audit to protect, the model learns from every decision.
    chances = ranked.model().chances(ranked.labels.indices(decided))
    cells = ranked.table.drop(columns=header)
    return of_file(rows, cells, ranked.labels.names, ranked.notes, chances=chances, **options)


def _asked(ranked: Predictions, show: Any, by: str, reviewers: Any, numbers: Manifest) -> Manifest:
    """The options that were given, as a manifest has them."""
    headers, team = list(ranked.table), typed.listed(reviewers or ())
    shown = typed.listed(show or ())
    shown = [ranked.headers.get(x) or prediction_file.named(headers, x, "queue") for x in shown]
    if taken := [x for x in shown if tables.key(x) in (*sheets.COLUMNS, *sheets.MARKS)]:
        raise UserError(f"The queue has its own column {taken[0]!r}: leave out --show {taken[0]}.")
    is_plain = all(re.fullmatch(r"\w[\w-]*", name) for name in team)
    if not is_plain or len({name.casefold() for name in team}) < len(team):
        raise UserError("Give each reviewer a name of their own, of letters and digits, as in A,B.")
    if by and by not in ROLES[:3]:
        by = prediction_file.named(headers, by, "groups")
    found = {"by": by, "shown": list(dict.fromkeys(shown)), "reviewers": team, **numbers}
    return {name: value for name, value in found.items() if value not in (None, "", [])}


def _known(sources: Sequence["Review"], ranked: Predictions, rows: pd.DataFrame) -> storage.Carried:
    """All that these reviews know, by key. A later one has the last word."""
    known: dict[str, list[Decision]] = {}
    for each in sources:
        if sorted(each.labels.names) != sorted(ranked.labels.names):
            raise UserError(f"{each.folder} has the labels {each.labels}: give the same ones.")
        said, found = each.said(), dict(each._store.carried())
        found |= {own: said[x] for x, own in each.entries["key"].items() if own and x in said}
        # A review of format 1 or 2 has other keys for the same rows.
        older = zip(rows["key"], storage.exact_keys(rows), strict=True)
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
    new: Manifest = storage.OPTIONS | {"sources": []} | asked
    audited, picks = new["audited"], new["budget"] - new["audited"]
    if not 0 <= new["overlap"] <= 1 or (new["overlap"] and len(new["reviewers"]) < 2):
        raise UserError("--overlap is a share from 0 to 1, such as 0.2, and needs two --reviewers.")
    if new["seed"] < 0:
        raise UserError(f"seed must be 0 or more, not {new['seed']}.")
    if new["minimum"] and not new["by"]:
        raise UserError("--minimum needs --by, the column whose groups it is for.")
    if new["by"] and "minimum" not in asked:
        new["minimum"] = min(30, 3 * audited // (4 * len(set(_groups(rows, new["by"])))))
    # A review of the same rows with as many picks is continued, and only its audit grows.
    earlier = [
        each
        for each in sources
        if (each.options["ranked"], each.budget - each.audited) == (new["ranked"], picks)
        and not (each.options["by"] or new["by"])
    ]
    new["continues"] = bool(earlier)
    new["shuffled"] = bool(earlier) and earlier[-1].options["shuffled"]
    # What other reviews decided must tell nothing about this one's random order.
    design, seed = _design(new, rows), [new["seed"], *(int(x[-16:], 16) for x in new["sources"])]
    if earlier:
        plan = design.go_on(earlier[-1]._store.plan(), rows["key"], seed, known)
    else:
        plan = design.draw(rows["key"], picks, seed, known)
    # The letter keeps a spreadsheet from taking it for a number.
    new["review"] = "r" + storage.fingerprint(plan.astype(int), str(sorted(new.items())))
    # An order that the user chose over the model's is kept.
    ranks = rows[["priority"]].assign(model=ranked.model().wrong()).rank(pct=True)
    is_models = (ranks["priority"] - ranks["model"]).abs().mean() < 0.05
    new["learns"] = bool(is_models and not new["shuffled"])
    new["ranker"] = _RANKERS[ordering.ranker_of(ranked)]
    return new | {"rows": len(rows), "codes": dict(ranked.labels.codes)}, plan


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
        self._store = Store(folder)
        self.folder, self.encoding = self._store.folder, encoding
        self._log = self._store.home / storage.LOG
        self._others = [Path(each).expanduser().resolve() for each in _several(decisions)]
        self._read_once = cache(self._read)
        self.options = found = self._store.manifest()
        self.labels = LabelSet(tuple(found["labels"]), found["meanings"], found["codes"])
        self.size, self.budget, self.audited = found["rows"], found["budget"], found["audited"]
        self.id, self.reviewers, self.learns = found["review"], found["reviewers"], found["learns"]
        self.reviewer, self._team = self.named(reviewer), self.reviewers or [""]
        self.listeners: list[Callable[[], object]] = []
        self._rows = rows = self._store.rows().assign(number=self._store.plan()["number"])
        self._cells = storage.part(rows, FILE)  # `queue` puts the user's own frame here
        self._design = _design(found, rows)
        # The row that stands for each item, by its number: its riskiest that has a text.
        blank_last = rows.sort_values("text", key=lambda text: text == "", kind="stable")
        self.entries = blank_last.drop_duplicates("number").set_index("number")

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
    def model(self) -> LabelModel:
        """The model of the rows' true labels."""
        rows = self._rows
        probabilities = storage.part(rows, PROBABILITY)
        if probabilities.empty:  # formats 1 and 2
            probabilities = self.labels.probabilities(storage.part(rows, FILE))
        return LabelModel(
            self.labels.indices(rows["prediction"]),
            probabilities,
            storage.part(rows, EVIDENCE).to_numpy(),
            rows.get("rated_by", rows.get(FILE + prediction_file.RATED_BY, "")),
            rows["target"],
            rows["text"],
            self.labels.names,
        )

    @property
    def items(self) -> dict[int, Any]:
        """The queue as it is now planned, in its order, by item number."""
        return self.look_up(list(self.dealt()))

    def look_up(self, numbers: list[int]) -> dict[int, Any]:
        """The `target`, `text` and `prediction` of these items, and any `evidence` by label."""
        rows = self.entries.loc[numbers]
        rated = storage.part(rows, EVIDENCE).to_dict("records")
        evidence = [{name: x for name, x in each.items() if pd.notna(x)} for each in rated]
        rows = rows[["target", "text", "prediction"]].assign(evidence=evidence)
        return dict(zip(numbers, rows.itertuples(index=False, name="Item"), strict=True))

    def dealt(self) -> dict[int, list[str]]:
        """Each item of the queue, in its order, with the one or two reviewers that it goes to."""
        turns = drawing.queued(self._store.plan())
        first, second = self._design.holder(turns), self._design.second(turns)
        hands = zip(turns.index, first, second, strict=True)
        return {item: [self._team[each] for each in hand if each >= 0] for item, *hand in hands}

    def waiting(self, reviewer: str = "") -> list[int]:
        """The items that this reviewer has yet to decide, in order; or that nobody has decided."""
        said, dealt = self.said(), self.dealt()
        if not (reviewer and self.reviewers):
            return [item for item in dealt if item not in said]
        due = []
        for item, hand in dealt.items():
            own = said.get(item, ())
            people = {each.person for each in own}
            is_closed = len(people) >= len(hand) or any(each.settles for each in own)
            if reviewer in hand and reviewer not in people and not is_closed:
                due.append(item)
        return due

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
            review = self._store.manifest()["review"]  # refused if another has taken the folder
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
        """What is in a file. The `checksum` only tells its versions apart for the cache."""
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
        known, keys = self._store.carried(), self.entries["key"]
        # What a person has decided here replaces what they decided in another review.
        here = {(x.item, x.person, x.settles) for x in made}
        carried = [
            each._replace(item=item)
            for item, key in keys[keys.isin(known)].items()
            for each in known[key]
            if (item, each.person, each.settles) not in here
        ]
        return decisions.standing(made + carried, self.reviewers)

    def decisions(self) -> dict[int, str]:
        """Each decided item's label or "?", from everywhere. An item in dispute has "?"."""
        return decisions.verdicts(self.said())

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
        """Each row with its design, its decision, and the rows that its label stands for.

        That weight is 0 outside the labelled sample, and NaN in a cell for which no row speaks.
        """
        plan, design = self._store.plan(), self._design
        rows = self._rows[list(ROLES)].join(design.described(plan))
        rows = rows.join(design.sample(plan, self._progress(plan, said)))
        rows["decision"] = plan["number"].map(decisions.verdicts(said)).astype(str).fillna("")
        is_labelled = rows["decision"].isin(self.labels.names)
        cell = np.where(rows["picked"], -1, design.groups)
        is_used = (is_labelled & rows["reached"]) | is_labelled.groupby(cell).transform("all")
        return rows.assign(review_weight=is_used / is_used.groupby(cell).transform("mean"))

    def truth(self, among: pd.Series | bool = True) -> np.ndarray:
        """The class index that a model may learn from each row, or -1. A decision counts once.

        A model that the audit is to judge learns `among` the picked rows alone.
        """
        numbers = self._rows["number"]
        decided = numbers.map(self.decisions()).where(among & ~numbers.duplicated())
        return self.labels.indices(decided)

    def plan_again(self, reviewers: Sequence[str] | None = None) -> int:
        """Pick these reviewers' later items again, by what is decided; return how many are new.

        By default that is everybody's. Whoever has handed in nothing may be at work on their
        sheet, and keeps it.
        """
        with self._store.lock:
            plan, said = self._store.plan(), self.said()
            ends = self._progress(plan, said)
            asked = True if reviewers is None else np.isin(self._team, ["", *reviewers])
            team = np.flatnonzero(asked & (ends > 0) & (ends < math.inf)).tolist()
            if not (self.learns and team):
                return 0
            wrong = self.model.wrong(self.truth(self._design.sample(plan, ends)["picked"]))
            # A prediction that is no label stays ahead of any probability.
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

    def write_sheets(self) -> list[Path]:
        """Bring `design.csv` and the sheets of waiting items up to date; return the workbooks."""
        with self._store.lock:
            rows = self._rows[["id", "target"]].join(self._design.described(self._store.plan()))
            self._store.put("design.csv", rows.set_axis(rows.index + 1).reset_index(names="rank"))
            found = []
            for name in self._team:
                if items := self.waiting(name):
                    stem = f"queue-{name}" if name else "queue"
                    table = self._sheet(items, reviewer=name)
                    self._store.put(f"{stem}.csv", table)
                    found.append(self._store.put(f"{stem}.xlsx", table))
        return found

    def for_label_studio(self) -> Path:
        """Write the undecided items as Label Studio's tasks, and return their folder."""
        with self._store.lock:
            table = self._sheet(self.waiting())
            self._store.put("label-studio/config.xml", table)
            return self._store.put("label-studio/tasks.json", table).parent

    def notes(self) -> list[str]:
        """What was read and left, and where to settle the disputes, whose sheet this writes."""
        said, files = self.said(), self._files().values()
        read = list(filter(self._store.has, [storage.LOG, storage.CARRIED]))
        read += [place for file in files for place in file.read]
        origin = f"Read: {'; '.join(read)}" if read else "Name a sheet elsewhere with --decisions"
        notes = [f"Items decided: {len(said):,} of {len({*self.dealt(), *said}):,}. {origin}."]
        notes += [f"Seen and left: {place}." for file in files for place in file.left]
        replaced = [
            f"item {old.item} in {old.place}"
            for old in self._made()
            if old.label not in [UNSURE, *(each.label for each in said[old.item])]
        ]
        if replaced:
            notes.append(f"Labels that their maker later replaced: {', '.join(replaced[:20])}.")
        if items := decisions.disputed(said):
            told = [
                "; ".join(f"{x.label} from {x.person or x.place}" for x in said[item])
                for item in items
            ]
            where = "a copy of this folder that can be written to"
            with contextlib.suppress(OSError), self._store.lock:
                table = self._sheet(items, said=told, reviewer="")
                where = f"the decision column of {self._store.put('disputed.xlsx', table)}"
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
        rows["cell"] = np.where(rows["picked"], -1, self._design.groups)
        return rows.assign(is_error=rows["prediction"] != rows["decision"])[rows["weight"] > 0]

    def report(self, **options: Any) -> Report:
        """What the review found and left. The options are those of `bcare.report`."""
        manifest, said = self._store.manifest(), self.said()
        rows, origin = self._decided(said), decisions.summary(said)
        origin |= {name: manifest[name] for name in ("ranker", "seed", "replanned")}
        origin["carried"] = int((self._store.plan()["pick"] == drawing.BEFORE).sum())
        return of_file(
            rows,
            self._cells,
            self.labels.names,
            self.notes(),
            stratified=manifest["by"],
            origin=origin,
            chances=self.model.chances(self.truth(rows["picked"])),
            **options,
        )

    def corrected(self) -> pd.DataFrame:
        """The ranked file's columns, then the design, `decision` and the best labels."""
        return self.report().table

    def _parts(self) -> list[Path]:
        """The files that make up the review, over which no result may be written."""
        own = [self._store.home / x for x in (*storage.RECORDS, *self._store.manifest()["files"])]
        return own + [path for path, found in self._files().items() if found.read]
