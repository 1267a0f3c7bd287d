"""`filter_mod`: filtering for a client that reads a folder, with no change to its training code."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from fedfilter.confidential import confidential
from fedfilter.errors import FedFilterError, NothingLeftError
from fedfilter.filters import private_round
from fedfilter.filters.file import load
from fedfilter.flower.node_config import NodeFilter, is_private
from fedfilter.images.folder import walk

if TYPE_CHECKING:
    from flwr.app import Context, Message

BLANK = "fedfilter-blank.png"


def filter_mod(
    message: "Message", context: "Context", call_next: Callable[["Message", "Context"], "Message"]
) -> "Message":
    """While the client trains, point its data folder at a temporary one that links to the kept images only."""
    if not message.metadata.message_type.startswith("train"):
        return call_next(message, context)
    original = context.node_config
    with confidential(), tempfile.TemporaryDirectory(prefix="fedfilter-") as view:
        if is_private(original) and private_round.current.get() is None:
            raise FedFilterError(
                "this node has a privacy budget. Put privacy_mod first: mods=[privacy_mod, filter_mod]."
            )
        settings = NodeFilter.of_node(original)
        folder = settings.folder(original)
        fitted = load(settings.file)
        result = fitted.screen(folder, **settings.options)
        kept = {path for path, keep in zip(result.paths or (), result.keep, strict=True) if keep}
        private = private_round.current.get()
        if not kept:
            if private is None:
                raise NothingLeftError
            private.nothing_left = not private.per_image
        blank = Image.new("RGB", list(fitted.usual_size), "gray")
        _link(folder, Path(view), kept, blank, always_blank=bool(private and private.per_image))
        context.node_config = {**original, settings.data_key: view}
        try:
            return call_next(message, context)
        finally:
            context.node_config = original


def _link(folder: Path, view: Path, kept: set[str], blank: Image.Image, *, always_blank: bool) -> None:
    """Mirror `folder` without its dropped images.

    A class that has lost all its images gets one blank image: without its folder the later classes would be
    renumbered, and `ImageFolder` refuses an empty one. With `always_blank` every class gets it, so that its
    presence says nothing about the data.
    """
    filled = {path.partition("/")[0] for path in kept}
    for path, kind in walk(folder):
        if kind == "folder":
            (view / path).mkdir()
            if "/" not in path and (always_blank or path not in filled):
                blank.save(view / path / BLANK)
        elif path in kept or kind == "other":
            os.symlink(folder / path, view / path)
