"""A user's file of predictions, checked from end to end before any model sees it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import columns, per_class, tables
from bcare.files.labels import LabelSet
from bcare.scores import Floats

MOST_CHARACTERS = {"text": 20_000, "target": 500}
# How R, SPSS, pandas, spreadsheets and Hugging Face data sets write a missing gold label.
NO_GOLD = ("na", "n/a", "nan", "null", "<na>", "#null!", "#n/a", "-1", "-1.0")
NO_LABEL = "the prediction is no label"
Source = Path | str | tables.Frame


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
        labels: Sequence[str] = (),
        descriptions: Sequence[str] = (),
        columns: Sequence[str] = (),
        target: str = "",
        encoding: str = "utf-8",
        keep_unlabelled: bool = False,
    ) -> "Layout":
        """From `label=description` and `role=header`, as typed. Only `prediction` may repeat."""
        roles = [(role.lower(), name) for role, name in _pairs(columns, "text=Body")]
        # A list typed on a command line is split at every comma, those in a description too.
        whole = re.sub("\n(?![^\n]*=)", ", ", "\n".join(descriptions)).splitlines()
        meanings = dict(_pairs(whole, "refute=the text says that the claim is false"))
        others = {role: name for role, name in roles if role != "prediction"}
        predicted = [name for role, name in roles if role == "prediction"]
        return cls(labels, meanings, others, predicted, target, encoding, keep_unlabelled)


def _pairs(items: Sequence[str], example: str) -> list[tuple[str, str]]:
    if bare := [item for item in items if "=" not in item]:
        raise UserError(f"{bare[0]!r} needs an equals sign, as in {example!r}.")
    return [(item.partition("=")[0].strip(), item.partition("=")[2].strip()) for item in items]


@dataclass(frozen=True)
class Predictions:
    """A file's cells (`table`), and what they mean, row for row.

    `tidy` has `id`, `target`, `text`, `prediction` and `gold`, with "" where the file has none, and
    `headers` says where each came from. `others` holds further prediction columns. `evidence` and
    `probabilities` have shape (n, k), if given. `notes` are things that the user should be told.
    `rated_by` names each row's verifier, where that is known.
    """

    table: pd.DataFrame
    tidy: pd.DataFrame
    labels: LabelSet
    headers: Mapping[str, str]
    others: pd.DataFrame
    evidence: Floats | None = None
    probabilities: Floats | None = None
    sources: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    rated_by: np.ndarray | None = None

    @property
    def verifiers(self) -> np.ndarray:
        """Each row's verifier, or ""."""
        return np.full(len(self.tidy), "", object) if self.rated_by is None else self.rated_by

    def updated(self, positions: np.ndarray, rated: "Predictions") -> "Predictions":
        """The same rows, with the evidence of `rated` at these positions, and with its notes."""
        evidence, names = np.array(self.evidence), self.verifiers.astype(object)
        evidence[positions], names[positions] = rated.evidence, rated.verifiers
        return replace(self, evidence=evidence, rated_by=names, notes=rated.notes)

    def take(self, order: np.ndarray) -> "Predictions":
        """The same rows in another order."""
        frames = {name: getattr(self, name).take(order) for name in ("table", "tidy", "others")}
        arrays = {name: getattr(self, name) for name in ("evidence", "probabilities", "rated_by")}
        return replace(self, **frames, **{k: v[order] for k, v in arrays.items() if v is not None})


def read(
    file: Source,
    layout: Layout | None = None,
    needs: Collection[str] = (),
    evidence: Source | None = None,
    needs_prediction: bool = True,
) -> Predictions:
    """Read and check a file. It must have a column for each role in `needs`, and predictions.

    Evidence comes from the file `evidence`, joined on id, or else from the file's own columns.
    "verifiable" in `needs` asks for a target and a text if there is no evidence.
    """
    layout = layout or Layout()
    table, headers, others = _open(file, layout)
    rated, rated_headers = table, headers
    if evidence:
        ids = {role: name for role, name in layout.columns.items() if role in ("id", "target")}
        rated = tables.read(evidence, columns.expected(ids.values()), layout.encoding)
        there = {role: name for role, name in ids.items() if columns.matching(rated, [name], role)}
        rated_headers = columns.roles(
            list(rated), dict.fromkeys(["text", "prediction", "gold"], "") | there
        )
    has_evidence = bool(evidence) or len(per_class.classes(table, "evidence")) > 1
    needs = {*needs, *["prediction"] * needs_prediction, *["id"] * bool(evidence)}
    needs |= {"target", "text"} if "verifiable" in needs and not has_evidence else set()
    if layout.target:
        table, headers = _with_target(table, headers, layout.target)
    _require(table, headers, needs, file)
    labels = (
        LabelSet.parse(layout.labels)
        if layout.labels
        else per_class.label_set(rated, table, _cells(table, headers, "prediction"))
    ).described(layout.meanings)
    # A ranked file has such rows only if they were kept.
    keeps = (
        layout.keep_unlabelled
        or (table.get("flag", pd.Series(dtype=str)).str.contains(NO_LABEL)).any()
    )
    tidy, notes = _tidy(table, headers, labels, needs, keeps)
    values = (
        _joined(tidy, rated, rated_headers, labels, evidence)
        if evidence
        else per_class.evidence(table, labels)
    )
    if values is None and "verifiable" in needs:
        _require(table, headers, {"target", "text"}, file)
    return Predictions(
        table,
        tidy,
        labels,
        headers,
        pd.DataFrame(
            {name: _predicted(table[name], labels, keeps) for name in others}, index=table.index
        ),
        values,
        # In a ranked file, they belong to the prediction column whose results have no suffix.
        None
        if f"risk_{headers.get('prediction')}" in table
        else per_class.probabilities(table, labels),
        tuple(
            Path(each).expanduser()
            for each in (file, evidence)
            if each and isinstance(each, Path | str)
        ),
        (*_columns_taken(table, headers, others, labels), *notes),
        None if evidence or values is None else _rated_by(table),
    )


def read_rated(file: Source, layout: Layout | None = None) -> Predictions:
    """A file of targets, texts and their evidence. It need hold no prediction."""
    given = read(file, layout, ["target", "text"], needs_prediction=False)
    if given.evidence is None:
        raise UserError(
            f"{file} needs a column evidence_<label> for each of {given.labels}: get them with "
            "`bcare rank --verifier NAME@URL`."
        )
    return given


def _cells(table: pd.DataFrame, headers: Mapping[str, str], role: str) -> pd.Series:
    """A role's column, or empty cells."""
    return table[headers[role]] if role in headers else pd.Series("", table.index, str)


def _rated_by(table: pd.DataFrame) -> np.ndarray | None:
    header = columns.matching(table, [columns.RATED_BY], "verifier")
    return table[header].str.strip().to_numpy(dtype=object) if header else None


def _open(file: Source, layout: Layout) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    named = [*layout.columns.values(), *layout.predictions]
    table = tables.read(file, columns.expected(filter(None, named)), layout.encoding)
    remembered = {}
    if columns.READ_AS in table:
        pairs = (each.partition("=") for each in table[columns.READ_AS].iloc[0].split(" | "))
        # A column that has been renamed or removed since is looked for as usual.
        remembered = {
            role: name for role, _, name in pairs if role in columns.NAMES and name in ["", *table]
        }
    predicted = [columns.named(list(table), name, "prediction") for name in layout.predictions]
    first, *others = dict.fromkeys(predicted or [""])
    chosen = remembered | dict(layout.columns) | ({"prediction": first} if first else {})
    return table, columns.roles(list(table), chosen, others), others


def _with_target(
    table: pd.DataFrame, headers: dict[str, str], target: str
) -> tuple[pd.DataFrame, dict[str, str]]:
    if header := headers.get("target"):
        differs = ~table[header].str.strip().isin(["", target.strip()])
        tables.refuse(table[header], differs, "leave out --target, or remove the column")
    header = header or ("target" if "target" not in table else "given target")
    return table.assign(**{header: target}), headers | {"target": header}


def _require(
    table: pd.DataFrame, headers: Mapping[str, str], needs: set[str], file: Source
) -> None:
    if missing := [role for role in columns.NAMES if role in needs and role not in headers]:
        cure = " ".join(f"--column {role}=NAME" for role in missing)
        cure += ", or give one target for all rows with --target" * ("target" in missing)
        raise UserError(
            f"{file} has no {' and no '.join(map(repr, missing))} column, only "
            f"{columns.listed(list(table))}: add it, or say which it is with {cure}."
        )
    for role, most in MOST_CHARACTERS.items():
        if role in headers:
            cells = table[headers[role]]
            tables.refuse(
                cells, cells.str.len() > most, f"cut it to the limit of {most:,} characters"
            )
            if role in needs:
                tables.refuse(cells, cells.str.strip() == "", "fill it in, or remove the row")


def _columns_taken(
    table: pd.DataFrame,
    headers: Mapping[str, str],
    others: Sequence[str],
    labels: LabelSet,
) -> list[str]:
    """Notes on which column was taken for what, and on the likely ones that were not."""
    taken = [f"{tables.cells.quoted(headers[x])} as the {x}" for x in columns.NAMES if x in headers]
    for kind, words in {"evidence": "evidence", "p": "probabilities"}.items():
        found = [x for x, label in per_class.declared(table, kind).items() if labels.find(label)]
        taken += [f"{columns.listed(found)} as {words}"] * bool(found)
    notes = [f"Reading {'; '.join(taken)}. Name another column with --column ROLE=NAME."]
    if left := per_class.unused(table, labels, [*headers.values(), *others]):
        notes.append(
            f"Not used: {columns.listed(left)}. To use such columns, name them evidence_<label> "
            f"or p_<label>, for {labels}."
        )
    return notes


def _predicted(cells: pd.Series, labels: LabelSet, keeps: bool) -> pd.Series:
    if keeps and (names := labels.recognise(cells)).ne("").any():
        return names
    hint = "; --keep-unlabelled puts such rows at the top of the queue" * (not keeps)
    names = labels.read(cells, hint=hint)
    tables.refuse(cells, names == "", f"write one of {labels}, or remove the row{hint}")
    return names


def _tidy(
    table: pd.DataFrame, headers: Mapping[str, str], labels: LabelSet, needs: set[str], keeps: bool
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    tidy = pd.DataFrame({role: _cells(table, headers, role) for role in columns.NAMES})
    tidy["id"], tidy["target"] = spaced(tidy["id"]), spaced(tidy["target"])
    if "prediction" in headers:
        tidy["prediction"] = _predicted(table[headers["prediction"]], labels, keeps)
    if "gold" in headers:
        gold = table[headers["gold"]]
        tidy["gold"] = labels.read(gold, NO_GOLD) if "gold" in needs else labels.recognise(gold)
    rounded = tidy["id"].str.fullmatch(r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
    if "id" in needs:
        cure = "a join needs each row's whole id, so restore it and save the column as text"
        tables.refuse(table[headers["id"]], rounded | (tidy["id"] == ""), cure)
    _check_distinct(tidy.loc[~rounded & (tidy["id"] != ""), ["id", "target"]], gold=tidy["gold"])
    notes = [
        f"A spreadsheet has rounded some ids, as {each} in row {row}."
        for row, each in tidy["id"][rounded].head(1).items()
    ]
    if "gold" in headers:
        odd = gold[(tidy["gold"] == "") & (gold.str.strip() != "")]
        notes += [
            f"Cells of {gold.name!r} that are none of {labels} are not gold labels, so "
            f"{len(odd):,} more of the rows count as unlabelled, such as "
            f"{tables.cells.quoted(each)} in row {row}."
            for row, each in odd.head(1).items()
        ]
    return tidy, (*notes, *_swallowed(table, headers, labels))


def _swallowed(table: pd.DataFrame, headers: Mapping[str, str], labels: LabelSet) -> list[str]:
    """A note on the first text that holds what looks like another row of its file.

    Two stray quotation marks make valid CSV of all that lies between them.
    """
    if "text" not in headers:
        return []
    texts = table[headers["text"]]
    texts = texts[texts.str.contains("\n", regex=False)]
    if texts.empty:
        return []
    written = "|".join(
        map(re.escape, {*labels.names, *_cells(table, headers, "prediction").unique()} - {""})
    )
    as_cell = f"[,;|](?:{written})[,;|\n]|\n(?:{written})[,;|]"
    return [
        f"The text in row {row} seems to hold another row: if a stray quotation mark has joined "
        "them, remove it and start again."
        for row in texts.index[texts.str.contains(as_cell, case=False)][:1]
    ]


def spaced(cells: pd.Series) -> pd.Series:
    """Text with plain spaces between its words, and none around them."""
    return cells.str.replace("\xa0", " ").str.strip()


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
    tidy: pd.DataFrame,
    rated: pd.DataFrame,
    headers: Mapping[str, str],
    labels: LabelSet,
    file: Source,
) -> Floats:
    """Each row's evidence from another file, by id, and by target too if both files have one."""
    _require(rated, headers, {"id"}, file)
    try:
        values = per_class.evidence(rated, labels)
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
    return np.asarray(values[positions.to_numpy(dtype=int)])
