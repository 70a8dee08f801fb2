"""A user's file of predictions, checked from end to end before any model sees it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, tables
from bcare.files.labels import LabelSet, spelling
from bcare.files.tables import Source
from bcare.files.typed import check_names, listed, pairs
from bcare.label_model import LabelModel
from bcare.scores import Floats

MOST_CHARACTERS = {"text": 20_000, "target": 500}
# How R, SPSS, pandas, spreadsheets and Hugging Face data sets write a missing gold label.
NO_GOLD = ("na", "n/a", "nan", "null", "<na>", "#null!", "#n/a", "-1", "-1.0")
NO_LABEL = "the prediction is no label"
# The options that say how a table is read. A ranked frame keeps them in `attrs["bcare"]`.
OPTIONS = ("labels", "describe", "column", "prediction", "target", "encoding", "keep_unlabelled")


@dataclass(frozen=True)
class Layout:
    """What a file cannot say for itself.

    `labels` are names, or `code=name`; `meanings` describe them; `columns` gives a role's header;
    `predictions` are the prediction columns; `target` stands for every row. With
    `keep_unlabelled`, a row whose prediction is no label is kept, with "" for it.
    """

    labels: Sequence[str] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    predictions: Sequence[str] = ()
    target: str = ""
    encoding: str = "utf-8"
    keep_unlabelled: bool = False

    @classmethod
    def parse(
        cls,
        labels: Any = (),
        describe: Any = (),
        column: Any = (),
        target: str = "",
        encoding: str = "utf-8",
        keep_unlabelled: bool = False,
        prediction: Any = (),
    ) -> "Layout":
        """From the `OPTIONS` as typed: each list as text with commas, a list or a dictionary."""
        roles = [(role.lower(), name) for role, name in pairs(column, "text=Body")]
        meanings = dict(pairs(describe, "refute=the text says that the claim is false"))
        others = {role: name for role, name in roles if role != "prediction"}
        predicted = [name for role, name in roles if role == "prediction"] + listed(prediction)
        return cls(listed(labels), meanings, others, predicted, target, encoding, keep_unlabelled)


@dataclass(frozen=True)
class Predictions:
    """A file's cells (`table`), and what they mean, row for row.

    `tidy` has `id`, `target`, `text`, `prediction` and `gold`, with "" where the file has none, and
    `headers` says where each came from. `others` holds further prediction columns. `evidence` and
    `probabilities` have shape (n, k), if given, with NaN in the rows that lack them. `verifiers`
    names whoever rated each row, or has "". `notes` are things that the user should be told.
    If the source was a data frame, `frame` has its rows with their own index and types.
    """

    table: pd.DataFrame
    tidy: pd.DataFrame
    labels: LabelSet
    headers: Mapping[str, str]
    others: pd.DataFrame
    evidence: Floats | None
    probabilities: Floats | None
    verifiers: np.ndarray
    sources: tuple[Path, ...]
    notes: tuple[str, ...]
    frame: pd.DataFrame | None

    @property
    def predicted(self) -> np.ndarray:
        """Each prediction's class index, or -1 if it is no label."""
        return self.labels.indices(self.tidy["prediction"])

    @property
    def ratings(self) -> Floats:
        """The evidence, which is all NaN if there is none."""
        shape = len(self.tidy), len(self.labels.names)
        return np.full(shape, np.nan) if self.evidence is None else self.evidence

    @property
    def is_rated(self) -> np.ndarray:
        """Whether each row has all of its evidence."""
        return np.asarray(~np.isnan(self.ratings).any(axis=1))

    def model(self) -> LabelModel:
        """The model of these rows' true labels."""
        known = (self.predicted, self.probabilities, self.evidence, self.verifiers)
        return LabelModel(*known, self.tidy["target"], self.tidy["text"], self.labels.names)

    def copies(self) -> pd.Series:
        """A key for each row, which near copies share. A blank text is a copy of nothing.

        Near copies have one target, and one text but for `RT @user:`, links, case and spacing.
        """
        text = spaced(self.tidy["text"])
        bare = text.str.lower().str.replace(r"^(?:rt\s+@\w+:?\s*)+|https?://\S+", " ", regex=True)
        bare = bare.str.replace(r"\s+", " ", regex=True).str.strip()
        keys = self.tidy["target"] + "\n" + bare.where(bare != "", text)
        return keys.where(text != "", "row " + self.tidy.index.to_series().astype(str))

    def take(self, order: np.ndarray) -> "Predictions":
        """The rows at these positions."""
        kinds = pd.DataFrame | np.ndarray
        parts = {name: x for name, x in vars(self).items() if isinstance(x, kinds)}
        return replace(self, **{name: x.take(order, axis=0) for name, x in parts.items()})


def opened(data: Any, options: dict[str, Any], caller: Any) -> tuple[Source, dict[str, Any]]:
    """What a public function was given as a source, and the `OPTIONS` that it is read with.

    A ranked frame brings its own, and a Hugging Face `Dataset` its `ClassLabel` names.
    """
    check_names(options, [*OPTIONS, *caller.__kwdefaults__], "option")
    if isinstance(data, pd.DataFrame):
        return data, data.attrs.get("bcare", {}) | options
    if isinstance(data, Path | str):
        return data, options
    if not hasattr(data, "features"):
        raise UserError(f"Give a data frame, a Dataset or a file, not a {type(data).__name__}.")
    frame = data.to_pandas()
    roles = _open(frame.head(100), Layout.parse(**options))[1]
    coded = (data.features[roles[role]] for role in ("prediction", "gold") if role in roles)
    names = {tuple(each.names) for each in coded if hasattr(each, "names")}
    if len(names) > 1 and "labels" not in options:
        raise UserError("The predictions and the gold labels are numbered differently: cast one.")
    return frame, ({"labels": dict(enumerate(names.pop()))} if names else {}) | options


def read(
    source: Source,
    layout: Layout | None = None,
    needs: Collection[str] = (),
    evidence: Source | None = None,
    needs_prediction: bool = True,
) -> Predictions:
    """Read and check a file or a frame. It must have predictions, and each role in `needs`.

    Evidence comes from the table `evidence`, joined on id, or else from the source's own columns.
    "verifiable" in `needs` asks for a target and a text column if there is no evidence.
    """
    frame = source if isinstance(source, pd.DataFrame) else None
    ranked_with = None if frame is None else frame.attrs.get("bcare")
    layout = layout or Layout.parse(**ranked_with or {})
    table, headers, others = _open(source, layout)
    rated = table if evidence is None else tables.read(evidence, _expected(layout), layout.encoding)
    labels = (
        LabelSet.parse(layout.labels)
        if layout.labels
        else columns.label_set(rated, table, _cells(table, headers, "prediction"))
    ).described(layout.meanings)
    _check_whole(source, table, labels)
    _check_guesses(table, headers, labels, layout, needs)
    if layout.target:
        table, headers = _with_target(table, headers, layout.target)
    needs = {*needs, "prediction"} if needs_prediction else {*needs}
    if evidence is not None:
        needs.add("id")
    elif (values := columns.evidence(table, labels)) is None and "verifiable" in needs:
        _require(table, headers, needs | {"target", "text"}, source)
    _require(table, headers, needs, source)
    # A ranked file has such rows only if they were kept.
    keeps = layout.keep_unlabelled or ("flag" in table and table.flag.str.contains(NO_LABEL).any())
    tidy = _tidy(table, headers, labels, needs, keeps)
    if evidence is not None:
        rated, values = _joined(tidy, rated, layout, labels, evidence)
    if (probabilities := _probabilities(table, headers, tidy, labels, layout)) is None:
        headers.pop("confidence", None)
    taken = [] if ranked_with is not None else _columns_taken(table, headers, others, labels)
    rater = columns.matching(rated, [columns.RATED_BY], "verifier") if values is not None else ""
    return Predictions(
        table,
        tidy,
        labels,
        headers,
        pd.DataFrame({x: _predicted(table[x], labels, keeps) for x in others}, index=table.index),
        values,
        probabilities,
        spaced(rated[rater]).to_numpy(object) if rater else np.full(len(table), "", object),
        tuple(Path(x).expanduser() for x in (source, evidence) if isinstance(x, Path | str)),
        (*taken, *_odd_cells(table, headers, tidy, labels)),
        frame,
    )


def read_rated(source: Source, layout: Layout | None = None) -> Predictions:
    """The rows that have a target, a text and evidence. The file need hold no prediction."""
    given = read(source, layout, needs_prediction=False)
    _require(given.table, given.headers, {"target", "text"}, source)
    if given.evidence is None:
        raise UserError(
            f"{tables.title(source)} needs a column evidence_<label> for each of {given.labels}: "
            "get them with `bcare rank --verifier NAME@URL`."
        )
    is_readable = (given.tidy["target"] != "") & (spaced(given.tidy["text"]) != "")
    return given.take(np.flatnonzero(is_readable & ~np.isnan(given.evidence).all(axis=1)))


def spaced(cells: pd.Series) -> pd.Series:
    """Text with plain spaces between its words, and none around them."""
    return cells.str.replace("\xa0", " ").str.strip()


def _cells(table: pd.DataFrame, headers: Mapping[str, str], role: str) -> pd.Series:
    """A role's column, or empty cells."""
    return table[headers[role]] if role in headers else pd.Series("", table.index, str)


def _expected(layout: Layout) -> list[str]:
    return columns.expected(filter(None, [*layout.columns.values(), *layout.predictions]))


def _open(source: Source, layout: Layout) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """The table, each role's header, and the further columns of predictions."""
    table, remembered = tables.read(source, _expected(layout), layout.encoding), {}
    if columns.READ_AS in table:
        stored = (each.partition("=") for each in table[columns.READ_AS].iloc[0].split(" | "))
        # A column that has been renamed or removed since is looked for as usual.
        remembered = {
            role: name for role, _, name in stored if role in columns.NAMES and name in ["", *table]
        }
    predicted = [columns.named(list(table), name, "prediction") for name in layout.predictions]
    first, *others = dict.fromkeys(predicted or [""])
    chosen = remembered | dict(layout.columns) | ({"prediction": first} if first else {})
    return table, columns.roles(table, chosen, others), others


def _check_whole(source: Source, table: pd.DataFrame, labels: LabelSet) -> None:
    """Refuse a cell that holds other rows: two stray quotation marks make valid CSV of those.

    Such a cell has a row's worth of separators, and a label among the cells of its first or last
    line.
    """
    if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in tables.UNQUOTED:
        return

    def holds_rows(text: str) -> bool:
        first, *_, last = (re.split(f"[{tables.SEPARATORS}]", x) for x in text.split("\n"))
        cells = first[1:] + last[:-1]
        return len(cells) >= table.shape[1] - 1 and any(map(labels.find, cells))

    for _, cells in table.items():
        long = cells[cells.str.contains("\n", regex=False)]
        cure = (
            "a stray quotation mark on this line seems to have joined the next rows to it, so "
            "remove the mark or, if the cell is right, save the file as xlsx"
        )
        tables.refuse(long, long.map(holds_rows).astype(bool), cure)


def _check_guesses(
    table: pd.DataFrame,
    headers: Mapping[str, str],
    labels: LabelSet,
    layout: Layout,
    needs: Collection[str],
) -> None:
    """Refuse a column that was taken for its name, if its cells say that it is something else."""
    target, gold, predicted = (_cells(table, headers, x) for x in ("target", "gold", "prediction"))
    filled = set(target.str.strip().str.lower().unique()) - {"", *NO_GOLD}
    numbers = {str(number) for number in range(len(labels.names))}
    is_label = (labels.find(each) or spelling(each) in numbers for each in filled)
    if filled and all(is_label) and "target" not in layout.columns:
        raise UserError(
            f"Every value of {target.name!r} is a label's name or number, but the target is what a "
            f"text takes a stance on: if these are gold labels, say --column gold={target.name}, "
            "and give the target with --target TEXT or --column target=NAME."
        )
    is_vague = tables.key(str(gold.name)) in ("label", "stance") and "gold" not in layout.columns
    if "gold" not in needs or not is_vague:
        return
    names = labels.recognise(gold)
    if len(agrees := (names == labels.recognise(predicted))[names != ""]) and agrees.all():
        raise UserError(
            f"{gold.name!r} equals the prediction on every row that has one, as when a tool "
            "exports what it suggested: name the column of true labels with --column gold=NAME."
        )


def _with_target(
    table: pd.DataFrame, headers: dict[str, str], target: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    if header := headers.get("target"):
        differs = ~table[header].str.strip().isin(["", target.strip()])
        cure = "leave out --target, or rule the column out with --column target="
        tables.refuse(table[header], differs, cure)
    header = header or ("target" if "target" not in table else "given target")
    return table.assign(**{header: target}), headers | {"target": header}


def _require(
    table: pd.DataFrame, headers: Mapping[str, str], needs: set[str], source: Source
) -> None:
    if missing := [role for role in columns.NAMES if role in needs and role not in headers]:
        cure = " ".join(f"--column {role}=NAME" for role in missing)
        if "target" in missing:
            cure += ", or give one target for all rows with --target"
        raise UserError(
            f"{tables.title(source)} has no {' and no '.join(map(repr, missing))} column, only "
            f"{columns.listed(list(table))}: add it, or say which it is with {cure}."
        )


def _predicted(cells: pd.Series, labels: LabelSet, keeps: bool) -> pd.Series:
    if keeps and (names := labels.recognise(cells)).ne("").any():
        return names
    hint = "" if keeps else "; --keep-unlabelled puts such rows at the top of the queue"
    names = labels.read(cells, hint=hint)
    tables.refuse(cells, names == "", f"write one of {labels}, or remove the row{hint}")
    return names


def _tidy(
    table: pd.DataFrame, headers: Mapping[str, str], labels: LabelSet, needs: set[str], keeps: bool
) -> pd.DataFrame:
    cells = {role: _cells(table, headers, role) for role in columns.NAMES if role != "confidence"}
    for role, most in MOST_CHARACTERS.items():
        is_long = cells[role].str.len() > most
        tables.refuse(cells[role], is_long, f"cut it to the limit of {most:,} characters")
        if role in needs:
            tables.refuse(cells[role], spaced(cells[role]) == "", "fill it in, or remove the row")
    tidy = pd.DataFrame(cells).assign(id=spaced(cells["id"]), target=spaced(cells["target"]))
    if "prediction" in headers:
        tidy["prediction"] = _predicted(cells["prediction"], labels, keeps)
    gold = cells["gold"]
    tidy["gold"] = labels.read(gold, NO_GOLD) if "gold" in needs else labels.recognise(gold)
    is_lost = _is_rounded(tidy["id"]) | (tidy["id"] == "")
    if "id" in needs:
        cure = "a join needs each row's whole id, so restore it and save the column as text"
        tables.refuse(cells["id"], is_lost, cure)
    _check_distinct(tidy.loc[~is_lost, ["id", "target"]], gold=tidy["gold"])
    return tidy


def _is_rounded(ids: pd.Series) -> pd.Series:
    return ids.str.fullmatch(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")


def _probabilities(
    table: pd.DataFrame,
    headers: Mapping[str, str],
    tidy: pd.DataFrame,
    labels: LabelSet,
    layout: Layout,
) -> Floats | None:
    # In a ranked file, they belong to the prediction column whose results have no suffix.
    if f"risk_{headers.get('prediction')}" in table:
        return None
    if "confidence" not in headers:
        return columns.probabilities(table, labels)
    cells, predicted = table[headers["confidence"]], labels.indices(tidy["prediction"])
    is_sure = "confidence" in layout.columns or "conf" in headers["confidence"].lower()
    return columns.from_confidence(cells, predicted, len(labels.names), is_sure)


def _columns_taken(
    table: pd.DataFrame, headers: Mapping[str, str], others: Sequence[str], labels: LabelSet
) -> list[str]:
    """Notes on the columns that were taken under another name, and on likely ones that were not."""
    guesses = [f"{tables.quoted(x)} as the {role}" for role, x in headers.items() if x != role]
    used, notes = [*headers.values(), *others], []
    for kind, words in {"evidence": "evidence", "p": "probabilities", "logit": "logits"}.items():
        found = [x for x, label in columns.declared(table, kind).items() if labels.find(label)]
        used += found
        if not all(header.startswith(f"{kind}_") for header in found):
            guesses.append(f"{columns.listed(found)} as {words}")
    if guesses:
        notes.append(f"Reading {'; '.join(guesses)}. Name another column with --column ROLE=NAME.")
    if left := columns.unused(table, labels, used):
        notes.append(
            f"Not used: {columns.listed(left)}. bcare reads the prediction's probability, from 0 "
            f"to 1, or evidence_<label>, p_<label> or logit_<label> for {labels}."
        )
    return notes


def _odd_cells(
    table: pd.DataFrame, headers: Mapping[str, str], tidy: pd.DataFrame, labels: LabelSet
) -> list[str]:
    """A note for each kind of cell that is read, but is not what its column should hold."""
    odd = {
        "id": (_is_rounded(tidy["id"]), "has been rounded by a spreadsheet"),
        "text": (spaced(tidy["text"]) == "", "is blank"),
        "gold": (
            (tidy["gold"] == "") & (spaced(_cells(table, headers, "gold")) != ""),
            f"is none of {labels}, and counts as unlabelled,",
        ),
    }
    return [
        f"The column {headers[role]!r} {words} in {found.sum():,} of the rows, first in row "
        f"{found.idxmax()}."
        for role, (found, words) in odd.items()
        if role in headers and found.any()
    ]


def _check_distinct(keys: pd.DataFrame, where: str = "", gold: pd.Series | None = None) -> None:
    """One id may come once per target."""
    if len(twice := keys[keys.duplicated()]):
        rows = keys.index[(keys == twice.iloc[0]).all(axis=1)]
        cure = "remove one, or give it an id of its own"
        if gold is not None and gold.loc[rows].nunique() > 1:
            cure = (
                "their gold labels differ, as with a row per annotator, so keep one row per text, "
                "with the label that was agreed"
            )
        raise UserError(
            f"Rows {rows[0]} and {rows[1]}{where} both have id {twice['id'].iloc[0]}: {cure}."
        )


def _joined(
    tidy: pd.DataFrame, rated: pd.DataFrame, layout: Layout, labels: LabelSet, source: Source
) -> tuple[pd.DataFrame, Floats]:
    """Each row's cells and evidence in another table: by id, and by target if both have one."""
    chosen = {role: "" for role in columns.NAMES if role not in ("id", "target")}
    for role in {"id", "target"} & {*layout.columns}:
        if columns.matching(rated, [layout.columns[role]], role):
            chosen[role] = layout.columns[role]
    headers, file = columns.roles(rated, chosen), tables.title(source)
    _require(rated, headers, {"id"}, source)
    try:
        values = columns.evidence(rated, labels)
    except UserError as error:
        raise UserError(f"{file}: {error}") from error
    if values is None:
        raise UserError(f"{file} needs a column evidence_<label> for each of {labels}.")
    on = ["id", "target"] if "target" in headers and (tidy["target"] != "").any() else ["id"]
    keys = pd.DataFrame({role: spaced(rated[headers[role]]) for role in on})
    _check_distinct(keys, f" of {file}")
    if on == ["id"] and len(twice := tidy["id"][tidy["id"].duplicated()]):
        raise UserError(f"The id {twice.iloc[0]} has two targets, so {file} needs a target column.")
    positions = tidy[on].merge(keys.assign(at=range(len(keys))), how="left")["at"]
    if len(lost := tidy["id"][positions.isna().to_numpy()]):
        raise UserError(
            f"{file} has no evidence for {len(lost):,} of the rows, first for id {lost.iloc[0]} in "
            f"row {lost.index[0]}: make the {' and '.join(on)} match, or add an empty row for it."
        )
    return rated.iloc[positions], values[positions]
