"""`msp`: the maximum softmax probability of a small CNN, s(x) = max_c softmax(g(x)·f(x))_c.

A fixed threshold τ keeps an image if s(x) ≥ τ. The client-side filtering paper has τ = 0.7 and a plain softmax, g = 1.
But a ReLU network is as sure far from its training images as among them. So by default the logits f(x) shrink with
d(x), the distance of the network's features from the reference's, in the standard deviations of its own images:

    g(x) = exp(STEEPNESS · (REACH − d(x)))

Within reach they grow instead, since a typical image is no junk for being hard to classify.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.config import Recipe
from fedfilter.encoders.batch import Batch
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.evidence.evidence import Evidence, HeldOut
from fedfilter.filters.evidence.kernel_probe import KernelProbe
from fedfilter.filters.methods.auto import CHEAP_LIMIT
from fedfilter.filters.methods.method import Fitted, Request
from fedfilter.filters.methods.pool import Pooled, set_aside
from fedfilter.filters.methods.small_cnn import fit_on_cnn
from fedfilter.filters.stats.special import expit
from fedfilter.images.collection import NO_LABEL

HELD_OUT = 0.25
RECIPE = Recipe(batch_size=256, lr=0.01, schedule="constant")  # the paper's
REACH = 3.5  # deviations; under 1% of good images lie farther out
STEEPNESS = 3  # the log of the logits' margin varies by about 1 among good images, and must not drown the distance


def fit_msp(request: Request) -> Fitted:
    shrunk = request.options.softmax == "shrunk"
    return fit_on_cnn(request, "msp", HELD_OUT, RECIPE, _shrunk if shrunk else _plain, logits=True, summary=shrunk)


def _plain(batch: Batch, anchor: Mask, encoder: Encoder) -> Msp:
    return Msp.fit(batch.take(~anchor).embed([encoder])[0])


def _shrunk(batch: Batch, anchor: Mask, encoder: Encoder) -> ShrunkMsp:
    return ShrunkMsp.fit(batch.embed([encoder])[0], batch.labels, anchor, encoder.spec["classes"])


@dataclass(frozen=True)
class Msp(HeldOut):
    """The plain softmax. Its embeddings are the logits."""

    logits: Floats
    """Of reference images that the network was not trained on."""
    held_out: Mask

    @classmethod
    def fit(cls, logits: Floats) -> Msp:
        return cls(*set_aside(logits, np.zeros(len(logits), bool)))

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        evidence = Evidence.of_novelty(-log_odds(embeddings), -log_odds(self.logits), self.held_out)
        return replace(evidence, confidence=expit(-evidence.novelty))


@dataclass(frozen=True)
class ShrunkMsp(Pooled):
    """Its embeddings start with the network's features, and end with a logit for each of the `classes`."""

    probe: KernelProbe
    """Only its variance is used, as the distance."""
    classes: int
    others: Floats
    held_out: Mask

    @classmethod
    def fit(cls, embeddings: Floats, labels: Ints, anchor: Mask, classes: int) -> ShrunkMsp:
        """The distance is to anchors alone, and its scale is not set by the images that calibrate p-values."""
        others, held_out = set_aside(embeddings, anchor)
        rows = np.delete(np.arange(len(anchor)), np.flatnonzero(~anchor)[held_out])
        features, limit = embeddings[rows, :-classes], min(int(anchor.sum()), CHEAP_LIMIT)
        trained = anchor[rows]
        probe = KernelProbe.fit(features, labels[rows], trained, [features.shape[1]], [1], limit=limit, picked=trained)
        return cls(probe, classes, others, held_out)

    def features(self, embeddings: Floats) -> Floats:
        return embeddings[:, : self.probe.widths[0]]

    def weigh(self, embeddings: Floats, labels: Ints, *, per_image: bool) -> Evidence:
        """Novelty is −log of how far the log odds exceed an even softmax's, so it goes on rising as s nears 1/C."""
        pool = self.pool(embeddings)
        distances = self.probe.weigh(self.features(pool), np.full(len(pool), NO_LABEL), per_image=True).deviations
        odds = log_odds(shrink(pool[:, -self.classes :], distances))
        evidence = self.evidence(-np.log((odds + np.log(self.classes - 1)).clip(1e-9)))
        return replace(evidence, confidence=expit(odds[len(self.others) :]))


def shrink(logits: Floats, distances: Floats) -> Floats:
    return np.asarray(np.exp(STEEPNESS * (REACH - distances).clip(max=20))[:, None] * logits)  # finite in float32


def log_odds(logits: Floats) -> Floats:
    """log(s / (1 − s)) of the top softmax s, which itself is crowded against 1."""
    ranked = np.sort(logits.astype(np.float64), axis=1)
    return np.asarray(ranked[:, -1] - np.logaddexp.reduce(ranked[:, :-1], axis=1))
