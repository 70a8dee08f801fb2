"""The supervised base model: TF-IDF and logistic regression, one model per target."""

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bcare.errors import UserError
from bcare.experiment import datasets, frames
from bcare.experiment.table_store import Spec

FOLDS = 5
# SemEval's small trial file, which is not trained on, starts at this row of the train split.
_SEMEVAL_TRIAL = 2814


def recipe(dataset: str) -> Spec:
    """The model's settings and the hashes of all that it may be fitted on."""
    splits = datasets.describe(dataset).files
    fitted_on = {split: datasets.fingerprint(dataset, split) for split in splits if split != "test"}
    return {"word_ngrams": [1, 2], "sublinear_tf": True, "C": 10, "fitted_on": fitted_on}


def _training(dataset: str, split: str) -> pd.DataFrame:
    if split == "train":
        raise UserError("The TF-IDF model is fitted on the train split: choose dev or test.")
    # These two have little training data, so dev joins it, except when dev is being predicted.
    with_dev = dataset in ("semeval", "vaccines") and split == "test"
    rows = pd.concat(datasets.load(dataset, each) for each in ["train", "dev"][: 1 + with_dev])
    return rows[rows["row"] < _SEMEVAL_TRIAL].sort_values("row") if dataset == "semeval" else rows


def _prepare(text: str) -> str:
    return text.replace("#SemST", "").lower()


def _predict(training: pd.DataFrame, examples: pd.DataFrame) -> pd.DataFrame:
    if training["gold"].nunique() < 2:
        raise UserError(
            "The TF-IDF model needs training rows of two labels for "
            f"{examples['target'].iloc[0]!r}."
        )
    model = make_pipeline(
        TfidfVectorizer(preprocessor=_prepare, ngram_range=(1, 2), sublinear_tf=True),
        LogisticRegression(C=10, max_iter=1000),
    ).fit(training["text"], training["gold"])
    columns = frames.class_columns("p", model.classes_)
    return pd.DataFrame(model.predict_proba(examples["text"]), examples.index, columns)


def probabilities(examples: pd.DataFrame, split: str) -> pd.DataFrame:
    """`p_<label>` for each example. A dataset with no train split is predicted out of fold."""
    parts, is_pooled = [], examples["dataset"].isin(datasets.HELD_OUT)
    # These have hundreds of targets, so one model reads the target and the text.
    for dataset, rows in examples[is_pooled].groupby("dataset"):
        both = (_training(str(dataset), split), rows)
        parts.append(_predict(*(x.assign(text=x["target"] + " " + x["text"]) for x in both)))
    for (dataset, target), rows in examples[~is_pooled].groupby(["dataset", "target"]):
        if "train" in datasets.describe(dataset).files:
            training = _training(dataset, split)
            parts.append(_predict(training[training["target"] == target], rows))
            continue
        pool = datasets.load(dataset).query("target == @target")
        for fold, held_out in rows.groupby(rows["row"] % FOLDS):
            parts.append(_predict(pool[pool["row"] % FOLDS != fold], held_out))
    labels = dict.fromkeys(
        x for name in examples["dataset"].unique() for x in datasets.labels(name)
    )
    table, columns = pd.concat(parts).loc[examples.index], frames.class_columns("p", list(labels))
    # A label of the dataset that a target's training rows lack has the probability zero.
    for name, rows in examples.groupby("dataset"):
        own = frames.class_columns("p", datasets.labels(str(name)))
        table.loc[rows.index, own] = table.reindex(columns=own).loc[rows.index].fillna(0)
    return table.reindex(columns=columns).assign(truncated=False, failure="")
