"""One chapter over a grid of parameters, gathered into one tidy table."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bcare.builder import book, running
from bcare.chapter import parameters
from bcare.errors import UserError
from bcare.experiment import own
from bcare.files import tables
from bcare.inference.cache import digest

RESULTS = "results.csv"


def run(
    chapter: str, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any], out: Path
) -> Path:
    """Run each combination that `out` does not hold yet, side by side, and gather them all.

    The table has a row per number: the grid's parameters, then `table`, `row`, `column`, `value`.
    """
    notebook = book.home() / "notebooks" / f"{Path(chapter).stem}.ipynb"
    notebook = Path(chapter) if Path(chapter).is_file() else notebook
    if not notebook.is_file():
        raise UserError(f"There is no chapter {chapter!r}: name one such as 04_ranking_errors.")
    declared, points, waiting = book.declared(notebook), {}, {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        given = parameters.resolve(declared, {**fixed, **point})
        parameters.check_files(given)
        name = digest([notebook.read_text(encoding="utf-8"), given, _digests(given)])[:10]
        points[name] = point
        if not (out / "runs" / f"{name}.ipynb").is_file():
            given |= parameters.resolve(declared, {"export": str(out / "runs" / name)})
            waiting[out / ".waiting" / f"{name}.ipynb"] = given
    for path in waiting:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(notebook, path)
    running.execute_all(waiting, out / ".running", {}, book.JOBS, done=out / "runs")
    for name in (".waiting", ".running"):
        shutil.rmtree(out / name, ignore_errors=True)
    found = [
        pd.concat([pd.DataFrame([point] * len(tidy)), tidy], axis=1)
        for name, point in points.items()
        for path in sorted((out / "runs" / name).glob("*/*.csv"))
        if len(tidy := _tidy(path))
    ]
    tables.write(pd.concat(found), out / RESULTS)
    return out / RESULTS


def _digests(given: Mapping[str, Any]) -> list[str]:
    """What changes when a file that a parameter names is edited."""
    names = [
        str(x) for each in given.values() for x in (each if isinstance(each, list) else [each])
    ]
    paths = [
        Path(x.rpartition(":")[0] if ".py:" in x else x)
        for x in names
        if own.is_file(x) or ".py:" in x
    ]
    return [
        digest(path.expanduser().read_bytes().hex())
        for path in paths
        if path.expanduser().is_file()
    ]


def _tidy(path: Path) -> pd.DataFrame:
    """An exported table's numbers, each with the words of its row and its column."""
    table = pd.read_csv(path)
    words, numbers = table.select_dtypes(exclude="number"), table.select_dtypes("number")
    rows = [" | ".join(each.dropna().astype(str)) or str(i) for i, each in words.iterrows()]
    tidy = numbers.set_axis(pd.Index(rows, name="row")).rename_axis(columns="column").stack()
    return (
        tidy.dropna()
        .rename("value")
        .reset_index()
        .assign(table=path.stem)[["table", "row", "column", "value"]]
    )
