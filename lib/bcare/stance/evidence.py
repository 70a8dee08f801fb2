"""Evidence for each class, from a verifier. It is blind unless a function's name says aware."""

import functools
import hashlib
from collections.abc import Callable

import pandas as pd

from bcare.errors import UserError
from bcare.experiment import datasets, frames, own, stages
from bcare.experiment.stages import Labels
from bcare.experiment.study import KEY, Stage, Study
from bcare.files.labels import LabelSet
from bcare.inference import prompts, ratings
from bcare.inference.calls import Generate, Reply, Request
from bcare.inference.verifier import Verifier, check_scale
from bcare.stance import large_verifier, own_results

LAPTOP = "google/flan-t5-large"
# Recorded tables hold the answers to these very labels, so this is not a chapter's `seed`.
RANDOM_LABEL_SEED = 0
# For each kind of verifier, the name of its stage and the prefix of that stage's columns.
_STAGES = {
    "compact": ("profiles", "evidence"),
    "ratings": ("ratings", "evidence"),
    "entailment": ("entailment", "logodds"),
    "questions": ("evidence", "logodds"),
}


def stage(verifier: Verifier) -> Stage:
    """The stage of a verifier's answers: `evidence_<label>`, or uncentred `logodds_<label>`."""
    name, prefix = _STAGES[verifier.kind]

    @functools.cache
    def about(labels: Labels) -> Verifier:
        if not verifier.labels.stances:
            return verifier
        # One stage serves datasets with two stances and with three.
        return Verifier(verifier.model, LabelSet(labels), verifier.scale, verifier.prompt_style)

    def requests(target: str, text: str, labels: Labels) -> list[Request]:
        return list(about(labels).requests(target, text))

    def read(replies: list[Reply], labels: Labels) -> dict[str, float]:
        return stages.per_class(prefix, labels, about(labels).read(replies))

    return stages.asking(name, 1, verifier.asked, requests, read)


def rating(name: str, verifier: str, request: Callable[[str, str, Labels], Generate]) -> Stage:
    """A stage that asks for the paper's JSON object, and gives `evidence_<key>` for its keys."""

    def read(replies: list[Reply], labels: Labels) -> dict[str, float]:
        found = ratings.parse(replies[0]["texts"][0], request("", "", labels))
        return stages.per_class("evidence", list(found), list(found.values()))

    return stages.asking(name, 1, verifier, lambda *example: [request(*example)], read)


def _verifier(study: Study, model: str, dataset: str, scale: str = "") -> Verifier:
    labels = datasets.label_set(dataset)
    if stages.in_paper_style(study, model):  # stored ratings were asked for in capitals
        labels = LabelSet(datasets.labels(dataset), ratings.MEANINGS)
    return Verifier(model, labels, scale, study.prompt_style)


def _from_answers(
    study: Study, model: str, table: pd.DataFrame, scale: str, centring: str
) -> pd.DataFrame:
    """A stage's table, with `evidence_<label>` on this scale in place of the answers."""
    result = table.drop(columns=table.filter(like="logodds_").columns)
    for dataset, part in table.groupby("dataset"):
        verifier, labels = _verifier(study, model, dataset, scale), datasets.labels(dataset)
        asked = frames.class_columns(_STAGES[verifier.kind][1], labels)
        leaning = 0 if centring == "none" else None
        if verifier.is_centred and centring in ("blind", "shown"):
            leaning = stages.leaning(study, stage(verifier), dataset)[asked]
        found = verifier.evidence(part.reindex(columns=asked).to_numpy(dtype=float), leaning)
        result.loc[part.index, frames.class_columns("evidence", labels)] = found
    return result


def _check(scale: str, centring: str, *known: str) -> None:
    check_scale(scale)
    if centring not in known:
        raise UserError(f"centring must be {' or '.join(map(repr, known))}, not {centring!r}.")


def profiles(
    study: Study, verifier: str, scale: str = "ordinal", centring: str = "blind"
) -> pd.DataFrame:
    """Blind `evidence_<label>`, from 0 to 3, on the "ordinal" or the "continuous" scale.

    The verifier "large" is read from its record, and has only the rows that it rated. "own" is
    the evidence in each dataset's own file, on the scale that it has there.

    `centring` says which leaning a small verifier loses: that on the dataset's own unlabelled
    rows ("blind"), that on the fixed texts of `bcare rank` ("reference"), or "none".
    """
    _check(scale, centring, "blind", "reference", "none")
    if verifier == own.NAME:
        return own_results.profiles(study)
    rows = study.rows()
    if verifier == large_verifier.NAME:
        return large_verifier.evidence(rows, "blind" if scale == "ordinal" else scale, study.split)
    # The datasets of stances are asked in one step, which `max_calls` bounds.
    steps = {name: "" if datasets.label_set(name).stances else name for name in study.datasets}
    tables = [
        study.run(stage(_verifier(study, verifier, part["dataset"].iloc[0], scale)), part)
        for _, part in rows.groupby(rows["dataset"].map(steps))
    ]
    return _from_answers(study, verifier, rows[KEY].merge(pd.concat(tables)), scale, centring)


def random_labels(rows: pd.DataFrame) -> pd.DataFrame:
    """`dataset`, `row` and a `prediction` drawn evenly from the dataset's labels, row for row.

    An example's label is the same whichever other rows are asked for.
    """

    def draw(dataset: str, row: int) -> str:
        labels = datasets.labels(dataset)
        lot = hashlib.sha256(f"random label:{RANDOM_LABEL_SEED}:{dataset}:{row}".encode())
        return labels[int(lot.hexdigest(), 16) % len(labels)]

    return rows[KEY].assign(prediction=list(map(draw, rows["dataset"], rows["row"])))


def _aware_questions(verifier: str, label: str) -> Stage:
    requests = functools.partial(prompts.aware_questions, shown=label)
    return stages.asking("aware_evidence", 1, verifier, requests, stages.read_logodds)


def label_shift(study: Study, verifier: str, dataset: str, label: str) -> pd.Series:
    """How far showing a label moves each of a small verifier's `logodds_<label>`, on average.

    It is aware minus blind, on the dataset's first 40 rows that drew this label in
    `random_labels`, and zero if none did. Rows that were *predicted* to have the label would bring
    their real stance along. These are the same whatever the study's `limit` and base models, and
    no gold label is used.
    """
    whole = study.but(datasets=[dataset], limit="all", refresh=False)
    lots = random_labels(whole.rows())
    rows = lots[lots["prediction"] == label].head(stages.PRIOR_ROWS)
    asked = frames.class_columns("logodds", datasets.labels(dataset))
    if rows.empty:
        return pd.Series(0.0, index=asked)
    seeing, blind = (
        whole.run(each, rows).reindex(columns=asked)
        for each in (_aware_questions(verifier, label), stage(Verifier(verifier)))
    )
    return (seeing - blind).mean().fillna(0.0)


def aware(
    study: Study,
    verifier: str,
    shown: pd.DataFrame,
    scale: str = "ordinal",
    centring: str = "blind",
) -> pd.DataFrame:
    """`evidence_<label>` from a verifier that is also shown each row's `prediction`, row for row.

    `centring` says what is subtracted from a small verifier's log-odds:

    - "blind": the blind questions' leaning. Whatever the label shown adds to every text stays in.
    - "shown": that, and the `label_shift` of the label shown. Each prompt then loses its own
      leaning, so this is the even-handed rival of centred blind `profiles`. Measuring the shift
      takes up to 40 more profiles per label, aware and blind. The benchmarks' are recorded.
    - "none": nothing. This is the rival of `profiles` with `centring="none"`.

    In the paper's style nothing is centred, and only the ordinal scale is asked for.
    """
    _check(scale, centring, "blind", "shown", "none")
    if Verifier(verifier, prompt_style=study.prompt_style).kind == "ratings":

        def showing(label: str) -> Stage:
            request = functools.partial(ratings.aware, shown=label, style=study.prompt_style)
            return rating("aware_ratings", verifier, request)

        return stages.showing(study, showing, shown)
    table = stages.showing(study, functools.partial(_aware_questions, verifier), shown)
    if centring == "shown":
        answered = table[table["failure"] == ""]
        for (dataset, label), rows in answered.groupby(["dataset", "prediction"]):
            shift = label_shift(study, verifier, str(dataset), str(label))
            table.loc[rows.index, shift.index] = rows[shift.index] - shift
    return _from_answers(study, verifier, table, scale, centring)
