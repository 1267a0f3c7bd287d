"""Some rows of a user's data, as the same kind of object and with its transforms intact."""

import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from fedfilter.arrays import Ints
from fedfilter.images.collection import Images, pick
from fedfilter.images.hugging_face import is_a
from fedfilter.images.sources import is_pair

COLUMNS = (list, tuple, np.ndarray, torch.Tensor)


def select(data: Any, index: Ints) -> Any:
    """The rows `index` of `data`, which itself stays as it is."""
    if isinstance(data, Images):
        return data.take(index)
    if is_a(data, "Dataset"):
        return data.select(index.tolist())
    if is_pair(data):
        return type(data)(None if part is None else select(part, index) for part in data)
    if isinstance(data, COLUMNS) or hasattr(data, "iloc"):
        return pick(data, index)
    if type(data) is TensorDataset:
        return TensorDataset(*(tensor[index] for tensor in data.tensors))

    narrowed = copy.copy(data)
    for name, value in vars(data).items():
        if name != "classes" and _is_column(value, len(data)):
            vars(narrowed)[name] = pick(value, index)
    if isinstance(data, Subset):
        narrowed.indices = [data.indices[row] for row in index.tolist()]
    if type(data) is Subset or (type(data).__module__.startswith("torchvision.") and len(narrowed) == len(index)):
        return narrowed
    return _view(type(data), vars(narrowed) | {"_all_rows": data, "_kept_rows": index.tolist()})


def _is_column(value: Any, rows: int) -> bool:
    return (
        (isinstance(value, COLUMNS) or hasattr(value, "iloc")) and getattr(value, "ndim", 1) > 0 and len(value) == rows
    )


def _view(kind: type, state: dict[str, Any]) -> Any:
    view: Any = object.__new__(_view_class(kind))
    vars(view).update(state)
    return view


@cache
def _view_class(kind: type) -> type:
    """A subclass that serves rows from the original, since how an unknown class indexes itself is unknown."""

    def getitem(self: Any, row: Any) -> Any:
        return self._all_rows[self._kept_rows[row]]

    methods = {
        "__len__": lambda self: len(self._kept_rows),
        "__getitem__": getitem,
        "__getitems__": lambda self, rows: [getitem(self, row) for row in rows],
        "__reduce_ex__": lambda self, protocol: (_view, (kind, vars(self))),
    }
    return type(kind.__name__, (kind,), methods)
