"""From a probe's affinities, and the cosine to each class's mean, to calibrated logits.

The affinities tell neighbouring classes apart. The cosines say which wrong classes are at least plausible, which
matters where there are many.
"""

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.evidence import LABEL_FLOOR
from fedfilter.filters.geometry import unit
from fedfilter.filters.optimise import maximise, tensor

FAINT = 0.02
COSINE_SPREAD = 10.0


def class_means(points: Floats, labels: Ints, anchor: Mask) -> tuple[Floats, Floats]:
    """The direction of each class's anchors, and every point's cosine to each. No anchor counts toward its own."""
    sums = np.zeros((labels.max() + 1, points.shape[1]), np.float32)
    np.add.at(sums, labels[anchor], points[anchor])
    cosines = unit(points) @ unit(sums).T
    cosines[anchor, labels[anchor]] = (unit(points[anchor]) * unit(sums[labels[anchor]] - points[anchor])).sum(1)
    return unit(sums), cosines


def fit_link(affinities: Floats, cosines: Floats, labels: Ints) -> tuple[Floats, float]:
    """The link, 3×C: slope, offset and the faintest usual norm. Also the cosines' weight.

    Each class's slope is pulled toward a common one. Rare classes need steeper ones.
    """
    count = affinities.shape[1]
    values, nearness, rows = tensor(affinities), tensor(cosines), torch.from_numpy(labels)

    def posterior(x: torch.Tensor) -> torch.Tensor:
        common, weight, slopes, offsets = x.split([1, 1, count, count])
        logits = values * (common + slopes).exp() + offsets + COSINE_SPREAD * weight * nearness
        chance = torch.exp(-torch.nn.functional.cross_entropy(logits, rows, reduction="none"))
        penalty = torch.cat([common - 2, weight, slopes / 0.15, offsets / 0.3]).square().sum()
        return (chance + LABEL_FLOOR / count).log().sum() - penalty / 2

    free = (None, None)
    best, _ = maximise(posterior, [2, *[0] * (1 + 2 * count)], [free, (0, None), *[free] * (2 * count)])
    slopes, offsets = best[2:].reshape(2, count)
    faintest = np.full(count, np.quantile(np.linalg.norm(affinities, axis=1), FAINT))
    return np.stack([np.exp(best[0] + slopes), offsets, faintest]).astype(np.float32), float(COSINE_SPREAD * best[1])


def linked(affinities: Floats, link: Floats) -> Floats:
    """Affinities fade to zero far from the reference. Scaling them up lets a label there still be contradicted."""
    slope, offset, faintest = link
    norms = np.linalg.norm(affinities, axis=1, keepdims=True).clip(1e-6)
    return np.asarray(slope * affinities * np.maximum(1, faintest / norms) + offset)
