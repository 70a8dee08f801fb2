"""An editable copy of the book. The recorded tables stay in the package."""

import os
from pathlib import Path

import nbformat

from bcare import paths
from bcare.chapter import exercises
from bcare.errors import UserError


def _files(student: bool) -> dict[Path, bytes]:
    """The content of each file, by its place in the copy."""
    sources = [
        path
        for pattern in ("_config.yml", "_toc.yml", "book/**/*", "notebooks/*.ipynb")
        for path in sorted(paths.HOME.glob(pattern))
        if path.is_file() and ".ipynb_checkpoints" not in path.parts
    ]
    return {
        path.relative_to(paths.HOME): (
            nbformat.writes(exercises.for_students(path)).encode() + b"\n"
            if student and path.suffix == ".ipynb"
            else path.read_bytes()
        )
        for path in sources
    }


def write(folder: Path, student: bool = False) -> None:
    """Copy the pages and notebooks into `folder`, or write nothing if any is already there."""
    files = {folder / name: content for name, content in _files(student).items()}
    in_the_way = [path for path in files if os.path.lexists(path)] + [
        parent
        for path in files
        for parent in path.parents
        if os.path.lexists(parent) and not parent.is_dir()
    ]
    if in_the_way:
        raise UserError(
            f"{in_the_way[0]} already exists, so nothing was written: choose another folder."
        )
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
