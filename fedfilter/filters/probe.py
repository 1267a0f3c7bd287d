"""Evidence from embeddings, for `auto` and `fast`: a kernel classifier, and the distance to the nearest anchors."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.filters.evidence import LABEL_FLOOR, Baseline, Evidence
from fedfilter.filters.geometry import KernelRidge, kernel, nearest, unit
from fedfilter.filters.optimise import maximise, tensor
from fedfilter.images.collection import NO_LABEL

RIDGE = 0.1
FINE, COARSE = 4096, 1024  # landmarks; with a cheap encoder, more would cost as much as the embedding
NEIGHBOURS = 5
CLUSTERS = 10
FAINT = 0.02


@dataclass(frozen=True)
class Probe:
    centre: Floats
    radius: Floats
    anchors: Floats
    weights: Floats
    link: Floats
    """3×C, or empty without labels: from affinities to logits. Rows: slope, offset, and the faintest usual norm."""
    points: Floats
    distances: Floats
    affinities: Floats
    labels: Ints
    held_out: Mask
    landmarks: int = FINE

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
        tuning = rows & ~held_out
        return replace(
            probe,
            link=_fit_link(affinities[tuning], labels[tuning]) if labelled else none,
            points=points[rows],
            distances=distances[rows],
            affinities=affinities[rows],
            labels=labels[rows],
            held_out=held_out[rows],
        )

    def weigh(self, embeddings: Floats, *, per_image: bool) -> tuple[Evidence, Baseline]:
        def measure(points: Floats) -> Evidence:
            return self._evidence(points, *self._measure(points))

        reference = self._evidence(self.points, self.affinities, self.distances)
        evidence = measure((unit(embeddings) - self.centre) / self.radius)
        return evidence, Baseline(reference, self.labels, self.held_out, measure, self.landmarks)

    def _measure(self, points: Floats) -> tuple[Floats, Floats]:
        affinities = kernel(points, self.anchors[: self.landmarks]) @ torch.tensor(self.weights)
        return affinities.numpy(), nearest(points, self.anchors, NEIGHBOURS)[0].mean(1)

    def _evidence(self, points: Floats, affinities: Floats, distances: Floats) -> Evidence:
        logits = _logits(affinities, self.link) if len(self.link) else None
        groups = (affinities if logits is None else logits).argmax(1)
        return Evidence(np.column_stack([-affinities.max(1), distances]), groups, points, affinities, logits)


def _clusters(anchors: Floats) -> Ints:
    """Stand-ins for classes, where the reference has no labels."""
    from sklearn.cluster import KMeans

    return np.asarray(KMeans(min(CLUSTERS, len(anchors) // 10), random_state=0).fit_predict(anchors))


def _logits(affinities: Floats, link: Floats) -> Floats:
    """Affinities fade to zero far from the reference. Scaling them up lets a label there still be contradicted."""
    slope, offset, faintest = link
    norms = np.linalg.norm(affinities, axis=1, keepdims=True).clip(1e-6)
    return np.asarray(slope * affinities * np.maximum(1, faintest / norms) + offset)


def _fit_link(affinities: Floats, labels: Ints) -> Floats:
    """A slope and offset for each class, pulled toward a common slope. Rare classes need steeper ones."""
    count = affinities.shape[1]
    values, rows = tensor(affinities), torch.from_numpy(labels)

    def posterior(x: torch.Tensor) -> torch.Tensor:
        logits = values * (x[0] + x[1 : 1 + count]).exp() + x[1 + count :]
        chance = torch.exp(-torch.nn.functional.cross_entropy(logits, rows, reduction="none"))
        penalty = (x[0] - 2).square() + (x[1 : 1 + count] / 0.15).square().sum() + (x[1 + count :] / 0.3).square().sum()
        return (chance + LABEL_FLOOR / count).log().sum() - penalty / 2

    best, _ = maximise(posterior, [2, *[0] * (2 * count)])
    faintest = np.full(count, np.quantile(np.linalg.norm(affinities, axis=1), FAINT))
    return np.stack([np.exp(best[0] + best[1 : 1 + count]), best[1 + count :], faintest]).astype(np.float32)
