"""Which device, precision and threads the networks run in."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from fedfilter.errors import FedFilterError

AHEAD = 2  # results for each worker that may wait for a slower reader


@cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision() -> str:
    """The quickest that the hardware has. int8 is for DINOv2 alone, and leaves other networks in float32."""
    choice = os.environ.get("FEDFILTER_PRECISION") or _quickest()
    if choice not in ("bfloat16", "float32", "int8"):
        raise FedFilterError(f"FEDFILTER_PRECISION is {choice!r}. Set it to bfloat16, float32 or int8, or unset it.")
    if choice == "int8" and not has_int8():
        raise FedFilterError("FEDFILTER_PRECISION is int8, which needs an x86 CPU with AVX2, and no GPU. Unset it.")
    return choice


def matrix_type() -> torch.dtype:
    """What `mixed_precision` would cast a frozen network's matrices to, for every batch."""
    return torch.bfloat16 if precision() == "bfloat16" else torch.float32


def mixed_precision() -> torch.autocast:
    _keep_freed_memory()
    return torch.autocast(device().type, torch.bfloat16, enabled=precision() == "bfloat16")


def side_by_side[T, R](work: Callable[[T], R], items: Sequence[T], at_once: int) -> list[R]:
    """`work` on up to `at_once` items at a time, each on its share of torch's threads.

    Small batches keep several cores busy only that way. Items too few for a last full turn get more threads each.
    """
    if (workers := min(at_once, torch.get_num_threads(), len(items))) < 2 or device().type != "cpu":
        return [work(item) for item in items]
    even = len(items) - len(items) % workers
    with streamed(work, items[:even], workers) as stream:
        results = list(stream)
    return results + side_by_side(work, items[even:], at_once)


def workers_within(most: int) -> int:
    """How many workers, up to `most`, share torch's threads most evenly."""
    threads = torch.get_num_threads()
    return threads // -(-threads // most)


@contextmanager
def streamed[T, R](work: Callable[[T], R], items: Sequence[T], workers: int) -> Iterator[Iterator[R]]:
    """Yield the results of `work` in order, while `workers` threads go on, each with its share of torch's."""
    if (workers := min(workers, len(items))) < 2:
        yield map(work, items)
        return
    threads, context = torch.get_num_threads(), copy_context()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

    def start() -> None:
        torch.get_num_threads()  # a thread's first call takes the count that any thread set last
        torch.set_num_threads(max(1, threads // workers))
        torch.cuda.set_device(gpu)  # each thread has its own; -1 does nothing

    pool = ThreadPoolExecutor(workers, initializer=start)
    try:
        yield pool.map(lambda item: context.copy().run(work, item), items, buffersize=AHEAD * workers)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # for threads that start later


@contextmanager
def idle_blas() -> Iterator[None]:
    """Hold numpy's and scipy's BLAS to one thread. Their workers spin after each call, and starve torch."""
    with _blas_pools().limit(limits=1):
        yield


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed blocks back to the system unless it has seen a larger one, of up to 32 MB.

    Without this, every batch pays for fresh pages, which is a sixth of a small network's time.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(threading_layer="pthreads")


@cache
def _quickest() -> str:
    """Emulated bfloat16 is slower than float32."""
    if device().type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "int8" if has_int8() else "float32"


def has_int8() -> bool:
    return (
        device().type == "cpu"
        and torch.backends.mkldnn.is_available()
        and "AVX" in torch.backends.cpu.get_cpu_capability()
    )
