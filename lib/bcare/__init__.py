"""Find a stance classifier's mistakes when people can check only a few."""

from bcare import metrics, scores, stats
from bcare.errors import UserError
from bcare.scores import risk

__all__ = ["UserError", "metrics", "risk", "scores", "stats"]
