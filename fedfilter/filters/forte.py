"""`forte`: typicality of per-image precision, recall, density and coverage (Ganguly et al., ICLR 2025).

With m anchors a_i, and r(x) the distance from x to its k-th neighbour in its own set:

    precision = 1[x lies in some ball B(a_i, r(a_i))]      recall   = #{a_i in B(x, r(x))} / m
    density   = #{balls that hold x} / (k·m)               coverage = 1[B(x, r(x)) holds some a_i]

r(x) depends on the size of the set, so held-out reference images are scored in one pool with the client's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import faiss
import numpy as np

from fedfilter.arrays import Floats, Mask
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.filters.geometry import nearest
from fedfilter.filters.method import Fitted, Request
from fedfilter.filters.reference import every_second
from fedfilter.filters.stage import Stage

CHUNK = 1024
VARIANCE_FLOOR = 0.3  # the features are discrete: a lower floor lets a GMM put a spike where far junk lands
COMPONENTS = (1, 2, 4, 8)


def fit_forte(request: Request) -> Fitted:
    reference, encoders = request.with_encoders()
    batch, anchor = reference.split(0.5)
    k = request.options.k
    if k >= min(anchor.sum(), (~anchor).sum()):
        raise FedFilterError(f"reference has {len(batch)} images; k = {k} needs {2 * k + 2}. Add images, or lower k.")
    embeddings, widths = batch.embed(encoders)[0], [encoder.spec["width"] for encoder in encoders]
    radii = np.stack([ball_radii(part, k) for part in _by_encoder(embeddings[anchor], widths)])
    forte = Forte(
        embeddings[anchor],
        radii,
        embeddings[~anchor],
        every_second(~anchor)[~anchor],
        widths,
        k,
        request.options.density,
    )
    return Fitted(reference, [Stage(encoders, forte)])


@dataclass(frozen=True)
class Forte:
    anchors: Floats
    radii: Floats
    others: Floats
    """The other half of the reference. Half of it fits the density model, and half calibrates."""
    held_out: Mask
    widths: Sequence[int]
    k: int
    density: str

    def weigh(self, embeddings: Floats, *, per_image: bool) -> tuple[Evidence, Baseline]:
        """Recall and coverage depend on the other images, so `per_image` does without them."""
        pools = _by_encoder(np.concatenate([self.others, embeddings]), self.widths)
        parts = zip(pools, _by_encoder(self.anchors, self.widths), self.radii, strict=True)
        features = np.hstack([prdc(*part, self.k)[:, :: 2 if per_image else 1] for part in parts])
        count = len(self.others)
        novelty = -density_model(features[:count][~self.held_out], self.density)(features)[:, None]
        return Evidence(novelty[count:]), Baseline.unlabelled(Evidence(novelty[:count]), self.held_out)


def ball_radii(points: Floats, k: int) -> Floats:
    return nearest(points, points, k, own=True)[0][:, -1]


def prdc(points: Floats, anchors: Floats, radii: Floats, k: int) -> Floats:
    """Precision, recall, density and coverage of each point. `radii` are those of the anchors' balls."""
    own, rows = ball_radii(points, k), []
    for start in range(0, len(points), CHUNK):
        squared = faiss.pairwise_distances(
            np.ascontiguousarray(points[start : start + CHUNK]), np.ascontiguousarray(anchors)
        )
        balls, recalled = (squared < radii**2).sum(1), (squared < own[start : start + CHUNK, None] ** 2).sum(1)
        rows.append(np.column_stack([balls > 0, recalled / len(anchors), balls / (k * len(anchors)), recalled > 0]))
    return np.concatenate(rows)


def density_model(usual: Floats, kind: str) -> Callable[[Floats], Floats]:
    """Fit to the standardised features of good images. Returns a function that is higher for more typical ones."""
    from sklearn.mixture import GaussianMixture
    from sklearn.neighbors import KernelDensity
    from sklearn.svm import OneClassSVM

    mean, spread = usual.mean(0), np.where(usual.std(0) > 0, usual.std(0), 0.1)  # a feature can be constant
    scaled = (usual - mean) / spread
    if kind == "gmm":
        sizes = [size for size in COMPONENTS if size == 1 or 10 * size <= len(np.unique(scaled, axis=0))]
        fits = [GaussianMixture(size, reg_covar=VARIANCE_FLOOR, random_state=0).fit(scaled) for size in sizes]
        model = min(fits, key=lambda fit: fit.bic(scaled))
    else:
        model = (KernelDensity(bandwidth=1.0) if kind == "kde" else OneClassSVM(gamma=0.5 / scaled.shape[1])).fit(
            scaled
        )
    return lambda features: model.score_samples((features - mean) / spread)


def _by_encoder(embeddings: Floats, widths: Sequence[int]) -> list[Floats]:
    return np.split(embeddings, np.cumsum(widths)[:-1], axis=1)
