"""Any supported input as `Images`."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedfilter.errors import FedFilterError, first_line
from fedfilter.images.collection import Images
from fedfilter.images.decode import is_file
from fedfilter.images.fields import Field, is_parallel, looks_like_image
from fedfilter.images.folder import read_folder
from fedfilter.images.hugging_face import is_a, only_split, read_table
from fedfilter.images.labels import labelled
from fedfilter.images.torch_data import read_items


def as_images(data: Any, *, image: Field = None, label: Field = None, classes: Sequence[str] | None = None) -> Images:
    """Open `data` without decoding it. `classes` names its integer labels, in place of any names that it has."""
    if is_file(data):
        data = _read_path(Path(os.path.expanduser(data)))
    if isinstance(data, Images):
        if label is None and classes is None:
            return data
        return labelled(data.items, data.targets if label is None else label, classes, data.paths)  # type: ignore[arg-type]
    if is_a(data, "DatasetDict"):
        data = only_split(data)
    if is_a(data, "Dataset"):
        return read_table(data, image, label, classes)
    if is_pair(data):
        data, label = data[0], data[1] if label is None else label
    if isinstance(data, torch.utils.data.TensorDataset) and image is None and label is None:
        data, label = (*data.tensors, None)[:2]
    if isinstance(data, np.ndarray | torch.Tensor) and data.ndim > 1 and image is None:
        return _read_array(data, label if is_parallel(label) else None, classes)
    return read_items(data, image, label, classes)


def is_pair(data: Any) -> bool:
    """Whether `data` is (images, labels), and not just two images."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    images, labels = data
    if isinstance(images, np.ndarray | torch.Tensor):
        return isinstance(data, tuple) or images.ndim == 4 or not looks_like_image(labels)
    return isinstance(data, tuple) and not looks_like_image(images)


def _read_array(array: Any, labels: Any, classes: Sequence[str] | None) -> Images:
    if array.ndim not in (3, 4) or (array.ndim == 3 and array.shape[2] == 3):
        raise FedFilterError(
            f"an array of shape {tuple(array.shape)} is not a batch of images. Pass N×H×W or N×H×W×3, "
            "and a single image as image[None]."
        )
    return labelled(array, labels, classes)


def _read_path(path: Path) -> Images:
    if path.is_dir():
        return read_folder(path)
    if not path.exists():
        raise FedFilterError(f"{path} does not exist. Pass a folder of images, or an .npz file.")
    if not zipfile.is_zipfile(path):
        raise FedFilterError(f"{path} is neither a folder nor a whole .npz file. Pass one of those.")
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in ("x", "y", "classes") if name in file}
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise FedFilterError(f"cannot read {path}: {first_line(error)}. Save plain arrays with numpy.savez.") from error
    if "x" not in arrays:
        raise FedFilterError(f"{path} has no array named x. Save the images as x, and any labels as y.")
    return _read_array(arrays["x"], arrays.get("y"), arrays.get("classes"))
