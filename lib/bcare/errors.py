"""The one exception that means "the request was wrong", and the refusals that modules share."""


class UserError(ValueError):
    """A mistake that the user can mend. Its message is one sentence that says how."""

    def _render_traceback_(self) -> list[str]:
        # IPython calls this in place of printing a traceback.
        return [f"{type(self).__name__}: {self}"]


def check_share(name: str, value: float, example: float) -> None:
    """Refuse a value that is not strictly between 0 and 1."""
    if not 0 < value < 1:
        raise UserError(f"{name} must lie between 0 and 1, such as {example}, not {value}.")


def too_new(what: object) -> UserError:
    """What to say about a saved file whose format is later than this release's."""
    return UserError(f"{what} was written by a newer bcare: upgrade bcare.")
