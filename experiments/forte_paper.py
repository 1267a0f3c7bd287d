"""Forte with CIFAR-10 as the task: its published protocol, our pooled one, and `auto` with no client labels."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

import fedfilter
from experiments.common import Row, main, save_table
from fedfilter.encoders.backbones import open_encoder
from fedfilter.filters.forte import ball_radii, density_model, prdc
from fedfilter.images.collection import Images
from fedfilter.images.labels import labelled
from fedfilter.images.named import open_data
from fedfilter.simulation.scoring import detection_figures

SMALL, BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"
ENCODERS = {
    "small@112": [f"{SMALL}@112"],
    "small@224": [f"{SMALL}@224"],
    "base@224": [f"{BASE}@224"],
    "small@224+base@224": [f"{SMALL}@224", f"{BASE}@224"],
}
JUNK = ("cifar100", "mnist", "fashionmnist")
REFERENCE, EACH = 8000, 4000  # the published protocol needs a test set as large as half of the reference
COLUMNS = ["protocol", "encoder", "k", "density", "junk", "auroc", "fpr95"]
GOOD = np.arange(2 * EACH) < EACH


@cache
def images(name: str, part: int = 0, count: int = EACH) -> Images:
    source = open_data(name)[part]
    assert source
    chosen = source.take(np.random.default_rng(0).permutation(len(source))[:count])
    return labelled(chosen.pixels(32)[0], chosen.targets)


@cache
def embeddings(encoder: str, name: str, part: int = 0, count: int = EACH) -> np.ndarray:
    return open_encoder(encoder).embed(images(name, part, count), 32)[0]


def client(junk: str) -> np.ndarray:
    return np.concatenate([images("cifar10", 1).items, images(junk).items])


def published(encoders: Sequence[str], k: int, density: str, junk: str, *, mixed: bool) -> np.ndarray:
    """Each set gets its radii from itself. Unless `mixed`, good and junk are separate sets, which no client has."""
    usual, tested = [], []
    for encoder in encoders:
        anchors, others = np.split(embeddings(encoder, "cifar10", 0, REFERENCE), 2)
        sets = [embeddings(encoder, "cifar10", 1), embeddings(encoder, junk)]
        radii = ball_radii(anchors, k)
        usual.append(prdc(others, anchors, radii, k))
        tested.append(
            np.concatenate([prdc(own, anchors, radii, k) for own in ([np.concatenate(sets)] if mixed else sets)])
        )
    return -density_model(np.hstack(usual), density)(np.hstack(tested))


def _row(scores: np.ndarray, *settings: object) -> Row:
    return dict(zip(COLUMNS, settings, strict=False)) | detection_figures(GOOD, scores)


def _settings() -> list[tuple[str, int, str]]:
    by_encoder = [(name, k, "gmm") for name in ENCODERS for k in (5, 20)]
    by_density = [("base@224", k, density) for k in (5, 20) for density in ("kde", "svm")]
    return [*by_encoder, *by_density, ("base@224", 10, "gmm"), ("base@224", 50, "gmm")]


def as_published() -> None:
    rows = []
    for (name, k, density), junk in product(_settings(), JUNK):
        rows.append(
            _row(published(ENCODERS[name], k, density, junk, mixed=False), "separate sets", name, k, density, junk)
        )
        if (name, k) == ("base@224", 5):
            rows.append(
                _row(published(ENCODERS[name], k, density, junk, mixed=True), "one set", name, k, density, junk)
            )
    save_table("forte-published", COLUMNS, rows)


def pooled() -> None:
    rows = []
    for name, k, density in _settings():
        fitted = fedfilter.fit(
            images("cifar10", 0, REFERENCE).items, "forte", encoder=ENCODERS[name], k=k, density=density
        )
        rows += [_row(fitted.screen(client(junk)).scores, "pooled", name, k, density, junk) for junk in JUNK]
    save_table("forte-pooled", COLUMNS, rows)


def auto() -> None:
    rows, reference = [], images("cifar10", 0, REFERENCE)
    for name, labels in product(("default", "base@224"), (True, False)):
        fitted = fedfilter.fit(reference if labels else reference.items, encoder=ENCODERS.get(name))
        protocol = "auto" if labels else "auto, unlabelled reference"
        rows += [_row(fitted.screen(client(junk)).scores, protocol, name, None, None, junk) for junk in JUNK]
    save_table("forte-auto", COLUMNS, rows)


if __name__ == "__main__":
    main(as_published, pooled, auto)
