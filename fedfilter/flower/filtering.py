"""`filter_mod`: filtering for a client that reads a folder or a table, with no change to its training code."""

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fedfilter.confidential import confidential
from fedfilter.errors import FedFilterError, NothingLeftError
from fedfilter.filters import private_round
from fedfilter.flower.kept_folder import link_folder
from fedfilter.flower.kept_table import link_table
from fedfilter.flower.node_config import NodeFilter, check_node
from fedfilter.flower.protocol import Handler
from fedfilter.flower.site import site_mod
from fedfilter.images import table

if TYPE_CHECKING:
    from flwr.app import Context, Message


def filter_mod(message: Message, context: Context, call_next: Handler) -> Message:
    """While the client trains, point its data at a temporary folder or table of the kept images only."""
    return site_mod(message, context, partial(_filtered, call_next=call_next))


def _filtered(message: Message, context: Context, call_next: Handler) -> Message:
    original = context.node_config
    with confidential():
        check_node(original)
        private_round.require_privacy_mod(original)
    if not message.metadata.message_type.startswith("train"):
        return call_next(message, context)
    with confidential(), tempfile.TemporaryDirectory(prefix="fedfilter-") as scratch:
        with private_round.before_any_image():
            settings = NodeFilter.of_node(original)
            fitted, data = settings.open(), settings.data(original)
            if not data.is_dir() and data.suffix.lower() not in table.SUFFIXES:
                raise FedFilterError(f"filter_mod needs a folder or a CSV table, and {data} is neither. Use subset.")
        result = fitted.screen(data, **settings.options)
        private = private_round.current.get()
        if not result.keep.any():
            if private is None:
                raise NothingLeftError
            private.nothing_left = not private.per_image
        view = Path(scratch)
        if data.is_dir():
            link_folder(view, fitted, result, per_image=bool(private and private.per_image))
        else:
            view = link_table(view, data, result)
        context.node_config = {**original, settings.data_key: str(view)}
        try:
            return call_next(message, context)
        finally:
            context.node_config = original
