"""The comparison on dev rows of the baselines' and the entailment verifier's wording."""

from collections.abc import Callable
from functools import partial

import numpy as np
from choose_prompts import dev_rows
from scipy.special import expit

from bcare import metrics, scores
from bcare.experiment import cells, datasets, stages
from bcare.experiment.study import Study
from bcare.inference import calls, models, prompts
from bcare.inference.calls import Prompt, Score
from bcare.stance import evidence, risk_frames

# From a target, a text, the label set and one label, to a request about that label.
Asking = Callable[[str, str, tuple[str, ...], str], Score]
OPINIONS = {
    "FAVOR": ("This text is positive about {target}.", 1),
    "AGAINST": ("This text is negative about {target}.", 1),
    "NONE": ("This text expresses an opinion about {target}.", -1),
}


def stance_hypothesis(target: str, text: str, labels: tuple[str, ...], label: str) -> Score:
    return prompts.hypothesis(text, prompts.HYPOTHESES[label].format(target=target))


def opinion_hypothesis(target: str, text: str, labels: tuple[str, ...], label: str) -> Score:
    claim, direction = OPINIONS[label]
    prompt = Prompt("", prompts.clean(text), "", claim.format(target=target))
    return Score(prompt, ("entailment", "contradiction")[::direction])


def classifier_says(target: str, text: str, labels: tuple[str, ...], label: str) -> Score:
    return prompts.yes_or_no(text, f"{prompts.label_line(target, label)} Is that right?")


def is_correct(target: str, text: str, labels: tuple[str, ...], label: str) -> Score:
    stance = prompts.STANCE_WORDS[label]
    return prompts.yes_or_no(text, f'Is "{stance}" the correct label for the stance on {target}?')


def true_or_false(model: str) -> Asking:
    return partial(cells.run("05_baselines", study=Study(limit=1)).true_or_false, model)


def aurocs(model: str, asking: Asking, name: str, margin: bool) -> list[float]:
    """AUROC on 40 rows, without and with centring, with each label in turn as the prediction.

    The risk is B-CARE's `margin` over the labels, or else doubt about the predicted one alone.
    """
    (rows, gold), labels = dev_rows(name, 40), datasets.labels(name)
    requests = [
        asking(x.target, x.text, labels, label) for x in rows.itertuples() for label in labels
    ]
    replies = calls.ask(models.backend(model), requests)
    logodds = np.reshape(list(map(calls.logodds, replies)), (len(rows), -1))
    predicted = np.tile(range(len(labels)), len(rows))
    errors = predicted != np.repeat(gold, len(labels))
    return [
        metrics.auroc(
            errors,
            scores.risk(expit(each).repeat(len(labels), 0), predicted) if margin else -each.ravel(),
        )
        for each in (logodds, logodds - logodds.mean(axis=0))
    ]


def main() -> None:
    tried: dict[tuple[str, str], Asking] = {
        (stages.ENTAILER, "the author is in favor"): stance_hypothesis,
        (stages.ENTAILER, "this text is positive"): opinion_hypothesis,
        (evidence.LAPTOP, "a classifier says"): classifier_says,
        (evidence.LAPTOP, "is the correct label"): is_correct,
    }
    for model in risk_frames.LLMS[:2]:
        tried[model, "true or false"] = true_or_false(model)
        tried[model, "is the correct label"] = is_correct
    print("Mean AUROC, without and with centring")
    for (model, kind), asking in tried.items():
        margin = model == stages.ENTAILER
        found = [aurocs(model, asking, name, margin) for name in datasets.BENCHMARKS]
        print(np.mean(found, axis=0).round(3), model, kind, flush=True)


if __name__ == "__main__":
    main()
