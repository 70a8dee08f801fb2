"""JSON with a format number, as everything that bcare saves has."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bcare.errors import UserError, too_new


def dumps(format_number: int, fields: Mapping[str, Any]) -> str:
    """The fields as text, after their format's number."""
    return json.dumps({"format": format_number, **fields}, indent=1, ensure_ascii=False) + "\n"


@contextmanager
def reading(text: str | bytes, newest: int, what: object, damaged: str) -> Iterator[dict[str, Any]]:
    """The fields that `dumps` wrote, unless `what` is of a format after `newest`.

    If the text is no such JSON, or the block trips on a field, the user is told `damaged`.
    """
    try:
        fields = json.loads(text)
        if fields["format"] <= newest:
            yield fields
            return
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise UserError(damaged) from error
    raise too_new(what)
