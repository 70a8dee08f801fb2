"""A user's file of predictions, checked from end to end before any model sees it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.files import tables
from bcare.files.labels import KINDS, LabelSet, classes, inferred, spelling
from bcare.files.tables import Source
from bcare.files.typed import check_names, listed, pairs
from bcare.label_model import LabelModel
from bcare.scores import Floats

# The keywords that say how a table is read. A ranked frame keeps them in `attrs["bcare"]`.
OPTIONS = ("labels", "describe", "column", "prediction", "target", "encoding", "keep_unlabelled")
# The usual names for each role, in tiers: a later tier counts only if no earlier one is there.
NAMES = {
    "id": "id; tweet_id post_id comment_id status_id id_str text_id example_id",
    "target": "target; target_1 topic claim question motion proposition stance_target given_target",
    "text": "text; tweet tweet_text full_text post comment sentence content body message",
    "prediction": "prediction; predicted pred predictions predicted_label predicted_stance "
    "pred_label y_pred pred_class",
    "gold": "gold; gold_label gold_stance true_label truth ground_truth y_true; "
    "stance stance_1 label",
    "confidence": "confidence confidence_score conf score probability prob proba prediction_score "
    "pred_prob",
}
# Every name by which a header row can be recognised.
USUAL = re.findall(r"\w+", " ".join([*NAMES.values(), "risk evidence_favor evidence_against"]))
_LIKE_A_SCORE = r"(?i)(\b|_)(conf(idence)?|score|(log)?prob(a|ability)?|logit|evidence|p)(\b|_)"
# What ranking adds. A user's own column of such a name is kept as `input_<name>`.
RESULTS = ("risk", "priority", "rank", "review", "suggested")
RATED_BY = "rated_by"
# Holds the roles whose columns were chosen for a ranked file, as in `text=Body | id=`.
READ_AS = "read_as"
MOST_CHARACTERS = {"text": 20_000, "target": 500}
# How R, SPSS, pandas, spreadsheets and Hugging Face data sets write a missing gold label.
NO_GOLD = ("", "na", "n/a", "nan", "null", "<na>", "#null!", "#n/a", "-1", "-1.0")
NO_LABEL = "the prediction is no label"

Names = Collection[str]
Options = dict[str, Any]
Headers = dict[str, str]  # by role
Cells = dict[str, pd.Series]  # by role, and named by their header if they have one


@dataclass(frozen=True)
class Predictions:
    """A file's cells (`table`), and what they mean, row for row.

    `tidy` has `id`, `target`, `text`, `prediction` and `gold`, with "" where the file has none.
    `headers` says where each came from, and the `chosen` roles were not left to a guess. `others`
    holds further prediction columns. `evidence` and `probabilities` have shape (n, k), if given,
    with NaN in the rows that lack them. `verifiers` names whoever rated each row, or has "".
    `notes` are things that the user should be told. If the source was a data frame, `frame` has
    its rows with their own index and types, and the `OPTIONS` in its `attrs`.
    """

    table: pd.DataFrame
    tidy: pd.DataFrame
    labels: LabelSet
    headers: Headers
    chosen: Names
    others: pd.DataFrame
    evidence: Floats | None
    probabilities: Floats | None
    verifiers: np.ndarray
    notes: list[str]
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


def check_options(options: Names, caller: Any) -> None:
    """Refuse a keyword that is neither a public function's own nor one of the `OPTIONS`."""
    check_names(options, [*OPTIONS, *caller.__kwdefaults__], "option")


def read(
    data: Any, needs: Names = ("prediction",), evidence: Any = None, **options: Any
) -> Predictions:
    """Read and check a file, a frame or a Hugging Face `Dataset`, with a column for its `needs`.

    Those are roles, and "verifiable" asks for a target and a text if there is no evidence. That
    comes from the table `evidence`, joined on id, or else from the data's own columns. Of the
    `OPTIONS`, each list may be text with commas, or a dictionary. A ranked frame brings its own.
    """
    source, options = _source(data, options)
    encoding = options.get("encoding", "utf-8")
    table, chosen, others = _open(source, options, encoding)
    rated = table if evidence is None else tables.read(evidence, USUAL, encoding)
    headers = roles(table, chosen, others)
    cells = {role: tables.column(table, headers.get(role)) for role in NAMES}

    # The labels, and what they show to be wrong with the table.
    if hasattr(type(data), "features") and "labels" not in options:
        options["labels"] = _class_labels(data.features, headers)
    labels = _label_set(options, rated, table, cells["prediction"])
    _check_whole(source, table, labels)
    _check_guesses(cells, chosen, labels, needs)

    # The columns that must be there.
    if target := options.get("target"):
        header = headers.setdefault("target", "given target" if "target" in table else "target")
        table[header] = cells["target"] = _one_target(cells["target"], target).rename(header)
    values, verifiers = _evidence(rated, labels)
    if evidence is not None:
        needs = [*needs, "id"]
    elif values is None and "verifiable" in needs:
        needs = [*needs, "target", "text"]
    _require(table, headers, needs, source)

    # Each row's meaning. A ranked file has rows with no label only if they were kept.
    keeps = options.get("keep_unlabelled", False) or NO_LABEL in " ".join(table.get("flag", ()))
    tidy, notes = _tidy(cells, labels, needs, keeps)
    further = table[others].apply(_predicted, args=(labels, keeps))
    if evidence is not None:
        if values is None:
            raise UserError(f"{tables.title(evidence)} needs evidence_<label> for {labels}.")
        positions = _joined(tidy, rated, chosen, evidence)
        values, verifiers = values[positions], verifiers[positions]
    chances = _probabilities(table, cells, labels, "confidence" in chosen)
    if chances is None and "confidence" in headers:
        chosen["confidence"] = headers.pop("confidence")  # so that it stays ruled out

    if "bcare" not in getattr(data, "attrs", ()):  # or else these were told when it was ranked
        notes = _columns_taken(table.drop(columns=others), headers, labels) + notes
    frame = source if isinstance(source, pd.DataFrame) else None
    return Predictions(
        table, tidy, labels, headers, chosen, further, values, chances, verifiers, notes, frame
    )


def is_ranked(headers: Names, suffix: str = "") -> bool:
    """Whether a table has all of the `RESULTS`, or with `_<header>` a further prediction's."""
    return all(name + suffix in headers for name in RESULTS)


def spaced(cells: pd.Series) -> pd.Series:
    """Text with plain spaces between its words, and none around them."""
    return cells.str.replace("\xa0", " ").str.strip()


def named(headers: Names, name: str, role: str) -> str:
    """The header that a user named for a role."""
    if tables.key(name) in RESULTS and (kept := tables.matching(headers, [f"input_{name}"], role)):
        return kept
    if found := name if name in headers else tables.matching(headers, [name], role):
        return found
    raise UserError(f"There is no column {name!r} for the {role}, only {tables.listed(headers)}.")


def roles(table: pd.DataFrame, chosen: Headers, taken: Names = ()) -> Headers:
    """The header for each role that has one: the `chosen` one, which may be "", or a usual one."""
    ranked = [header for header in table if is_ranked(table, f"_{header}")]
    free = table.drop(columns=[*chosen.values(), *taken, *ranked], errors="ignore")
    found = {role: chosen[role] if role in chosen else _usual(free, role) for role in NAMES}
    return {role: header for role, header in found.items() if header}


def _usual(table: pd.DataFrame, role: str) -> str:
    headers = _confidences(table) if role == "confidence" else table
    cure = f"choose with --column {role}=NAME"
    tiers = (tables.matching(headers, x.split(), role, cure) for x in NAMES[role].split(";"))
    return next(filter(None, tiers), "")


def _confidences(table: pd.DataFrame) -> list[str]:
    """The columns with a confidence's name and numbers. Whole ones, such as votes, are none."""
    if any(len(classes(table, kind)) > 1 for kind in ("p", "logit")):  # these say more
        return []
    found = []
    for header, cells in table.items():
        if tables.matching([header], NAMES["confidence"].split(), ""):
            shares = _shares(cells, strict=False).dropna()
            # A few cells out of range are mistakes, which reading the column then names.
            if shares.between(0, 1 + tables.SLACK).mean() > 0.8 and any(shares % 1):
                found.append(header)
    return found


def _source(data: Any, options: Options) -> tuple[Source, Options]:
    """What to read, and how. A frame's copy keeps the options, with any that it brought."""
    source = data.to_pandas() if hasattr(type(data), "features") else data
    if isinstance(source, pd.DataFrame):
        source = source.copy(deep=False)
        options = source.attrs["bcare"] = source.attrs.get("bcare", {}) | options
    return source, options


def _open(source: Source, options: Options, encoding: str) -> tuple[pd.DataFrame, Headers, list]:
    """The table, the headers that were chosen for roles, and the further columns of predictions."""
    asked = [(role.lower(), name) for role, name in pairs(options.get("column", ()), "text=Body")]
    asked += [("prediction", name) for name in listed(options.get("prediction", ()))]
    check_names(dict(asked), NAMES, "role")
    table = tables.read(source, USUAL + [name for _, name in asked if name], encoding)
    asked = [(role, name and named(table, name, role)) for role, name in asked]
    remembered = table[READ_AS].iloc[0] if READ_AS in table else ""
    stored = re.findall(r"(\w+)=(.*?)(?: \| |$)", remembered)
    # A column that has been renamed or removed since is looked for as usual.
    chosen = {role: name for role, name in stored if name in ["", *table]} | dict(asked)
    if others := list(dict.fromkeys(name for role, name in asked if role == "prediction")):
        chosen["prediction"] = others.pop(0)
    return table, chosen, others


def _class_labels(features: Options, headers: Headers) -> dict[int, str]:
    """What the numbers in a `Dataset`'s columns of type `ClassLabel` stand for."""
    coded = (features[headers[role]] for role in ("prediction", "gold") if role in headers)
    names = {tuple(each.names) for each in coded if hasattr(each, "names")}
    if len(names) > 1:
        raise UserError("The predictions and the gold labels are numbered differently: cast one.")
    return dict(enumerate(max(names, default=())))


def _label_set(
    options: Options, rated: pd.DataFrame, table: pd.DataFrame, written: pd.Series
) -> LabelSet:
    """The labels that were asked for, or else those that the columns show, with their meanings."""
    asked = listed(options.get("labels", ()))
    labels = LabelSet.parse(asked) if asked else inferred(rated, table, written, is_ranked(table))
    return labels.described(dict(pairs(options.get("describe", ()), "refute=it is denied")))


def _one_target(cells: pd.Series, target: str) -> pd.Series:
    """The target for every row, unless a row has another of its own."""
    cure = "leave out --target, or rule the column out with --column target="
    tables.refuse(cells, ~spaced(cells).isin(["", target.strip()]), cure)
    return pd.Series(target, cells.index)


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


def _check_guesses(cells: Cells, chosen: Names, labels: LabelSet, needs: Names) -> None:
    """Refuse a column that was taken for its name, if its cells say that it is something else."""
    target, gold = cells["target"], cells["gold"]
    filled = {*target.str.strip().str.lower().unique()} - {*NO_GOLD}
    numbers = list(map(str, range(len(labels.names))))
    is_label = (labels.find(each) or spelling(each) in numbers for each in filled)
    if "target" not in chosen and filled and all(is_label):
        raise UserError(
            f"Every value of {target.name!r} is a label's name or number, but the target is what a "
            f"text takes a stance on: if these are gold labels, say --column gold={target.name}, "
            "and give the target with --target TEXT or --column target=NAME."
        )
    is_vague = "gold" not in chosen and tables.key(str(gold.name)) in ("label", "stance")
    if "gold" in needs and is_vague:
        names = labels.recognise(gold)
        if any(names) and all((names == "") | (names == labels.recognise(cells["prediction"]))):
            raise UserError(
                f"{gold.name!r} equals the prediction on every row that has one, as when a tool "
                "exports what it suggested: name the column of true labels with --column gold=NAME."
            )


def _require(table: pd.DataFrame, headers: Names, needs: Names, source: Source) -> None:
    if missing := [role for role in NAMES if role in needs and role not in headers]:
        hint = ", or give one target for all rows with --target" if "target" in missing else ""
        raise UserError(
            f"{tables.title(source)} has no {' and no '.join(map(repr, missing))} column, only "
            f"{tables.listed(table)}: add it, or say which it is with --column ROLE=NAME{hint}."
        )


def _predicted(cells: pd.Series, labels: LabelSet, keeps: bool) -> pd.Series:
    if keeps and any(names := labels.recognise(cells)):
        return names
    return labels.read(cells, (), "" if keeps else "; --keep-unlabelled puts such rows first")


def _tidy(cells: Cells, labels: LabelSet, needs: Names, keeps: bool) -> tuple[pd.DataFrame, list]:
    """Each role's cells as they are meant, and a note for each kind of cell that is of no use."""
    for role, most in MOST_CHARACTERS.items():
        is_long = cells[role].str.len() > most
        tables.refuse(cells[role], is_long, f"cut it to the limit of {most:,} characters")
    tidy = pd.DataFrame(cells).drop(columns="confidence")
    tidy = tidy.assign(id=spaced(cells["id"]), target=spaced(cells["target"]))
    if cells["prediction"].name:
        tidy["prediction"] = _predicted(cells["prediction"], labels, keeps)
    gold, notes = cells["gold"], []
    tidy["gold"] = labels.read(gold, NO_GOLD) if "gold" in needs else labels.recognise(gold)
    is_lost = tidy["id"].str.fullmatch(r"([0-9]([.,][0-9]+)?[eE]\+[0-9]+)?")
    if "id" in needs:
        tables.refuse(cells["id"], is_lost, "a join needs each whole id, so restore it as text")
    for role, is_odd, words in [
        ("id", is_lost, "is blank, or was rounded by a spreadsheet,"),
        ("text", spaced(tidy["text"]) == "", "is blank"),
        ("gold", (tidy["gold"] == "") & (spaced(gold) != ""), "counts as unlabelled"),
    ]:
        if cells[role].name and is_odd.any():
            rows = f"{is_odd.sum():,} of the rows, first in row {is_odd.idxmax()}"
            notes.append(f"The column {cells[role].name!r} {words} in {rows}.")
    cure = "an id may come once per target, so keep a row per text, not a row per annotator"
    tables.refuse(cells["id"], tidy.duplicated(["id", "target"], keep=False) & ~is_lost, cure)
    return tidy, notes


def _evidence(rated: pd.DataFrame, labels: LabelSet) -> tuple[Floats | None, np.ndarray]:
    """A table's evidence, if it has any, and the verifier that gave each row's."""
    values = labels.evidence(rated)
    header = tables.matching(rated, [RATED_BY], "verifier") if values is not None else ""
    return values, spaced(tables.column(rated, header)).to_numpy(object)


def _joined(tidy: pd.DataFrame, rated: pd.DataFrame, chosen: Headers, source: Any) -> pd.Series:
    """Each row's position in the table of evidence: by id, and by target if both have one."""
    file, keys = tables.title(source), pd.DataFrame(index=rated.index)
    for role in ("id", "target") if tidy["target"].any() else ("id",):
        header = tables.matching(rated, [chosen.get(role) or role], role) or _usual(rated, role)
        if header:
            keys[role] = spaced(rated[header])
    _require(rated, keys, ["id"], source)
    tables.refuse(keys["id"], keys.duplicated(keep=False), f"{file} has it twice, so remove one")
    cure = f"it has two targets, so {file} needs a target column"
    tables.refuse(tidy["id"], tidy.duplicated(list(keys)), cure)
    positions = tidy[list(keys)].merge(keys.assign(at=range(len(keys))), how="left")["at"]
    cure = f"{file} has no such {' and '.join(keys)}, so make them match, or add an empty row there"
    tables.refuse(tidy["id"], positions.isna().to_numpy(), cure)
    return positions


def _shares(cells: pd.Series, strict: bool = True) -> pd.Series:
    values = tables.numbers(cells, strict)
    # A language model often states its confidence out of 100, and not always on every row.
    is_over = values > 1 + tables.SLACK
    is_percent = tables.key(str(cells.name)) != "score" and values[is_over].median() > 10
    return values.mask(is_over & is_percent, values / 100)


def _probabilities(
    table: pd.DataFrame, cells: Cells, labels: LabelSet, is_sure: bool
) -> Floats | None:
    """Class probabilities: as given, or from the predicted class's, whose rest the others share.

    Of two classes, a column that is low wherever one is predicted is the other's probability.
    No likeliest class has less than an even chance. So a lower confidence counts as a guess, and
    a column with many is something else, such as a toxicity score, unless it `is_sure` to be one.
    """
    # In a ranked file, they belong to the prediction column whose results have no suffix.
    if f"risk_{cells['prediction'].name}" in table:
        return None
    if not (stated := cells["confidence"]).name:
        return labels.probabilities(table)
    predicted, count = labels.indices(labels.recognise(cells["prediction"])), len(labels.names)
    is_sure |= "conf" in stated.name.lower()
    own = tables.within(stated, 1, _shares).where(predicted >= 0)
    means = own.groupby(predicted).mean().dropna()
    # A file of two stances is read with three labels, unless it names them.
    is_binary = count == 2 or (len(means) == 2 and own.count() >= 20 and not is_sure)
    if is_binary and means.min() < 0.5:
        is_low = predicted == means.idxmin()
        if not own[is_low].max() > own[~is_low].min():
            own = own.mask(is_low, 1 - own)
    if not is_sure and (own.dropna() < 1 / count - 0.05).mean() > 0.1:
        return None
    column = own.clip(lower=1 / count).to_numpy()[:, None]
    return np.where(predicted[:, None] == range(count), column, (1 - column) / (count - 1))


def _columns_taken(table: pd.DataFrame, headers: Headers, labels: LabelSet) -> list[str]:
    """Notes on the columns that were taken under another name, and on likely ones that were not."""
    taken, notes = {header: role for role, header in headers.items()}, []
    for kind in KINDS:
        taken |= {x: f"{kind}_{name.lower()}" for x, name in labels.headers(table, kind).items()}
    if guesses := [f"{tables.quoted(x)} as the {role}" for x, role in taken.items() if x != role]:
        notes.append(f"Reading {'; '.join(guesses)}. Name another column with --column ROLE=NAME.")
    free = (header for header in table if header not in taken)
    if left := [x for x in free if re.search(_LIKE_A_SCORE, x) or labels.find(x)]:
        notes.append(
            f"Not used: {tables.listed(left)}. bcare reads the prediction's probability, from 0 "
            f"to 1, or evidence_<label>, p_<label> or logit_<label> for {labels}."
        )
    return notes
