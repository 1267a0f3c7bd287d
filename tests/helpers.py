import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fedfilter.filters.evidence.kernel_probe import KernelProbe

NAMES = [
    f"{number} {word}"
    for number, word in enumerate(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
]
ROOT = Path(__file__).parent.parent
needs_real_data = pytest.mark.skipif(not os.environ.get("FEDFILTER_DATA"), reason="FEDFILTER_DATA is not set")


def pixel_encoder():
    return torch.nn.Flatten()


def write_folder(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / NAMES[label] / f"{number:04}.png")
    return folder


def first(data, count):
    return data[0][:count], data[1][:count]


def flipped(data, count):
    """The first `count` of the digits get another label."""
    rows = np.arange(len(data[1]))
    return data[0], (data[1] + (rows < count) * (1 + rows % 9)) % 10


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def tiny(*settings):
    """`--set` options for a run of a second or two."""
    base = ["clients.count=2", "clients.good=100", "clients.junk=60", "data.reference=120", "data.test=100"]
    base += ["train.rounds=2", "train.epochs=1", "filter.epochs=8"]
    return [*base, *settings]


def stripes(count, seed):
    """8×8 images of noisy stripes, across for label 0 and down for label 1."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    across = np.indices((8, 8))[labels] % 2 * 120
    return (across + rng.integers(100, size=(count, 8, 8))).astype(np.uint8), labels


def blobs(rng, count, width=6, classes=3, gap=2):
    """Embeddings in one round cloud for each class, and their labels."""
    labels = rng.integers(classes, size=count)
    return (rng.normal(size=(count, width)) + gap * np.eye(width)[labels] + 3).astype(np.float32), labels


def kernel_probe(points, labels):
    return KernelProbe.fit(points, labels, np.arange(len(points)) % 3 > 0, [points.shape[1]], [1], limit=len(points))
