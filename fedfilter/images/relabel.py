"""A user's data with some labels corrected, as the same kind of object. The data itself stays as it is."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, NoReturn

import numpy as np
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from fedfilter.errors import FedFilterError
from fedfilter.images.dataset import ImageDataset
from fedfilter.images.decode import to_pixels
from fedfilter.images.fields import Field, image_key, is_parallel, label_key
from fedfilter.images.hugging_face import is_a, with_column
from fedfilter.images.label_forms import Label, relabelled_column, relabelled_record
from fedfilter.images.select import CORRECTIONS, Replaced, is_column, marks, view
from fedfilter.images.sources import is_pair
from fedfilter.images.table import is_frame
from fedfilter.images.torch_data import ALL_ROWS, raw_items

HOLDS_LABELS = re.compile(r"label|target|class|categor|^_?ys?$", re.IGNORECASE)
HOLDS_SAMPLES = re.compile(r"_?(samples|imgs)")
CHECKED = 3  # items that are loaded, to see where their label is


@dataclass(frozen=True)
class Corrections:
    given: Mapping[int, Label]
    """By row, the labels that were read."""
    new: Mapping[int, Label]
    field: Field
    """Where they were read, as `label=` says."""

    def moved(self, places: Mapping[int, int]) -> Corrections:
        """For an inner Dataset, which holds row r at `places[r]`."""
        given, new = ({places[r]: x for r, x in rows.items() if r in places} for rows in (self.given, self.new))
        return replace(self, given=given, new=new)

    def key(self, example: Any) -> Any:
        key = self.field if isinstance(self.field, str | int) else label_key(example)
        return _refuse() if key is None else key

    def seen_in(self, cell: Callable[[int], Any], labels: Mapping[int, Label]) -> bool:
        return all(labels[row].is_in(cell(row)) for row in islice(self.new, CHECKED))

    def column(self, cells: Any) -> Any:
        """Labels that came from a function or a list of their own must also be those of the data."""
        if callable(self.field) or is_parallel(self.field):
            by_position = getattr(cells, "iloc", cells)
            if cells is None or not self.seen_in(by_position.__getitem__, self.given):
                _refuse()
        return relabelled_column(cells, self.new)


def relabelled(data: Any, corrections: Corrections) -> Any:
    if not corrections.new:
        return data
    if isinstance(data, ImageDataset):
        changed = copy.copy(data)
        changed.targets = corrections.column(data.targets)
        return changed
    if is_a(data, "Dataset"):
        key = corrections.key(dict.fromkeys(data.features))
        return with_column(data, key, corrections.column(data.with_format(None).select_columns([key])[:][key]))
    if is_pair(data):
        return type(data)([data[0], corrections.column(data[1])])
    if is_frame(data):
        key, frame = corrections.key(dict.fromkeys(data.columns)), data.copy()
        frame[key] = corrections.column(data[key])
        return frame
    if type(data) is TensorDataset:
        key = corrections.key(data.tensors)
        return TensorDataset(*(corrections.column(x) if place == key else x for place, x in enumerate(data.tensors)))
    if isinstance(data, list | tuple):
        key = corrections.key(data[next(iter(corrections.new))])
        if not corrections.seen_in(lambda row: data[row][key], corrections.given):
            _refuse()
        return _with_records(data, key, corrections)
    if hasattr(data, "ndim") or not hasattr(data, "__dict__"):  # images alone
        _refuse()
    return _relabelled_dataset(data, corrections)


def _relabelled_dataset(data: Any, corrections: Corrections) -> Any:
    """Labels are changed where the Dataset keeps them, if that can be seen. Else each item's is replaced."""
    if ALL_ROWS in vars(data):
        return _relabelled_view(data, corrections.moved(dict(enumerate(data._kept_rows))))
    changed = copy.copy(data)
    if type(data) is Subset:
        changed.dataset = relabelled(data.dataset, corrections.moved(dict(enumerate(map(int, data.indices)))))
        return changed
    if type(data) is ConcatDataset:
        changed.datasets = [
            relabelled(part, corrections.moved({row: row - start for row in range(start, end)}))
            for part, (start, end) in zip(data.datasets, pairwise([0, *data.cumulative_sizes]), strict=True)
        ]
        return changed

    key = corrections.key(raw_items(data)[next(iter(corrections.new))])
    vars(changed).update(columns := _columns(data, corrections))
    if _follows(raw_items(data), raw_items(changed), key, corrections):
        return changed
    if not corrections.seen_in(lambda row: data[row][key], corrections.given):
        _refuse()
    return view(copy.copy(data), list(range(len(data))), {CORRECTIONS: Replaced(key, corrections.new, columns)})


def _follows(before: Any, after: Any, key: Any, corrections: Corrections) -> bool:
    """Whether the items now have the new labels and the same images. A Dataset may find each file by its label."""

    def pixels(item: Any) -> Any:
        return to_pixels(item[image_key(item)], 16)

    try:
        same = all(np.array_equal(pixels(before[row]), pixels(after[row])) for row in islice(corrections.new, CHECKED))
        return same and corrections.seen_in(lambda row: after[row][key], corrections.new)
    except Exception:
        return False


def _relabelled_view(data: Any, corrections: Corrections) -> Any:
    """An earlier subset. The rows of `corrections` are those of the Dataset that it was cut from."""
    if earlier := vars(data).get(CORRECTIONS):
        vars(whole := copy.copy(data._all_rows)).update(earlier.columns)
        both = Replaced(earlier.key, {**earlier.labels, **corrections.new}, _columns(whole, corrections))
        return view(data._all_rows, data._kept_rows, marks(data) | {CORRECTIONS: both})
    whole = relabelled(data._all_rows, corrections)
    return view(vars(whole).get(ALL_ROWS, whole), data._kept_rows, marks(data) | marks(whole))


def _columns(data: Any, corrections: Corrections) -> dict[str, Any]:
    columns = {name: value for name, value in vars(data).items() if is_column(name, value, len(data))}
    found = {name: _own_column(name, column, corrections) for name, column in columns.items()}
    return {name: column for name, column in found.items() if column is not None}


def _own_column(name: str, column: Any, corrections: Corrections) -> Any:
    """An attribute such as `targets` or `samples`, corrected. None if it does not hold the labels."""
    if is_frame(column):
        found = {key: _own_column(str(key), column[key], corrections) for key in column.columns}
        return column.assign(**{key: cells for key, cells in found.items() if cells is not None})
    cells = column.tolist() if hasattr(column, "tolist") else column
    if HOLDS_SAMPLES.fullmatch(name) and isinstance(cells[0], tuple) and len(cells[0]) > 1:
        holds = all(label.is_in(cells[row][1]) for row, label in corrections.given.items())
        return _with_records(column, 1, corrections) if holds else None
    holds = bool(HOLDS_LABELS.search(name)) and all(label.is_in(cells[row]) for row, label in corrections.given.items())
    return relabelled_column(column, corrections.new) if holds else None


def _with_records(items: Any, key: Any, corrections: Corrections) -> Any:
    new = corrections.new
    return type(items)(relabelled_record(item, key, new[row]) if row in new else item for row, item in enumerate(items))


def _refuse() -> NoReturn:
    raise FedFilterError(
        "subset cannot correct these labels, since the data's items do not hold them as they were read. "
        "Pass (images, labels), name the label's column with label=, or take the labels from screen."
    )
