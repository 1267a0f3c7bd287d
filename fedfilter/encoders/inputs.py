"""From a batch of bytes to a network's input. torch's obvious ways take thirty times as long on such a batch."""

from functools import cache

import numpy as np
import torch
from PIL import Image


def as_input(batch: torch.Tensor) -> torch.Tensor:
    """N×H×W×3 bytes as N×3×H×W in [0, 1], which leaves them channels-last in memory. Embeddings pass."""
    return batch.float().div_(255).permute(0, 3, 1, 2) if batch.dtype == torch.uint8 else batch


def normalised(batch: torch.Tensor, mean: torch.Tensor, deviation: torch.Tensor) -> torch.Tensor:
    """(batch − mean) / deviation for each of three channels, a whole row of pixels at a time."""
    rows, width = batch.permute(0, 2, 3, 1).flatten(2), batch.shape[-1]
    return (rows - mean.repeat(width)).div_(deviation.repeat(width)).unflatten(2, (width, 3)).permute(0, 3, 1, 2)


def enlarge(batch: torch.Tensor, size: int) -> torch.Tensor:
    """Resize with Lanczos, which torch lacks. Encoders read small images better that way than with bicubic."""
    if batch.shape[-1] == size:
        return batch
    weights = _lanczos(batch.shape[-1], size, batch.device)
    return (weights.T @ batch @ weights).clamp(0, 1)


@cache
def _lanczos(side: int, size: int, place: torch.device) -> torch.Tensor:
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((size, side), Image.Resampling.LANCZOS))).to(place)
