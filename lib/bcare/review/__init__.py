"""From a ranked file to decisions, and from decisions to a report."""
