"""What a method tells the decision step."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.geometry import nearest
from fedfilter.images.collection import NO_LABEL

NEIGHBOURS = 10
LABEL_FLOOR = 2e-3  # even a sure prediction is wrong this often
NOVELTY_WEIGHTS = np.array([1.0, 0.5])


@dataclass(frozen=True)
class Evidence:
    """One row per image. Only `novelty` is needed; each further field lets the decision step do more."""

    novelty: Floats
    """N×1 or N×2, higher for images less like the reference. With `points`: lack of affinity, and distance."""
    groups: Ints | None = None
    """The likeliest class, so that a client with few classes is compared with those classes only."""
    points: Floats | None = None
    """Embeddings, scaled so that the reference lies at distance 1 from its mean."""
    affinities: Floats | None = None
    """N×C: about 1 for the class that an image shows, and 0 for the others."""
    logits: Floats | None = None
    """N×C, calibrated. Without them labels are not used."""
    confidence: Floats | None = None
    """What a fixed threshold applies to, if not the chance that the image is good."""

    def __len__(self) -> int:
        return len(self.novelty)

    @cached_property
    def neighbours(self) -> tuple[Floats, Ints]:
        """The distances and rows of each image's nearest others."""
        assert self.points is not None
        return nearest(self.points, self.points, NEIGHBOURS, own=True)

    def take(self, rows: Ints | Mask) -> "Evidence":
        present = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value[rows] for name, value in present.items() if value is not None})


@dataclass(frozen=True)
class Baseline:
    """The same evidence on reference images, none of it fitted to the image that it describes."""

    evidence: Evidence
    labels: Ints
    held_out: Mask
    """Rows that nothing was fitted to. They calibrate the p-values; constants are fitted to the others."""
    measure: Callable[[Floats], Evidence] | None = None
    """The evidence at any other points."""
    landmarks: int = 0
    """How fine a kernel regression these points deserve."""
    steepness: float = 0.0
    """What a unit of affinity adds to a logit."""

    @classmethod
    def unlabelled(cls, evidence: Evidence, held_out: Mask) -> "Baseline":
        return cls(evidence, np.full(len(evidence), NO_LABEL), held_out)

    def class_shares(self) -> Floats:
        assert self.evidence.logits is not None
        known = self.labels[~self.held_out & (self.labels != NO_LABEL)]
        counts = np.bincount(known, minlength=self.evidence.logits.shape[1]) + 1
        return np.asarray(counts / counts.sum())

    def standardised(self, evidence: Evidence) -> Floats:
        """Novelty, in standard deviations of the reference."""
        usual = self.evidence.novelty[~self.held_out]
        return np.asarray((evidence.novelty - usual.mean(0)) / (usual.std(0) + 1e-6), np.float64)

    def suspicion(self, evidence: Evidence, labels: Ints | None) -> Floats:
        """Novelty − log(q(y|x) / π(y)): a score that depends on one image and its label alone."""
        novelty = self.standardised(evidence)
        score = novelty @ NOVELTY_WEIGHTS[: novelty.shape[1]]
        if evidence.logits is None or labels is None:
            return np.asarray(score)
        support = label_chance(evidence.logits, labels) / self.class_shares()[labels]
        return np.asarray(score - np.where(labels == NO_LABEL, 0, np.log(support)))


def label_chance(logits: Floats, labels: Ints) -> Floats:
    """q(y|x): the chance that a good image with these logits has this label."""
    chance = np.exp(log_softmax(logits.astype(np.float64), axis=1)[np.arange(len(labels)), labels])
    return np.asarray((1 - LABEL_FLOOR) * chance + LABEL_FLOOR / logits.shape[1])
