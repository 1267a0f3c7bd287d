"""What a linear probe needs to know of a set of images. The sums of several sets add up to those of their union."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.evidence.space import by_encoder, directions
from fedfilter.filters.stats.neighbours import products

WIDEST = 384  # of one encoder's features in the sums, whose size grows with the square of the width


def summed_widths(widths: Sequence[int]) -> list[int]:
    return [min(width, WIDEST) for width in widths]


def features(embeddings: Floats, widths: Sequence[int]) -> Floats:
    """φ: each encoder's embedding at length 1, thinned evenly to `WIDEST` entries, and then a 1."""
    parts = zip(by_encoder(embeddings, widths), kept := summed_widths(widths), strict=True)
    thinned = np.hstack([part[:, np.arange(width) * part.shape[1] // width] for part, width in parts])
    return np.pad(directions(thinned, kept), ((0, 0), (0, 1)), constant_values=1)


@dataclass(frozen=True)
class Sums:
    gram: Floats
    """Σ w·φφᵀ."""
    by_class: Floats
    """Σ w·φ over each class's images. The last column counts them."""
    noised: Floats
    """The same from nodes with a privacy budget, which send nothing else."""
    noise: Floats
    """One entry: the variance of the noise in each entry of `noised`."""

    @classmethod
    def of(cls, features: Floats, labels: Ints, weights: Floats, classes: int) -> Sums:
        weighted = (features * weights[:, None]).T
        by_class = products((labels == np.arange(classes)[:, None]).astype(np.float32), weighted).astype(np.float64)
        return cls(products(weighted, features.T).astype(np.float64), by_class, np.zeros_like(by_class), np.zeros(1))

    @classmethod
    def empty(cls, widths: Sequence[int], classes: int) -> Sums:
        return cls.of(np.zeros((0, sum(summed_widths(widths)) + 1)), np.zeros(0, int), np.zeros(0), classes)

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def denoised(self, encoders: int) -> Sums:
        """With the noised sums as plain ones: classes that spread evenly around what can be believed of their means.

        Each class's offset from the common mean shrinks by signal / (signal + noise), as in a Wiener filter.
        """
        variance, width = float(self.noise[0]), self.noised.shape[1] - 1
        counts = np.where(self.noised[:, -1] > 3 * np.sqrt(variance), self.noised[:, -1], 0)
        plain = Sums(self.gram, self.by_class, 0 * self.noised, np.zeros(1))
        if (seen := counts > 0).sum() < 2:
            return plain
        centre = self.noised[seen, :-1].sum(0) / counts.sum()
        offsets = (self.noised[:, :-1] - counts[:, None] * centre) * seen[:, None]
        entries = width * (seen.sum() - 1)
        excess = np.square(offsets).sum() - variance * entries
        if excess < 5 * variance * np.sqrt(2 * entries):  # five standard errors: noise alone does not get there
            return plain
        signal = excess / entries * seen.sum() / (counts @ counts)
        means = centre + offsets * (counts * signal / (counts**2 * signal + variance + 1e-12))[:, None]
        spread = max(encoders * counts.sum() - counts @ np.square(means).sum(1), 0) / width
        found = Sums.of(np.pad(means, ((0, 0), (0, 1)), constant_values=1), np.arange(len(counts)), counts, len(counts))
        found.gram[range(width), range(width)] += spread
        return plain + found
