"""Old spellings, until their last users have moved to `columns`."""

from bcare.files.columns import classes, evidence, probabilities
from bcare.files.columns import per_class as headers

__all__ = ["classes", "evidence", "headers", "probabilities"]
