"""A model's own answers as one frame: correctness, every risk score, and the correctors."""

import numpy as np
import pandas as pd

from bcare.errors import UserError
from bcare.experiment import corrector
from bcare.experiment.corrector import Training
from bcare.experiment.study import KEY, Stage
from bcare.inference import models
from bcare.qa import answering, correctness, questions
from bcare.qa.questions import QuestionStudy

PART = "cue_local"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ENTAILER = "cross-encoder/nli-MiniLM2-L6-H768"
# Dev questions per benchmark in the full study, and as many test questions.
ROWS = 500
SCORES = {
    "Lexical Similarity": "lexical_similarity",
    "Verbal Confidence": "verbal_confidence",
    "P(True)": "p_true",
    "Predictive Entropy": "predictive_entropy",
    "Normalised Entropy": "normalised_entropy",
    "Semantic Entropy": "semantic_entropy",
    "Token SAR": "token_sar",
    "Sentence SAR": "sentence_sar",
    "SAR": "sar",
    "EigenScore": "eigenscore",
}


def load(
    study: QuestionStudy,
    model: str = MODEL,
    training_limit: int | str = "recorded",
    how: Training | None = None,
    judge: str = correctness.JUDGE,
    entailer: str = ENTAILER,
    seed: int = 0,
) -> pd.DataFrame:
    """A row per `dataset`, `split` and `row`, with `is_error`; empty if the study has no rows.

    Dev and test rows have the `SCORES` that the model can give, infinite where a call failed, and
    the columns of `published.columns`. `transfer` needs a second question set.
    """
    dev, test = study.but(split="dev"), study.but(split="test")
    train = study.but(split="train", limit=training_limit)
    if test.rows().empty:
        return pd.DataFrame(columns=[*KEY, "split", "model", "is_error"])
    if set(train.rows()["dataset"]) != set(study.datasets):
        raise UserError("No training questions are recorded: give training_limit a number.")

    def run(stage: Stage, *studies: QuestionStudy) -> pd.DataFrame:
        tables = pd.concat(each.run(stage).assign(split=each.split) for each in studies)
        return tables.drop(columns=["truncated", "failure"]).set_index([*KEY, "split"])

    # One model's stages come together, so that it is loaded once.
    frame = run(answering.answers(model), dev, test, train)
    for stage, studies in [
        (answering.samples(model, seed), [dev, test]),
        (answering.self_reports(model, seed), [dev, test]),
        (answering.meanings(study, model, entailer, seed), [dev, test]),
        (correctness.verdicts(study, model, judge), [dev, test, train]),
        (answering.forecasts(judge), [dev, test]),
    ]:
        frame = frame.join(run(stage, *studies))
    frame = frame.rename(columns={column: name for name, column in SCORES.items()}).reset_index()
    frame["is_error"] = ~correctness.rules(frame, judge)["Either"]
    is_taught = frame["split"] == "train"
    for name in frame.columns.intersection(list(SCORES)):
        frame[name] = frame[name].mask(frame[name].isna() & ~is_taught, np.inf)

    name = models.short_name(model)
    for dataset in dict.fromkeys(test.rows()["dataset"]):
        is_own = frame["dataset"] == dataset
        own, other = frame[is_taught & is_own], frame[is_taught & ~is_own]
        lessons = {column: own[:n] for column, n in questions.smaller(len(own)).items()}
        lessons |= {"corrector": own} | ({"transfer": other} if len(other) else {})
        for column, taught in lessons.items():
            for each in (dev, test):
                one = each.but(datasets=[dataset])
                found = corrector.scores(one, taught, how, name=name, split="train")["corrector"]
                frame.loc[is_own & (frame["split"] == each.split), column] = found.to_numpy()
    return frame.assign(model=name)
