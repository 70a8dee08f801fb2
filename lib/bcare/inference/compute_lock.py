"""Moved to `calls`."""

from bcare.inference import calls

VARIABLE, take = calls.TURN, calls.take_turn
