"""Notebooks run through papermill, side by side or over a grid of parameters."""

import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import papermill
from nbclient.exceptions import DeadKernelError
from traitlets.config import Config

from bcare import paths
from bcare.chapter import parameters
from bcare.errors import UserError
from bcare.files import tables
from bcare.inference import calls
from bcare.inference.cache import digest

# Chapters run at once. Each kernel takes a few hundred megabytes.
JOBS = min(os.cpu_count() or 1, 6)
# A notebook, the path of its result, and its parameters.
Run = tuple[Path, Path, dict[str, Any]]


def execute_all(runs: Iterable[Run], variables: Mapping[str, str] = {}) -> None:
    """Run `JOBS` notebooks at a time, in the current folder, with these environment variables.

    The first failure, or Ctrl-C, ends the other runs. A result appears only once it is whole.
    """
    # A socket's path may have only about 100 bytes, and TMPDIR may be longer.
    with tempfile.TemporaryDirectory(dir="/tmp" if os.name == "posix" else None) as folder:
        # NumPy's idle threads spin, and would take the cores from the other chapters.
        environment = {calls.TURN: f"{folder}/turn", "OPENBLAS_NUM_THREADS": "1", **variables}
        with multiprocessing.Pool(JOBS, _enter, [environment]) as pool:
            list(pool.imap_unordered(_execute, [(run, folder) for run in runs]))


def _enter(environment: dict[str, str]) -> None:
    """Set up a worker, which ends even if the builder is killed. Its kernel follows it."""

    def follow() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _execute(job: tuple[Run, str]) -> None:
    (notebook, result, values), folder = job
    print(f"Running {notebook.stem}\n", end="", file=sys.stderr)  # one write, among several writers
    result.parent.mkdir(parents=True, exist_ok=True)
    draft = result.with_suffix(".unfinished.ipynb")
    # Jupyter frees the ports that it picks, so two kernels could get the same: use files instead.
    sockets = {"transport": "ipc", "ip": f"{folder}/{os.getpid()}"} if os.name == "posix" else {}
    try:
        papermill.execute_notebook(
            notebook, draft, values, progress_bar=False, request_save_on_cell_execute=False,
            stderr_file=sys.stderr, extra_arguments=["--log-level=CRITICAL"],
            config=Config(KernelManager=sockets),
        )  # fmt: skip
    except papermill.PapermillExecutionError as error:
        reason = f"{error.ename}: {error.evalue} (see {draft})"
        if error.ename == "UserError":
            reason = error.evalue
        raise UserError(f"{notebook.stem} failed: {reason}") from error
    except DeadKernelError as error:
        raise UserError(f"{notebook.stem} failed: its kernel died; memory may be short.") from error
    draft.replace(result)


def sweep(
    notebook: Path, grid: Mapping[str, Sequence[Any]], fixed: Mapping[str, Any], out: Path
) -> Path:
    """Run each combination that `out` does not hold yet, and gather them all into one table.

    It has a row per number: the grid's parameters, then `table`, `row`, `column` and `value`.
    """
    declared, points, waiting = parameters.declared(notebook), {}, {}
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        given = parameters.resolve(declared, {**fixed, **point})
        files = list(parameters.checksums(given).values())
        exports = out / "runs" / digest([paths.checksum(notebook), given, files])[:10]
        points[exports], result = point, exports.with_suffix(".ipynb")
        if not result.is_file():
            waiting[result] = given | parameters.resolve(declared, {"export": str(exports)})
    execute_all([(notebook, result, given) for result, given in waiting.items()])
    found = [
        _tidy(path).assign(**point)[[*point, "table", "row", "column", "value"]]
        for exports, point in points.items()
        for path in sorted(exports.glob("*/*.csv"))
    ]
    tables.write(pd.concat(found), out / "results.csv")
    return out / "results.csv"


def _tidy(path: Path) -> pd.DataFrame:
    """An exported table's numbers, each with the words of its row and its column."""
    table = pd.read_csv(path)
    words, numbers = table.select_dtypes(exclude="number"), table.select_dtypes("number")
    rows = [" | ".join(each.dropna().astype(str)) or str(i) for i, each in words.iterrows()]
    tidy = numbers.set_axis(pd.Index(rows, name="row")).rename_axis(columns="column").stack()
    return tidy.dropna().rename("value").reset_index().assign(table=path.stem)
