"""CUE's corrector on stance: which rows teach it about a base model, and which it scores.

Each setting has its own corrector, which reads only target and text. No row is scored by a
corrector that learnt from it, and no error that it learns from is of a row that the base model
was fitted on.
"""

import pandas as pd

from bcare.experiment import corrector, datasets, stages
from bcare.experiment.study import Study
from bcare.inference import models
from bcare.stance import classifiers

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# Test rows per dataset on which a language model's corrector is cross-fitted. It is fixed, since
# a table matches on its training rows: the record stays valid as the study grows.
ROWS = 200


def dev_rows(model: str) -> int:
    """The dev rows per dataset on which a base model's predictions are recorded."""
    return 400 if model == classifiers.TFIDF else stages.PRIOR_ROWS


def scores(study: Study, model: str, encoder: str = ENCODER, rows: int = ROWS) -> pd.DataFrame:
    """`corrector` by `split`, `dataset`, `row` and `model`, for the study's rows and the dev rows.

    The TF-IDF model's corrector learns from dev rows. A language model has too few of those, and
    some datasets have none: there it is cross-fitted on the first `rows` test rows, and only those
    are scored.
    """
    # The better of two learning rates tried on dev rows.
    how = corrector.Training(encoder, layers=1, epochs=3, batch=16, learning_rate=1e-3)
    name, tables = models.short_name(model), []
    for dataset in study.datasets:
        test = study.but(datasets=[dataset])
        has_dev = "dev" in datasets.describe(dataset).files
        dev = [test.but(split="dev", limit=dev_rows(model))] if has_dev else []
        from_dev = has_dev and model == classifiers.TFIDF
        teacher = dev[0] if from_dev else test.but(limit=rows)
        taught = teacher.run(classifiers.prediction(teacher, model))
        for part in (test, *dev):
            scored = part.rows().head(rows) if part is test and not from_dev else None
            table = corrector.scores(part, taught, how, name=name, split=teacher.split, rows=scored)
            tables.append(table.assign(split=part.split, model=name))
    return pd.concat(tables, ignore_index=True)
