"""The builder: run each notebook once through papermill, then render the results strictly."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import papermill
import yaml

from bcare import pages, parameters, paths, records
from bcare.errors import UserError

PROFILES = paths.DATA / "profiles"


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


def execute(notebook: Path, result: Path, values: dict[str, Any]) -> float:
    """Run a notebook, in the current folder, and return the seconds that it took."""
    start = time.perf_counter()
    print(f"Running {notebook.stem}", file=sys.stderr)
    result.parent.mkdir(parents=True, exist_ok=True)
    try:
        papermill.execute_notebook(
            notebook, result, values, progress_bar=False, request_save_on_cell_execute=False,
            stderr_file=sys.stderr, extra_arguments=["--log-level=CRITICAL"],
        )  # fmt: skip
    except papermill.PapermillExecutionError as error:
        reason = (
            error.evalue
            if error.ename == "UserError"
            else f"{error.ename}: {error.evalue} (see {result})"
        )
        raise UserError(f"{notebook.stem} failed: {reason}") from error
    return time.perf_counter() - start


def _describe_figures(result: Path) -> None:
    """Copy the figures' alt text into their cell's metadata, the only place MyST-NB reads it."""
    notebook = nbformat.read(result, as_version=4)
    for cell in notebook.cells:
        pictures = [
            each.get("metadata", {}).get("image/png", {}) for each in cell.get("outputs", [])
        ]
        if alt := " ".join(picture["alt"] for picture in pictures if "alt" in picture):
            cell.metadata["mystnb"] = {"image": {"alt": alt}}
    nbformat.write(notebook, result)


def build(out: Path, given: Mapping[str, Any]) -> Path:
    """Build the book afresh under `out`, and return its front page."""
    book, staging, html = home(), out / ".staging", out / "html"
    notebooks = plan(book, given)
    if html.exists() and not (html / ".buildinfo").is_file():
        raise UserError(f"{html} exists and is not a built book: move it, or choose another --out.")
    for old in (staging, html):
        shutil.rmtree(old, ignore_errors=True)
    shutil.copytree(
        book / "book", staging / "book", ignore=shutil.ignore_patterns(".ipynb_checkpoints")
    )
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(book / name, staging)
    results = {staging / "notebooks" / path.name: path for path in notebooks}
    seconds = {result: execute(path, result, notebooks[path]) for result, path in results.items()}
    for result in results:
        _describe_figures(result)
    pages.write(staging / "book" / "generated", seconds, given)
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
    (staging / "_build" / "html").rename(html)
    return html / "index.html"


def record_summaries() -> None:
    """Replace the shipped summaries with those that the default chapters ask for now."""
    shipped, downloads = records.SHIPPED / "summaries", paths.work() / "sources"
    downloads.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(shipped, ignore_errors=True)
    with tempfile.TemporaryDirectory() as work:
        os.environ["BCARE_WORK"] = work
        (paths.work() / "sources").symlink_to(downloads)
        for notebook in plan(paths.HOME, {}):
            if ".summary(" in notebook.read_text(encoding="utf-8"):
                execute(notebook, Path(work) / notebook.name, {})
        shutil.copytree(records.work_folder() / "summaries", shipped)
