"""Remembers decisions in the cache, since a client screens the same images again in every round."""

import hashlib
from collections.abc import Sequence

import numpy as np

from fedfilter import cache as disk
from fedfilter.encoders.batch import Batch
from fedfilter.filters.blanks import are_blank
from fedfilter.filters.cascade import run_stages
from fedfilter.filters.decision.verdicts import ROW
from fedfilter.filters.methods.method import Stage
from fedfilter.filters.methods.own_method import OwnMethod
from fedfilter.hardware import idle_blas
from fedfilter.images.collection import NO_LABEL
from fedfilter.provenance import code_key

FINDING = np.dtype([("row", ROW), ("readable", bool), ("blank", bool)], align=True)


def decide(stages: Sequence[Stage], identity: str, batch: Batch, *, per_image: bool, blank_limit: float) -> np.ndarray:
    """One `FINDING` per image: from the cache, if this code has run these stages, of the filter `identity`, on them.

    No embedding is fetched then. Only the unreadable images are tried again, since a decoder may have been installed.
    """
    if any(isinstance(stage.scorer, OwnMethod) for stage in stages):  # its author may have changed it
        return _afresh(stages, batch, per_image, blank_limit)
    settings = f"{identity} {len(stages)} {batch.side} {per_image} {blank_limit} {len(batch)}".encode()
    key = hashlib.sha256(
        b"".join([code_key(), settings, batch.labels.tobytes(), *(own or bytes(32) for own in batch.digests)])
    ).digest()
    if stored := disk.fetch([key]).get(key):
        found = np.frombuffer(stored, FINDING)
        if not batch.take(~found["readable"]).images.readable(stages[0].encoders[0].reads(batch.side)).any():
            return found
    disk.store({key: (found := _afresh(stages, batch, per_image, blank_limit)).tobytes()})
    return found


@idle_blas()
def _afresh(stages: Sequence[Stage], batch: Batch, per_image: bool, blank_limit: float) -> np.ndarray:
    found = np.zeros(len(batch), FINDING)
    embeddings, readable = batch.embed(stages[0].encoders)
    found["readable"], found["blank"] = readable, are_blank(batch, stages[0].encoders[0], readable, blank_limit)
    rows = found["row"]
    rows["rival"] = rows["shows"] = NO_LABEL
    rows["p_value"] = 1 / (1 + stages[-1].scorer.calibration_size)
    if readable.any():
        embeddings = embeddings[readable]
        rows[readable] = run_stages(stages, batch.take(readable), embeddings, per_image=per_image)
    return found
