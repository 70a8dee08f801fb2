"""The built wheel, installed in a new environment outside the checkout, with no extra."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from bcare import paths
from made_up import TWO, write

pytestmark = pytest.mark.full
PREDICTIONS = "text,prediction,evidence_favor,evidence_against\nyes,FAVOR,3,0\nno,FAVOR,0,2\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # By way of the source distribution, so that it is checked too.
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, paths.HOME], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    options = ["--quiet", "--no-compile", "-c", paths.HOME / "constraints.txt"]
    subprocess.run([*pip, "install", *options, wheel], check=True)
    return folder / "bin"


@pytest.fixture
def bcare(programs, tmp_path):
    """Runs the installed command with no source data, model hub or other Python on the path."""
    offline = {"PATH": os.defpath, "BCARE_DATA_MIRROR": str(tmp_path), "HF_HUB_OFFLINE": "1"}

    def run(*arguments, folder=tmp_path, status=0):
        done = subprocess.run(
            [programs / "bcare", *arguments],
            cwd=folder, env=os.environ | offline, capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == status, done.stderr
        return done

    return run


def test_the_wheel_carries_the_whole_book(wheel):
    packed = {name.removeprefix("bcare/home/") for name in zipfile.ZipFile(wheel).namelist()}
    wanted = {
        path.relative_to(paths.HOME).as_posix()
        for pattern in ("notebooks/*.ipynb", "book/**/*.*", "docs/*.md", "data/**/*.*")
        for path in paths.HOME.glob(pattern)
    }
    assert len(wanted) > 100 and not wanted - packed
    templates = {f"bcare/builder/templates/{x}" for x in ("slides.html.j2", "explorer.ipynb")}
    assert {
        "bcare/review/widget.js",
        "bcare/inference/backends/deberta_int8.j2",
        *templates,
    } <= packed


def test_a_file_is_ranked_and_queued(bcare, tmp_path):
    (tmp_path / "in.csv").write_text(PREDICTIONS)
    bcare("rank", "in.csv", "--target", "lanes", "--budget", "1", "--out", "ranked.xlsx")
    assert bcare("rank", "ranked.xlsx").stdout.splitlines()[1].startswith("no,FAVOR,lanes,0,2,2,")
    bcare("queue", "ranked.xlsx", "--out", "review", "--audit", "0")
    assert (tmp_path / "review" / "queue.csv").read_text().count("lanes") == 1


def test_a_missing_extra_is_named(bcare, tmp_path):
    (tmp_path / "in.csv").write_text("target,text,prediction\nlanes,yes,FAVOR\n")
    assert "`models` extra" in bcare("rank", "in.csv", status=2).stderr


def test_a_copy_builds_a_book_of_an_own_file_with_no_pytorch_text_or_path(bcare, tmp_path):
    expected = write(tmp_path / "mine.csv", TWO, 600)
    bcare("init", "copy")
    given = [
        "-p",
        "datasets",
        tmp_path / "mine.csv",
        "-p",
        "resamples",
        "200",
        "-p",
        "repeats",
        "20",
    ]
    bcare("book", *given, folder=tmp_path / "copy")
    html = tmp_path / "copy" / "_build" / "html"
    page = (html / "book" / "scorecard.html").read_text(encoding="utf-8")
    assert f"{expected:.2f}" in page and "SemEval" not in page
    for path in [*html.rglob("*.html"), *html.rglob("*.ipynb"), html / "searchindex.js"]:
        text = path.read_text(encoding="utf-8")
        assert tmp_path.name not in text and not re.search(r"\btext \d+\b", text), path
