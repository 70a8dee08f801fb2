"""Notebooks run through papermill, alone, side by side, or over a grid of parameters."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from multiprocessing import connection
from pathlib import Path
from typing import Any

import pandas as pd
import papermill
from nbclient.exceptions import DeadKernelError

from bcare import paths
from bcare.chapter import parameters
from bcare.errors import UserError
from bcare.files import tables
from bcare.inference import calls
from bcare.inference.cache import digest

# Chapters run at once. Each kernel takes a few hundred megabytes.
JOBS = min(os.cpu_count() or 1, 6)


def execute(notebook: Path, result: Path, values: dict[str, Any]) -> float:
    """Run a notebook, in the current folder, and return the seconds that it took."""
    start = time.perf_counter()
    print(f"Running {notebook.stem}\n", end="", file=sys.stderr)  # one write, among several writers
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
    except DeadKernelError as error:
        raise UserError(f"{notebook.stem} failed: its kernel died; memory may be short.") from error
    return time.perf_counter() - start


def execute_all(
    notebooks: Mapping[Path, dict[str, Any]],
    folder: Path,
    variables: Mapping[str, str] | None = None,
    jobs: int = JOBS,
    done: Path | None = None,
) -> dict[Path, float]:
    """Run `jobs` notebooks at a time into `folder`, and return the seconds that each result took.

    Once one has failed no other starts. `variables` are set in their environment. With `done`,
    each result moves to that folder once it is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # NumPy's idle threads spin, and would take the cores from the other chapters.
    environment = {
        calls.TURN: str(folder.resolve() / ".turn"),
        "OPENBLAS_NUM_THREADS": "1",
        **(variables or {}),
    }
    runs: dict[Path, futures.Future[float]] = {}
    stop, order_stop = multiprocessing.Pipe(duplex=False)
    pool = futures.ProcessPoolExecutor(jobs, initializer=_enter, initargs=(environment, stop))
    try:
        for path, values in notebooks.items():
            running = [run for run in runs.values() if not run.done()]
            if len(running) == jobs:
                futures.wait(running, return_when=futures.FIRST_COMPLETED)
            if any(run.done() and run.exception() for run in runs.values()):
                break
            runs[folder / path.name] = pool.submit(_work, path, folder / path.name, values, done)
        futures.wait(runs.values())
    except BaseException:  # nbclient would wait for ever on a kernel that Ctrl-C has ended
        order_stop.send(None)
        raise
    finally:
        pool.shutdown()
    return {result: run.result() for result, run in runs.items()}


def _enter(environment: dict[str, str], stop: Any) -> None:
    """Set up a worker, which ends when the builder says `stop` or dies. Its kernel follows it."""

    def follow() -> None:
        connection.wait([stop, multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
        os._exit(1)

    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _work(notebook: Path, result: Path, values: dict[str, Any], done: Path | None) -> float:
    try:
        seconds = execute(notebook, result, values)
        if done:
            done.mkdir(parents=True, exist_ok=True)
            result.replace(done / result.name)
        return seconds
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # nbclient undoes it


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
        files = [paths.checksum(path) for path in parameters.files(given)]
        name = digest([paths.checksum(notebook), given, files])[:10]
        points[name] = point
        if not (out / "runs" / f"{name}.ipynb").is_file():
            given |= parameters.resolve(declared, {"export": str(out / "runs" / name)})
            waiting[out / ".running" / f"{name}.ipynb"] = given
    for path in waiting:
        paths.replace(path, notebook.read_text(encoding="utf-8"))
    execute_all(waiting, out / ".running", done=out / "runs")
    shutil.rmtree(out / ".running")
    found = [
        _tidy(path).assign(**point)[[*point, "table", "row", "column", "value"]]
        for name, point in points.items()
        for path in sorted((out / "runs" / name).glob("*/*.csv"))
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
