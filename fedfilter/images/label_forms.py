"""Writes a class in the form that a user's own labels have: a name, a number or a one-hot row, in any container."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fedfilter.errors import FedFilterError
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.labels import label_values, plain, written_number


@dataclass(frozen=True)
class Label:
    """A class as the data knows it. Both parts are None for no label."""

    name: str | None
    number: int | None

    @classmethod
    def of(cls, images: Images, target: int) -> Label:
        if target == NO_LABEL:
            return cls(None, None)
        name = str(images.classes[target] if images.classes else target)
        return cls(name, target if images.numbered or target < images.declared else written_number(name))

    def is_in(self, cell: Any) -> bool:
        value = label_values([cell], per_image=True)[0]
        if isinstance(value, str):
            return plain(value) == plain(self.name or "") or written_number(value) in {self.number} - {None}
        return value == self.number

    def like(self, cell: Any) -> Any:
        """This label, in the form of `cell`."""
        if isinstance(cell, bytes):
            return self.like(cell.decode(errors="replace")).encode()
        if isinstance(cell, str):
            return self.name if written_number(cell) is None or self.number is None else str(self.number)
        if self.number is None:
            if label_values([cell], per_image=True)[0] is None:
                return self.name
            raise FedFilterError(
                f'this data has no number for the class "{self.name}", so no label can be corrected to it. '
                "Number the classes alike in all its parts, or pass the folder or table itself."
            )
        if isinstance(cell, list | tuple):
            return type(cell)(self.like(np.array(cell)).tolist())
        if isinstance(cell, np.ndarray | torch.Tensor):
            row: Any = copy.deepcopy(cell)
            if (flat := row.reshape(-1)).shape[0] == 1:
                flat[0] = self.number
            elif self.number < len(flat):  # the two swap their weights, which keeps any smoothing
                flat[[int(flat.argmax()), self.number]] = flat[[self.number, int(flat.argmax())]]
            else:
                return Label(self.name, None).like(0)
            return row
        return type(cell)(self.number) if isinstance(cell, bool | float | np.number) else self.number


def relabelled_column(column: Any, labels: Mapping[int, Label]) -> Any:
    """A copy of a list, array, tensor or Series, or of a frame of one-hot columns."""
    if hasattr(column, "columns"):
        return _relabelled_dummies(column, labels)
    if isinstance(column, torch.Tensor) or (isinstance(column, np.ndarray) and column.dtype.kind not in "US"):
        cells: Any = column.clone() if isinstance(column, torch.Tensor) else column.copy()
    else:
        cells = list(column)
    for row, label in labels.items():
        cells[row] = label.like(cells[row])
    if hasattr(column, "iloc"):
        return _series_like(column, cells)
    if isinstance(column, np.ndarray):
        return np.asarray(cells)  # an array of text grows to hold a longer name
    return tuple(cells) if isinstance(column, tuple) else cells


def relabelled_record(item: Any, key: Any, label: Label) -> Any:
    return with_cell(item, key, label.like(item[key]))


def with_cell(item: Any, key: Any, value: Any) -> Any:
    """A copy of a tuple, list or dict."""
    cells = list(item) if isinstance(item, tuple) else copy.copy(item)
    cells[key] = value
    return getattr(item, "_make", tuple)(cells) if isinstance(item, tuple) else cells


def _series_like(column: Any, cells: list[Any]) -> Any:
    series = type(column)(cells, index=column.index, name=column.name)
    if hasattr(column, "cat"):
        return series.astype(column.cat.add_categories(sorted({*series.dropna()} - {*column.cat.categories})).dtype)
    return series.astype(column.dtype) if column.notna().any() else series


def _relabelled_dummies(frame: Any, labels: Mapping[int, Label]) -> Any:
    if frame.shape[1] == 1:
        return relabelled_column(frame.iloc[:, 0], labels).to_frame()
    places = {label: [label.is_in(name) for name in frame.columns] for label in set(labels.values())}
    by_place = {label: Label(label.name, hits.index(True) if any(hits) else None) for label, hits in places.items()}
    rows = relabelled_column(frame.to_numpy(), {row: by_place[label] for row, label in labels.items()})
    return type(frame)(rows, index=frame.index, columns=frame.columns)
