"""Where the shipped book and data are, and where new work is written."""

import os
import shutil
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


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write that then takes `path`'s place, so that nothing ever meets half of it."""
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
    """Write a UTF-8 file in one step."""
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")
