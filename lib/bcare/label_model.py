"""One small model of each row's true label, from the classifier, the verifier and any decisions.

A row's logit for a class is

    a * classifier + b[verifier] * evidence + bias[class] + bias[class, target]

Each weight has a normal prior, so the model works before any decision, and every decision
updates it. The priors were chosen on dev rows, in the chapter 14_combining_signals.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import py3langid
from numpy.typing import ArrayLike
from scipy import optimize
from scipy.special import log_softmax, softmax

from bcare.scores import Floats

# The prior means of `a`, and of `b`. A verifier gets only as much say as was measured for it.
CLASSIFIER = 0.8
TRUST = {"compact-large": 0.7, "compact": 0.3, "flan-t5-large": 0.3}
UNMEASURED, OUT_OF_DEPTH = 0.4, 0.15
# The prior standard deviations of `a`, of `b` and of a bias.
SPREAD_A, SPREAD_B, SPREAD_BIAS = 0.5, 1.0, 0.3
# From benchmarks/verifier_limits.py: the languages that compact-large reads, and what it misreads.
LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "ru", "zh", "ar", "hi")
_NEGATED_QUESTION = r"(?i)(?:\b(?:not|never|no longer|nicht|keine?n?|pas)\b|n['’]t\b).*\?\s*$"


@dataclass(frozen=True)
class LabelModel:
    """What is known about n rows and k classes.

    `predicted` holds class indices, with -1 for no prediction. `probabilities` and `evidence`
    (from 0 to 3) have shape (n, k), with NaN in the rows that lack them. `verifiers` names whoever
    rated each row.
    """

    predicted: ArrayLike
    probabilities: ArrayLike | None = None
    evidence: ArrayLike | None = None
    verifiers: ArrayLike = ""
    targets: ArrayLike = ""
    texts: ArrayLike = ""
    labels: Sequence[str] = ("FAVOR", "AGAINST", "NONE")

    def chances(self, truth: ArrayLike | None = None) -> Floats:
        """Each row's probabilities of the true label, shape (n, k), after learning from `truth`.

        `truth` has a class index for each decided row, and -1 for the others.
        """
        return self.under(self.fit(truth))

    def wrong(self, truth: ArrayLike | None = None) -> Floats:
        """Each prediction's probability of being wrong."""
        return self.against(self.chances(truth))

    def against(self, chances: Floats) -> Floats:
        """The sum of `chances` over the classes that were not predicted."""
        return (chances * ~self._one_hot(self.predicted)).sum(axis=1)

    def under(self, weights: Mapping[str, float]) -> Floats:
        """The chances under these weights. Any that they lack keeps its prior mean."""
        values, slots, priors = self._terms
        each = np.array([weights.get(name, mean) for name, (mean, _) in priors.items()])
        return softmax((values * each[slots]).sum(axis=0), axis=1)

    def fit(self, truth: ArrayLike | None = None) -> dict[str, float]:
        """The most probable weights, by name. The decided rows need not be a random sample."""
        values, slots, priors = self._terms
        mean, spread = np.transpose(list(priors.values()))
        is_true = self._one_hot(-1 if truth is None else truth)
        decided = is_true.any(axis=1)
        values, slots, is_true = values[:, decided], slots[:, decided], is_true[decided]

        def loss(shift: Floats) -> tuple[float, Floats]:  # in standard deviations from the prior
            logits = (values * (mean + spread * shift)[slots]).sum(axis=0)
            log_chances = log_softmax(logits, axis=1)
            slopes = values * (np.exp(log_chances) - is_true)
            slope = np.bincount(slots.ravel(), slopes.ravel(), len(priors))
            return shift @ shift / 2 - log_chances[is_true].sum(), shift + spread * slope

        shift = optimize.minimize(loss, np.zeros(len(mean)), jac=True, method="L-BFGS-B").x
        return dict(zip(priors, (mean + spread * shift).tolist(), strict=True))

    def _one_hot(self, classes: ArrayLike) -> np.ndarray:
        return np.full(np.size(self.predicted), classes)[:, None] == range(len(self.labels))

    @cached_property
    def _terms(self) -> tuple[Floats, np.ndarray, dict[str, tuple[float, float]]]:
        """The four terms' values and their weights' positions, shape (4, n, k), and the priors.

        A weight's prior is its mean and its standard deviation.
        """
        rows, classes = shape = np.size(self.predicted), len(self.labels)
        classifier = _standardised(np.log(np.full(shape, self.probabilities, float).clip(1e-6)))
        one_hot = _standardised(self._one_hot(self.predicted))
        classifier = np.where(np.isnan(classifier), one_hot, classifier)
        # Flat evidence is not stretched: a verifier that cannot tell should not sound sure.
        evidence = _standardised(np.log(np.full(shape, self.evidence, float) + 0.03), least=1)
        about = self.verifiers, self.targets, self.texts
        verifiers, targets, texts = (pd.Series(np.full(rows, x, object), dtype=str) for x in about)
        verifier, trust = _trust(verifiers, targets, texts)
        target, distinct = pd.factorize(targets, sort=True)

        biases = [f"class {name}" for name in self.labels]
        biases += [f"target {each}: {name}" for each in distinct for name in self.labels]
        priors = {"classifier": (CLASSIFIER, SPREAD_A)}
        priors |= {f"evidence {name}": (mean, SPREAD_B) for name, mean in trust.items()}
        bias = len(priors) + np.arange(classes)
        priors |= dict.fromkeys(biases, (0.0, SPREAD_BIAS))
        slots = 0, 1 + verifier[:, None], bias, bias + classes * (1 + target[:, None])
        values = np.broadcast_arrays(classifier, np.nan_to_num(evidence), 1, 1)
        return np.stack(values), np.stack(np.broadcast_arrays(*slots)), priors


def _trust(names: pd.Series, targets: pd.Series, texts: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Which `b` each row takes, and their prior means by name."""
    is_ours = names.str.startswith("compact")
    is_lost = names.str.endswith("by entailment")
    if is_ours.any():
        is_negated = targets.str.contains(_NEGATED_QUESTION)
        is_lost |= is_ours & (is_negated | (_language(texts) not in LANGUAGES))
    means = names.map(TRUST).fillna(UNMEASURED).mask(is_lost, OUT_OF_DEPTH)
    names = names.mask(is_lost, names + ", out of its depth")
    return pd.factorize(names, sort=True)[0], means.groupby(names).first()


def _standardised(values: np.ndarray, least: float = 1e-9) -> Floats:
    """Centred within each row, and divided by the spread of the rows that are not NaN."""
    centred = values - values.mean(axis=1, keepdims=True)
    known = centred[~np.isnan(centred)]
    return centred / max(least, known.std() if known.size else 0)


def _language(texts: pd.Series) -> str:
    """The main language of about 200 of the texts, whatever their order. English if too few."""
    sample = " ".join(texts.sort_values().iloc[:: 1 + len(texts) // 200].str[:300])
    return py3langid.classify(sample)[0] if len(sample.strip()) > 50 else "en"
