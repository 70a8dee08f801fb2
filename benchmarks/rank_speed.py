"""`bcare rank` on a large file with evidence, against pandas reading and writing the same file.

    python benchmarks/rank_speed.py            # a few minutes
    python benchmarks/rank_speed.py --smoke    # tiny sizes, to check that it runs

Both run as whole processes, in turn. The exit status is 1 if a target is missed at full size.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

TIMES_PANDAS, GIGABYTES, GROWTH = 3, 2.0, 12
PANDAS = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def write_sample(rows: int, path: Path) -> None:
    """Distinct texts of a tweet's length, 19-digit ids, class probabilities and evidence."""
    import numpy as np

    from bcare.experiment import datasets, frames

    generator = np.random.default_rng(0)
    frame = datasets.load("classroom")[["target", "text"]].sample(
        rows, replace=True, random_state=0
    )
    frame = frame.reset_index(drop=True)
    frame.insert(0, "id", 10**18 + generator.permutation(rows))
    frame["text"] += " https://example.org/" + frame["id"].astype(str)
    probabilities = generator.dirichlet([1, 1, 1], rows).round(4)
    frame["prediction"] = np.array(datasets.LABELS)[probabilities.argmax(axis=1)]
    frame[frames.class_columns("p", datasets.LABELS)] = probabilities
    frame[frames.class_columns("evidence", datasets.LABELS)] = generator.integers(4, size=(rows, 3))
    frame.to_csv(path, index=False)


def measured(*arguments: str | Path) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def compare(rows: int, runs: int) -> tuple[float, float, float]:
    """The median seconds of `bcare rank`, its median ratio to pandas, and its peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "predictions.csv"), Path(folder, "out.csv")
        # In a process of its own, since a child's peak memory counts its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_sample, rows, source).result()
        pairs = [
            (
                measured("-m", "bcare", "rank", source, "--out", out),
                measured("-c", PANDAS, source, out),
            )
            for _ in range(runs)
        ]
        size = source.stat().st_size / 1e6
    seconds = statistics.median(ours[0] for ours, _ in pairs)
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs in pairs)
    memory = max(ours[1] for ours, _ in pairs)
    print(
        f"{rows:>9,} rows ({size:.0f} MB): {seconds:.1f} s, {ratio:.2f} x pandas, {memory:.2f} GB"
    )
    return seconds, ratio, memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = 1000 if arguments.smoke else 1_000_000
    smaller, _, _ = compare(rows // 10, arguments.runs)
    seconds, ratio, memory = compare(rows, arguments.runs)
    print(f"Ten times the rows take {seconds / smaller:.1f} times as long.")
    met = ratio < TIMES_PANDAS and memory < GIGABYTES and seconds / smaller < GROWTH
    return 0 if met or arguments.smoke else 1


if __name__ == "__main__":
    sys.exit(main())
