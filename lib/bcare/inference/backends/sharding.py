"""A local model's calls, shared among the processes that `accelerate launch` starts.

The first process runs the program, and alone reads and writes tables and the cache. The others
only answer its requests, so the machines need no shared folder.
"""

import atexit
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from bcare.errors import UserError
from bcare.inference.calls import Reply, Request

# Requests per CPU process between two saves to the cache: the most that a killed job loses.
ROUND = 64


@functools.cache
def join() -> int:
    """The number of processes in the job. Only the first returns: the others serve it, then exit.

    Without a launcher it is 1, and nothing is imported.
    """
    launched = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if not launched or "BCARE_JOINED" in os.environ:
        return 1
    os.environ["BCARE_JOINED"] = "1"  # a child, such as a notebook's kernel, must not join again
    import torch
    from torch import distributed

    if torch.cuda.is_available() and os.environ.get("BCARE_DEVICE", "cuda") == "cuda":
        gpu = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
        torch.cuda.set_device(gpu)
        os.environ["BCARE_DEVICE"] = f"cuda:{gpu}"
    # A worker may idle through a long analysis. A dead process is noticed by its closed socket.
    distributed.init_process_group("gloo", timeout=timedelta(days=7))
    if distributed.get_rank() > 0:
        while _round():
            pass
        sys.exit(0)
    atexit.register(_round)
    return int(distributed.get_world_size())


def _round(work: Any = None, requests: Sequence[tuple[int, Request]] = ()) -> list[Any]:
    """Each process's replies, or its `UserError`. All call this together.

    The first gives the work and the requests, which are dealt out in turn. No work ends the job.
    """
    from torch import distributed

    job, processes = [work, requests], distributed.get_world_size()
    distributed.broadcast_object_list(job)
    work, requests = job
    if work is None:
        distributed.destroy_process_group()
        return []
    try:
        batches = work(dict(requests[distributed.get_rank() :: processes]))
        mine: object = {i: reply for batch in batches for i, reply in batch.items()}
    except UserError as error:
        mine = error
    results = [None] * processes
    distributed.all_gather_object(results, mine)
    return results


def answer(
    work: Callable[..., object], requests: Sequence[Request], scale: int
) -> Iterator[dict[int, Reply]]:
    """The replies of `LocalModel.answer_here`, in rounds of `scale` times `ROUND` a process."""
    # Like requests are neighbours, so the shares take as long and need little padding.
    order = sorted(enumerate(requests), key=lambda x: (x[1].prompt.before, len(x[1].prompt.text)))
    size = ROUND * scale * join()
    for start in range(0, len(order), size):
        # Workers in the middle of a round would not hear that the job is over, if this one crashed.
        atexit.unregister(_round)
        results = _round(work, order[start : start + size])
        atexit.register(_round)
        for result in results:
            if isinstance(result, UserError):
                raise result
            yield result
