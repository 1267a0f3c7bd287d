"""A folder of image files: one subfolder per class, or flat."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images
from fedfilter.images.labels import labelled

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".heic", ".heif"}
)


def is_image(name: str | os.PathLike[str]) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def walk(
    folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, Literal["folder", "image", "other"]]]:
    """The relative path and kind of all that is visible, in order of name, through symlinks but never round a loop."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise FedFilterError(f"cannot list {folder}: {error.strerror}. Allow reading it, or move it away.") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        relative, plain = prefix + entry.name, entry.is_file(follow_symlinks=False)
        if not plain and os.path.isdir(entry):
            yield relative, "folder"
            yield from walk(folder / entry.name, f"{relative}/", above | {real})
        else:
            # A broken link counts, as an unreadable image. A pipe or a device does not.
            is_file = plain or os.path.isfile(entry) or not os.path.exists(entry)
            yield relative, "image" if is_file and is_image(entry.name) else "other"


def read_folder(folder: Path) -> Images:
    """An image's label is the name of the top subfolder that it lies under; its path is relative to `folder`."""
    paths = [path for path, kind in walk(folder) if kind == "image"]
    labels = [path.partition("/")[0] if "/" in path else None for path in paths]
    return labelled([os.path.join(folder, path) for path in paths], labels, paths=paths)
