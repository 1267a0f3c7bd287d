"""A folder of image files: one subfolder per class, or flat."""

from collections.abc import Iterator
from pathlib import Path

from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images
from fedfilter.images.labels import labelled

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".heic", ".heif"}
)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file and subfolder, in order of name, through symlinks but never round a loop."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise FedFilterError(f"cannot list {folder}: {error.strerror}. Allow reading it, or move it away.") from error
    for entry in entries:
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            yield entry
            if entry.is_dir():
                yield from walk(entry, above | {real})


def read_folder(folder: Path) -> Images:
    """An image's label is the name of the top subfolder that it lies under; its path is relative to `folder`."""
    files = [path for path in walk(folder) if is_image(path) and (path.is_file() or not path.exists())]
    parts = [path.parts[len(folder.parts) :] for path in files]
    labels = [part[0] if len(part) > 1 else None for part in parts]
    return labelled([str(path) for path in files], labels, paths=["/".join(part) for part in parts])
