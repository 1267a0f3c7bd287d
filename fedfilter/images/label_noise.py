"""Wrong labels for simulated clients: drawn, or as people gave them."""

import zipfile
from pathlib import Path

import numpy as np

from fedfilter.arrays import Floats, Ints
from fedfilter.confidential import log
from fedfilter.config import LabelNoise
from fedfilter.errors import FedFilterError, first_line
from fedfilter.images.collection import Images
from fedfilter.storage import data_folder

GLANCE = 8  # the pixels across that a hasty annotator sees
LEAST_CHANCE = 1e-3


def mislabel(images: Images, classes: int, rate: float, kind: LabelNoise, rng: np.random.Generator) -> Ints:
    """The images' labels, of which exactly the share `rate` is changed."""
    labels, count = images.targets, round(rate * len(images))
    if kind == "instance" and count:
        return confused(labels, _glance(images, classes), count, rng)
    wrong = rng.permutation(len(labels)) < count
    step = 1 if kind == "pair" else rng.integers(1, classes, len(labels))
    return np.where(wrong, (labels + step) % classes, labels)


def confused(labels: Ints, chances: Floats, count: int, rng: np.random.Generator) -> Ints:
    """`count` images, drawn by the chance of misreading them, each get another class, drawn by its chance."""
    others = np.where(np.eye(chances.shape[1], dtype=bool)[labels], 0, np.maximum(chances, LEAST_CHANCE))
    misread, changed = others.sum(1), labels.copy()
    wrong = rng.choice(len(labels), count, replace=False, p=misread / misread.sum())
    changed[wrong] = rng.multinomial(1, others[wrong] / misread[wrong, None]).argmax(1)
    return changed


def _glance(images: Images, classes: int) -> Floats:
    """Each image's chance of each class, by a linear model of this client's own thumbnails."""
    from sklearn.linear_model import LogisticRegression

    chances, present = np.zeros((len(images), classes)), np.unique(images.targets)
    if len(present) > 1:
        pixels = images.pixels(GLANCE)[0].reshape(len(images), -1) / 255
        pixels -= pixels.mean(0)
        chances[:, present] = LogisticRegression(max_iter=1000).fit(pixels, images.targets).predict_proba(pixels)
    return chances


def people_labels(source: str, true: Ints, classes: Ints) -> Ints:
    """The array that `FILE.npz:KEY` names: for each image, one of the numbers in `classes`."""
    name, _, key = source.rpartition(":")
    if not name.lower().endswith(".npz"):
        raise FedFilterError(f"data.labels is {source!r}. Write it as FILE.npz:KEY.")
    path = next((path for path in (Path(name).expanduser(), data_folder() / name) if zipfile.is_zipfile(path)), None)
    if path is None:
        raise FedFilterError(f"there is no whole .npz file {name}, here or in {data_folder()}. Correct data.labels.")
    try:
        with np.load(path) as file:
            labels, keys = file.get(key), ", ".join(file)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise FedFilterError(f"cannot read {path}: {first_line(error)}. Save plain arrays with numpy.savez.") from error
    if labels is None:
        raise FedFilterError(f"{path} has no array named {key!r}. Use one of {keys}.")
    if (labels := np.squeeze(labels)).shape != true.shape:
        raise FedFilterError(
            f"{source} has the shape {labels.shape}, and data.good has {len(true):,} images. Give one label for each."
        )
    used = np.isin(true, classes)
    if labels.dtype.kind not in "iuf" or not np.isin(labels[used], classes).all():
        raise FedFilterError(
            f"{source} holds labels that data.good lacks. Use its class numbers, {classes[0]} to {classes[-1]}."
        )
    if (agreement := (labels == true)[used].mean()) < 1.2 / len(classes):
        log.warning(
            "fedfilter: only %.0f%% of %s agree with data.good, as by chance. Check the order of its rows.",
            *(100 * agreement, source),
        )
    return np.where(used, labels, true).astype(np.int64)
