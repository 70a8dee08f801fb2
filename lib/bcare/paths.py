"""Where the shipped book and data are, and how files are written without loss."""

import hashlib
import itertools
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent
# A wheel carries the book inside the package; a checkout has it two folders up.
HOME = _PACKAGE / "home" if (_PACKAGE / "home").is_dir() else _PACKAGE.parents[1]
DATA = HOME / "data"


def work() -> Path:
    """The folder for downloads, cached calls and new tables: `BCARE_WORK`, or the user's cache."""
    return Path(os.environ.get("BCARE_WORK") or platformdirs.user_cache_dir("bcare")).expanduser()


def checksum(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path | str) -> Iterator[Path]:
    """A file to write that then takes `path`'s place. All output for a user goes through here.

    What is at `path` is replaced only if bcare wrote exactly that there last. Anything else is
    kept under another name, which is announced.
    """
    path = Path(path).expanduser().resolve()
    with drafting(path) as draft:
        yield draft
        written = checksum(draft)
        if path.exists():
            shutil.copymode(path, draft)
            if not is_ours(path) and checksum(path) != written:
                keep(path)
    replace(_receipt(path), written)


def write(path: Path | str, text: str) -> None:
    """Write a UTF-8 file through `writing`."""
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def is_ours(path: Path) -> bool:
    """Whether a file is exactly what `writing` last put there."""
    receipt = _receipt(path.resolve())
    return receipt.exists() and receipt.read_text() == checksum(path)


def keep(path: Path) -> None:
    """Move a file or folder to a free name beside it, and say so."""
    names = (path.with_name(f"{path.stem}.kept-{n}{path.suffix}") for n in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    print(f"{path.name} was not as bcare left it, so it is kept as {kept.name}.", file=sys.stderr)


def _receipt(path: Path) -> Path:
    return work() / "written" / hashlib.sha256(os.fsencode(path)).hexdigest()


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Replace one of bcare's own records in one step, so that nothing ever meets half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A scratch folder. Unlike `tempfile`'s it is not private, nor is a file moved out of it."""
    draft = parent / f".draft{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def replace(path: Path, text: str) -> None:
    """Write one of bcare's own records, in UTF-8, through `drafting`."""
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
