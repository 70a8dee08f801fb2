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
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from bcare.scores import Floats

# The prior means of `a`, and of `b`. A verifier gets only as much say as was measured for it.
CLASSIFIER = 0.8
TRUST = {"compact-large": 0.7, "compact": 0.3, "flan-t5-large": 0.3}
UNMEASURED, OUT_OF_DEPTH = 0.4, 0.15
# Each kind of weight's prior standard deviation.
SPREADS = {"classifier": 0.5, "evidence": 1.0, "class": 0.3, "target": 0.3}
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
        return np.asarray((chances * ~self._is_predicted).sum(axis=1))

    def under(self, weights: Mapping[str, float]) -> Floats:
        """The chances under these weights. Any that they lack keeps its prior mean."""
        design, prior = self._design
        values = pd.Series(weights).reindex(prior.index).fillna(prior["mean"])
        return np.asarray(softmax((design @ values.to_numpy()).reshape(self._shape), axis=1))

    def fit(self, truth: ArrayLike | None = None) -> dict[str, float]:
        """The most probable weights, by name. The decided rows need not be a random sample."""
        design, prior = self._design
        mean, spread = prior.to_numpy().T
        rows, classes = self._shape
        is_true = np.broadcast_to(-1 if truth is None else truth, rows)[:, None] == range(classes)
        decided = is_true.any(axis=1)
        design, is_true = design[np.repeat(decided, classes)], is_true[decided]

        def loss(shift: Floats) -> tuple[float, Floats]:  # in standard deviations from the prior
            logits = (design @ (mean + spread * shift)).reshape(is_true.shape)
            log_chances = log_softmax(logits, axis=1)
            slope = design.T @ (np.exp(log_chances) - is_true).ravel()
            return shift @ shift / 2 - log_chances[is_true].sum(), shift + spread * slope

        shift = optimize.minimize(loss, np.zeros(len(mean)), jac=True, method="L-BFGS-B").x
        return dict(zip(prior.index, (mean + spread * shift).tolist(), strict=True))

    @property
    def _shape(self) -> tuple[int, int]:
        return np.size(self.predicted), len(self.labels)

    @property
    def _is_predicted(self) -> np.ndarray:
        return np.asarray(np.asarray(self.predicted)[:, None] == range(len(self.labels)))

    def _given(self, values: ArrayLike | None) -> Floats:
        return np.broadcast_to(np.asarray(values, dtype=float), self._shape)

    def _each(self, names: ArrayLike) -> pd.Series:
        return pd.Series(
            np.broadcast_to(np.asarray(names, dtype=object), self._shape[0]), dtype=str
        )

    def _trust(self) -> tuple[np.ndarray, dict[str, float]]:
        """Which `b` each row takes, and their prior means."""
        names = self._each(self.verifiers)
        is_ours = names.str.startswith("compact")
        is_lost = names.str.endswith("by entailment")
        if is_ours.any():
            is_negated = self._each(self.targets).str.contains(_NEGATED_QUESTION)
            is_lost |= is_ours & (is_negated | (_language(self._each(self.texts)) not in LANGUAGES))
        means = names.map(TRUST).fillna(UNMEASURED).mask(is_lost, OUT_OF_DEPTH)
        names = "evidence " + names.mask(is_lost, names + ", out of its depth")
        return pd.factorize(names, sort=True)[0], means.groupby(names).first().to_dict()

    @cached_property
    def _design(self) -> tuple[sparse.csr_array, pd.DataFrame]:
        """A line for each row and class with a column for each weight, and the weights' priors."""
        classifier = _standardised(np.log(self._given(self.probabilities).clip(1e-6)))
        classifier = np.where(np.isnan(classifier), _standardised(self._is_predicted), classifier)
        # Flat evidence is not stretched: a verifier that cannot tell should not sound sure.
        evidence = np.nan_to_num(_standardised(np.log(self._given(self.evidence) + 0.03), least=1))
        verifier, trust = self._trust()
        target, targets = pd.factorize(self._each(self.targets), sort=True)
        label = np.arange(len(self.labels))
        pairs = [f"target {each}: {name}" for each in targets for name in self.labels]
        # For each kind of weight: its values, the column that each goes in, and the prior means.
        terms: dict[str, tuple[Floats | float, np.ndarray | int, dict[str, float]]] = {
            "classifier": (classifier, 0, {"classifier": CLASSIFIER}),
            "evidence": (evidence, verifier[:, None], trust),
            "class": (1.0, label, {f"class {name}": 0.0 for name in self.labels}),
            "target": (1.0, target[:, None] * len(label) + label, dict.fromkeys(pairs, 0.0)),
        }
        blocks, priors = [], []
        for kind, (values, columns, means) in terms.items():
            values, columns = (np.broadcast_to(x, self._shape).ravel() for x in (values, columns))
            lines = np.arange(len(values))
            blocks.append(sparse.csr_array((values, (lines, columns)), (len(lines), len(means))))
            priors.append(pd.DataFrame({"mean": means, "spread": SPREADS[kind]}))
        return sparse.hstack(blocks, format="csr"), pd.concat(priors)


def _standardised(values: np.ndarray, least: float = 1e-9) -> Floats:
    """Centred within each row, and divided by the spread of the rows that are not NaN."""
    centred = values - values.mean(axis=1, keepdims=True)
    known = centred[~np.isnan(centred)]
    return np.asarray(centred / max(least, known.std() if known.size else 0))


def _language(texts: pd.Series) -> str:
    """The main language of about 200 of the texts, whatever their order. English if too few."""
    sample = " ".join(texts.sort_values().iloc[:: 1 + len(texts) // 200].str[:300])
    return str(py3langid.classify(sample)[0]) if len(sample.strip()) > 50 else "en"
