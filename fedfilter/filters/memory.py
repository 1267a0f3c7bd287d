"""Remembers decisions in the cache, since a client screens the same images again in every round."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from fedfilter import cache as disk
from fedfilter.arrays import Floats
from fedfilter.filters.cascade import run_stages
from fedfilter.filters.decision import ROW
from fedfilter.filters.own_method import OwnMethod
from fedfilter.filters.stage import Batch, Stage


def decide(stages: Sequence[Stage], batch: Batch, embeddings: Floats, *, per_image: bool) -> np.ndarray:
    """`run_stages`, unless this code has already run these stages on these images and labels."""
    if any(isinstance(stage.scorer, OwnMethod) for stage in stages):  # its author may have changed it
        return run_stages(stages, batch, embeddings, per_image=per_image)
    settings = f"{[stage.fingerprint for stage in stages]} {batch.side} {per_image} {len(batch)}".encode()
    key = hashlib.sha256(b"".join([_code(), settings, batch.labels.tobytes(), *batch.digests])).digest()
    if not (rows := disk.fetch([key]).get(key)):
        disk.store({key: (rows := run_stages(stages, batch, embeddings, per_image=per_image).tobytes())})
    return np.frombuffer(rows, ROW)


@cache
def _code() -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py*"))))).digest()
