"""Which weights a model's name stands for, and where they are. Only this module calls the hub."""

import functools
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from tqdm import tqdm

from bcare import paths
from bcare.errors import UserError
from bcare.inference.cache import digest

# The seconds for which the hub may be silent, where its own client would wait for ever.
HUB_TIMEOUT = 15
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Checkpoint:
    """A hub repository at a commit, or a folder with a digest of its files' sizes and dates."""

    name: str
    version: str
    causal: bool = False
    int8: bool = False
    classifier: bool = False

    def folder(self, weights: bool = True) -> Path:
        """Its files on this machine, which are downloaded first if they are not here."""
        if Path(self.name).is_dir():
            return Path(self.name)
        with extra():
            import huggingface_hub as hub
        try:
            config = hub.try_to_load_from_cache(self.name, "config.json", revision=self.version)
        except ValueError as error:
            raise UserError(f"{self.name!r} is neither a folder nor a hub's name.") from error
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        folder = _download(self.name, self.version, _SMALL_FILES)
        for pattern in _WEIGHTS:
            if weights and not _is_whole(folder):
                print(f"Downloading {self.name} from the Hugging Face hub, once.", file=sys.stderr)
                _download(self.name, self.version, [pattern], tqdm_class=tqdm)
        return folder

    def load(self, kind: str, **options: Any) -> Any:
        """`from_pretrained` of this transformers class. No code that comes with a model is run."""
        with extra():
            import transformers
        transformers.logging.disable_progress_bar()
        folder = self.folder(weights=kind.startswith("AutoModel"))
        try:
            return getattr(transformers, kind).from_pretrained(
                folder, trust_remote_code=False, **options
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"The files of {self.name} cannot be loaded ({first_cause(error)}): put whole ones "
                f"in {folder}, or name another model."
            ) from error


@functools.cache
def pinned() -> dict[str, Checkpoint]:
    """The study's models, by name."""
    listed = yaml.safe_load((paths.DATA / "models.yml").read_text(encoding="utf-8"))
    return {name: Checkpoint(name, pin.pop("revision"), **pin) for name, pin in listed.items()}


@functools.cache
def _on_the_hub(name: str, revision: str) -> Checkpoint:
    folder = Checkpoint(name, revision).folder(weights=False)
    return _described(name, folder.name, folder)


def resolve(model: str) -> Checkpoint:
    """The checkpoint for a folder, a hub name or `name@revision`. A pinned one needs no file."""
    if model in pinned():
        return pinned()[model]
    if (folder := Path(model).expanduser()).is_dir():
        files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in sorted(folder.iterdir())]
        return _described(str(folder), digest(files)[:40], folder)
    name, _, revision = model.partition("@")
    return _on_the_hub(name, revision or "main")


def _described(name: str, version: str, folder: Path) -> Checkpoint:
    with extra():
        import transformers
    try:
        fields = json.loads((folder / "config.json").read_bytes())
        kind = fields["model_type"]
    except (OSError, ValueError, LookupError) as error:
        raise UserError(f"{name} holds no model: it has no config.json that names one.") from error
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in fields:
            why = "needs code of its own, which bcare never runs:"
        else:
            why = f"is a {kind}, which transformers {transformers.__version__} does not know: "
            why += "upgrade transformers, or"
        raise UserError(f"The model {name} {why} serve it behind an endpoint.")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    classifier = any(each.endswith("SequenceClassification") for each in config.architectures or ())
    causal = not (classifier or config.is_encoder_decoder)
    return Checkpoint(name, version, causal, classifier=classifier)


def _is_whole(folder: Path) -> bool:
    """Whether a folder has a tokenizer, and all its weights, which are downloaded last."""
    indices = (json.loads(path.read_bytes()) for path in folder.glob("*.index.json"))
    choices = [set(index["weight_map"].values()) for index in indices]
    choices += [{pattern.replace("*", "")} for pattern in _WEIGHTS]
    names = {path.name for path in folder.iterdir()}
    has_tokenizer = any(name.startswith(("tokenizer", "vocab", "tekken")) for name in names)
    return has_tokenizer and any(files <= names for files in choices)


def _limit_waiting(request: Any) -> None:
    limits = request.extensions["timeout"]
    request.extensions["timeout"] = {step: limits[step] or HUB_TIMEOUT for step in limits}


def _download(name: str, revision: str, patterns: list[str], **options: Any) -> Path:
    import huggingface_hub as hub

    hooks = hub.get_session().event_hooks["request"]
    hooks.append(_limit_waiting)
    options |= {"revision": revision, "allow_patterns": patterns, "ignore_patterns": "*/*"}
    try:
        return Path(hub.snapshot_download(name, **options))
    except Exception as error:  # the client passes on those of the libraries under it
        raise UserError(
            f"The model {name!r} is not on this machine, and the Hugging Face hub does not give "
            f"it ({first_cause(error)}): check the name, the connection and, if it is gated, the "
            "login."
        ) from error
    finally:
        hooks.remove(_limit_waiting)


def first_cause(error: BaseException) -> str:
    """The words of the error that set off this one, on one line."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return " ".join(str(error).split())[:200].rstrip(".")


@contextmanager
def extra() -> Iterator[None]:
    """Goes around an import that needs the `models` extra, to say what is wrong if it fails."""
    try:
        yield
    except (ImportError, OSError) as error:
        raise UserError(
            "A local model needs PyTorch and other libraries, and one does not load "
            f"({first_cause(error)}): install or reinstall them, with `make models` in a checkout, "
            "or as bcare's `models` extra."
        ) from error


@contextmanager
def writing(folder: Path) -> Iterator[Path]:
    """A draft folder, whose files then go into `folder` through `paths.writing`, in name order."""
    with paths.draft_folder(folder) as draft:
        yield draft
        for file in sorted(draft.iterdir()):
            with paths.writing(folder / file.name) as place:
                shutil.copyfile(file, place)
