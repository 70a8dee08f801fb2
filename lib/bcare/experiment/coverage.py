"""Moved to table_store."""

from bcare.experiment.table_store import coverage as read  # noqa: F401
from bcare.experiment.table_store import covered as rows  # noqa: F401
from bcare.experiment.table_store import note_coverage as note  # noqa: F401
