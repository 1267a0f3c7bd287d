"""Labels as users hold them, settled as one class for each image."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fedfilter.arrays import Ints
from fedfilter.errors import FedFilterError
from fedfilter.images.collection import NO_LABEL, Images

MAX_NUMBER = 2**62
MAX_GAP = 100_000  # class numbers up to this get a list of names, with the unused numbers in it
STRAYS = 0.05  # so few odd labels are slips, and leave the others as they are
WRITTEN_NUMBER = re.compile(r"(\d{1,18})(\.0+)?", re.ASCII)


class Number(str):
    """In a list of names, a label that came as a bare integer, and so stands for that number in the reference."""


def single_label(value: Any) -> str | int | None:
    """A class's name or number. None for anything else: several labels, a mask, a measurement."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return str(value) if value.strip() else None
    if hasattr(value, "shape"):
        return single_label(value.item()) if np.prod(tuple(value.shape)) == 1 else None
    return int(value) if isinstance(value, int | float) and 0 <= value < MAX_NUMBER and value % 1 == 0 else None


def written_number(name: str) -> int | None:
    return int(found[1]) if (found := WRITTEN_NUMBER.fullmatch(name.strip())) else None


def plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def labelled(
    items: Any,
    labels: Iterable[Any] | None,
    classes: Sequence[Any] | None = None,
    paths: Sequence[str] | None = None,
    *,
    per_image: bool = False,
) -> Images:
    """`items` with their labels: names, numbers into `classes`, or one-hot rows.

    With `per_image`, what one label means never depends on the others.
    """
    values = [None] * len(items) if labels is None else label_values(labels, per_image)
    names = () if classes is None else tuple(name if type(name) is Number else _text(name) for name in classes)
    distinct = set(values) - {None}
    if not names and not any(isinstance(value, str) for value in distinct):
        return Images(
            items, np.array([NO_LABEL if value is None else value for value in values], np.int64), None, paths
        )
    number = _listed(distinct, names)
    others = sorted(distinct - number.keys(), key=lambda value: (str(value), isinstance(value, str)))
    if all(str(value).isdecimal() for value in others):
        others.sort(key=int)  # type: ignore[arg-type]
    if names and others and not per_image:
        if not number and len(others) == len(names) and not any(str(value).isdecimal() for value in others):
            number, others = {value: index for index, value in enumerate(others)}, []  # new names, in order
        elif beyond := [value for value in others if written_number(str(value)) is not None]:
            raise FedFilterError(
                f"the labels go up to {beyond[-1]}, but only {len(names)} classes are named. "
                "Pass classes= with one name for each number from 0."
            )
        elif not number:
            raise FedFilterError(f'classes= names none of the labels, such as "{others[0]}". Correct it, or remove it.')
    number |= {value: len(names) + index for index, value in enumerate(others)}
    everything = (*names, *(value if isinstance(value, str) else Number(value) for value in others))
    targets = np.array([number.get(value, NO_LABEL) for value in values], np.int64)
    numbered = not any(isinstance(value, str) for value in distinct)
    return Images(items, targets, everything, paths, declared=len(names), numbered=numbered)


def by_value(images: Images) -> Images:
    """Where every label is a number written as text, that number is also the label's own."""
    names = images.classes or ()
    if images.declared or not names or any(name != str(written_number(name)) or int(name) > MAX_GAP for name in names):
        return images
    numbers = np.array([*map(int, names), NO_LABEL])
    return replace(images, targets=numbers[images.targets], classes=tuple(map(str, range(numbers.max() + 1))))


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def _listed(labels: set[Any], names: Sequence[str]) -> dict[Any, int]:
    """The place in `names` of each label that has one: by its name, or else as a number."""
    place = _Places(names)
    found = {label: place.of(label) if isinstance(label, str) else label for label in labels}
    found |= {label: written_number(label) for label, index in found.items() if index is None}
    return {label: index for label, index in found.items() if index is not None and index < len(names)}


def label_values(labels: Any, per_image: bool) -> list[str | int | None]:
    """Each label as a name or a number; None where it is neither."""
    if isinstance(labels, torch.Tensor):
        labels = labels.detach().cpu().double().numpy() if labels.is_floating_point() else labels.cpu().numpy()
    if hasattr(labels, "columns"):
        named, labels = list(labels.columns), labels.to_numpy()
        if len(named) > 1:  # as pandas.get_dummies makes them
            return [
                None if index is None else single_label(named[int(index)]) for index in label_values(labels, per_image)
            ]
    if isinstance(labels, np.ndarray) and labels.ndim == 1:
        labels = labels.tolist()  # plain numbers are much quicker to go through
    raw = list(labels)
    values = [single_label(label) for label in raw]
    odd = {row: _vector(raw[row]) for row, value in enumerate(values) if value is None and raw[row] is not None}
    odd = {row: vector for row, vector in odd.items() if (vector > 0).any()}
    hot = {row: int(v.argmax()) for row, v in odd.items() if len(v) > 1 and v.min() >= 0 and abs(v.sum() - 1) < 0.01}
    if (
        not per_image
        and len(odd) - len(hot) > STRAYS * len(raw)
        and not any(isinstance(value, str) for value in values)
    ):
        return [None] * len(raw)  # several labels or a measurement, which only some rows show
    return [hot.get(row, value) for row, value in enumerate(values)]


def _vector(label: Any) -> np.ndarray:
    """A row of numbers, or one number as a row. Empty for anything else."""
    if getattr(label, "ndim", 2) <= 1:
        label = label.tolist()
    row = label if isinstance(label, list | tuple) else [label]
    return np.array(row if all(isinstance(part, int | float | np.number) for part in row) else [], float)


class _Places:
    """Finds a name in a list: as it is, or else in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.exact = {name: index for index, name in enumerate(names)}
        self.loose = {plain(name): index for index, name in enumerate(names)}

    def of(self, name: str) -> int | None:
        return self.exact.get(name, self.loose.get(plain(name)))


@dataclass(frozen=True)
class Classes:
    """The classes that a reference has images of."""

    names: Sequence[str]
    numbers: Sequence[int]
    """The integer label of each in the reference."""

    @classmethod
    def of(cls, reference: Images) -> Classes:
        numbers = np.unique(reference.targets[reference.targets != NO_LABEL]).tolist()
        return cls([str(reference.classes[n] if reference.classes else n) for n in numbers], numbers)

    def __len__(self) -> int:
        return len(self.names)

    def match(self, images: Images, *, per_image: bool = False) -> Ints:
        """Each image's position among these classes; `NO_LABEL` if it has no label, or one unknown here."""
        present, inverse = np.unique(images.targets, return_inverse=True)
        by_name, by_number = _Places(self.names), {number: index for index, number in enumerate(self.numbers)}
        by_written = {written_number(name): index for index, name in enumerate(self.names)}
        own_numbers = self._only_numbers_can_match(images, per_image)

        def position(label: int) -> int | None:
            name = images.classes[label] if images.classes else Number(label)
            if isinstance(name, Number):
                return by_number.get(int(name), by_written.get(int(name)))
            if label < own_numbers:
                return by_number.get(label)
            if (found := by_name.of(name)) is not None or (number := written_number(name)) is None:
                return found
            return (by_number if set(by_written) == {None} else by_written).get(number)

        positions = [None if label == NO_LABEL else position(label) for label in present.tolist()]
        return np.array([NO_LABEL if index is None else index for index in positions], np.int64)[inverse]

    def label_numbers(self, positions: Ints) -> Ints:
        """The reference's integer label for each position."""
        return np.array([*self.numbers, NO_LABEL], np.int64)[positions]

    def renumbered(self, images: Images, *, per_image: bool = False) -> Images:
        """`images` with the reference's numbers.

        Classes that the reference lacks come after its own. Such a number depends on the other images, so with
        `per_image` they get none.
        """
        if not len(self):
            return images
        numbers = self.label_numbers(self.match(images, per_image=per_image))
        unknown = (numbers == NO_LABEL) & (images.targets != NO_LABEL)
        if images.classes is None:
            return replace(images, targets=np.where(unknown, images.targets, numbers))
        extra, rank = np.unique(images.targets[unknown & (not per_image)], return_inverse=True)
        numbers[unknown & (not per_image)] = (count := max(self.numbers) + 1) + rank
        if count > MAX_GAP:
            return replace(images, targets=numbers, classes=None)
        own = self._only_numbers_can_match(images, per_image)
        name = dict(enumerate(images.classes[:own])) or dict(zip(self.numbers, self.names, strict=True))
        names = (*(name.get(n, Number(n)) for n in range(count)), *(images.classes[n] for n in extra.tolist()))
        return replace(images, targets=numbers, classes=names, declared=count)

    def _only_numbers_can_match(self, images: Images, per_image: bool) -> int:
        """Where the reference has no names and the data names just as many classes, their count; else 0."""
        names = (images.classes or ())[: images.declared or (0 if per_image else None)]
        unnamed = len(self) and list(self.names) == [str(number) for number in self.numbers]
        as_many = unnamed and len(names) in (len(self), max(self.numbers) + 1)
        return len(names) if as_many and not any(name.isdecimal() for name in names) else 0
