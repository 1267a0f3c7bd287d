"""`forte`: typicality of per-image precision, recall, density and coverage (Ganguly et al., ICLR 2025).

With m anchors a_i, and r(x) the distance from x to its k-th neighbour in its own set:

    precision = 1[x lies in some ball B(a_i, r(a_i))]      recall   = #{a_i in B(x, r(x))} / m
    density   = #{balls that hold x} / (k·m)               coverage = 1[B(x, r(x)) holds some a_i]

r(x) depends on the size of the set, so held-out reference images are scored in one pool with the client's.
`Forte` gives that score, as older filter files do. The method is `ProbedForte`: `novelty_alone`, beside a probe.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.errors import FedFilterError
from fedfilter.filters.evidence.evidence import Evidence, Usual
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.evidence.space import by_encoder
from fedfilter.filters.methods.auto import auto_encoders
from fedfilter.filters.methods.method import Fitted, Request, Stage
from fedfilter.filters.methods.pool import Pooled, set_aside
from fedfilter.filters.methods.reference import MAX_ANCHORS
from fedfilter.filters.stats.neighbours import nearest, squared_distances

CHUNK = 1024
VARIANCE_FLOOR = 0.3  # the features are discrete: a lower floor lets a GMM put a spike where far junk lands
COMPONENTS = (1, 2, 4, 8)


def fit_forte(request: Request) -> Fitted:
    encoders, shares = auto_encoders(request.choices, request.options)
    reference = request.reference(max(encoder.size for encoder in encoders))
    batch, anchor = reference.split(0.5)
    k = request.options.k
    if k >= min(anchor.sum(), (~anchor).sum()):
        raise FedFilterError(f"reference has {len(batch)} images; k = {k} needs {2 * k + 2}. Add images, or lower k.")
    widths, embeddings = [encoder.width for encoder in encoders], batch.embed(encoders)[0]
    forte = Forte.fit(embeddings, anchor, widths, k, request.options.density)
    probe = KernelProbe.fit(embeddings, batch.labels, anchor, widths, shares, limit=MAX_ANCHORS)
    return Fitted(reference, [Stage(encoders, ProbedForte(forte, probe))])


@dataclass(frozen=True)
class Forte(Pooled):
    anchors: Floats
    radii: Floats
    others: Floats
    """The other half of the reference. Half of it fits the density model, and half calibrates."""
    held_out: Mask
    widths: Sequence[int]
    k: int
    density: str

    @classmethod
    def fit(cls, embeddings: Floats, anchor: Mask, widths: Sequence[int], k: int, density: str) -> Forte:
        radii = np.stack([ball_radii(part, k) for part in by_encoder(embeddings[anchor], widths)])
        return cls(embeddings[anchor], radii, *set_aside(embeddings, anchor), widths, k, density)

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        """Recall and coverage depend on the other images, so `per_image` does without them."""
        features = np.hstack([prdc(*part, self.k)[:, :: 2 if per_image else 1] for part in self.parts(embeddings)])
        return self.evidence(-density_model(self.usual(features), self.density)(features))

    def parts(self, embeddings: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each encoder: the pool, the anchors, and the radii of their balls."""
        pools = by_encoder(self.pool(embeddings), self.widths)
        return zip(pools, by_encoder(self.anchors, self.widths), self.radii, strict=True)

    def usual(self, features: Floats) -> Floats:
        """The rows of the pool that constants may be fitted to."""
        return features[np.flatnonzero(~self.held_out)]


@dataclass(frozen=True)
class ProbedForte:
    """Forte gives the novelty and the p-values. The probe lets the decision step see labels and neighbours too."""

    forte: Forte
    probe: KernelProbe

    @property
    def calibration_size(self) -> int:
        return self.forte.calibration_size

    @property
    def usual(self) -> Usual:
        return self.probe.usual

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        probed = self.probe.weigh(embeddings, labels, per_image=per_image).probed
        return replace(self.forte.evidence(novelty_alone(self.forte, embeddings)), probed=probed)


def novelty_alone(forte: Forte, embeddings: Floats) -> Floats:
    """Forte's score of the pool, with each image on its own: r(x) is the radius of its nearest anchor's ball.

    A client with one camera or few classes crowds together, which would shrink r(x), and with it recall and coverage.
    Features are counts, so their roots are used. arsinh shortens the score's long tail, which would pass for junk.
    """
    parts = [
        prdc(pool, anchors, radii, forte.k, radii[nearest(pool, anchors, 1)[1][:, 0]])
        for pool, anchors, radii in forte.parts(embeddings)
    ]
    features = np.sqrt(np.hstack(parts))
    scores = shortfall(features, forte.usual(features), forte.density)
    return np.asarray(np.arcsinh(scores - np.median(forte.usual(scores))))


def shortfall(features: Floats, usual: Floats, kind: str) -> Floats:
    """How atypical it is for features to fall this far under their `usual` medians. To exceed them counts for nothing.

    It takes the lowest density on the way from the medians, since a few good images make a mode where all are 0.
    """
    medians = np.median(usual, axis=0)
    typicality, below = density_model((usual - medians).clip(max=0), kind), (features - medians).clip(max=0)
    return np.asarray(-np.min([typicality(step * below) for step in np.linspace(0, 1, 5)], axis=0))


def ball_radii(points: Floats, k: int) -> Floats:
    return nearest(points, points, k, own=True)[0][:, -1]


def prdc(points: Floats, anchors: Floats, radii: Floats, k: int, own: Floats | None = None) -> Floats:
    """Precision, recall, density and coverage of each point. `radii` are the anchors', and `own` the points'."""
    own, rows = ball_radii(points, k) if own is None else own, []
    for start in range(0, len(points), CHUNK):
        squared = squared_distances(points[start : start + CHUNK], anchors).numpy()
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
