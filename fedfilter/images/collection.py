"""The one image collection that every kind of input becomes."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from fedfilter import cache as disk
from fedfilter.arrays import Ints, Mask, Pixels
from fedfilter.errors import FedFilterError
from fedfilter.hardware import streamed, workers_within
from fedfilter.images.decode import full_size, to_pixels, to_rgb, to_slices
from fedfilter.images.digests import digest, stamp
from fedfilter.images.formats import is_file
from fedfilter.images.slices import SLICES
from fedfilter.provenance import image_keys

NO_LABEL = -1
MAX_DECODERS = 16  # each may hold one full-size image
HASHED_AT_ONCE = 4096
SMALL_ITEM = 8192  # bytes; on smaller files or arrays, threads only wait for each other


@dataclass(frozen=True)
class Lazy:
    """Items that are fetched one at a time: item i is `fetch(keys[i])`."""

    fetch: Callable[[int], Any]
    keys: Sequence[int]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        return self.fetch(self.keys[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self.fetch, self.keys)


def pick(items: Any, index: Ints) -> Any:
    """The rows `index` of a list, tuple, array, tensor, data frame or `Lazy`, as the same kind."""
    if isinstance(items, Lazy):
        return Lazy(items.fetch, pick(items.keys, index))
    if isinstance(items, np.ndarray | torch.Tensor):
        return items[index]
    if hasattr(items, "iloc"):
        return items.iloc[index]
    rows = [items[i] for i in index.tolist()]
    return tuple(rows) if isinstance(items, tuple) else rows


@dataclass(frozen=True)
class Images(torch.utils.data.Dataset[tuple[Image.Image | None, int]]):
    """Images that are decoded only when asked for. Also a Dataset of (PIL image, label)."""

    items: Any
    """Indexable: paths, encoded bytes, PIL images, arrays or tensors."""
    targets: Ints
    """One integer per image, or `NO_LABEL`."""
    classes: tuple[str, ...] | None = None
    """The names behind `targets`, where they are known."""
    paths: Sequence[str] | None = None
    declared: int = 0
    """How many of `classes`, from the first, are a fixed list. The others were found in the data."""
    numbered: bool = False
    """Whether the data itself holds integers, and `classes` only names them."""
    integer_cells: bool = False
    """Whether a table's labels, which name classes as text would, are held as integers."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """How many files of each type lay beside the images."""
    notes: Sequence[str] = ()
    """What the user should know about how the data was read."""
    faults: list[FedFilterError] | None = None
    """If a list, an error over one image goes here and leaves that image unreadable, so that it stops no other."""

    def __post_init__(self) -> None:
        if len(self.targets) != len(self.items):
            raise FedFilterError(
                f"there are {len(self.items)} images but {len(self.targets)} labels. Pass one label per image."
            )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Image.Image | None, int]:
        return to_rgb(self.items[index]), int(self.targets[index])

    def take(self, index: Ints) -> Images:
        paths = self.paths and pick(self.paths, index)
        return replace(self, items=pick(self.items, index), targets=self.targets[index], paths=paths)

    def lazy(self) -> Images:
        """The same images, of which `take` copies no pixel."""
        is_array = isinstance(self.items, np.ndarray | torch.Tensor)
        return replace(self, items=Lazy(self.items.__getitem__, range(len(self)))) if is_array else self

    def unlabelled(self) -> Images:
        return replace(self, targets=np.full(len(self), NO_LABEL), classes=None, declared=0)

    def label_names(self) -> list[str]:
        """Each image's label as text; empty where there is none."""
        return [
            "" if label == NO_LABEL else str(self.classes[label] if self.classes else label)
            for label in self.targets.tolist()
        ]

    def pixels(self, side: int) -> tuple[Pixels, Mask]:
        """All images as one N×side×side×3 array, and which of them could be read."""
        decoded = self._each(lambda raw: to_pixels(raw, side))
        pixels = np.zeros((len(self), side, side, 3), np.uint8)
        for row, image in enumerate(decoded):
            if image is not None:
                pixels[row] = image
        return pixels, np.array([image is not None for image in decoded], bool)

    def slices(self, side: int) -> tuple[Pixels, Ints]:
        """As `pixels`, with a few slices of each volume and nothing of an unreadable image; and whose each is."""
        decoded = [found or [] for found in self._each(lambda raw: to_slices(raw, side, SLICES))]
        pixels = np.array([image for found in decoded for image in found], np.uint8).reshape(-1, side, side, 3)
        return pixels, np.repeat(np.arange(len(self)), [len(found) for found in decoded])

    def readable(self, side: int) -> Mask:
        """Which images `slices` can read."""
        return np.array(self._each(lambda raw: bool(to_slices(raw, side, SLICES))), bool)

    def digests(self, side: int) -> list[bytes]:
        """A hash of each image's content, which for a file needs no decoding. Empty if unreadable."""
        parts = np.array_split(np.arange(len(self)), len(self) // HASHED_AT_ONCE + 1)
        return [found for rows in parts for found in self._hashed(rows, side)]

    def _hashed(self, rows: Ints, side: int) -> list[bytes]:
        """The cache holds the digest under each stamp. It is stored only if the stamp is the same after hashing."""

        def stamps(rows: Ints) -> list[bytes]:
            if isinstance(self.items, Lazy) and self.paths is None:  # fetching an item may cost more than its digest
                return [b""] * len(rows)
            return [own or b"" for own in self._each(lambda raw: stamp(raw, side), rows, threads=self.paths is None)]

        before = stamps(rows)
        key_of = dict(zip(stamped := list(filter(None, before)), image_keys("digest", stamped), strict=True))
        known = disk.fetch(list(key_of.values()))
        found = [known.get(key_of.get(own, b""), b"") for own in before]
        missing = [place for place, own in enumerate(found) if not own]
        for place, own in zip(missing, self._each(lambda raw: digest(raw, side), rows[missing]), strict=True):
            found[place] = own or b""
        fresh = [place for place in missing if before[place] and found[place]]
        after = zip(fresh, stamps(rows[fresh]), strict=True)
        disk.store({key_of[own]: found[place] for place, own in after if own == before[place]})
        return found

    def usual_size(self) -> tuple[int, int]:
        """The median width and height of a sample of the images; (1, 1) if none can be read."""
        sample = self.take(np.unique(np.linspace(0, len(self) - 1, min(len(self), 25)).astype(int)))
        width, height = np.median([size for size in sample._each(full_size) if size] or [(1, 1)], axis=0)
        return round(width), round(height)

    def _each[T](self, work: Callable[[Any], T], rows: Ints | None = None, *, threads: bool = True) -> list[T | None]:
        def attempt(row: int) -> T | None:
            try:
                return work(self.items[row])
            except FedFilterError as error:
                if self.faults is None:
                    raise
                self.faults.append(error.with_traceback(None))
                return None

        def run(rows: Ints) -> list[T | None]:
            return [attempt(row) for row in rows.tolist()]

        rows, workers = np.arange(len(self)) if rows is None else rows, workers_within(MAX_DECODERS) if threads else 1
        if workers < 2 or not len(rows) or _are_small(self.items):
            return run(rows)
        with streamed(run, np.array_split(rows, min(4 * workers, len(rows))), workers) as parts:
            return [result for part in parts for result in part]


def _are_small(items: Any) -> bool:
    if isinstance(items, np.ndarray | torch.Tensor):
        return items[:1].nbytes < SMALL_ITEM and items.ndim > 1
    if not isinstance(items, list):
        return False
    sample = items[:: len(items) // 4 + 1]
    return all(is_file(raw) and os.path.isfile(raw) and os.path.getsize(raw) < SMALL_ITEM for raw in sample)
