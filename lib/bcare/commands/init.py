"""Its command has moved into `book`."""


def add(commands: object) -> None:
    """Add nothing."""
