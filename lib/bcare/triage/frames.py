"""Old spellings, until their last users have moved."""

from bcare.triage.evaluation import evaluate
from bcare.triage.pipeline import rank

__all__ = ["evaluate", "rank"]
