"""The Dataset that `subset` builds from a folder, a table or an .npz."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from fedfilter.arrays import Ints
from fedfilter.confidential import confidential
from fedfilter.images.collection import Images
from fedfilter.images.decode import to_rgb


class ImageDataset(Dataset[tuple[Any, Any]]):
    """Yields (PIL image, label), and takes a `transform` and a `target_transform` as `ImageFolder` does."""

    transform: Callable[[Any], Any] | None = None
    target_transform: Callable[[Any], Any] | None = None

    def __init__(self, images: Images) -> None:
        self._images = replace(images, faults=None, skipped={}, notes=())
        self.targets, self.paths = images.targets, images.paths
        self.classes = images.classes and [str(name) for name in images.classes]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes or ())}

    @property
    def images(self) -> Images:
        return replace(self._images, targets=np.asarray(self.targets))

    def take(self, index: Ints) -> ImageDataset:
        part = copy.copy(self)
        part._images = images = self.images.take(index)
        part.targets, part.paths = images.targets, images.paths
        return part

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        raw, label = self._images.items[row], int(self.targets[row])
        with confidential():
            image = to_rgb(raw)
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
