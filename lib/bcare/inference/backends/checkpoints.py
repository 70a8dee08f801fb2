"""Which weights a model's name stands for."""

import functools
from dataclasses import dataclass
from pathlib import Path

import yaml

from bcare import paths
from bcare.errors import UserError
from bcare.inference.cache import digest


@dataclass(frozen=True)
class Checkpoint:
    """A hub repository at a commit, or a folder with a digest of its files' sizes and dates."""

    name: str
    version: str
    causal: bool
    int8: bool = False
    classifier: bool = False

    @property
    def may_have_changed(self) -> bool:
        """Whether an earlier release may have asked it wrongly. It did no pinned model."""
        return self.causal and self.name not in _pinned()

    @property
    def revision(self) -> str | None:
        """The `revision` argument for transformers."""
        return None if Path(self.name).is_dir() else self.version


@functools.cache
def _pinned() -> dict[str, Checkpoint]:
    listed = yaml.safe_load((paths.DATA / "models.yml").read_text(encoding="utf-8"))
    return {name: Checkpoint(name, pin.pop("revision"), **pin) for name, pin in listed.items()}


def resolve(model: str) -> Checkpoint:
    """The checkpoint for a folder, a hub name or `name@revision`.

    The study's models are pinned in `data/models.yml`, so they resolve with no network.
    """
    if model in _pinned():
        return _pinned()[model]
    try:
        from transformers import AutoConfig
        from transformers.utils import cached_file
    except ImportError as error:
        raise missing_extra() from error
    folder = Path(model).expanduser()
    name, _, revision = (str(folder), "", "") if folder.is_dir() else model.partition("@")
    try:
        config_file = Path(cached_file(name, "config.json", revision=revision or None) or "")
        config = AutoConfig.from_pretrained(config_file.parent)
    except (OSError, ValueError) as error:
        raise UserError(
            f"The model {model!r} is neither a model folder nor a model that the Hugging Face hub "
            "serves to this machine: check the name, the connection and, if it is gated, the login."
        ) from error
    classifier = any(kind.endswith("SequenceClassification") for kind in config.architectures or ())
    causal = not (classifier or config.is_encoder_decoder)
    if not folder.is_dir():
        return Checkpoint(name, config_file.parent.name, causal, classifier=classifier)
    files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(folder.iterdir())]
    return Checkpoint(name, digest(files)[:40], causal, classifier=classifier)


def missing_extra() -> UserError:
    """What to say when a local model is needed and its libraries are not installed."""
    return UserError(
        "Running a local model needs PyTorch and transformers: run `make models` in a checkout, "
        "or install bcare with its `models` extra."
    )
