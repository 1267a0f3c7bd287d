"""Where a probe places embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fedfilter.arrays import Floats


def by_encoder(embeddings: Floats, widths: Sequence[int]) -> list[Floats]:
    return np.split(embeddings, np.cumsum(widths)[:-1], axis=-1)


def directions(embeddings: Floats, widths: Sequence[int]) -> Floats:
    """Each encoder's part at length 1."""
    parts = torch.as_tensor(embeddings).float().split(list(widths), 1)
    return torch.cat([torch.nn.functional.normalize(part) for part in parts], 1).numpy()


@dataclass(frozen=True)
class Space:
    """Centres directions on the reference, and scales them so that it lies at distance 1 from its mean."""

    centre: Floats
    scale: Floats

    @classmethod
    def around(cls, centre: Floats, widths: Sequence[int], shares: Sequence[float]) -> Space:
        """Each encoder gets its share of that squared distance. Directions of mean m have the variance 1 − ‖m‖²."""
        variances = np.array([1 - part @ part for part in by_encoder(centre, widths)]).clip(1e-4)
        return cls(centre.astype(np.float32), np.repeat(np.sqrt(shares / variances), widths).astype(np.float32))

    def place(self, directions: Floats) -> Floats:
        return np.asarray((directions - self.centre) * self.scale)
