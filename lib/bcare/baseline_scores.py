"""Going: use `scores`."""

from bcare.scores import semantic_entropy as semantic_entropy
