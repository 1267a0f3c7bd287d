"""Scores a client's images in one pool with reference images that the score was not fitted to."""

import numpy as np

from fedfilter.arrays import Floats, Mask
from fedfilter.filters.evidence.evidence import Evidence, HeldOut
from fedfilter.filters.methods.reference import every_second


def set_aside(embeddings: Floats, anchor: Mask) -> tuple[Floats, Mask]:
    """The reference's `others`, and which of them are `held_out`. The other half may serve to fit constants."""
    return embeddings[~anchor], every_second(~anchor)[~anchor]


class Pooled(HeldOut):
    others: Floats

    def pool(self, embeddings: Floats) -> Floats:
        return np.concatenate([self.others, embeddings])

    def evidence(self, novelty: Floats) -> Evidence:
        """From the novelty of the whole pool."""
        usual, own = np.split(novelty, [len(self.others)])
        return Evidence.of_novelty(own, usual, self.held_out)
