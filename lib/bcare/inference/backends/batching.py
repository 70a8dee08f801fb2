"""Batches as large as the device likes, and smaller once its memory has run out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

import torch

from bcare.errors import UserError

# Tokens in a batch, counting a shared prefix once per sequence, since its cache is copied.
BATCH_TOKENS = 3072
Batch = TypeVar("Batch")
Result = TypeVar("Result")


def scale(device: torch.device | str) -> int:
    """How many times a CPU's batch a device starts with: once for every 5 GB of a GPU's memory."""
    if torch.device(device).type != "cuda":
        return 1
    return max(1, int(torch.cuda.get_device_properties(device).total_memory // 5e9))


def run(
    order: Sequence[int], size: Callable[[int], int], work: Callable[[list[int]], Result]
) -> Iterator[Result]:
    """`work` on each batch of `order`, where a batch that opens with i holds `size(i)` items.

    A batch that does not fit in memory is halved, and so are all that follow it.
    """
    start, shrunk = 0, 1
    while start < len(order):
        batch = list(order[start : start + max(1, size(order[start]) // shrunk)])
        try:
            result = work(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise UserError(
                    "The device's memory cannot hold this model and one text: choose a smaller "
                    "model, or set BCARE_DEVICE=cpu."
                ) from error
            shrunk *= 2
            continue
        start += len(batch)
        yield result


def side_by_side(work: Callable[[Batch], Result], batches: Iterable[Batch]) -> Iterator[Result]:
    """`work` on each batch, in order, a core to each: a product in int8 uses only one."""
    threads = torch.get_num_threads()
    try:
        with ThreadPool(threads, torch.set_num_threads, [1]) as pool:
            yield from pool.imap(work, batches)
    finally:
        torch.set_num_threads(threads)
