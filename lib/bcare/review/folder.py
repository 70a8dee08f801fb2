"""A review: a queue drawn from a ranked file, and the decisions that people make on it."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare import paths
from bcare.errors import UserError
from bcare.files import columns, prediction_file, tables, typed
from bcare.files.labels import LabelSet
from bcare.files.prediction_file import Layout, Predictions
from bcare.label_model import LabelModel
from bcare.review import decisions, drawing, sheets, storage
from bcare.review.decisions import Decision
from bcare.review.drawing import Amount
from bcare.review.outcome import ROLES, UNSURE, Origin, Outcome, group_names
from bcare.review.report import Report, is_page, of_outcome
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
Said = dict[int, list[Decision]]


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
    encoding = reading.get("encoding", "utf-8")
    carry = [carry] if isinstance(carry, Review | Path | str) else carry
    sources = [x if isinstance(x, Review) else Review(x, encoding=encoding) for x in carry]
    store, rows = Store(Path(folder).expanduser()), storage.stored(ranked)
    there = store.manifest() if store.has(storage.MANIFEST) else {}
    lists = {"shown": typed.listed(show or ()), "reviewers": typed.listed(reviewers or ())}
    numbers = {"seed": seed and int(seed), "minimum": minimum, "overlap": overlap}
    asked = _asked(ranked, {"by": by, **lists, **numbers})
    if budget is not None:
        asked["budget"] = drawing.budget_size(ranked, budget)
    if audit is not None:
        size = (there | asked).get("budget") or drawing.budget_size(ranked, None)
        asked["audited"] = drawing.audit_size(size, audit)
    origin = storage.origin(ranked, [each._store.review for each in sources])
    is_joined = bool(there) and store.is_joined(asked, origin, since)
    is_old = is_joined and there["format"] < storage.FORMAT
    if is_old:
        rows = rows.assign(**store.rows()[["key", "stratum", "item", "place", "is_extra"]])
    known = _known(sources, ranked, rows["key"])
    if not is_joined or not (is_old or store.has(storage.PLAN)):
        asked |= {name: there[name] for name in (*_DEFAULTS, "budget", "audited") if is_joined}
        store.begin(*_drawn(ranked, rows, origin | asked, sources, known), is_joined)
    with store.lock:
        if store.manifest()["ranked"] == origin["ranked"]:  # other columns may have changed
            store.save(storage.ROWS, rows)
        if sources:
            store.carry(known)
        if ranked.labels.meanings:
            store.update(meanings=dict(ranked.labels.meanings))
    review = Review(folder, (), encoding, reviewer)
    if ranked.frame is not None:
        review._frame = ranked.frame.take(storage.matched(review._rows, ranked))
    # Somebody who joins a team must not change what is on the others' sheets.
    review.plan_again([review.reviewer])
    review.write_sheets()
    return review


def report(
    review: "Review | Predictions | Path | str",
    by: str | Sequence[str] = (),
    *,
    level: float = 0.95,
    method: str = "exact",
    bound: float | None = None,
    out: Path | str | Sequence[Path | str] = (),
) -> Report:
    """What a review found, how many errors are left, and each label's true share.

    `review` comes from `bcare.queue`, or is its folder. `by` names columns whose groups get figures
    of their own. `method="ppi"` gives prediction-powered intervals, and `bound` is an error rate to
    certify. `out` names files to write: a page to send if one ends in .html, or else the table.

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
    source = Review(review) if isinstance(review, Path | str) else review
    if not isinstance(source, Review | Predictions):
        raise UserError("Give the review from bcare.queue(ranked, folder), or its folder.")
    named = [out] if isinstance(out, Path | str) else out
    files = [Path(each).expanduser().absolute() for each in named]
    for path in (each for each in files if not is_page(each)):
        if isinstance(source, Predictions):
            tables.check_destination(path, source.sources)
        elif tables.check_destination(path).resolve() in source._parts():
            raise UserError(f"{path} is a part of the review: choose another name.")

    def current() -> Report:
        outcome = source.outcome() if isinstance(source, Review) else _without_queue(source)
        made = of_outcome(outcome, by, level=level, method=method, bound=bound)
        for path in files:
            made.save(path)
        return made

    result = current()
    if isinstance(source, Review):
        source.listeners.append(lambda: result.become(current()))
    return result


def _without_queue(ranked: Predictions) -> Outcome:
    """A ranked file with a `decision` column. None of its rows was drawn at random."""
    decided = decisions.column(ranked.table, ranked.labels)
    rows = ranked.tidy[list(ROLES)].assign(stratum="rest", item=0, decision=decided)
    return Outcome(
        ranked.table.drop(columns=decided.name), rows, ranked.labels, model=ranked.model()
    )


def _asked(ranked: Predictions, options: Manifest) -> Manifest:
    """The options that were given, as a manifest has them."""
    headers, team, by = list(ranked.table), options["reviewers"], options["by"]
    shown = [ranked.headers.get(x) or columns.named(headers, x, "queue") for x in options["shown"]]
    if taken := [x for x in shown if tables.key(x) in (*sheets.COLUMNS, *sheets.MARKS)]:
        raise UserError(f"The queue has its own column {taken[0]!r}: leave out --show {taken[0]}.")
    is_plain = all(re.fullmatch(r"\w[\w-]*", name) for name in team)
    if not is_plain or len({name.casefold() for name in team}) < len(team):
        raise UserError("Give each reviewer a name of their own, of letters and digits, as in A,B.")
    if by and by not in ROLES[:3]:
        by = columns.named(headers, by, "groups")
    found = options | {"shown": list(dict.fromkeys(shown)), "by": by}
    return {name: value for name, value in found.items() if value not in (None, "", [])}


def _known(sources: Sequence["Review"], ranked: Predictions, key: pd.Series) -> storage.Carried:
    """All that these reviews know, by key. A later one has the last word."""
    known: dict[str, list[Decision]] = {}
    for each in sources:
        if sorted(each.labels.names) != sorted(ranked.labels.names):
            raise UserError(f"{each.folder} has the labels {each.labels}: give the same ones.")
        said, found = each.said(), dict(each._store.carried())
        pairs = zip(each._rows["key"], each._rows["number"], strict=True)
        found |= {own: said[item] for own, item in pairs if own and item in said}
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
        if (each._manifest["ranked"], each.budget - each.audited) == (new["ranked"], size - audited)
        and not (each._manifest["by"] or new["by"])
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
    return np.asarray(group_names(rows[by if by in ROLES else FILE + by]).factorize()[0])


def _design(manifest: Manifest, rows: pd.DataFrame) -> drawing.Design:
    return drawing.Design(
        manifest["audited"],
        _groups(rows, manifest["by"]) if manifest["by"] else None,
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
        decisions: Iterable[Path | str] | Path | str = (),
        encoding: str = "utf-8",
        reviewer: str | None = "",
    ) -> None:
        named = [decisions] if isinstance(decisions, str | Path) else decisions
        self._others = [Path(each).expanduser().resolve() for each in named]
        self.folder = Path(folder).expanduser()
        self._store, self._encoding = Store(self.folder), encoding
        self._log = self._store.home / storage.LOG
        self._frame: pd.DataFrame | None = None  # the user's own, row for row
        self._returned: dict[tuple[Path, str], sheets.Returned] = {}
        self._manifest = found = self._store.manifest()
        self.labels = LabelSet(tuple(found["labels"]), found["meanings"], found["codes"])
        self.size, self.budget, self.audited = found["rows"], found["budget"], found["audited"]
        self.reviewers: list[str] = found["reviewers"]
        self.reviewer = self.named(reviewer)
        self.learns: bool = found["learns"]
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
        return _design(self._manifest, self._rows)

    @cached_property
    def _firsts(self) -> pd.DataFrame:
        """The row that stands for each item, by its number: its riskiest that has a text."""
        rows = self._rows.sort_values("text", key=lambda text: text == "", kind="stable")
        return rows.drop_duplicates("number").set_index("number")

    @cached_property
    def every_item(self) -> dict[int, Item]:
        """Each item that may ever be in the queue, by its number."""
        rows, names = self._firsts, self.labels.names
        evidence = (
            {name: x for name, x in zip(names, row, strict=True) if not math.isnan(x)}
            for row in rows[[EVIDENCE + name for name in names]].to_numpy().tolist()
        )
        cells = (rows[name].tolist() for name in ("target", "text", "prediction"))
        return dict(zip(rows.index.tolist(), map(Item, *cells, evidence), strict=True))

    @cached_property
    def _model(self) -> LabelModel:
        rows, names = self._rows, self.labels.names
        if PROBABILITY + names[0] in rows:
            probabilities = rows[[PROBABILITY + name for name in names]].to_numpy()
        else:  # formats 1 and 2
            probabilities = columns.probabilities(self._cells(), self.labels)
        return LabelModel(
            self.labels.indices(rows["prediction"]),
            probabilities,
            rows[[EVIDENCE + name for name in names]].to_numpy(),
            rows.get("rated_by", rows.get(FILE + columns.RATED_BY, "")),
            rows["target"],
            rows["text"],
            names,
        )

    def _cells(self) -> pd.DataFrame:
        return self._rows.filter(regex=f"^{FILE}").rename(columns=lambda x: x.removeprefix(FILE))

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
        if item not in self.every_item:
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
        found = decisions.latest(decisions.history(self._log, self._store.review))
        return {x.item: x.label for x in found if x.person == reviewer and not x.settles}

    def _files(self) -> dict[Path, sheets.Returned]:
        """What is in each file that people have saved or named. Each version is read once."""
        manifest, home = self._store.manifest(), self._store.home
        files = dict(self._store.saved_by_people()) | {x: paths.checksum(x) for x in self._others}
        new = {path: x for path, x in files.items() if (path, x) not in self._returned}
        times = self._store.first_seen(new)
        for path, checksum in new.items():
            name = str(path.relative_to(home) if path.is_relative_to(home) else path)
            is_meant = path in self._others or (name in manifest["files"] and "queue" in name)
            reader = sheets.Reader(
                manifest, self.labels, self.every_item, self.dealt(), self._encoding
            )
            self._returned[path, checksum] = reader.read(path, name, is_meant, times[checksum])
        return {path: self._returned[path, checksum] for path, checksum in files.items()}

    def _made(self) -> list[Decision]:
        """The log's decisions and the files'. A copy of the log undoes no correction."""
        lines = decisions.history(self._log, self._store.review)
        logged, files = set(lines), self._files().values()
        returned = [each for file in files for each in file.decisions if each not in logged]
        return decisions.latest(lines) + returned

    def said(self) -> Said:
        """The decisions that stand on each item: the log's, the files' and those carried over."""
        made = self._made()
        known, here = self._store.carried(), {(x.item, x.person, x.settles) for x in made}
        rows = self._rows[self._rows["key"].isin(list(known))] if known else self._rows[:0]
        carried = [
            each._replace(item=item)
            for item, key in dict(zip(rows["number"], rows["key"], strict=True)).items()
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
        return self._design.progress(plan, seen, () if self._manifest["continues"] else free)

    def _labelled(self, said: Said) -> pd.Series:
        """Each row's decision. One holds for all the copies of a text."""
        verdicts = {item: decisions.verdict(own) for item, own in said.items()}
        return self._rows["number"].map(verdicts).astype(str).fillna("")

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
            may_see = self._design.sample(plan, ends)["picked"] & ~plan["number"].duplicated()
            truth = np.where(may_see, self.labels.indices(self._labelled(said)), -1)
            risk = np.where(self._rows["priority"] == math.inf, 2, self._model.wrong(truth))
            new = self._design.again(plan, risk, ends, team, said)
            if new["pick"].equals(plan["pick"]):
                return 0
            self._store.save(storage.PLAN, new)
            self._store.update(replanned=self._store.manifest()["replanned"] + 1)
        return len(drawing.queued(new).index.difference(drawing.queued(plan).index))

    def _sheet(self, items: Sequence[int], **marks: Any) -> pd.DataFrame:
        """What a reviewer sees. Nothing in it marks the audit."""
        rows = self._firsts.loc[items].reset_index(drop=True)
        shown = {header: rows[FILE + header] for header in self._manifest["shown"]}
        own = rows.assign(item=items, decision="")[list(sheets.COLUMNS)]
        return own.assign(**shown | marks | {"review": self._store.review})

    def _put(self, name: str, table: pd.DataFrame) -> Path:
        write = partial(sheets.write, table, self.labels)
        return self._store.put(name, storage.fingerprint(table), write)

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
            for name, text in sheets.for_label_studio(table, self.labels).items():
                write = partial(paths.replace, text=text)
                path = self._store.put(f"label-studio/{name}", storage.fingerprint(table), write)
        return path.parent

    def _notes(self, said: Said, disputes: Said) -> list[str]:
        """What was read and left, and where to settle the disputes, whose sheet this writes."""
        files, places = (
            self._files().values(),
            {each.place for own in said.values() for each in own},
        )
        read = [x for x in ("the log", storage.CARRIED) if x in places]
        read += [place for file in files for place in file.read]
        origin = f"Read: {'; '.join(read)}" if read else "Name a sheet elsewhere with --decisions"
        notes = [f"Items decided: {len(said):,} of {len({*self.dealt(), *said}):,}. {origin}."]
        notes += [f"Seen and left: {place}." for file in files for place in file.left]
        stand = {(x.item, x.label) for own in said.values() for x in own}
        if old := [x for x in self._made() if x.label != UNSURE and (x.item, x.label) not in stand]:
            listed = ", ".join(f"item {x.item} in {x.place}" for x in old[:20])
            notes.append(f"Labels that the same person's later one replaced: {listed}.")
        if disputes:
            told = [
                "; ".join(f"{x.label} from {x.person or x.place}" for x in own)
                for own in disputes.values()
            ]
            where = "a copy of this folder that can be written to"
            with contextlib.suppress(OSError), self._store.lock:
                table = self._sheet(list(disputes), said=told, reviewer="")
                where = f"the decision column of {self._put('disputed.xlsx', table)}"
            notes.append(f"Items with two labels: {len(disputes):,}. Settle them in {where}.")
        return notes

    def outcome(self) -> Outcome:
        """The rows with their decisions as they are now."""
        manifest, plan, said = self._store.manifest(), self._store.plan(), self.said()
        disputes = {x: said[x] for x in sorted(said) if len(decisions.labels_given(said[x])) > 1}
        every = [each for own in said.values() for each in own]
        settled = {each.item for each in every if each.settles and each.label != UNSURE}
        sample = self._design.sample(plan, self._progress(plan, said))
        decided = self._rows[list(ROLES)].join([self._design.described(plan), sample])
        return Outcome(
            self._cells() if self._frame is None else self._frame,
            decided.assign(decision=self._labelled(said)),
            self.labels,
            manifest["by"],
            Origin(
                manifest["ranker"],
                manifest["seed"],
                decisions.agreement(said.values()),
                len(disputes),
                reviewers=len({each.person for each in every if not each.settles} - {""}),
                settled=len(settled - set(disputes)),
                replanned=manifest["replanned"],
                carried=int((plan["pick"] == drawing.BEFORE).sum()),
            ),
            self._model,
            self._notes(said, disputes),
            plan["number"].duplicated(),
        )

    def rows(self) -> pd.DataFrame:
        """Every row, riskiest first, with its design and decision, then the file's columns."""
        return self.outcome().rows()

    def report(self, **options: Any) -> Report:
        """What the review found and left. The options are those of `bcare.report`."""
        return of_outcome(self.outcome(), **options)

    def corrected(self) -> pd.DataFrame:
        """The ranked file's columns, then the design, `decision` and the best labels."""
        return self.outcome().table()

    def _parts(self) -> list[Path]:
        """The files that make up the review, over which no result may be written."""
        own = [self._store.home / x for x in (*storage.RECORDS, *self._store.manifest()["files"])]
        return own + [path for path, found in self._files().items() if found.read]
