"""The one exception that means "the request was wrong", as opposed to a bug."""


class UserError(ValueError):
    """A mistake that the user can mend. Its message is one sentence that says how."""

    def _render_traceback_(self) -> list[str]:
        # IPython calls this in place of printing a traceback.
        return [f"{type(self).__name__}: {self}"]
