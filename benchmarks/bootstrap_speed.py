"""The speed and memory of the bootstrap and the metrics, against their targets.

    python benchmarks/bootstrap_speed.py           # several minutes, on an otherwise idle machine
    python benchmarks/bootstrap_speed.py --smoke   # tiny sizes, to check that it runs

The exit status is 1 if a target is missed at full size.
"""

import argparse
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import sklearn
from sklearn.metrics import roc_auc_score

from bcare import metrics, stats

SPEED_UP, GIGABYTES, SECONDS = 50, 1.0, 10
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]


def sample(rows: int) -> Sample:
    """Error flags, a risk with seven levels like B-CARE's, and one with no ties like an entropy."""
    generator = np.random.default_rng(0)
    errors = generator.random(rows) < 0.3
    graded = np.clip(np.round(1.5 * (errors + generator.normal(size=rows)) - 1), -3, 3)
    return errors, graded, 0.8 * errors + generator.normal(size=rows)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that some work takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def plain_loop(data: Sample, resamples: int) -> np.ndarray:
    """The same interval, from two calls to scikit-learn per resample."""
    errors, a, b = data
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(errors), size=len(errors)) for _ in range(resamples))
    gaps = [roc_auc_score(errors[i], a[i]) - roc_auc_score(errors[i], b[i]) for i in draws]
    return np.quantile(gaps, [0.025, 0.975])


def speed_up(rows: int, resamples: int) -> bool:
    """Both ways on the same rows, each with all the resamples."""
    data = sample(rows)
    ours, found = timed(partial(stats.paired_bootstrap, *data, resamples))
    theirs, (low, high) = timed(partial(plain_loop, data, resamples))
    print(f"Paired bootstrap, {rows:,} rows, {resamples:,} resamples")
    print(f"  paired_bootstrap   {ours:8.2f} s  [{found.low:+.4f}, {found.high:+.4f}]")
    print(f"  roc_auc_score loop {theirs:8.2f} s  [{low:+.4f}, {high:+.4f}]")
    print(f"  {theirs / ours:.0f} times faster (target: at least {SPEED_UP})")
    return theirs / ours >= SPEED_UP


def peak(rows: int, resamples: int) -> tuple[float, float]:
    """The seconds that a bootstrap takes, and this process's peak memory in gigabytes."""
    seconds, _ = timed(partial(stats.paired_bootstrap, *sample(rows), resamples))
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def memory(rows: int, resamples: int) -> bool:
    """Measured in a process of its own, with the interpreter and its imports included."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, gigabytes = pool.submit(peak, rows, resamples).result()
    print(f"Paired bootstrap, {rows:,} rows, {resamples:,} resamples")
    print(f"  {seconds:.1f} s, peak memory {gigabytes:.2f} GB (target: under {GIGABYTES:g})")
    return gigabytes < GIGABYTES


def point_metrics(rows: int) -> bool:
    """Each metric, on the risk with seven levels and on the one with no ties."""
    errors, *risks = sample(rows)
    print(f"Point metrics, {rows:,} rows: seven levels, no ties (target: under {SECONDS} s each)")
    times = []
    for metric in (metrics.auroc, metrics.auprc, metrics.eaurc, metrics.error_capture):
        times += [timed(partial(metric, errors, risk))[0] for risk in risks]
        print(f"  {metric.__name__:14} {times[-2]:6.2f} s {times[-1]:6.2f} s")
    return max(times) < SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--smoke", action="store_true", help="use tiny sizes and judge nothing")
    smoke = parser.parse_args().smoke
    print(f"{platform.platform()}, NumPy {np.__version__}, scikit-learn {sklearn.__version__}")
    if smoke:
        met = [speed_up(200, 50), memory(1000, 50), point_metrics(10_000)]
    else:
        met = [speed_up(2157, 10_000), memory(100_000, 10_000), point_metrics(10_000_000)]
        print(f"{sum(met)} of {len(met)} targets met.")
    return 0 if smoke or all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
