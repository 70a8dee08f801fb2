"""From a model's name to the back end that runs it."""

import os
from typing import Any

from bcare import checkpoints
from bcare.calls import Backend


def is_endpoint(model: str) -> bool:
    """Whether a model is named as `name@URL`, to be served by an OpenAI-compatible endpoint."""
    return "@http://" in model or "@https://" in model


def pin(model: str) -> dict[str, Any]:
    """What a table records about its model. Loads nothing."""
    checkpoint = checkpoints.resolve(model)
    return {"model": checkpoint.name, "revision": checkpoint.version}


def backend(model: str, precision: str | None = None, generates: bool = False) -> Backend:
    """The back end for a model, at `precision`, else `BCARE_PRECISION`, else the fastest."""
    precision = precision or os.environ.get("BCARE_PRECISION") or None
    try:
        from bcare.local import LocalModel
    except ImportError as error:
        raise checkpoints.missing_extra() from error
    return LocalModel(checkpoints.resolve(model), precision, generates)


def short_name(model: str) -> str:
    """A model's name for a legend or a table."""
    name = model.partition("@")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"tfidf": "TF-IDF", "large": "large (recorded)"}.get(
        name, name.removesuffix("-Instruct")
    )
