"""Labels as users hold them, and how they line up with a reference's classes."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedfilter.arrays import Ints
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import NO_LABEL, Images


def single_label(value: Any) -> str | int | None:
    """A class's name or number. None for anything else: several labels, a mask, a measurement."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return str(value) or None
    if hasattr(value, "shape"):
        value = value.item() if np.prod(tuple(value.shape)) == 1 else None
    return int(value) if isinstance(value, int | float) and value >= 0 and value % 1 == 0 else None


def labelled(
    items: Any, labels: Iterable[Any] | None, classes: Sequence[Any] | None = None, paths: Sequence[str] | None = None
) -> Images:
    """`items` with their labels, which may be names, or numbers into `classes`."""
    if isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iu":
        labels = labels.tolist()  # plain ints are much quicker to go through
    values = [None] * len(items) if labels is None else [single_label(label) for label in labels]
    if any(isinstance(value, str) for value in values):
        names = _in_order({str(value) for value in values if value is not None})
        number = {name: index for index, name in enumerate(names)}
        return Images(items, np.array([number.get(str(value), NO_LABEL) for value in values]), names, paths)
    targets = np.array([NO_LABEL if value is None else value for value in values], np.int64)
    if classes is None or not len(classes):
        return Images(items, targets, None, paths)
    if targets.max(initial=NO_LABEL) >= len(classes):
        raise FedFilterError(
            f"the labels go up to {targets.max()}, but only {len(classes)} classes are named. "
            "Pass classes= with one name for each number from 0."
        )
    return Images(items, targets, tuple(str(single_label(name)) for name in classes), paths)


def _in_order(names: set[str]) -> tuple[str, ...]:
    numeric = all(name.isdecimal() for name in names)
    return tuple(sorted(sorted(names), key=int) if numeric else sorted(names))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


@dataclass(frozen=True)
class Classes:
    """The classes that a reference has images of."""

    names: Sequence[str]
    numbers: Sequence[int]
    """The integer label of each in the reference."""

    @classmethod
    def of(cls, reference: Images) -> "Classes":
        numbers = np.unique(reference.targets[reference.targets != NO_LABEL]).tolist()
        return cls([reference.classes[n] if reference.classes else str(n) for n in numbers], numbers)

    def __len__(self) -> int:
        return len(self.names)

    def match(self, images: Images) -> Ints:
        """Each image's position among these classes; `NO_LABEL` if it has no label, or one unknown here."""
        position = {number: index for index, number in enumerate(self.numbers)}
        if images.classes and not self._only_numbers_can_match(images.classes):
            loose = {_plain(name): index for index, name in enumerate(self.names)}
            exact = {name: index for index, name in enumerate(self.names)}
            position = {n: exact.get(name, loose.get(_plain(name), NO_LABEL)) for n, name in enumerate(images.classes)}
        return np.array([position.get(label, NO_LABEL) for label in images.targets.tolist()], np.int64)

    def _only_numbers_can_match(self, names: Sequence[str]) -> bool:
        """The reference has no names, and the data names just as many classes."""
        unnamed = list(self.names) == [str(number) for number in self.numbers]
        return unnamed and len(names) == len(self) and not any(name.isdecimal() for name in names)
