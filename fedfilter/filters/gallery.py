"""Thumbnails of reference images, for the review page."""

from dataclasses import astuple, dataclass

import numpy as np

from fedfilter.arrays import Floats, Ints, Pixels
from fedfilter.encoders.batch import Batch
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.stats.neighbours import nearest, unit

MAX_IMAGES = 2000
SIDE = 64


@dataclass(frozen=True)
class Gallery:
    pixels: Pixels
    labels: Ints
    embeddings: Floats

    @classmethod
    def of(cls, reference: Batch, stage: Stage) -> Gallery:
        shown = reference.take(slice(MAX_IMAGES))
        return cls(shown.images.pixels(min(SIDE, shown.side))[0], shown.labels, unit(shown.embed(stage.encoders)[0]))

    def with_images(self, more: Batch, stage: Stage) -> Gallery:
        """If it is full, the new images take at most half of it."""
        new = Gallery.of(more.take(slice(max(MAX_IMAGES // 2, MAX_IMAGES - len(self.labels)))), stage)
        pairs = zip(astuple(new), astuple(self), strict=True)
        return Gallery(*(np.concatenate(pair)[:MAX_IMAGES] for pair in pairs))

    def closest(self, batch: Batch, stage: Stage, count: int) -> Ints:
        return nearest(unit(batch.embed(stage.encoders)[0]), self.embeddings, count)[1]
