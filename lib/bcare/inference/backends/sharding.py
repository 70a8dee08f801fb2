"""A local model's calls, shared among the processes that `accelerate launch` starts.

The first process runs the program, and alone reads and writes tables and the cache. The others
only answer its requests, so the machines need no shared folder.
"""

import atexit
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from bcare.errors import UserError
from bcare.inference.calls import Reply, Request

if TYPE_CHECKING:
    from bcare.inference.backends.local import LocalModel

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
        while job := _scatter(None):
            distributed.gather_object(_work(*job))
        distributed.destroy_process_group()
        sys.exit(0)
    atexit.register(_dismiss)
    return int(distributed.get_world_size())


def _scatter(jobs: list[Any] | None) -> Any:
    from torch import distributed

    mine = [None]
    distributed.scatter_object_list(mine, jobs)
    return mine[0]


def _dismiss() -> None:
    from torch import distributed

    _scatter([None] * join())
    distributed.destroy_process_group()


def _work(model: "LocalModel", share: dict[int, Request]) -> dict[int, Reply] | UserError:
    positions = list(share)
    try:
        batches = model.answer(list(share.values()))
        return {positions[i]: reply for batch in batches for i, reply in batch.items()}
    except UserError as error:
        return error


class Sharded:
    """A local model in every process. Its replies are cached as the single model's are."""

    def __init__(self, model: "LocalModel") -> None:
        self.model, self.name, self.precision = model, model.name, model.precision

    @property
    def identity(self) -> dict[str, Any]:
        return self.model.identity

    @property
    def hardware(self) -> str:
        return f"{join()} processes, the first on {self.model.hardware}"

    def answer(self, requests: Sequence[Request]) -> Iterator[dict[int, Reply]]:
        """Replies in rounds. Like texts are dealt out in turn, so the shares take as long."""
        from torch import distributed

        from bcare.inference.backends import decoding, local

        prompts, processes = [request.prompt for request in requests], join()
        keys = [(each.before, len(each.text), each.text) for each in prompts]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        # All the requests about one text go to one process, which may then read it only once.
        owner = {key: turn % processes for turn, key in enumerate(sorted(set(keys)))}
        size = ROUND * processes * decoding.batch_tokens(local.device()) // decoding.BATCH_TOKENS
        for start in range(0, len(order), size):
            dealt = order[start : start + size]
            shares = [
                {i: requests[i] for i in dealt if owner[keys[i]] == rank}
                for rank in range(processes)
            ]
            results: list[Any] = [None] * processes
            # Workers in the middle of a round would not hear a dismissal, so a crash sends none.
            atexit.unregister(_dismiss)
            mine = _scatter([(self.model, share) for share in shares])
            distributed.gather_object(_work(*mine), results)
            atexit.register(_dismiss)
            for result in results:
                if isinstance(result, UserError):
                    raise result
                yield result
