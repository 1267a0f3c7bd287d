"""The raw images behind a torch Dataset, from before its transforms."""

import copy
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from fedfilter.errors import FedFilterError, first_line
from fedfilter.images.collection import Images, Lazy
from fedfilter.images.decode import is_file, to_pixels
from fedfilter.images.fields import Field, getter, image_key, is_parallel, label_key
from fedfilter.images.labels import labelled

TRANSFORM_NAMES = ("transform", "augment", "preprocess", "tfm")
TRANSFORM_MODULES = ("torchvision.transforms", "torchvision.datasets.folder", "albumentations", "monai.transforms")
PROBES = 8


def read_items(data: Any, image: Field, label: Field, classes: Sequence[str] | None) -> Images:
    """Read a Dataset or a list, whose items are images, tuples or dicts."""
    if isinstance(data, IterableDataset) or not hasattr(data, "__len__") or not hasattr(data, "__getitem__"):
        raise FedFilterError(
            f"cannot read images from a {type(data).__name__}. Pass a folder, an .npz, an array, an (images, labels) "
            "pair, or a Dataset with a length; screen a stream batch by batch, with per_image=True."
        )
    if not len(data):
        return labelled([], None)
    fetch = _Fetcher(_raw_items(data))
    items = fetch.column(image_key(fetch.example) if image is None else image, "image")
    _refuse_random(items)
    label = label_key(fetch.example) if label is None else label
    labels = None if label is None else fetch.column(label, "label")
    paths = [str(path) for path in items] if is_file(items[0]) else None
    return labelled(items, labels, _class_names(data) if classes is None else classes, paths)


class _Fetcher:
    """Reads one item at a time, since a Dataset need not be safe for threads."""

    def __init__(self, items: Any) -> None:
        self.items = items
        self.lock = threading.Lock()

    @cached_property
    def example(self) -> Any:
        for row in np.linspace(0, len(self.items) - 1, PROBES).astype(int).tolist():
            try:
                return self.items[row]
            except Exception as error:
                failure = error
        raise FedFilterError(
            f"this Dataset cannot be read without its transforms ({first_line(failure)}). "
            "Pass its images or their paths as image=, and its labels as label=."
        ) from failure

    def column(self, field: Any, role: str) -> Any:
        """One part of every item. None where the Dataset cannot load the item, such as a damaged file."""
        if is_parallel(field):
            if len(field) != len(self.items):
                raise FedFilterError(
                    f"{role}= has {len(field)} entries for {len(self.items)} items. Pass one for each."
                )
            return field.tolist() if hasattr(field, "iloc") else field
        get = getter(field, self.example, role)
        get(self.example)  # a mistake in a user's callable must show, not pass for damaged files

        def fetch(row: int) -> Any:
            with self.lock, suppress(Exception):
                return get(self.items[row])
            return None

        return Lazy(fetch, range(len(self.items)))


def _untouched(*args: Any, **kwargs: Any) -> Any:
    """Stands in for a transform, however that is called."""
    return args[0] if len(args) == 1 else args or kwargs


def _raw_items(data: Any) -> Any:
    """`data` without its transforms. The user's own object is left as it is."""
    if not hasattr(data, "__dict__"):
        return data
    packages = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "monai" in packages and type(data).__name__ == "ZipDataset":
        parts = [_raw_items(part) for part in data.data]
        return Lazy(lambda row: tuple(part[row] for part in parts), range(len(data)))
    if "monai" in packages and hasattr(data, "data"):  # its cache would hold transformed images
        return _raw_items(data.data)
    if "datasets" in packages:
        return data.with_format(None)
    bare = copy.copy(data)
    for name, value in vars(data).items():
        if name == "target_transform" and not _class_names(data):
            continue  # without names, the numbers that training sees are the ones that count
        if _is_transform(name, value):
            vars(bare)[name] = _untouched
        elif isinstance(value, Dataset) or hasattr(value, "with_format"):
            vars(bare)[name] = _raw_items(value)
    if isinstance(data, ConcatDataset):
        bare.datasets = [_raw_items(part) for part in data.datasets]
    return bare


def _is_transform(name: str, value: Any) -> bool:
    """torchvision's file loader counts too: given the path, a file is decoded like any other."""
    known = getattr(value, "__module__", None) or ""
    return callable(value) and (
        any(word in name.lower() for word in TRANSFORM_NAMES) or known.startswith(TRANSFORM_MODULES)
    )


def _class_names(data: Any) -> list[str] | None:
    if isinstance(data, Subset):
        return _class_names(data.dataset)
    if isinstance(data, ConcatDataset):
        names = [_class_names(part) for part in data.datasets]
        return names[0] if all(part == names[0] for part in names) else None
    classes = getattr(data, "classes", None)
    return list(classes) if isinstance(classes, list | tuple | np.ndarray) else None


def _refuse_random(items: Any) -> None:
    for row in range(min(len(items), PROBES)):
        first, second = items[row], items[row]
        if not is_file(first) and not np.array_equal(to_pixels(first, 16), to_pixels(second, 16)):  # type: ignore[arg-type]
            raise FedFilterError(
                "this Dataset augments its images at random, and the originals cannot be reached. "
                "Keep the augmentation in an attribute named transform, or pass the originals as image=."
            )
