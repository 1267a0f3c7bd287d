"""Images that are decoded once for a whole run. Large ones wait in a file, so memory does not grow with their count."""

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedfilter import progress
from fedfilter.arrays import Ints, Mask, Pixels
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images, Lazy
from fedfilter.storage import cache_folder, make_folder

SMALL_SIDE, MOST_IN_MEMORY = 64, 2**30
"""Only for small images does reading take a noticeable part of training. They stay in memory, up to so many bytes."""
CHUNK_BYTES = 2**25


class PixelFile:
    """Images of one size in a file with no name, which the system removes however the process ends.

    It is read and not mapped, since mapped pages count as the process's memory.
    """

    def __init__(self, side: int) -> None:
        make_folder(cache_folder())  # the folder for temporary files is often itself in memory
        self.shape, self._bytes, self._lock = (side, side, 3), 3 * side**2, threading.Lock()
        try:
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        except OSError as error:
            raise _no_room(error) from error

    def append(self, pixels: Pixels) -> Ints:
        """Returns their rows."""
        with self._lock:
            first = self._file.seek(0, os.SEEK_END) // self._bytes
            try:
                self._file.write(np.ravel(pixels).data)
                self._file.flush()
            except OSError as error:
                raise _no_room(error) from error
        return np.arange(first, first + len(pixels))

    def __call__(self, row: int) -> Pixels:
        image = np.empty(self.shape, np.uint8)
        with self._lock:
            self._file.seek(int(row) * self._bytes)
            self._file.readinto(image.data)
        return image

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


@dataclass(frozen=True)
class OnDisk(Lazy):
    """Rows of a `PixelFile`."""

    fetch: PixelFile
    keys: Any
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.fetch.shape)

    def take(self, rows: Ints | Mask) -> OnDisk:
        return OnDisk(self.fetch, self.keys[rows])

    def read(self) -> Pixels:
        return np.array(list(self), np.uint8).reshape(self.shape)


Stored = Pixels | OnDisk


class Store:
    """Where a run's `count` images go."""

    def __init__(self, side: int, count: int) -> None:
        self.side = side
        self._file = PixelFile(side) if side > SMALL_SIDE or 3 * side**2 * count > MOST_IN_MEMORY else None

    def add(self, images: Images, edit: Callable[[Pixels], Pixels] | None = None) -> Stored:
        """The images at this size, each after `edit`."""
        parts, step = [], max(1, CHUNK_BYTES // (3 * self.side**2))
        with progress.bar("Decoding", len(images)) as advance:
            for rows in np.split(np.arange(len(images)), range(step, len(images), step)):
                pixels = images.take(rows).pixels(self.side)[0]
                if edit:
                    for image in pixels:
                        image[:] = edit(image)
                parts.append(OnDisk(self._file, self._file.append(pixels)) if self._file else pixels)
                advance(len(rows))
        return joined(parts)


def joined(parts: Sequence[Any], order: Ints | slice = slice(None)) -> Stored:
    """Of one store's images."""
    if isinstance(parts[0], OnDisk):
        return OnDisk(parts[0].fetch, np.concatenate([part.keys for part in parts])[order])
    return np.concatenate(parts)[order]


def _no_room(error: OSError) -> FedFilterError:
    return FedFilterError(
        f"cannot keep the decoded images in {cache_folder()}: {error.strerror}. "
        "Set FEDFILTER_CACHE to a folder with more room, or lower data.size."
    )
