"""Calls per second to a mock endpoint that takes 100 ms a reply, with 1 and with 16 connections.

    python benchmarks/endpoint_concurrency.py           # about 15 seconds
    python benchmarks/endpoint_concurrency.py --smoke   # a few calls, to check that it runs

The time includes validating and caching every reply. The exit status is 1 if the target is missed
at full size.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bcare.experiment.datasets import LABELS
from bcare.inference import calls, models, ratings

DELAY, CONNECTIONS, SPEED_UP = 0.1, 16, 12
MOCK = Path(__file__).parents[1] / "tests" / "mock_server.py"


def rate(url: str, connections: int, each: int) -> float:
    """Calls per second, over `each` calls per connection, with an empty cache."""
    requests = [
        ratings.request("blind", "homework", f"text {i}", LABELS) for i in range(connections * each)
    ]
    with tempfile.TemporaryDirectory() as work:
        os.environ |= {"BCARE_WORK": work, "BCARE_CONCURRENCY": str(connections)}
        start = time.perf_counter()
        replies = calls.ask(models.backend(f"mock@{url}"), requests)
        seconds = time.perf_counter() - start
    assert not any("failure" in reply for reply in replies)
    return len(requests) / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--smoke", action="store_true")
    smoke = parser.parse_args().smoke
    with subprocess.Popen([sys.executable, MOCK, str(DELAY)], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().decode().strip()
            rate(url, 1, 1)  # so that importing the client is not timed
            each = 1 if smoke else 50
            serial = rate(url, 1, each)
            start = time.process_time()
            parallel = rate(url, CONNECTIONS, each)
            cpu = (time.process_time() - start) / (CONNECTIONS * each)
        finally:
            server.kill()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"1 connection: {serial:.1f} calls/s; {CONNECTIONS} connections: {parallel:.1f} calls/s")
    print(f"The client used {cpu * 1000:.1f} ms of processor time per call.")
    print(f"{parallel / serial:.1f} times the serial rate; the target is {SPEED_UP}.")
    return int(not smoke and parallel / serial < SPEED_UP)


if __name__ == "__main__":
    sys.exit(main())
