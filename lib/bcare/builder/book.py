"""The builder: give each notebook its parameters, have it run, and render the book strictly."""

import json
import os
import re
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
from bcare.builder import edition, pages, running
from bcare.chapter import parameters
from bcare.chapter.exercises import tags
from bcare.chapter.notebook import CLAIMS_KEY
from bcare.errors import UserError
from bcare.experiment import own, table_store
from bcare.files.typed import check_names

PROFILES = paths.DATA / "profiles"
# The chapters of the 90-minute lab, from which the slides are made.
LAB = ("00_quickstart", "04_ranking_errors")
# On a parameters cell: the chapter runs on any dataset. On another cell: it is about our own.
APPLIES, OURS = "any-dataset", "benchmarks-only"
# In a rendered site: its files' checksums, by which the next build knows that it may go.
_LISTING = ".written"


def home() -> Path:
    """The book to build: the one in the current folder if there is one, else the shipped one."""
    here = Path.cwd()
    return here if (here / "_toc.yml").is_file() and (here / "notebooks").is_dir() else paths.HOME


def read_profile(profile: str) -> dict[str, Any]:
    """The parameters in a shipped profile, or in a YAML file."""
    shipped = {path.stem: path for path in sorted(PROFILES.glob("*.yml"))}
    path = shipped.get(profile, Path(profile))
    if not path.is_file():
        raise UserError(f"There is no profile {profile!r}: name a file, or {', '.join(shipped)}.")
    try:
        return {**(yaml.safe_load(path.read_bytes()) or {})}
    except (yaml.YAMLError, TypeError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{path} must be YAML, with lines `name: value`: {reason}.") from error


def plan(book: Path, given: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """Each notebook, with those of the given parameters that it declares."""
    notebooks = {path: parameters.declared(path) for path in edition.read(book)}
    check_names(given, {name for names in notebooks.values() for name in names})
    return {
        path: parameters.resolve(names, {name: given[name] for name in given if name in names})
        for path, names in notebooks.items()
    }


def build(
    out: Path, given: Mapping[str, Any], only: Collection[str] = (), repository: str = ""
) -> Path:
    """Build the book afresh under `out`, and return its front page.

    If `only` names some chapters, the others are shown without being run. With a `repository` on
    GitHub, as "owner/name", each chapter has buttons that open `out/launch` in Binder and Colab.
    """
    book, staging, html = home(), out / ".staging", out / "html"
    planned = {path.stem: values for path, values in plan(book, given).items()}
    check_names(only, planned, "chapter")
    _clear(html)
    shutil.rmtree(staging, ignore_errors=True)
    for folder in filter(Path.is_dir, (book / name for name in ("book", "docs", "notebooks"))):
        unwanted = shutil.ignore_patterns(".*", "*.kept-*")
        shutil.copytree(folder, staging / folder.name, ignore=unwanted)
    shutil.copy(book / "_toc.yml", staging)
    config = yaml.safe_load((book / "_config.yml").read_bytes())
    sphinx = config["sphinx"]["config"]
    if any(own.is_file(x) for values in planned.values() for x in values.get("datasets", ())):
        _for_own_data(staging)
        sphinx["suppress_warnings"] = ["myst.xref_missing"]
    if repository:
        sphinx["html_theme_options"] |= _launcher(out / "launch", repository)
    paths.replace(staging / "_config.yml", yaml.safe_dump(config))

    chosen = [path for path in edition.read(staging) if path.stem in (only or planned)]
    running.execute_all([(path, path, planned[path.stem]) for path in chosen])

    settings = [*planned.values(), *map(parameters.declared, edition.read(staging))]
    named = [x for values in settings for x in parameters.items(values)]
    private = {Path.cwd(), Path.home(), *(Path(x).expanduser().resolve().parent for x in named)}
    chapters = _without_folders(edition.read(staging), private)
    generated = staging / "book" / "generated"
    pages.write(generated, chapters, _without_folders(dict(given), private))
    paths.replace(generated / "source.txt", _source(generated))
    slides = edition.slides(chapters[path] for path in chosen if path.stem in LAB)
    for path, notebook in chapters.items():
        pages.for_site(notebook)
        nbformat.write(notebook, path)

    site = _render(staging)
    paths.replace(site / "slides.html", slides)
    paths.replace(site / _LISTING, _listing(site))
    return site.rename(html) / "index.html"


def _without_folders(value: Any, folders: Collection[Path]) -> Any:
    """Notebooks or parameters in which no path starts with one of these folders."""
    if isinstance(value, dict):
        return type(value)({key: _without_folders(x, folders) for key, x in value.items()})
    if isinstance(value, list):
        return [_without_folders(each, folders) for each in value]
    if isinstance(value, str):
        for folder in sorted((each for each in folders if each.name), reverse=True):
            value = re.sub(rf"(?<![\w/+]){re.escape(f'{folder}{os.sep}')}", "", value)
    return value


def _listing(folder: Path) -> str:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != _LISTING)
    return json.dumps({str(x.relative_to(folder)): paths.checksum(x) for x in sorted(files)})


def _clear(html: Path) -> None:
    """Delete an earlier site if it is just as it was built, and keep anything else."""
    if (html / _LISTING).is_file() and (html / _LISTING).read_text() == _listing(html):
        shutil.rmtree(html)
    elif html.exists():
        paths.keep(html)


def _for_own_data(staging: Path) -> None:
    """Cut a staged book down to what applies to a user's datasets."""
    for path, notebook in edition.read(staging).items():
        if any(APPLIES in tags(cell) for cell in notebook.cells):
            notebook.cells = [cell for cell in notebook.cells if OURS not in tags(cell)]
            nbformat.write(notebook, path)
        else:
            path.unlink()
    shutil.copy(paths.HOME / "book" / "own" / "scorecard.md", staging / "book")
    applying = [path.stem for path in edition.read(staging)]
    paths.replace(staging / "_toc.yml", pages.render("own_toc.yml", applying=applying))


def _launcher(folder: Path, repository: str) -> dict[str, Any]:
    """Write the students' copy for the branch `launch`, and return the theme's buttons to it."""
    url = f"https://github.com/{repository}"
    asked = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    if asked.returncode or repository.count("/") != 1:
        raise UserError("Give --repository as OWNER/NAME, and build in a checkout of it.")
    edition.write(folder, student=True, archive=f"{url}/archive/{asked.stdout.strip()}.zip")
    buttons = {
        "notebook_interface": "jupyterlab",
        "binderhub_url": "https://mybinder.org",
        "colab_url": "https://colab.research.google.com",
    }
    return {"repository_url": url, "repository_branch": "launch", "launch_buttons": buttons}


def _source(folder: Path) -> str:
    """A sentence on where the code is. A build from a checkout carries its last commit."""
    if Path.cwd() != paths.HOME or not (paths.HOME / ".git").exists():
        return "Start in a copy of the project's repository.\n"
    archive = ["git", "archive", "--prefix=bcare/", f"--output={folder / 'bcare.zip'}", "HEAD"]
    subprocess.run(archive, check=True)
    return "Unpack {download}`the project <generated/bcare.zip>`, and go into it.\n"


def _render(staging: Path) -> Path:
    print("Rendering", file=sys.stderr)
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build"]
    options = ["--warningiserror", "--keep-going", "--quiet"]
    rendering = subprocess.run([*command, staging, *options], capture_output=True, text=True)
    if rendering.returncode:
        warnings = rendering.stderr.partition("Traceback (most recent")[0]
        print(warnings or rendering.stderr, file=sys.stderr)
        raise UserError("The pages could not be rendered: mend the warnings above.")
    return staging / "_build" / "html"


@contextmanager
def fresh_summaries(notebooks: Mapping[Path, dict[str, Any]]) -> Iterator[Path]:
    """A work folder in which these notebooks have run, with every summary computed anew."""
    downloads = paths.work() / "sources"
    downloads.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        (work / "sources").symlink_to(downloads.resolve())
        runs = [(path, work / "notebooks" / path.name, each) for path, each in notebooks.items()]
        running.execute_all(runs, {"BCARE_WORK": folder, table_store.IGNORE_SHIPPED: "summaries"})
        yield work


def record_summaries() -> None:
    """Replace the shipped summaries and claims with fresh ones. A failure changes nothing."""
    shipped = table_store.SHIPPED / "summaries"
    with fresh_summaries(plan(paths.HOME, {})) as work:
        claims = pages.gathered(edition.read(work), CLAIMS_KEY)
        shutil.rmtree(shipped)
        shutil.copytree(work / "tables" / "summaries", shipped, ignore=shutil.ignore_patterns(".*"))
    paths.replace(edition.CLAIMS, json.dumps(claims, indent=1, ensure_ascii=False) + "\n")


def check_summaries(work: Path) -> None:
    """Refuse shipped summaries that differ from the fresh ones, as after a fix to a metric."""
    for path in sorted(work.glob("tables/summaries/*.json")):
        fresh = table_store.read(path)
        shipped = table_store.find(table_store.SHIPPED, fresh.spec)
        try:
            assert_frame_equal(shipped and shipped.table, fresh.table, rtol=0, atol=1e-4)
        except AssertionError as error:
            raise UserError(f"{path.stem} is stale: run `bcare record --summaries`.") from error
