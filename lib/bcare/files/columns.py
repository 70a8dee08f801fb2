"""Old names, until their users have moved."""

# ruff: noqa
from bcare.files.labels import classes
from bcare.files.prediction_file import RATED_BY, RESULTS, USUAL, named, roles
from bcare.files.tables import beside, listed, matching


def expected():
    return USUAL


def probabilities(table, labels):
    return labels.probabilities(table)
