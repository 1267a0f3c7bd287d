"""A network's inputs that stay on disk until a batch needs them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedfilter.images.store import OnDisk


@dataclass(frozen=True)
class Streamed:
    """The part of an N×side×side×3 tensor's interface that training uses. Only `to` reads."""

    pixels: OnDisk

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: torch.Tensor) -> Streamed:
        return Streamed(self.pixels.take(rows.cpu().numpy()))

    def split(self, size: int) -> list[Streamed]:
        return [
            Streamed(self.pixels.take(rows)) for rows in np.split(np.arange(len(self)), range(size, len(self), size))
        ]

    def to(self, device: torch.device) -> torch.Tensor:
        return torch.from_numpy(self.pixels.read()).to(device)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine has no use for this one's file, so it gets the pixels."""
        return torch.tensor, (self.pixels.read(),)


Inputs = torch.Tensor | Streamed
