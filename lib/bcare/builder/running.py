"""Notebooks run through papermill, alone or side by side."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from multiprocessing import connection
from pathlib import Path
from typing import Any

import papermill
from nbclient.exceptions import DeadKernelError

from bcare.errors import UserError
from bcare.inference import compute_lock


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
    variables: Mapping[str, str],
    jobs: int,
    done: Path | None = None,
) -> dict[Path, float]:
    """Run `jobs` notebooks at a time into `folder`, and return the seconds that each result took.

    Once one has failed no other starts. `variables` are set in their environment. With `done`,
    each result moves to that folder once it is whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # NumPy's idle threads spin, and would take the cores from the other chapters.
    environment = {
        compute_lock.VARIABLE: str(folder.resolve() / ".turn"),
        "OPENBLAS_NUM_THREADS": "1",
    }
    environment |= variables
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
