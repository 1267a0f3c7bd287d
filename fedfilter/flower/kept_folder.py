"""A folder of the kept images, in which `ImageFolder` finds the reference's label numbers."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from PIL import Image

from fedfilter.arrays import Mask
from fedfilter.confidential import log
from fedfilter.errors import FedFilterError
from fedfilter.filters.filter import Filter
from fedfilter.filters.result import Result
from fedfilter.images.collection import NO_LABEL

BLANK = "fedfilter-blank.png"
MAX_CLASSES = 30_000
Parts = tuple[str, ...]


def link_folder(view: Path, fitted: Filter, result: Result, *, per_image: bool) -> None:
    """Fill `view`. A class with no kept image gets a blank one, since `ImageFolder` refuses an empty folder.

    With `per_image` every class gets it, so that its presence says nothing about the data.
    """
    paths = [tuple(path.split("/")) for path in result.paths or ()]
    depths = [
        path.index(label) if label else None for path, label in zip(paths, result.images.label_names(), strict=True)
    ]
    places: Sequence[Parts | None]
    if _are_classes(fitted, result, per_image=per_image):
        images = fitted.labelling.renumbered(result.corrected_images, per_image=per_image)
        names = _in_sorting_order(images.classes)
        places, folders = _by_class(paths, depths, images.targets.tolist(), names, result.corrected)
    else:  # the folders are not the reference's classes, so they stay as they are
        places = paths
        folders = {path[: depth + 1] for path, depth in zip(paths, depths, strict=True) if depth is not None}

    kept = [(file, place) for file, place, keep in zip(result.files or (), places, result.keep, strict=True) if keep]
    link((file, os.path.join(view, *place)) for file, place in kept if place)
    if lost := sum(place is None for _, place in kept):
        log.warning("fedfilter: left out %d images whose folder is not one of the reference's classes.", lost)
    blank = Image.new("RGB", list(fitted.usual_size), "gray")
    for folder in (view.joinpath(*parts) for parts in folders):
        if per_image or not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / BLANK).unlink(missing_ok=True)  # never write through a link
            blank.save(folder / BLANK)


def link(files_and_places: Iterable[tuple[str, str]]) -> None:
    """A place that is taken stays as it is."""
    make_folder = cache(partial(os.makedirs, exist_ok=True))
    for file, place in files_and_places:
        make_folder(os.path.dirname(place))
        _link(file, place)


def _link(file: str, place: str) -> None:
    """Windows refuses symlinks to ordinary users, and a hard link cannot cross disks."""
    for make in (os.symlink, os.link):
        try:
            make(file, place)
            return
        except OSError:
            if os.path.lexists(place):  # never write through a link
                return
    shutil.copyfile(file, place)


def _are_classes(fitted: Filter, result: Result, *, per_image: bool) -> bool:
    """Several folders, none of them the reference's, are the client's own scheme. One alone is a new class.

    With `per_image` they always count as classes, or one image of a known class would change how all others train.
    """
    labels = set(result.labels) - {""}
    new = bool(fitted.classes and labels) and (per_image or len(labels) == 1)
    return new or bool((result.label_numbers != NO_LABEL).any())


def _by_class(
    paths: Sequence[Parts], depths: Sequence[int | None], numbers: Sequence[int], names: Sequence[str], moved: Mask
) -> tuple[list[Parts | None], set[Parts]]:
    """Each image's new path, and all class folders. Each split, such as train/, gets every class and nothing else."""
    above = [path[: -1 if depth is None else depth] for path, depth in zip(paths, depths, strict=True)]
    parents = {parent for parent, number in zip(above, numbers, strict=True) if number != NO_LABEL} or set(above)
    roots = {root for root in parents if not any(root[:end] in parents for end in range(len(root)))}
    places: list[Parts | None] = list(paths)
    taken = set()
    for row in moved.argsort(kind="stable").tolist():  # an image that stays in its class keeps its name
        path, depth, number = paths[row], depths[row], numbers[row]
        root = next((path[:end] for end in range(len(path)) if path[:end] in roots), None)
        if root is None or number == NO_LABEL:
            would_be_class = root is not None and len(path) > len(root) + 1
            places[row] = None if would_be_class else path
            continue
        place = (*root, names[number], *(part for at, part in enumerate(path) if at >= len(root) and at != depth))
        if place in taken:  # by a corrected label, or from two spellings of one class
            place = (*place[:-1], f"fedfilter-{row}-{place[-1]}")
        taken.add(place)
        places[row] = place
    return places, {(*root, name) for root in roots for name in names}


def _in_sorting_order(classes: Sequence[str] | None) -> list[str]:
    """A folder name for each number: the class's own, or with the number in front if they would sort otherwise."""
    if classes is None or len(classes) > MAX_CLASSES:
        raise FedFilterError("the reference's label numbers are too large for one folder each. Use subset instead.")
    names = [re.sub(r'[<>:"/\\|?*]|^\.|[. ]$', "_", name) for name in classes]
    if names == sorted(names) and len({name.casefold() for name in names}) == len(names):
        return names
    width = len(str(len(names) - 1))
    return [f"{number:0{width}}" + f" {name}" * (name != str(number)) for number, name in enumerate(names)]
