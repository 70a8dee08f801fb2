"""What a limit on a dataset's rows means: a number, "all", or as many as are "recorded"."""

from bcare.errors import UserError

Limit = int | str | None


def resolve(
    limit: Limit, available: int, recorded: int, name: str = "limit", least: int = 1
) -> int:
    """The rows to take, of those `available`. None means "all"."""
    wanted = {"all": available, "None": available, "recorded": recorded}.get(str(limit))
    if wanted is None and type(limit) is int and limit >= least:
        wanted = limit
    if wanted is None:
        kind = "a whole number" + " above 0" * least
        raise UserError(f'{name} must be {kind}, "all" or "recorded", not {limit!r}.')
    return min(wanted, available)
