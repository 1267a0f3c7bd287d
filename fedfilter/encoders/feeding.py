"""How batches reach a network, so that neither the cores nor a GPU stand idle."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Pixels
from fedfilter.hardware import device, streamed, workers_within

CPU_BATCH, GPU_BATCH = (64, 32 * 112**2), (1024, 512 * 140**2)  # at most so many images, and pixels
MAX_WORKERS = 16


def batch_size(side: int) -> int:
    most_images, most_pixels = CPU_BATCH if device().type == "cpu" else GPU_BATCH
    return max(1, min(most_images, most_pixels // side**2))


@contextmanager
def fed[T](
    decode: Callable[[Ints], tuple[Pixels, T]],
    run: Callable[[torch.Tensor], torch.Tensor],
    rows: Ints,
    size: int,
    *,
    thread_safe: bool,
) -> Iterator[Iterator[tuple[Floats, T]]]:
    """For each batch of up to `size` rows: `run` of its pixels, and whatever else `decode` gave.

    On a CPU each worker decodes a batch and runs it. For a GPU they only decode, into pinned memory, and the caller's
    thread queues the next batch before it waits for one: cuDNN plans its kernels anew for each thread.
    """

    def whole(rows: Ints) -> tuple[Floats, T]:
        pixels, rest = decode(rows)
        return run(torch.from_numpy(pixels)).numpy(), rest

    def pinned(rows: Ints) -> tuple[torch.Tensor, T]:
        pixels, rest = decode(rows)
        return torch.from_numpy(pixels).pin_memory(), rest

    if device().type == "cpu":
        workers = workers_within(MAX_WORKERS) if thread_safe else 1
        with streamed(whole, _batches(rows, size, workers), workers) as results:
            yield results
    else:
        workers = max(2, workers_within(MAX_WORKERS))
        with streamed(pinned, _batches(rows, size, workers), workers) as decoded:
            yield _one_ahead((run(pixels), rest) for pixels, rest in decoded)


def _batches(rows: Ints, size: int, workers: int) -> Sequence[Ints]:
    """As many for each worker, so that all finish together."""
    turns = -(-len(rows) // (workers * size))
    return np.array_split(rows, min(turns * workers, len(rows))) if turns else []


def _one_ahead[T](queued: Iterable[tuple[torch.Tensor, T]]) -> Iterator[tuple[Floats, T]]:
    """Each output on the CPU, once the next has been queued."""
    copies: deque[tuple[torch.Tensor, Any, T]] = deque()

    def oldest() -> tuple[Floats, T]:
        copy, done, rest = copies.popleft()
        done.synchronize()
        return copy.numpy(), rest

    for output, rest in queued:
        copies.append(
            (output.to("cpu", non_blocking=True), done := torch.get_device_module(output.device).Event(), rest)
        )
        done.record()
        if len(copies) > 1:
            yield oldest()
    if copies:
        yield oldest()
