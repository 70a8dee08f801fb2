"""The builder: give each notebook its parameters, have it run, and render the book strictly."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import yaml
from pandas.testing import assert_frame_equal

from bcare import paths
from bcare.builder import layout, own_book, pages, running
from bcare.builder.running import execute as execute
from bcare.chapter import parameters
from bcare.errors import UserError
from bcare.experiment import table_store

PROFILES = paths.DATA / "profiles"
# Chapters run at once. Each kernel takes a few hundred megabytes.
JOBS = min(os.cpu_count() or 1, 6)


def home() -> Path:
    """The book to build: the one in the current folder if there is one, else the shipped one."""
    here = Path.cwd()
    return here if (here / "_toc.yml").is_file() and (here / "notebooks").is_dir() else paths.HOME


def read_profile(profile: str) -> dict[str, Any]:
    """The parameters in a shipped profile, or in a YAML file."""
    shipped = {path.stem: path for path in PROFILES.glob("*.yml")}
    path = shipped.get(profile, Path(profile))
    if not path.is_file():
        raise UserError(
            f"There is no profile {profile!r}: name a file, or {', '.join(sorted(shipped))}."
        )
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} must have a line `name: value` for each parameter.")
    return values


def declared(notebook: Path) -> dict[str, Any]:
    """A notebook's parameters and their defaults."""
    cells = nbformat.read(notebook, as_version=4).cells
    sources = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    return parameters.assigned("\n".join(sources))


def plan(book: Path, given: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """Each notebook, with those of the given parameters that it declares."""
    notebooks = {path: declared(path) for path in sorted(book.glob("notebooks/*.ipynb"))}
    parameters.check_names(given, {name for names in notebooks.values() for name in names})
    return {
        path: parameters.resolve(names, {name: given[name] for name in given if name in names})
        for path, names in notebooks.items()
    }


def build(out: Path, given: Mapping[str, Any], only: Collection[str] = ()) -> Path:
    """Build the book afresh under `out`, and return its front page.

    If `only` names some chapters, the others are shown without being run.
    """
    book, staging, html = home(), out / ".staging", out / "html"
    notebooks = plan(book, given)
    for values in notebooks.values():
        parameters.check_files(values)
    names = [path.stem for path in notebooks]
    if unknown := sorted(set(only) - set(names)):
        raise UserError(f"There is no chapter {unknown[0]!r}: choose from {', '.join(names)}.")
    if html.exists() and not (html / ".buildinfo").is_file():
        raise UserError(f"{html} exists and is not a built book: move it, or choose another --out.")
    for old in (staging, html):
        shutil.rmtree(old, ignore_errors=True)
    for folder in filter(Path.is_dir, [book / "book", book / "docs"]):
        unwanted = shutil.ignore_patterns(".ipynb_checkpoints")
        shutil.copytree(folder, staging / folder.name, ignore=unwanted)
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(book / name, staging)
    if own_book.is_wanted(notebooks):
        applying = own_book.stage(notebooks, staging / ".chapters", staging)
        notebooks = {path: notebooks[book / "notebooks" / path.name] for path in applying}
    chosen = {path: values for path, values in notebooks.items() if path.stem in (only or names)}
    seconds = running.execute_all(chosen, staging / "notebooks", {}, JOBS)
    for result in seconds:
        layout.arrange(result)
    for path in notebooks.keys() - chosen.keys():
        shutil.copy(path, staging / "notebooks")
    pages.write(staging / "book" / "generated", seconds, given, list(notebooks))
    shutil.rmtree(staging / ".chapters", ignore_errors=True)  # or Sphinx would read both copies
    _render(staging).rename(html)
    return html / "index.html"


def _render(staging: Path) -> Path:
    print("Rendering", file=sys.stderr)
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    options = ["--warningiserror", "--keep-going", "--quiet"]
    rendering = subprocess.run([*command, staging, *options], capture_output=True, text=True)
    if rendering.returncode:
        print(
            rendering.stderr.partition("Traceback (most recent")[0] or rendering.stderr,
            file=sys.stderr,
        )
        raise UserError("The pages could not be rendered: mend the warnings above.")
    return staging / "_build" / "html"


@contextmanager
def _fresh_summaries() -> Iterator[Path]:
    """A folder of the summaries that the default chapters ask for now, computed from nothing."""
    downloads = paths.work() / "sources"
    downloads.mkdir(parents=True, exist_ok=True)
    notebooks = {
        path: values
        for path, values in plan(paths.HOME, {}).items()
        if ".summary(" in path.read_text(encoding="utf-8")
    }
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "sources").symlink_to(downloads.resolve())
        anew = {"BCARE_WORK": folder, table_store.IGNORE_SHIPPED: "summaries"}
        running.execute_all(notebooks, work / "notebooks", anew, JOBS)
        yield work / "tables" / "summaries"


def record_summaries() -> None:
    """Replace the shipped summaries with fresh ones. A failure leaves them as they were."""
    shipped = table_store.SHIPPED / "summaries"
    with _fresh_summaries() as folder:
        fresh = {path.name: path for path in folder.glob("*")}
        for name, path in fresh.items():
            paths.replace(shipped / name, path.read_bytes().decode())
    for path in sorted(shipped.glob("*")):
        if path.name not in fresh:
            path.unlink()


def check_summaries() -> None:
    """Refuse shipped summaries that differ from fresh ones, as after a fix to a metric."""
    with _fresh_summaries() as folder:
        for path in sorted(folder.glob("*.json")):
            fresh = table_store.read(path)
            shipped = table_store.find(table_store.SHIPPED, fresh.spec)
            try:
                assert_frame_equal(shipped and shipped.table, fresh.table, rtol=0, atol=1e-4)
            except AssertionError as error:
                raise UserError(
                    f"The shipped summary {path.stem} is not what the book computes now: run "
                    "`bcare record --summaries`."
                ) from error
