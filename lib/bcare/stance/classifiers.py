"""Base models: the classifiers whose mistakes are to be found."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from bcare.errors import UserError
from bcare.experiment import datasets, frames, stages
from bcare.experiment.stages import Labels
from bcare.experiment.study import KEY, Ask, Stage, Study
from bcare.experiment.table_store import Spec
from bcare.inference import prompts
from bcare.inference.backends import checkpoints
from bcare.inference.cache import digest
from bcare.inference.calls import Score
from bcare.stance import fine_tuned, large_verifier

TFIDF = "tfidf"
# The base models that learn from gold labels, and cannot be asked questions.
SUPERVISED = (TFIDF, *fine_tuned.SEEDS)
FOLDS = 5
# SemEval's small trial file, which TF-IDF is not fitted on, starts at this row of the train split.
_SEMEVAL_TRIAL = 2814


def wording(study: Study, model: str) -> prompts.Wording:
    """The classification prompt that this study gives this model."""
    if stages.in_paper_style(study, model):
        return prompts.supplied(study.prompt_style, "classify") or prompts.INSTRUCTION
    return prompts.FEW_SHOT if checkpoints.resolve(model).causal else prompts.ZERO_SHOT


def classification(study: Study, model: str) -> Stage:
    """The stage that gives `logp_<label>`, each label's teacher-forced log-probability."""
    chosen = wording(study, model)

    def requests(target: str, text: str, labels: Labels) -> list[Score]:
        return [prompts.classify(target, text, labels, chosen)]

    return stages.asking("classification", 1, model, requests, stages.read_logp)


def probabilities(study: Study, model: str, rows: pd.DataFrame | None = None) -> pd.DataFrame:
    """A language model's `p_<label>` for the study's rows, or the given ones.

    With the small-model prompts, each label's mean log-probability on unlabelled dev rows is
    subtracted first, since a small model favours some words whatever the text.
    """
    stage = classification(study, model)
    table = study.run(stage, rows)
    result = table[[*KEY, "truncated", "failure"]].copy()
    for dataset, part in table.groupby("dataset"):
        labels = datasets.labels(str(dataset))
        logp = part.reindex(columns=frames.class_columns("logp", labels))
        if not stages.in_paper_style(study, model):
            logp -= stages.leaning(study, stage, str(dataset))[logp.columns]
        result.loc[part.index, frames.class_columns("p", labels)] = softmax(logp, axis=1)
    return result


def _tfidf_recipe(dataset: str) -> Spec:
    """The model's settings and the hashes of all that it may be fitted on."""
    splits = datasets.describe(dataset).files
    fitted_on = {split: datasets.fingerprint(dataset, split) for split in splits if split != "test"}
    return {"word_ngrams": [1, 2], "sublinear_tf": True, "C": 10, "fitted_on": fitted_on}


def _folds(rows: pd.DataFrame, split: str) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Some of one dataset's rows at a time, after the rows that their model is fitted on."""
    dataset = rows["dataset"].iloc[0]
    if "train" not in datasets.describe(dataset).files:  # so it is predicted out of fold
        pool = datasets.load(dataset)
        for (target, fold), part in rows.groupby(["target", rows["row"] % FOLDS]):
            yield pool[(pool["target"] == target) & (pool["row"] % FOLDS != fold)], part
        return
    pool = datasets.load(dataset, "train")
    if dataset in datasets.HELD_OUT:  # hundreds of targets, so one model reads target and text
        pool, rows = (x.assign(text=x["target"] + " " + x["text"]) for x in (pool, rows))
        yield pool, rows
        return
    if dataset in ("semeval", "vaccines") and split == "test":  # they have few training rows
        pool = pd.concat([pool, datasets.load(dataset, "dev")])
    if dataset == "semeval":
        pool = pool[pool["row"] < _SEMEVAL_TRIAL].sort_values("row")
    for target, part in rows.groupby("target"):
        yield pool[pool["target"] == target], part


def _tfidf(examples: pd.DataFrame, split: str) -> pd.DataFrame:
    """`p_<label>` from TF-IDF and logistic regression. A label that it never met gets zero."""
    # Slow to import, and a book built from the record fits nothing.
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    parts = []
    for dataset, rows in examples.groupby("dataset", sort=False):
        for training, part in _folds(rows, split):
            if training["gold"].nunique() < 2:
                target = part["target"].iloc[0]
                raise UserError(f"TF-IDF needs training rows of two labels for {target!r}.")
            known, new = (x["text"].str.replace("#SemST", "") for x in (training, part))
            words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
            model = make_pipeline(words, LogisticRegression(C=10, max_iter=1000))
            model.fit(known, training["gold"])
            p = pd.DataFrame(model.predict_proba(new), part.index, model.classes_)
            p = p.reindex(columns=datasets.labels(dataset), fill_value=0.0)
            parts.append(p.set_axis(frames.class_columns("p", p.columns), axis=1))
    return pd.concat(parts).loc[examples.index].assign(truncated=False, failure="")


def _scored(examples: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Adds `prediction` and `is_error`. A row that failed predicts "", and is never judged."""
    p = table.filter(regex="^p_")
    known = p.notna().any(axis=1)
    prediction = p.fillna(-1).idxmax(axis=1).str.removeprefix("p_").str.upper().where(known, "")
    judged = p.round(9).assign(prediction=prediction, is_error=prediction != examples["gold"])
    return judged.join(table[["truncated", "failure"]])


def _top(study: Study, examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
    """The large verifier as a classifier: the softmax of its evidence. A tie goes to the first."""
    rated = examples[KEY].merge(large_verifier.evidence(examples, split=study.split), how="left")
    weights = np.exp(rated.filter(like="evidence_")).rename(columns=lambda x: f"p_{x[9:]}")
    flags = {"truncated": False, "failure": rated["failure"].fillna("the text was not rated")}
    return _scored(examples, weights.div(weights.sum(axis=1), axis=0).assign(**flags))


def prediction(study: Study, model: str) -> Stage:
    """The stage that gives `p_<label>`, `prediction` and `is_error` for a base model."""
    if model in SUPERVISED and study.split == "train":
        raise UserError(f"{model} learns from the train split: choose dev or test.")
    if model == TFIDF:

        def fit(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
            return _scored(examples, _tfidf(examples, study.split))

        return Stage("tfidf", 1, None, _tfidf_recipe, fit)
    if model in fine_tuned.SEEDS:

        def tune(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
            return _scored(examples, fine_tuned.probabilities(examples, model, study.max_calls))

        how = functools.partial(fine_tuned.recipe, model)
        return Stage("fine_tuned", 1, fine_tuned.ENCODER, how, tune)
    if model == large_verifier.NAME:
        return Stage("large_top_class", 1, None, lambda dataset: {}, functools.partial(_top, study))
    stage = classification(study, model)

    def recipe(dataset: str) -> Spec:
        prior_rows = 0 if stages.in_paper_style(study, model) else stages.PRIOR_ROWS
        return {"classification": digest(study.spec(stage, dataset)), "prior_rows": prior_rows}

    def compute(examples: pd.DataFrame, ask: Ask) -> pd.DataFrame:
        return _scored(examples, probabilities(study, model, examples))

    return replace(stage, name="predictions", recipe=recipe, compute=compute)
