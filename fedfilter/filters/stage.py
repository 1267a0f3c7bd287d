"""A stage: encoders, and a scorer that turns their embeddings into evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch

from fedfilter.arrays import Floats, Ints, Mask
from fedfilter.encoders.encoder import Encoder, fingerprint
from fedfilter.filters.evidence import Baseline, Evidence
from fedfilter.images.collection import Images, pick

if TYPE_CHECKING:
    from fedfilter.filters.closer_look import CloserLook


class Scorer(Protocol):
    """A frozen dataclass of arrays and JSON values, which is how the filter file stores it."""

    @property
    def held_out(self) -> Mask: ...

    def weigh(self, embeddings: Floats, *, per_image: bool) -> tuple[Evidence, Baseline]: ...


@dataclass(frozen=True)
class Batch:
    """Distinct images in an order that follows from their content, with labels as positions among the classes."""

    images: Images
    digests: Sequence[bytes]
    side: int

    @classmethod
    def of(cls, images: Images, side: int) -> tuple["Batch", Ints]:
        """Also returns each input image's row. Copies count once, so neither order nor repeats sway a decision."""
        keys = list(zip(images.digests(side), images.targets.tolist(), strict=True))
        source = dict(sorted({key: row for row, key in enumerate(keys)}.items()))
        position = {key: row for row, key in enumerate(source)}
        distinct = cls(images.take(np.array([*source.values()], int)), [digest for digest, _ in source], side)
        return distinct, np.array([position[key] for key in keys], int)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> Ints:
        return self.images.targets

    def take(self, rows: Ints | Mask | slice) -> "Batch":
        index = np.arange(len(self))[rows]
        return Batch(self.images.take(index), pick(self.digests, index), self.side)

    def embed(self, encoders: Sequence[Encoder]) -> tuple[Floats, Mask]:
        """The encoders' embeddings side by side, and which images could be read."""
        vectors, readable = zip(
            *(encoder.embed(self.images, self.side, self.digests) for encoder in encoders), strict=True
        )
        return np.concatenate(vectors, axis=1), np.logical_and.reduce(readable)


@dataclass(frozen=True)
class Stage:
    encoders: Sequence[Encoder]
    scorer: Scorer
    closer_look: "CloserLook | None" = None

    @cached_property
    def fingerprint(self) -> str:
        values = vars(self.scorer)
        arrays = {name: torch.as_tensor(value) for name, value in values.items() if isinstance(value, np.ndarray)}
        others = [value for name, value in values.items() if name not in arrays]
        encoders = [*self.encoders, *([self.closer_look.encoder] if self.closer_look else [])]
        return fingerprint(f"{[encoder.spec['fingerprint'] for encoder in encoders]} {others}", arrays)

    def weigh(self, batch: Batch, *, per_image: bool = False) -> tuple[Evidence, Baseline]:
        return self.scorer.weigh(batch.embed(self.encoders)[0], per_image=per_image)
