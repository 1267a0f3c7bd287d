"""A second, larger view of the few images whose fate is a close call."""

from dataclasses import dataclass

import numpy as np

from fedfilter.arrays import Floats, Ints
from fedfilter.encoders.encoder import Encoder
from fedfilter.filters.geometry import unit
from fedfilter.filters.stage import Batch

CLOSE = (0.2, 0.9)
MOST, ALWAYS = 0.08, 8  # a share of the client's images, plus a count
SAMPLE = 128


@dataclass(frozen=True)
class CloserLook:
    """The stage's own network at a larger size. Less `offset`, its embeddings can stand in for the stage's."""

    encoder: Encoder
    offset: Floats

    @classmethod
    def fit(cls, usual: Encoder, larger: Encoder, anchors: Batch) -> "CloserLook":
        sample = anchors.take(slice(SAMPLE))
        return cls(larger, (unit(sample.embed([larger])[0]) - unit(sample.embed([usual])[0])).mean(0))

    def embed(self, batch: Batch) -> Floats:
        return unit(batch.embed([self.encoder])[0]) - self.offset


def close_calls(risk: Floats) -> Ints:
    low, high = CLOSE
    close = np.flatnonzero((low < risk) & (risk < high))
    return close[np.argsort(abs(risk[close] - 0.5), kind="stable")[: ALWAYS + round(MOST * len(risk))]]
