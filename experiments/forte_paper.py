"""Forte with CIFAR-10 as the task: its published protocol, our own, and `auto` with no client labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

import fedfilter
from experiments.common import Row, main, save_table
from fedfilter.encoders.backbones import open_encoder
from fedfilter.filters.methods.forte import Forte, ball_radii, density_model, novelty_alone, prdc
from fedfilter.images.collection import Images
from fedfilter.images.labels import labelled
from fedfilter.images.named import open_data
from fedfilter.simulation.scoring import detection_figures

SMALL, BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"
ENCODERS = {
    "small@140": [f"{SMALL}@140"],
    "small@224": [f"{SMALL}@224"],
    "base@224": [f"{BASE}@224"],
    "small@140+base@224": [f"{SMALL}@140", f"{BASE}@224"],
}
JUNK = ("cifar100", "mnist", "fashionmnist")
PUBLISHED = {"separate sets": False, "one set": True}
COLUMNS = ["protocol", "encoder", "k", "density", "junk", "auroc", "fpr95"]


@cache
def images(name: str, count: int, part: int = 0) -> Images:
    source = open_data(name)[part]
    assert source
    chosen = source.take(np.random.default_rng(0).permutation(len(source))[:count])
    return labelled(chosen.pixels(32)[0], chosen.targets)


@dataclass(frozen=True)
class Trial:
    """`each` good images and as much junk. The published protocol needs a reference of twice that."""

    junk: str
    each: int

    @property
    def sets(self) -> tuple[Images, Images, Images]:
        return images("cifar10", 2 * self.each), images("cifar10", self.each, 1), images(self.junk, self.each)

    def figures(self, scores: np.ndarray, *settings: object) -> Row:
        found = detection_figures(np.arange(2 * self.each) < self.each, scores)
        return dict(zip(COLUMNS, settings, strict=False)) | {"junk": self.junk} | found

    def screen(self, fitted: fedfilter.Filter) -> np.ndarray:
        return fitted.screen(np.concatenate([part.items for part in self.sets[1:]])).scores

    def published(self, encoders: Sequence[str], k: int, density: str, *, mixed: bool) -> np.ndarray:
        """Each set gets its radii from itself. Unless `mixed`, good and junk come apart, as on no client."""
        usual, tested = [], []
        for encoder in encoders:
            reference, *sets = self._embeddings(encoder)
            anchors, others = np.split(reference, 2)
            radii = ball_radii(anchors, k)
            usual.append(prdc(others, anchors, radii, k))
            parts = [np.concatenate(sets)] if mixed else sets
            tested.append(np.concatenate([prdc(own, anchors, radii, k) for own in parts]))
        return -density_model(np.hstack(usual), density)(np.hstack(tested))

    def alone(self, encoder: str, k: int, density: str) -> np.ndarray:
        """The score of the method `forte`, before the decision step."""
        reference, *sets = self._embeddings(encoder)
        forte = Forte.fit(reference, np.arange(len(reference)) < self.each, [reference.shape[1]], k, density)
        return forte.evidence(novelty_alone(forte, np.concatenate(sets))).novelty

    @cache  # noqa: B019
    def _embeddings(self, name: str) -> list[np.ndarray]:
        encoder = open_encoder(name)
        return [encoder.embed(part, 32)[0] for part in self.sets]


def by_encoder() -> None:
    """Small sets, since DINOv2-base takes half a second for each image on one core."""
    trials = [Trial(junk, 250) for junk in JUNK]
    rows = [
        trial.figures(trial.published(ENCODERS[name], k, "gmm", mixed=mixed), protocol, name, k, "gmm")
        for name, k, trial, (protocol, mixed) in product(ENCODERS, (5, 20), trials, PUBLISHED.items())
    ]
    save_table("forte-by-encoder", COLUMNS, rows)


def by_density() -> None:
    trials, name, rows = [Trial(junk, 1000) for junk in JUNK], "small@140", []
    for k, density, trial in product((5, 10, 20, 50), ("gmm", "kde", "svm"), trials):
        scores = {key: trial.published(ENCODERS[name], k, density, mixed=mixed) for key, mixed in PUBLISHED.items()}
        scores["alone"] = trial.alone(ENCODERS[name][0], k, density)
        rows += [trial.figures(own, protocol, name, k, density) for protocol, own in scores.items()]
    save_table("forte-by-density", COLUMNS, rows)


def auto() -> None:
    """The whole test sets of CIFAR-10 and CIFAR-100, mixed in one client with no labels."""
    trial, rows = Trial("cifar100", 10_000), []
    for size, labels in ((5000, True), (20_000, True), (5000, False)):
        reference = images("cifar10", size)
        protocol = f"auto, {size:,} {'labelled' if labels else 'unlabelled'} reference images"
        rows.append(trial.figures(trial.screen(fedfilter.fit(reference if labels else reference.items)), protocol))
    save_table("forte-auto", ["protocol", "junk", "auroc", "fpr95"], rows)


if __name__ == "__main__":
    main(by_encoder, by_density, auto)
