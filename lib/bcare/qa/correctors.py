"""The frames that CUE is tested on: answers with their risks, and correctors' probabilities."""

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bcare.experiment import corrector
from bcare.experiment.corrector import Training
from bcare.experiment.study import KEY, Stage
from bcare.inference import models
from bcare.inference.cache import digest
from bcare.qa import answering, questions
from bcare.qa.questions import QuestionStudy

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ENTAILER = "cross-encoder/nli-MiniLM2-L6-H768"
# The recorded correctors with every layer trained: their training questions, and their seeds.
WHOLE_ROWS = 625
WHOLE_SEEDS = (0, 1, 2)
KINDS = ("corrector", "transfer", "sizes", "forecast")
SCORES = {
    "lexical_similarity": "Lexical Similarity",
    "verbal_confidence": "Verbal Confidence",
    "p_true": "P(True)",
    "predictive_entropy": "Predictive Entropy",
    "normalised_entropy": "Normalised Entropy",
    "semantic_entropy": "Semantic Entropy",
    "token_sar": "Token SAR",
    "sentence_sar": "Sentence SAR",
    "sar": "SAR",
    "eigenscore": "EigenScore",
}


def answered(
    study: QuestionStudy,
    model: str = MODEL,
    training_limit: int | str = "recorded",
    judge: str = answering.JUDGE,
    entailer: str = ENTAILER,
    seed: int = 0,
) -> pd.DataFrame:
    """A model's answers: a row per `dataset`, `split` and `row`, with `is_error`.

    Dev and test rows have the judge's `forecast`, and the `SCORES` that the model can give, which
    are infinite where a call failed.
    """
    scored = [study.but(split="dev"), study.but(split="test")]
    every = [*scored, study.but(split="train", limit=training_limit)]
    tables = []
    # One model's stages come together, so that it is loaded once.
    for stage, studies in [
        (answering.answers(model), every),
        (answering.samples(model, seed), scored),
        (answering.self_reports(model, seed), scored),
        (answering.meanings(study, model, entailer, seed), scored),
        (answering.verdicts(study, model, judge), every),
        (answering.forecasts(judge), scored),
    ]:
        table = pd.concat(each.run(stage).assign(split=each.split) for each in studies)
        tables.append(table.drop(columns=["truncated", "failure"]).set_index([*KEY, "split"]))
    frame = pd.concat(tables, axis=1).reset_index().rename(columns=SCORES)
    frame = frame.fillna(dict.fromkeys(SCORES.values(), np.inf))
    is_right = answering.rules(frame, judge)["Either"]
    return frame.assign(is_error=~is_right, model=models.short_name(model))


def _counting_words(taught: pd.DataFrame, name: str) -> Stage:
    labels, (dataset,) = taught[[*KEY, "is_error"]], taught["dataset"].unique()

    def compute(asked: pd.DataFrame, _: object) -> pd.DataFrame:
        known = labels.merge(questions.load(dataset, "train"))
        model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
        # Two blank questions, one right and one wrong, let it fit even if every answer is wrong.
        model.fit([*known["text"], "", ""], [*known["is_error"], False, True])
        return pd.DataFrame({"corrector": model.predict_proba(asked["text"])[:, 1].round(5)})

    about = {
        "sources": questions.fingerprint(dataset, "train"),
        "rows": len(labels),
        "digest": digest(labels.to_csv(index=False, lineterminator="\n")),
    }
    return Stage("qa_tfidf", 1, None, lambda _: {"name": name, "taught": about}, compute)


def trained(
    study: QuestionStudy,
    frame: pd.DataFrame,
    how: Training | None,
    size: int | None = None,
    transfer: bool = False,
) -> pd.Series:
    """A corrector's probability of error for the dev and test rows of `answered`.

    Each dataset has its own, which learns from that dataset's first `size` training questions, or
    with `transfer` from the others'. With no `how`, it is a logistic regression on TF-IDF.
    """
    found, training = pd.Series(np.nan, frame.index), frame[frame["split"] == "train"]
    # A dataset's dev and test rows come together, so that its encoder is trained once.
    for (dataset, split), rows in frame.drop(training.index).groupby(["dataset", "split"]):
        taught = training[(training["dataset"] == dataset) != transfer][:size]
        one, name = study.but(datasets=[dataset], split=split), rows["model"].iloc[0]
        if how:
            table = corrector.scores(one, taught, how, name=name, split="train", rows=rows)
        else:
            table = one.run(_counting_words(taught, name), rows)
        found.loc[rows.index] = table["corrector"].to_numpy()
    return found


def _eighths(rows: int) -> dict[str, int]:
    return {f"eighths_{n}": max(1, rows * n // 8) for n in (1, 3)}


def partners(study: QuestionStudy, frame: pd.DataFrame, how: Training) -> pd.DataFrame:
    """`answered` with its `corrector`, and those trained on less or on another set's questions."""
    frame = frame.assign(corrector=trained(study, frame, how))
    for _, own in frame.groupby("dataset"):
        for name, size in _eighths(int(sum(own["split"] == "train"))).items():
            frame.loc[own.index, name] = trained(study, own, how, size)
    if len(study.datasets) > 1:
        frame["transfer"] = trained(study, frame, how, transfer=True)
    return frame


def published(
    study: QuestionStudy,
    model: str,
    kind: str,
    how: Training | None = None,
    forecaster: str = answering.JUDGE,
) -> pd.DataFrame:
    """Our scores of one of `KINDS` for the questions that a published model answered in one set.

    `corrector` is cross-fitted. `sizes` gives `eighths_1` and `eighths_3`, likewise but from fewer
    rows. `transfer` learnt the model's errors on the other benchmark. `forecast` is untrained.
    """
    study = study.but(split=model)
    if kind == "forecast":
        return study.run(answering.forecasts(forecaster)).reindex(columns=[*KEY, "forecast"])
    others = [name for name in questions.BENCHMARKS if name not in study.datasets]
    taught = (study.but(datasets=others) if kind == "transfer" else study).rows()
    whole = len(taught) * (corrector.FOLDS - 1) // corrector.FOLDS
    sizes = _eighths(whole) if kind == "sizes" else {kind: None}
    found = {name: corrector.scores(study, taught, how, size=n) for name, n in sizes.items()}
    return study.rows().assign(**{name: table["corrector"] for name, table in found.items()})
