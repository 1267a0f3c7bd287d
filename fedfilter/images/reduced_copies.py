"""Small copies of large files, held while one piece of work reads them at several sizes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from PIL import Image

from fedfilter.arrays import Pixels
from fedfilter.images.formats import is_file

SIDE = 224
MAX_COPIES = 1000  # 150 MB at most
_held: ContextVar[dict[tuple[str, int], Pixels] | None] = ContextVar("reduced_copies", default=None)


@contextmanager
def decoding_once() -> Iterator[None]:
    """Inside this block, the first `MAX_COPIES` large images are not decoded again."""
    token = _held.set({} if (outer := _held.get()) is None else outer)
    try:
        yield
    finally:
        _held.reset(token)


def hold(raw: Any, copies: Sequence[Image.Image]) -> None:
    """`copies` are all of the file's telling slices."""
    if (held := _held.get()) is not None and is_file(raw) and len(held) < MAX_COPIES:
        held.update({(os.fspath(raw), number): np.asarray(copy) for number, copy in enumerate(copies)})


def held(raw: Any, most: int) -> list[Image.Image]:
    """Up to `most` of them; nothing if they are not held."""
    if not (copies := _held.get()) or not is_file(raw):
        return []
    return [Image.fromarray(copies[key]) for number in range(most) if (key := (os.fspath(raw), number)) in copies]
