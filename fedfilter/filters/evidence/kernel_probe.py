"""Evidence from trusted images: kernel ridge regression of their classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.evidence.constants import KERNEL_RIDGE
from fedfilter.filters.evidence.evidence import (
    Evidence,
    Probed,
    Usual,
    class_targets,
    is_known,
    label_margin,
    suspicion,
)
from fedfilter.filters.evidence.space import Space, directions
from fedfilter.filters.stats.conformal import conformal_p_values
from fedfilter.filters.stats.neighbours import products, squared_distances
from fedfilter.filters.stats.ridge import gaussian_kernel, leave_one_out, ridge_root, whiten
from fedfilter.filters.stats.special import logit
from fedfilter.images.collection import NO_LABEL


@dataclass(frozen=True)
class Regression:
    """The anchors come first, so the leading block of the Cholesky factor is the regression on them alone."""

    points: Floats
    labels: Ints
    classes: int
    anchors: int

    @cached_property
    def _points(self) -> Floats:
        return torch.as_tensor(self.points).float().numpy()

    def kernel(self, points: Floats) -> torch.Tensor:
        return gaussian_kernel(squared_distances(self._points, points))

    @cached_property
    def _factors(self) -> tuple[torch.Tensor, torch.Tensor]:
        root = ridge_root(self.kernel(self.points), KERNEL_RIDGE)
        return root, whiten(root, class_targets(self.labels, self.classes))

    def explain(self, points: Floats) -> torch.Tensor:
        """L⁻¹·k(reference, points), from which `predict` follows."""
        return whiten(self._factors[0], self.kernel(points))

    def predict(self, explained: torch.Tensor, rows: int | None = None) -> tuple[Floats, Floats]:
        """Affinities and their variances, from the first `rows` reference images."""
        part = explained[:rows]
        return (part.T @ self._factors[1][:rows]).numpy(), (1 - part.square().sum(0)).numpy()

    def leave_one_out(self) -> tuple[Floats, Floats]:
        return leave_one_out(self._factors[0], class_targets(self.labels, self.classes), KERNEL_RIDGE)


@dataclass(frozen=True)
class KernelProbe:
    widths: Sequence[int]
    space: Space
    regression: Regression
    usual: Usual
    usual_novelty: Floats
    calibration: Floats
    """2×n: the held-out images' suspicion, with their labels and without."""
    labelled: bool
    home_made: bool = False

    @classmethod
    def fit(
        cls,
        embeddings: Floats,
        labels: Ints,
        anchor: Mask,
        widths: Sequence[int],
        shares: Sequence[float],
        *,
        limit: int,
        trained_on_anchors: bool = False,
        picked: Mask | None = None,
    ) -> KernelProbe:
        """Decisions rest on up to `limit` images, and p-values on the anchors among them alone.

        Anchors that the encoder was trained on, or that were `picked` as hard, say nothing about what is usual.
        """
        order = np.lexsort((rank_in_class(labels), ~anchor))
        if trained_on_anchors:  # it draws them too tightly to their labels, so they give way to held-out images
            order = np.delete(order, np.s_[max(limit // 5, limit - (~anchor).sum()) : anchor.sum()])
        placed, labels, anchor = directions(embeddings[order], widths), labels[order], anchor[order]
        space = Space.around(placed[anchor].mean(0, np.float64), widths, shares)
        points = torch.from_numpy(space.place(placed)).half().numpy()
        if not (labelled := bool((labels != NO_LABEL).all())):
            labels = _clusters(points.astype(np.float32), anchor)
        regression = Regression(points[:limit], labels[:limit], int(labels.max()) + 1, min(int(anchor.sum()), limit))

        explained = regression.explain(points[~anchor])
        held_out = regression.predict(explained, regression.anchors)
        calibration = [suspicion(*held_out, labels[~anchor], np.array(known)) for known in (True, False)]
        affinities, variances = np.zeros((len(points), regression.classes)), np.zeros(len(points))
        affinities[~anchor], variances[~anchor] = regression.predict(explained)
        affinities[:limit], variances[:limit] = regression.leave_one_out()
        fair = ~anchor if trained_on_anchors else ~anchor | (np.arange(len(points)) < limit)
        fair &= True if picked is None else ~picked[order]
        usual = _usual(regression, labels[fair], affinities[fair], variances[fair])
        novelty = _novelty(variances[fair])
        return cls(widths, space, regression, usual, novelty, np.array(calibration), labelled, trained_on_anchors)

    @property
    def calibration_size(self) -> int:
        return int(self.calibration.shape[1])

    @property
    def examples(self) -> tuple[Floats, Ints]:
        """The reference's points and classes. The classes take turns, so the first few have some of each."""
        return self.regression.points, self.regression.labels

    def place(self, embeddings: Floats) -> Floats:
        return self.space.place(directions(embeddings, self.widths))

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        points = self.place(embeddings)
        explained = self.regression.explain(points)
        affinities, variances = self.regression.predict(explained)
        known = is_known(labels, self.usual.counts)
        scores = suspicion(*self.regression.predict(explained, self.regression.anchors), labels, known)
        p_values = np.where(known, *(conformal_p_values(scores, own) for own in self.calibration))
        origin = {"unlabelled_reference": float(not self.labelled)}
        probed = Probed(
            points,
            affinities,
            variances,
            lambda kernel: kernel - explained.T @ explained,
            self.usual,
            origin,
            self.home_made,
        )
        return Evidence(_novelty(variances), self.usual_novelty, p_values, probed)


def rank_in_class(labels: Ints) -> Ints:
    """How many earlier images have each image's label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _novelty(variances: Floats) -> Floats:
    """The variance crowds against 1 far from the reference."""
    return np.asarray(logit(variances.clip(1e-4, 1 - 1e-4)), np.float32)


def _usual(regression: Regression, labels: Ints, affinities: Floats, variances: Floats) -> Usual:
    def class_means(labels: Ints, values: np.ndarray) -> Floats:
        members = labels == np.arange(regression.classes)[:, None]
        return products(members / members.sum(1, keepdims=True).clip(1), values.T)

    means = class_means(labels, affinities)
    return Usual(
        np.bincount(regression.labels, minlength=regression.classes).astype(np.float32),
        means,
        float(np.sqrt(np.square(affinities - means[labels]).sum(1).mean())),
        class_means(regression.labels, regression.points),
        float(variances.mean()),
        class_means(labels, (affinities.argmax(1) == labels)[:, None])[:, 0],
        np.column_stack([labels, label_margin(affinities, labels), affinities.max(1)]).astype(np.float32),
    )


def _clusters(points: Floats, anchor: Mask) -> Ints:
    """Stand-ins for classes, where the reference has no labels."""
    from sklearn.cluster import KMeans

    return np.asarray(KMeans(min(10, anchor.sum() // 10), random_state=0).fit(points[anchor]).predict(points), int)
