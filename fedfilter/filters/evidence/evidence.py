"""What a method tells the decision step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.stats.conformal import conformal_p_values
from fedfilter.images.collection import NO_LABEL


@dataclass(frozen=True)
class Usual:
    """What a probe makes of the reference's own images, each left out of the fit that judges it."""

    counts: Floats
    """C: the images of each class."""
    affinities: Floats
    """C×C: the mean affinity of each class's images (rows) for each class."""
    spread: float
    """The root mean square distance of an image's affinities from its class's."""
    directions: Floats
    """C×D: each class's mean point."""
    variance: float
    """The mean variance of a prediction."""
    recalls: Floats
    """C: the share of each class's images that it recognises."""
    sample: Floats
    """n×3: each image's class, its `label_margin` and its highest affinity. Sums give none."""

    @property
    def accuracy(self) -> float:
        return float(self.counts @ self.recalls / self.counts.sum())


@dataclass(frozen=True)
class Probed:
    """A probe's view of N images, among C classes."""

    points: Floats
    """N×D embeddings, placed so that the reference lies at distance 1 from its mean."""
    affinities: Floats
    """N×C: about 1 − 1/C for the class that an image shows, and −1/C for the others."""
    variances: Floats
    """Of the affinities: high where the reference has nothing like the image."""
    covariance: Callable[[torch.Tensor], torch.Tensor]
    """From the Gaussian kernel among the images, the N×N covariance that the reference leaves open."""
    usual: Usual
    origin: dict[str, float]
    """Measurements of where the probe came from."""
    home_made: bool = False
    """Whether the encoder was trained on the reference, and so knows no other kind of image."""


@dataclass(frozen=True)
class Evidence:
    """One row per image. Only novelty is needed; a probe lets the decision step use labels and neighbours."""

    novelty: Floats
    """Higher for images that are less like the reference."""
    usual_novelty: Floats
    """That of reference images; empty if the filter holds only sums."""
    p_values: Floats
    probed: Probed | None = None
    confidence: Floats | None = None
    """What a fixed threshold applies to, if not the chance that the image is good."""

    @classmethod
    def of_novelty(cls, novelty: Floats, usual: Floats, held_out: Mask) -> Evidence:
        return cls(novelty, usual, conformal_p_values(novelty, usual[held_out]))

    @property
    def deviations(self) -> Floats:
        """Novelty in the reference's standard deviations. Sums give none: there, each doubling of variance is two."""
        if self.probed and not len(self.usual_novelty):
            return np.asarray(2 * np.log2(self.probed.variances / self.probed.usual.variance))
        return np.asarray((self.novelty - self.usual_novelty.mean()) / (self.usual_novelty.std() + 1e-6))


class Scorer(Protocol):
    """A method's fitted state: a frozen dataclass of arrays and JSON values, which is how the filter file stores it."""

    @property
    def calibration_size(self) -> int:
        """How many held-out images stand behind the p-values."""

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence: ...


class HeldOut:
    """A scorer that keeps the reference images which it was not fitted to. `held_out` marks those that calibrate."""

    held_out: Mask

    @property
    def calibration_size(self) -> int:
        return int(self.held_out.sum())


def is_known(labels: Ints, counts: Floats) -> Mask:
    """Whether each label is that of a class which the reference has images of. New classes number from C up."""
    return np.isin(labels, np.flatnonzero(counts > 0))


def class_targets(labels: Ints, classes: int) -> Floats:
    """One-hot rows less 1/C. Zero without a label."""
    has_label = labels[:, None] != NO_LABEL
    return np.asarray(((labels[:, None] == np.arange(classes)) - 1 / classes) * has_label, np.float32)


def rivals(values: Floats, labels: Ints) -> Ints:
    """The best class other than the label."""
    return np.where(labels[:, None] == np.arange(values.shape[1]), -np.inf, values).argmax(1)


def label_margin(affinities: Floats, labels: Ints) -> Floats:
    """The affinity for the label, less that for the best other class."""
    rows = np.arange(len(labels))
    return np.asarray(affinities[rows, labels] - affinities[rows, rivals(affinities, labels)])


def suspicion(affinities: Floats, variances: Floats, labels: Ints, known: Mask) -> Floats:
    """The score behind a probe's p-values: the variance, less the affinity for the label or else the highest."""
    columns = np.where(known, labels, affinities.argmax(1))
    return np.asarray(variances - affinities[np.arange(len(labels)), columns])
