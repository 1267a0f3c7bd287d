"""Several image collections as one, with nothing decoded or copied."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from fedfilter.images.collection import Images, Lazy


def concatenated(parts: Sequence[Images]) -> Images:
    """The parts must number their classes alike."""
    starts = [0, *accumulate(map(len, parts))]

    def fetch(row: int) -> Any:
        part = bisect_right(starts, row) - 1
        return parts[part].items[row - starts[part]]

    listed = all(isinstance(part.items, list) or not len(part) for part in parts)
    items = [item for part in parts for item in part.items] if listed else Lazy(fetch, range(starts[-1]))
    paths = [path for part in parts for path in part.paths or [""] * len(part)]
    targets = np.concatenate([part.targets for part in parts])
    return Images(items, targets, parts[0].classes, paths if any(paths) else None)
