"""Stand-ins for the embeddings that the costly encoder has not computed, so that a whole client can be measured."""

import numpy as np
import torch

from fedfilter.arrays import Floats, Mask
from fedfilter.filters.evidence.constants import LINEAR_RIDGE, PART
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.stats.neighbours import products, squared_distances, unit
from fedfilter.filters.stats.ridge import gaussian_kernel, ridge_root


def imputed(probe: KernelProbe | LinearProbe, embeddings: Floats, seen: Mask, beliefs: Floats) -> Floats:
    """The embeddings, with the last encoder's part drawn at random for each image that is not `seen`.

    Kernel regression on the other part gives the mean. It learns from the seen images, and from some of the reference.
    `beliefs` are the N×C chances that an image shows each class, and shift the mean toward those classes.
    A random mixture of the regression's own errors brings it to length 1, or the stand-ins would crowd together.
    """
    width, (reference, classes) = probe.widths[-1], probe.examples
    reference, classes = reference[: PART // 5], classes[: PART // 5]
    points, means = probe.place(embeddings), probe.usual.directions[:, -width:]
    believed = products(beliefs, means.T)
    known = np.vstack([reference, points[seen]])
    inputs, missing = known[:, :-width], points[~seen, :-width]
    radius = np.sqrt(np.square(inputs).sum(1).mean()) + 1e-6
    targets = torch.from_numpy(np.hstack([known[:, -width:], np.vstack([means[classes], believed[seen]])])).float()

    def kernel(rows: Floats) -> torch.Tensor:
        return gaussian_kernel(squared_distances(rows, inputs) / radius**2)

    precision = torch.cholesky_inverse(ridge_root(kernel(inputs), LINEAR_RIDGE))
    weights = precision @ targets
    whole, of_class = np.hsplit((kernel(missing) @ weights).numpy(), 2)
    errors = np.subtract(*np.hsplit((weights / precision.diagonal()[:, None]).numpy(), 2))
    mean = whole + believed[~seen] - beliefs[~seen].sum(1, keepdims=True) * of_class
    noise = products(np.random.default_rng(0).standard_normal((len(missing), len(errors)), np.float32), errors.T)
    mean = mean / probe.space.scale[-width:] + probe.space.centre[-width:]
    filled = embeddings.astype(np.float32)
    filled[~seen, -width:] = mean + unit(noise) * np.sqrt((1 - np.square(mean).sum(1, keepdims=True)).clip(0))
    return filled
