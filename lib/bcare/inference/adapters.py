"""The compact verifiers: small adapters over a pinned encoder, which rate all classes in one pass.

An adapter is a folder that PEFT can read, with a manifest. This module loads no model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bcare import paths, versioned
from bcare.inference.calls import Prompt, Score
from bcare.inference.prompts import clean

FORMAT = 1
MANIFEST, WEIGHTS = "verifier.json", "adapter_model.safetensors"
DEFAULT = "compact-large"
SHIPPED = {name: paths.DATA / "verifiers" / name for name in ("compact", "compact-large")}
# How a verifier is trained further, as chosen on dev.
EPOCHS, RATE = 2, 1.5e-3


@dataclass(frozen=True)
class Adapter:
    """A folder's adapter: the `encoder` under it, its outputs' `labels`, and its weights' hash."""

    folder: Path
    name: str
    encoder: str
    labels: tuple[str, ...]
    version: str

    @property
    def rated_by(self) -> str:
        """What the rows that it rated are signed with: a user's own also shows its version."""
        return self.name if self.folder in SHIPPED.values() else f"{self.name} ({self.version[:7]})"

    def signed(self, rated_by: str) -> bool:
        """Whether it rated a row with this signature, whatever its folder was called then."""
        return rated_by == self.rated_by or rated_by.endswith(f" ({self.version[:7]})")


def find(model: str) -> Adapter | None:
    """The adapter with this name or in this folder, if the model is one."""
    folder = SHIPPED.get(model, Path(model).expanduser())
    if "://" in model or not (folder / MANIFEST).is_file():
        return None
    damaged = f"{folder / MANIFEST} is damaged: make the verifier again with `bcare distil`."
    with versioned.reading((folder / MANIFEST).read_bytes(), FORMAT, folder, damaged) as saved:
        encoder, labels = saved["encoder"], tuple(saved["labels"])
    version = paths.checksum(folder / WEIGHTS)[:40]
    return Adapter(folder, folder.resolve().name, encoder, labels, version)


def write_manifest(folder: Path, encoder: str, labels: Sequence[str], **training: object) -> None:
    """Make a folder of PEFT's files a verifier. `training` says what it learnt from."""
    fields = {"encoder": encoder, "labels": list(labels), "training": training}
    paths.write(folder / MANIFEST, versioned.dumps(FORMAT, fields))


def profile(target: str, text: str, labels: Sequence[str]) -> Score:
    """Asks for a text's evidence. Each label's `logprobs` is the log of its evidence over 3."""
    claim = f"The author is in favor of {target.rstrip('.')}."
    return Score(Prompt("", clean(text), "", claim), tuple(labels))
