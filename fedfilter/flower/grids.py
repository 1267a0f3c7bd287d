"""Grids through which fedfilter sees a strategy's messages and replies, so that the strategy stays stock."""

import math
from collections.abc import Callable, Iterable
from typing import Any
from uuid import uuid4

from flwr.app import Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import strategy_utils

TIMEOUT = 3600  # seconds, as in Flower's strategies


def replies_to(grid: Grid, messages: Iterable[Message], timeout: float | None) -> list[Message]:
    """Wait as a strategy does. A SuperLink's own `send_and_receive` would go on waiting for a node that has left."""
    return strategy_utils.send_and_receive(_pushing(grid, timeout), messages, math.inf if timeout is None else timeout)


def _pushing(grid: Grid, timeout: float | None) -> Grid:
    """An in-process grid of one's own may have only `send_and_receive`."""
    if callable(getattr(grid, "push_messages", None)):
        return grid
    return OrderedGrid(grid.get_node_ids, lambda messages: grid.send_and_receive(messages, timeout=timeout))


class RelayGrid(Grid):
    """`grid`, for a subclass that extends `push_messages` or `pull_messages`. All messages pass through those two."""

    def __init__(self, grid: Grid, timeout: float | None = TIMEOUT) -> None:
        """`timeout` is for a grid that cannot push: a strategy tells its own only to itself."""
        self._grid = _pushing(grid, timeout)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        return replies_to(self, messages, timeout)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[Any]:
        return self._grid.get_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, *args: Any, **kwargs: Any) -> Iterable[Message]:
        return self._grid.pull_messages(*args, **kwargs)

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._grid.create_message(*args, **kwargs)

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run


class OrderedGrid(Grid):
    """The part of a Grid that strategies use. Replies come in a fixed order, since order changes a float sum.

    A push waits for `exchange`, and a message to which that gives no reply counts as not sent.
    """

    def __init__(
        self, node_ids: Callable[[], Iterable[int]], exchange: Callable[[list[Message]], Iterable[Message]]
    ) -> None:
        self._node_ids, self._exchange = node_ids, exchange
        self._replies: dict[str, Message] = {}

    def get_node_ids(self) -> Iterable[int]:
        return self._node_ids()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        for message in (messages := list(messages)):
            message.metadata.__dict__["_message_id"] = str(uuid4())  # as Flower's own grids do; it has no setter
        replies = {reply.metadata.reply_to_message_id: reply for reply in self._exchange(messages)}
        self._replies |= replies
        return list(replies)

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> list[Message]:
        wanted = next(ids for ids in (reply_to_message_ids, message_ids, self._replies) if ids is not None)
        return sorted([self._replies.pop(key) for key in list(wanted) if key in self._replies], key=_content)

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("strategies only list nodes, and push and pull messages")

    set_run = create_message = _unused
    run = property(_unused)


def _content(reply: Message) -> list[bytes]:
    records = reply.content.array_records.values() if reply.has_content() else ()
    return [array.data for record in records for array in record.values()]
