"""The public interface against its page in the book, and its examples against the library."""

import doctest
import pkgutil
import re

import bcare
from bcare import paths

PAGE = (paths.HOME / "book" / "api.md").read_text(encoding="utf-8")
ENTRIES = re.findall(r"auto\w+:: (\S+)(?:\n +:members: (.*))?", PAGE)


def test_the_page_has_the_whole_interface():
    assert {name.removeprefix("bcare.") for name, _ in ENTRIES} == {
        *bcare.__all__,
        "review.report.Report",
    }


def test_every_function_on_it_has_an_example_that_is_right(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for name, members in ENTRIES:
        for path in [f"{name}.{each}" for each in members.split(", ")] if members else [name]:
            found = pkgutil.resolve_name(path)
            (test,) = doctest.DocTestFinder(recurse=False).find(found, extraglobs={"bcare": bcare})
            assert test.examples or isinstance(found, type) or "Report" in path, path
            assert not runner.run(test).failed, path
