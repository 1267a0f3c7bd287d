"""Embeddings that the costly encoder completes only where asked."""

from collections.abc import Sequence

import numpy as np

from fedfilter.arrays import Floats, Mask
from fedfilter.encoders.batch import Batch
from fedfilter.encoders.encoder import Encoder


class Scouted:
    def __init__(self, batch: Batch, embeddings: Floats, costly: Sequence[Encoder]) -> None:
        """`embeddings` are the scout's. The `costly` encoders' columns follow, and are 0 for an unseen image."""
        self._batch, self._costly, self._width = batch, costly, embeddings.shape[1]
        self.embeddings = np.pad(embeddings.astype(np.float16), ((0, 0), (0, sum(each.width for each in costly))))
        self.seen = np.full(len(batch), not costly)

    def look(self, wanted: Mask) -> None:
        if (new := wanted & ~self.seen).any():
            self.embeddings[new, self._width :] = self._batch.take(new).embed(self._costly)[0]
            self.seen |= new
