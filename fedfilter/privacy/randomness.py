"""The randomness that privacy rests on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Randomness:
    """By default every bit comes from the operating system's cryptographic generator, so there is no seed to guess."""

    source: Callable[[int], bytes] = os.urandom

    @classmethod
    def seeded(cls, seed: int) -> Randomness:
        """Reproducible, and therefore not private: for simulations only."""
        generator = np.random.PCG64(seed)
        return cls(lambda count: generator.random_raw(count // 8).tobytes())

    def uniform(self, count: int, device: torch.device | str = "cpu") -> torch.Tensor:
        """float64 strictly inside (0, 1), from 52 bits each."""
        bits = torch.from_numpy(np.frombuffer(bytearray(self.source(8 * count)), np.int64)).to(device)
        return ((bits & (2**52 - 1)).double() + 0.5) / 2**52

    def normal(self, shape: Sequence[int], device: torch.device | str = "cpu") -> torch.Tensor:
        """Standard normal, in float64: rounding the noised sum to float32 then hides the gaps between doubles."""
        return torch.special.ndtri(self.uniform(int(np.prod(shape)), device)).reshape(tuple(shape))
