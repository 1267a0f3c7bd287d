"""The references and clients of the benchmark, written once to a temporary folder."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from fedfilter.arrays import Mask
from fedfilter.config_files import load_config
from fedfilter.filters.evidence.kernel_probe import rank_in_class
from fedfilter.images.collection import Images
from fedfilter.images.mixture import GOOD, mix
from fedfilter.images.sources import as_images
from fedfilter.storage import data_folder

PHOTOS = {  # the folder, the size of the reference, and the junk that is nearest to it
    "leaves": ("plantvillage_apple", 400, "plantvillage_background"),
    "objects": ("caltech101", 1010, "caltech_clutter"),
    "waste": ("trashnet", 500, "office_caltech/amazon"),
    "chest": ("chest_xray", 300, "brain_mri"),
}
CIFAR_REFERENCE, BAD_SHARE = 5000, 0.2
CLEAN, WRONG, NEAR = "clean", "20% wrong labels", "20% near junk"
Write = Callable[[object, Path], None]
"""Saves an image under a path that has no extension yet."""


@dataclass(frozen=True, eq=False)
class Client:
    task: str
    name: str
    path: Path
    good: Mask
    """By the number in each file's name, or by row."""


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="fedfilter-benchmark-")


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def mixture(*settings: str):
    config = load_config("cifar", ["seed=7", *settings])
    return mix(config.data, config.clients, config.seed)


def copy_file(file, place: Path) -> None:
    shutil.copyfile(file, place.with_suffix(Path(file).suffix))


def save_png(pixels, place: Path) -> None:
    Image.fromarray(pixels).save(place.with_suffix(".png"), compress_level=1)


def write_folder(items: Sequence, labels: Sequence[str], write: Write = copy_file, first: int = 0) -> Path:
    folder = new_folder()
    for label in set(labels):
        (folder / label).mkdir()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, items, [folder / label / str(number) for number, label in enumerate(labels, first)]))
    return folder


def write_arrays(pixels: np.ndarray, labels: np.ndarray) -> Path:
    np.savez(path := new_folder() / "data.npz", x=pixels, y=labels)
    return path


def _shuffled(images: Images) -> Images:
    return images.take(np.random.default_rng(7).permutation(len(images)))


@cache
def _split(task: str) -> tuple[Images, Images]:
    """A reference with even classes, and the other photos in random order."""
    images = _shuffled(as_images(data_folder() / PHOTOS[task][0]))
    chosen, others = np.split(np.argsort(rank_in_class(images.targets), kind="stable"), [PHOTOS[task][1]])
    return images.take(chosen), _shuffled(images.take(others))


@cache
def reference(task: str) -> tuple[Path, int]:
    """Where it is, and its size."""
    if task == "CIFAR-10":
        images = _cifar("mnist", 1, 0).reference
        return write_arrays(images.items, images.targets), len(images)
    images = _split(task)[0]
    return write_folder(images.items, images.label_names()), len(images)


def draw(task: str, kind: str, count: int) -> tuple[list[str], list[str], Mask]:
    """Files that are not in the reference, their labels, and which are good."""
    pool, rng = _split(task)[1], np.random.default_rng(7)
    files, targets = np.array(pool.items[:count], object), pool.targets[:count].copy()
    bad = rng.permutation(count) < (kind != CLEAN) * BAD_SHARE * count
    if kind == WRONG:
        targets[bad] = (targets[bad] + rng.integers(1, len(pool.classes), bad.sum())) % len(pool.classes)
    if kind == NEAR:
        files[bad] = _shuffled(as_images(data_folder() / PHOTOS[task][2])).items[: bad.sum()]
    return files.tolist(), [pool.classes[target] for target in targets], ~bad


@cache
def photo_client(task: str, kind: str, count: int, write: Write = copy_file) -> Client:
    files, labels, good = draw(task, kind, count)
    return Client(task, f"{task}, {kind}", write_folder(files, labels, write), good)


def _cifar(junk: str, good_count: int, junk_count: int):
    counts = f"clients.good={good_count}", f"clients.junk={junk_count}"
    return mixture(f"data.reference={CIFAR_REFERENCE}", "clients.count=1", f"data.junk={junk}", *counts)


def draw_cifar(junk: str, count: int) -> tuple[np.ndarray, np.ndarray, Mask]:
    """The same as `draw`, with 6 images of junk for 5 of CIFAR-10."""
    data = _cifar(junk, good := count * 5 // 11, count - good)
    return data.clients[0].items, data.clients[0].targets, data.truths[0].kinds == GOOD


@cache
def cifar_client(junk: str, count: int, files: bool = False) -> Client:
    pixels, labels, good = draw_cifar(junk, count)
    path = write_folder(pixels, labels.astype(str), save_png) if files else write_arrays(pixels, labels)
    return Client("CIFAR-10", f"CIFAR-10 with {junk}, {'PNG files' if files else 'an array'}", path, good)
