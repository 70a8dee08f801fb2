"""From a model's name to the back end that runs it."""

import os
from typing import Any

from bcare.inference import adapters
from bcare.inference.backends import checkpoints, sharding
from bcare.inference.backends.endpoint import Endpoint
from bcare.inference.calls import Backend


def is_endpoint(model: str) -> bool:
    """Whether a model is named as `name@URL`, to be served by an OpenAI-compatible endpoint."""
    return "://" in model


def pin(model: str) -> dict[str, Any]:
    """What a table records about its model. Loads no weights."""
    if is_endpoint(model):
        return backend(model).identity
    if adapter := adapters.find(model):
        return {"model": adapter.name, "revision": adapter.version}
    checkpoint = checkpoints.resolve(model)
    found: dict[str, Any] = {"model": checkpoint.name, "revision": checkpoint.version}
    if checkpoint.may_have_changed:
        from bcare.inference.backends.local import corrections

        found |= corrections(checkpoint)
    return found


def backend(model: str, precision: str | None = None, generates: bool = False) -> Backend:
    """The back end for a model, at `precision`, else `BCARE_PRECISION`, else the fastest.

    An endpoint serves its model at a precision of its own.
    """
    if is_endpoint(model):
        return Endpoint(model)
    processes = sharding.join()
    precision = precision or os.environ.get("BCARE_PRECISION") or None
    try:
        if adapter := adapters.find(model):
            from bcare.inference.backends.compact import CompactModel

            local: Any = CompactModel(adapter, precision)
        else:
            from bcare.inference.backends.local import LocalModel

            local = LocalModel(checkpoints.resolve(model), precision, generates)
    except ImportError as error:
        raise checkpoints.missing_extra() from error
    return sharding.Sharded(local) if processes > 1 else local


def short_name(model: str) -> str:
    """A model's name for a legend or a table."""
    name = model.partition("@")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"tfidf": "TF-IDF", "large": "large (recorded)"}.get(
        name, name.removesuffix("-Instruct")
    )
