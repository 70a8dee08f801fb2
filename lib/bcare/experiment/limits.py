"""Moved to study."""

from bcare.experiment.study import Limit  # noqa: F401
from bcare.experiment.study import resolve_limit as resolve  # noqa: F401
