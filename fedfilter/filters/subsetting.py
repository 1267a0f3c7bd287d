"""What `subset` returns, given the rows that were kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedfilter.arrays import Mask
from fedfilter.errors import NothingLeftError
from fedfilter.filters import private_round
from fedfilter.images.decode import is_file
from fedfilter.images.hugging_face import is_a
from fedfilter.images.select import select
from fedfilter.images.sources import as_images

STAND_INS = 16


def kept_subset(data: Any, decide: Callable[[Any], Mask], *, per_image: bool) -> Any:
    """A private client must answer like any other, so there an empty result is no error."""
    has_splits = is_a(data, "DatasetDict")
    splits = dict(data) if has_splits else {"": as_images(data) if is_file(data) else data}
    keep = {name: decide(split) for name, split in splits.items()}
    if not any(mask.any() for mask in keep.values()):
        if (private := private_round.current.get()) is None:
            raise NothingLeftError
        stand_ins = {name: np.arange(len(mask)) < STAND_INS for name, mask in keep.items()}
        if private.per_image:
            private.stand_ins = next(select(splits[name], np.flatnonzero(mask)) for name, mask in stand_ins.items())
        else:
            private.nothing_left, keep = True, stand_ins
    chosen = {name: select(splits[name], np.flatnonzero(mask)) for name, mask in keep.items()}
    for subset in () if per_image else chosen.values():
        private_round.mark_adaptive(subset)
    return type(data)(chosen) if has_splits else chosen[""]
