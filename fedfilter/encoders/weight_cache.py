"""Pretrained weights that a filter file leaves out, kept in the cache once their hash has been checked."""

from collections.abc import Callable, Mapping

import torch
from safetensors.torch import load, save

from fedfilter import cache as disk
from fedfilter.provenance import image_keys

PARTS = 32  # reading an entry takes several times its size in memory
Weights = Mapping[str, torch.Tensor]


def cached_weights(source: str, get: Callable[[], Weights]) -> Weights:
    keys = image_keys(f"weights {source}", [bytes([part]) for part in range(PARTS)])
    parts = [load(stored) for key in keys if (stored := disk.fetch([key]).get(key))]
    if len(parts) == PARTS:
        return {name: value for part in parts for name, value in part.items()}
    named = list((weights := get()).items())
    for part, key in enumerate(keys):
        disk.store({key: save(dict(named[part::PARTS]))})
    return weights
