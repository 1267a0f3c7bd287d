"""Evidence from embeddings, for `auto` and `fast`: a kernel classifier, and the distance to the nearest anchors."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.filters.geometry import KernelRidge, kernel, nearest, unit
from fedfilter.filters.link import class_means, fit_link, linked
from fedfilter.images.collection import NO_LABEL

RIDGE = 0.1
FINE, COARSE = 4096, 1024  # landmarks; with a cheap encoder, more would cost as much as the embedding
NEIGHBOURS = 5
CLUSTERS = 10


@dataclass(frozen=True)
class Probe:
    centre: Floats
    radius: Floats
    anchors: Floats
    weights: Floats
    link: Floats
    """Empty without labels."""
    points: Floats
    distances: Floats
    affinities: Floats
    labels: Ints
    held_out: Mask
    landmarks: int = FINE
    means: Floats | None = None
    """The classes' directions, scaled so that the product with an image's direction adds to its logits."""
    nearness: Floats | None = None
    """That product for `points`."""

    @classmethod
    def fit(
        cls,
        embeddings: Floats,
        labels: Ints,
        anchor: Mask,
        held_out: Mask,
        *,
        trained_on_anchors: bool = False,
        landmarks: int = FINE,
    ) -> "Probe":
        """Anchors join the baseline, each left out of its own evidence, unless the encoder has seen them."""
        directions = unit(embeddings)
        centre = directions[anchor].mean(0)
        radius = np.sqrt(np.square(directions[anchor] - centre).sum(1).mean(keepdims=True)) + 1e-6
        points = (directions - centre) / radius
        anchors, labelled = points[anchor], (labels != NO_LABEL).all()
        classes = labels[anchor] if labelled else _clusters(anchors)
        targets = np.eye(max(labels.max(), classes.max()) + 1, dtype=np.float32)[classes]
        ridge = KernelRidge(anchors, np.arange(len(anchors))[:landmarks], RIDGE)
        weights, none = ridge.weights(targets), np.zeros(0, np.float32)
        probe = cls(centre, radius, anchors, weights, none, none, none, none, labels, held_out, landmarks)

        affinities, distances = np.zeros((len(points), targets.shape[1]), np.float32), np.zeros(len(points), np.float32)
        affinities[~anchor], distances[~anchor] = probe._measure(points[~anchor])
        affinities[anchor] = ridge.leave_one_out(targets)
        distances[anchor] = nearest(anchors, anchors, NEIGHBOURS, own=True)[0].mean(1)
        rows = ~anchor if trained_on_anchors else np.ones(len(points), bool)
        if labelled:
            tuning, (means, cosines) = rows & ~held_out, class_means(points, labels, anchor)
            link, weight = fit_link(affinities[tuning], cosines[tuning], labels[tuning])
            probe = replace(probe, link=link, means=weight * means, nearness=weight * cosines[rows])
        return replace(
            probe,
            points=points[rows],
            distances=distances[rows],
            affinities=affinities[rows],
            labels=labels[rows],
            held_out=held_out[rows],
        )

    def weigh(self, embeddings: Floats, *, per_image: bool) -> tuple[Evidence, Baseline]:
        def measure(points: Floats) -> Evidence:
            nearness = None if self.means is None else unit(points) @ self.means.T
            return self._evidence(points, *self._measure(points), nearness)

        reference = self._evidence(self.points, self.affinities, self.distances, self.nearness)
        evidence = measure((unit(embeddings) - self.centre) / self.radius)
        steepness = float(np.median(self.link[0])) if len(self.link) else 0.0
        return evidence, Baseline(reference, self.labels, self.held_out, measure, self.landmarks, steepness)

    def _measure(self, points: Floats) -> tuple[Floats, Floats]:
        affinities = kernel(points, self.anchors[: self.landmarks]) @ torch.tensor(self.weights)
        return affinities.numpy(), nearest(points, self.anchors, NEIGHBOURS)[0].mean(1)

    def _evidence(self, points: Floats, affinities: Floats, distances: Floats, nearness: Floats | None) -> Evidence:
        logits = linked(affinities, self.link) + (0 if nearness is None else nearness) if len(self.link) else None
        groups = (affinities if logits is None else logits).argmax(1)
        return Evidence(np.column_stack([-affinities.max(1), distances]), groups, points, affinities, logits)


def _clusters(anchors: Floats) -> Ints:
    """Stand-ins for classes, where the reference has no labels."""
    from sklearn.cluster import KMeans

    return np.asarray(KMeans(min(CLUSTERS, len(anchors) // 10), random_state=0).fit_predict(anchors))
