"""A client's or a reference's distinct images, ready to be embedded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.encoders.encoder import Encoder
from fedfilter.images.collection import Images, pick


@dataclass(frozen=True)
class Batch:
    """Distinct images in an order that follows from their content, with labels as positions among the classes."""

    images: Images
    digests: Sequence[bytes]
    side: int

    @classmethod
    def of(cls, images: Images, side: int) -> tuple[Batch, Ints]:
        """Also returns each input image's row. Copies count once, so neither order nor repeats sway a decision."""
        digests = images.digests(side)
        ranks = np.unique(np.array(digests, "S32"), return_inverse=True)[1]
        _, rows, position = np.unique(
            np.column_stack([ranks, images.targets]), return_index=True, return_inverse=True, axis=0
        )
        return cls(images.lazy().take(rows), pick(digests, rows), side), position.ravel()

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> Ints:
        return self.images.targets

    def take(self, rows: Ints | Mask | slice) -> Batch:
        index = np.arange(len(self))[rows]
        return Batch(self.images.take(index), pick(self.digests, index), self.side)

    def embed(self, encoders: Sequence[Encoder]) -> tuple[Floats, Mask]:
        """The encoders' embeddings side by side, and which images could be read. Each reads at its own size."""
        vectors, readable = zip(
            *(encoder.embed(self.images, encoder.reads(self.side), self.digests) for encoder in encoders), strict=True
        )
        return np.concatenate(vectors, axis=1), np.logical_and.reduce(readable)
