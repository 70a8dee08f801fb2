"""Old spellings, until their last users have moved."""

FEWEST = 10
