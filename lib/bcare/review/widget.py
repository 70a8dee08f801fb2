"""The review panel, for whoever has a folder's name or wants other options than a review's own."""

from pathlib import Path

from bcare.review.folder import Review
from bcare.review.panel import Panel


class Reviewer(Panel):
    """The `Panel` of a review or of its folder. Make it the last line of a cell."""

    def __init__(self, review: Review | str | Path, blind: bool = True, reviewer: str = "") -> None:
        super().__init__(review if isinstance(review, Review) else Review(review), blind, reviewer)
