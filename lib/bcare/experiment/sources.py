"""Moved to datasets."""

from bcare.experiment.datasets import fetch, sha256  # noqa: F401
