"""Spending a costly verifier on the few rows where it can most change a review queue."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The chapter 12_verifier_strength compares it with other shares on dev rows.
INSIDE = 0.5


def chosen(ranks: ArrayLike, budget: int, count: int, inside: float = INSIDE) -> NDArray[np.bool_]:
    """Which `count` rows to send, from their `ranks`, where 1 is the riskiest.

    They are the rows around the edge of a queue of `budget` rows, with the share `inside` taken
    from within it. A row far from that edge would stay on its side of it.
    """
    places = np.asarray(ranks)
    above = np.clip(budget - round(inside * count), 0, max(0, len(places) - count))
    return np.asarray((places > above) & (places <= above + count))
