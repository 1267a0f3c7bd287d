"""Data sets by name or path."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedfilter.arrays import Ints
from fedfilter.confidential import log
from fedfilter.errors import FedFilterError, first_line
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.formats import skipped_note
from fedfilter.images.labels import labelled
from fedfilter.images.sources import as_images
from fedfilter.storage import data_folder

DOWNLOADS = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "mnist": "MNIST", "fashionmnist": "FashionMNIST"}
PHOTO_CROPS = 6000


def open_data(name: str, *, junk: bool = False) -> tuple[Images, Images | None]:
    """A data set's training images, and its test images if it has both."""
    if (plain := re.sub(r"[-_ ]", "", name.lower())) in (*DOWNLOADS, "digits", "photos") and not Path(name).exists():
        name = plain
    if name in ("digits", "photos"):
        return _digits() if name == "digits" else _photos(), None
    if name in DOWNLOADS:
        files = [data_folder() / f"{name}_{part}.npz" for part in ("train", "test")]
        parts = [as_images(file) for file in files if file.exists()] or _download(name, files)
        return parts[0], parts[1] if len(parts) > 1 else None
    if not name or not Path(name).expanduser().exists():
        raise FedFilterError(
            f"{name!r} is neither a path nor a data set. Use a folder, a CSV, an .npz, digits, photos, "
            f"{', '.join(DOWNLOADS)}."
        )
    images = as_images(name, known=() if junk else None)  # no harm comes of misreading junk's classes
    for note in (*images.notes, *skipped_note(images.skipped)):
        log.warning("fedfilter: %s: %s", name, note)
    return images, None


def usable(images: Images, *, labelled: bool = True) -> Ints:
    """The rows that can be read."""
    found = (images.targets != NO_LABEL) | (not labelled)
    if getattr(images.items, "dtype", None) != np.uint8:
        found &= images.pixels(1)[1]
    return np.flatnonzero(found)


def require(asked: int, available: int, what: str, keys: str) -> None:
    if asked > available:
        raise FedFilterError(f"the run asks for {asked:,} {what}, but there are {available:,}. Lower {keys}.")


def short_names(names: Sequence[str]) -> list[str]:
    """The last part of each path, or as many last parts as it takes to tell them apart."""
    parts = [Path(os.path.normpath(name)).parts or (name,) for name in names]
    for length in range(1, max(map(len, parts), default=0)):
        if len(set(short := ["/".join(own[-length:]) for own in parts])) == len(set(names)):
            return short
    return list(names)


def _download(name: str, files: list[Path]) -> list[Images]:
    import torchvision

    kind = getattr(torchvision.datasets, DOWNLOADS[name])
    try:
        parts = [kind(data_folder(), train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise FedFilterError(
            f"cannot download {name}: {first_line(error).rstrip(':')}. Save its images as x and its labels as y in "
            f"{files[0]} and {files[1].name}, or set FEDFILTER_DATA to the folder that has them."
        ) from error
    return [labelled(np.asarray(part.data), part.targets, part.classes) for part in parts]


def _digits() -> Images:
    """scikit-learn's 1,797 handwritten digits of 8×8 pixels (Alpaydin and Kaynak, 1998)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return labelled((digits.images * (255 / 16)).astype(np.uint8), digits.target)


def _photos() -> Images:
    """Crops of scikit-learn's two sample photographs, with random labels."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    crops = []
    for number in range(PHOTO_CROPS):
        photo, side = photos[number % len(photos)], int(rng.integers(32, 128))
        left, top = (int(rng.integers(length - side)) for length in photo.size)
        crops.append(np.asarray(photo.resize((16, 16), Image.Resampling.BOX, (left, top, left + side, top + side))))
    return labelled(np.stack(crops), rng.integers(1000, size=PHOTO_CROPS))
