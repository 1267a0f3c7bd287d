"""What the filter must know about the differential privacy around it."""

import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fedfilter.errors import FedFilterError


@dataclass
class PrivateRound:
    """A message being handled under `privacy_mod`."""

    per_image: bool
    """The guarantee is for one image, so no image may sway the decision on another."""
    nothing_left: bool = False
    """Without `per_image`: the filter kept nothing, so the handler runs on a few stand-ins, to no effect."""
    stand_ins: Any = None
    """With `per_image`: the filter kept nothing, and DP-SGD takes the shape of its empty batches from these."""


current: ContextVar[PrivateRound | None] = ContextVar("private_round", default=None)


def decides_per_image(asked: bool | None) -> bool:
    private = current.get()
    if private and private.per_image and asked is False:
        raise FedFilterError("per_image=False would void the ε of privacy mode sample. Remove the option.")
    if asked is not None:
        return asked
    return private.per_image if private else "opacus" in sys.modules


def mark_adaptive(dataset: Any) -> None:
    """Let DP-SGD recognise a subset whose images swayed each other's decisions."""
    with suppress(AttributeError):  # lists and arrays take no attribute
        dataset._fedfilter_adaptive = True


def was_adaptive(dataset: Any) -> bool:
    inner = [*getattr(dataset, "datasets", ()), *([dataset.dataset] if hasattr(dataset, "dataset") else ())]
    return hasattr(dataset, "_fedfilter_adaptive") or any(map(was_adaptive, inner))
