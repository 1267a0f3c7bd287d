"""Evidence from sums alone: linear ridge regression of the classes. It holds nothing of any single image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints
from fedfilter.filters.evidence.constants import LINEAR_RIDGE, LOCAL_SHARE
from fedfilter.filters.evidence.evidence import Evidence, Probed, Usual, class_targets, is_known, suspicion
from fedfilter.filters.evidence.space import Space
from fedfilter.filters.evidence.sums import Sums, features, summed_widths
from fedfilter.filters.stats.ridge import ridge_root, whiten, without_own_target
from fedfilter.filters.stats.special import ndtr


@dataclass(frozen=True)
class _Solution:
    space: Space
    root: torch.Tensor
    """Of the points' scatter matrix plus the ridge."""
    weights: torch.Tensor
    """From whitened points to affinities, less `prior`."""
    prior: Floats
    usual: Usual
    noised_share: float


@dataclass(frozen=True)
class LinearProbe:
    widths: Sequence[int]
    shares: Sequence[float]
    sums: Sums
    screened: bool
    """Whether the images were weighted by their chance of being good, or are trusted."""

    calibration_size = 0

    @property
    def usual(self) -> Usual:
        return self._solution.usual

    @property
    def space(self) -> Space:
        return self._solution.space

    @property
    def examples(self) -> tuple[Floats, Ints]:
        """It holds no point of the reference."""
        return self.usual.directions[:0], np.zeros(0, int)

    @cached_property
    def scout(self) -> LinearProbe:
        """The probe on the first encoder alone, whose sums are among these."""
        columns, sums = np.r_[: summed_widths(self.widths)[0], -1], self.sums.denoised(len(self.widths))
        own = Sums(sums.gram[np.ix_(columns, columns)], sums.by_class[:, columns], sums.noised[:, columns], sums.noise)
        return LinearProbe(self.widths[:1], [1], own, self.screened)

    def place(self, embeddings: Floats) -> Floats:
        return self.space.place(features(embeddings, self.widths)[:, :-1])

    @cached_property
    def _solution(self) -> _Solution:
        sums = self.sums.denoised(len(self.widths))
        counts, total = sums.by_class[:, -1], sums.gram[-1, -1]
        centre = sums.gram[-1, :-1] / total
        space = Space.around(centre, summed_widths(self.widths), self.shares)
        scatter = (sums.gram[:-1, :-1] - total * np.outer(centre, centre)) * np.outer(space.scale, space.scale)
        by_class = (sums.by_class[:, :-1] - np.outer(counts, centre)) * space.scale
        root = ridge_root(torch.from_numpy(scatter), LINEAR_RIDGE).float()
        weights, prior = whiten(root, by_class.T), counts / total - 1 / len(counts)

        # Leave-one-out figures, as if every image had the mean leverage: generalised cross-validation.
        inverse = whiten(root, torch.eye(len(root)))
        leverage = min((len(root) - LINEAR_RIDGE * inverse.square().sum().item() + 1) / total, 0.9)
        explained = (weights.T @ weights).numpy()
        means = explained / counts[:, None].clip(1e-6)
        within = explained.trace() - LINEAR_RIDGE * (inverse.T @ weights).square().sum().item()
        within -= counts @ np.square(means).sum(1)
        targets = class_targets(np.arange(len(counts)), len(counts))
        affinities = without_own_target(means + prior, targets, np.full(len(counts), leverage))
        spread = float(np.sqrt(max(within, 1e-6) / total) / (1 - leverage))
        margins = (affinities.diagonal()[:, None] - affinities) / (spread * np.sqrt(2 / (len(counts) - 1)))
        usual = Usual(
            counts,
            affinities,
            spread,
            by_class / counts[:, None].clip(1e-6),
            LINEAR_RIDGE * leverage / (1 - leverage),
            2 * ndtr(margins).prod(1) * (counts > 0),  # as if the margins over the others were independent normals
            np.zeros((0, 3)),
        )
        return _Solution(space, root, weights, prior, usual, 1 - self.sums.gram[-1, -1] / total)

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool, summed: Floats | None = None) -> Evidence:
        """`summed` is the weight with which each image went into the sums, where that is known. It is taken out."""
        fit, usual = self._solution, self.usual
        points = self.place(embeddings)
        whitened = whiten(fit.root, points.T)
        affinities = (whitened.T @ fit.weights).numpy() + fit.prior
        leverage = whitened.square().sum(0).numpy() + 1 / usual.counts.sum()
        if summed is not None:
            own = (summed * leverage).clip(max=0.95)
            affinities = without_own_target(affinities, class_targets(labels, len(usual.counts)), own)
            leverage = leverage / (1 - own)
        variances = LINEAR_RIDGE * leverage

        def covariance(kernel: torch.Tensor) -> torch.Tensor:
            return torch.addmm(kernel, whitened.T, whitened, beta=LOCAL_SHARE, alpha=LINEAR_RIDGE)

        scores = suspicion(affinities, variances, labels, is_known(labels, usual.counts))
        typical = usual.variance - usual.counts @ usual.affinities.diagonal() / usual.counts.sum()
        origin = {
            "from_sums": 1.0,
            "unscreened_reference": float(not self.screened),
            "own_weight_unknown": float(summed is None),
            "noised_share": fit.noised_share,
        }
        probed = Probed(points, affinities, variances, covariance, usual, origin)
        return Evidence(np.log(variances), np.zeros(0), ndtr((typical - scores) / usual.spread).clip(1e-6), probed)
