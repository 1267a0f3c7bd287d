"""`auto` on tasks unlike CIFAR-10: 2 to 200 classes, uneven classes, and small, large and unlabelled references."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

import fedfilter
from experiments.common import main, save_table
from fedfilter.images.cameras import photograph
from fedfilter.images.named import open_data
from fedfilter.simulation.scoring import share

Labelled = tuple[np.ndarray, np.ndarray]
GOOD, JUNK, POOR = 1000, 500, 200


@cache
def load(name: str) -> Labelled:
    source = open_data(name)[0]
    source = source.take(np.random.default_rng(11).permutation(len(source)))
    return source.pixels(32)[0], source.targets


def only(*classes: int) -> Labelled:
    images, labels = load("cifar10")
    chosen = np.isin(labels, classes)
    return images[chosen], np.searchsorted(classes, labels[chosen])


def uneven() -> Labelled:
    """Each class has 0.65 times the images of the one before, so the last has a fiftieth of the first."""
    images, labels = load("cifar10")
    chosen = np.random.default_rng(0).random(len(labels)) < 0.65**labels
    return images[chosen], labels[chosen]


def halved() -> Labelled:
    """Each CIFAR-100 class split into its darker and its brighter half, which the encoder can hardly tell apart."""
    images, labels = load("cifar100")
    brightness = images.mean((1, 2, 3))
    medians = np.array([np.median(brightness[labels == label]) for label in range(100)])
    return images, 2 * labels + (brightness > medians[labels])


TASKS: dict[str, tuple[Callable[[], Labelled], int, str]] = {  # the images, the reference's size, and the near junk
    "cats and dogs": (partial(only, 3, 5), 1000, "cifar100"),
    "ships and trucks, 200 images": (partial(only, 8, 9), 200, "cifar100"),
    "uneven CIFAR-10": (uneven, 2000, "cifar100"),
    "CIFAR-10, 49,000 images": (partial(load, "cifar10"), 49_000, "cifar100"),
    "CIFAR-10, unlabelled": (partial(load, "cifar10"), 2000, "cifar100"),
    "CIFAR-100": (partial(load, "cifar100"), 5000, "cifar10"),
    "CIFAR-100, 1,500 images": (partial(load, "cifar100"), 1500, "cifar10"),
    "200 classes": (halved, 5000, "cifar10"),
}


def clients(images: np.ndarray, labels: np.ndarray, near: str) -> Iterator[tuple[str, Labelled, int]]:
    """Each kind of client, and how many of its images, the first ones, are good."""
    rng, classes = np.random.default_rng(0), labels.max() + 1
    yield "clean", (images, labels), GOOD
    yield "poor camera", (np.stack([photograph(image, "jpeg", rng) for image in images[:POOR]]), labels[:POOR]), POOR
    for kind, source in (("MNIST", "mnist"), ("near junk", near)):
        junk = load(source)[0][:JUNK], rng.integers(classes, size=JUNK)
        yield kind, (np.concatenate([images, junk[0]]), np.concatenate([labels, junk[1]])), GOOD
    wrong = np.arange(GOOD) >= 0.8 * GOOD
    yield "20% wrong labels", (images, (labels + wrong * rng.integers(1, classes, GOOD)) % classes), (~wrong).sum()


def unlike_cifar() -> None:
    rows = []
    for task, (make, size, near) in TASKS.items():
        images, labels = make()
        reference = images[GOOD:][:size], labels[GOOD:][:size]
        fitted = fedfilter.fit(reference[0] if "unlabelled" in task else reference)
        for kind, data, good in clients(images[:GOOD], labels[:GOOD], near):
            kept, stayed = np.split(fitted.screen(data).keep, [good])
            rows.append({"task": task, "client": kind, "kept": share(kept), "removed": share(~stayed)})
    save_table("tasks", ["task", "client", "kept", "removed"], rows)


if __name__ == "__main__":
    main(unlike_cifar)
