"""The comparison on dev rows by which the prompts in `bcare.inference.prompts` were chosen."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

from bcare import metrics, scores
from bcare.experiment import datasets
from bcare.inference import calls, models, prompts
from bcare.inference.prompts import SENTIMENT_WORDS, STANCE_WORDS, Wording
from bcare.stance import evidence, risk_frames

ZERO_SHOT = {
    "opinion": prompts.ZERO_SHOT,
    "stance": Wording(
        "Text: ", "\nWhat is the author's stance on {target}: {options}?", STANCE_WORDS
    ),
}
FEW_SHOT = {
    "opinion": Wording(
        "Text: ",
        "",
        SENTIMENT_WORDS,
        lead="The author's opinion of {target} is",
        instruction="Say whether the author's opinion of the topic is {options}.\n\n",
        demonstrations=True,
    ),
    "stance": prompts.FEW_SHOT,
}
QUESTIONS = {
    "FAVOR": [
        prompts.QUESTIONS["FAVOR"],
        ("Is the author in favor of {target}?", "Yes"),
        ("Is this text positive about {target}?", "Yes"),
    ],
    "AGAINST": [prompts.QUESTIONS["AGAINST"], ("Is this text negative about {target}?", "Yes")],
    "NONE": [
        prompts.QUESTIONS["NONE"],
        ("Is the author neutral about {target}?", "Yes"),
        ("Is this text about {target}?", "No"),
    ],
}


def dev_rows(name: str, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A dataset's first dev rows, and their gold labels as class indices."""
    rows = datasets.in_panel_order(datasets.load(name, "dev"), "dev").head(count)
    return rows, pd.Index(datasets.labels(name)).get_indexer(rows["gold"])


def error_rates(model: str, wording: Wording, name: str) -> list[float]:
    """A wording's error rate on 40 rows, without and with prior correction."""
    rows, gold = dev_rows(name, 40)
    labels = datasets.labels(name)
    requests = [prompts.classify(x.target, x.text, labels, wording) for x in rows.itertuples()]
    logp = np.array([reply["logprobs"] for reply in calls.ask(models.backend(model), requests)])
    return [np.mean(each.argmax(axis=1) != gold) for each in (logp, logp - logp.mean(axis=0))]


def question_aurocs(questions: tuple[tuple[str, str], ...], name: str) -> list[float]:
    """AUROC on 80 rows, without and with centring, with each label in turn as the prediction."""
    rows, gold = dev_rows(name, 80)
    columns = []
    for question, answer in questions[: len(datasets.labels(name))]:
        requests = [
            prompts.yes_or_no(x.text, question.format(target=x.target), answer)
            for x in rows.itertuples()
        ]
        replies = calls.ask(models.backend(evidence.LAPTOP), requests)
        columns.append(list(map(calls.logodds, replies)))
    logodds = np.tile(np.transpose(columns), (len(columns), 1))
    predicted = np.repeat(range(len(columns)), len(rows))
    errors = predicted != np.tile(gold, len(columns))
    variants = (logodds, logodds - logodds.mean(axis=0))
    return [metrics.auroc(errors, scores.risk(expit(each), predicted)) for each in variants]


def main() -> None:
    print("Mean error rate, without and with prior correction")
    tried = {
        risk_frames.LLMS[0]: ZERO_SHOT,
        evidence.LAPTOP: ZERO_SHOT,
        risk_frames.LLMS[1]: FEW_SHOT,
    }
    for model, wordings in tried.items():
        for kind, wording in wordings.items():
            rates = [error_rates(model, wording, name) for name in datasets.BENCHMARKS]
            print(np.mean(rates, axis=0).round(3), model, kind)
    print("Mean AUROC, without and with centring")
    for questions in itertools.product(*QUESTIONS.values()):
        aurocs = [question_aurocs(questions, name) for name in datasets.BENCHMARKS]
        print(np.mean(aurocs, axis=0).round(3), *(question for question, _ in questions))


if __name__ == "__main__":
    main()
