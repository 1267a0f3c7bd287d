"""Ways to connect a ServerApp to simulated ClientApps."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.task_identity import TaskIdentity

from fedfilter.errors import NothingLeftError
from fedfilter.flower.client import Node, client_app
from fedfilter.flower.grids import OrderedGrid
from fedfilter.flower.replies import error_reply
from fedfilter.flower.server import quiet_flower
from fedfilter.hardware import side_by_side

PARTITION = "partition-id"
RUN_ID = 1
SITTING_OUT = "sitting out"


def server_app(main: Callable[[Grid], None]) -> ServerApp:
    app = ServerApp()
    app.main()(lambda grid, context: main(grid))
    return app


def claim_identity() -> None:
    """Flower builds a Message only inside a task, which it marks on this private class."""
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, RUN_ID, SUPERLINK_NODE_ID


def run_locally(main: Callable[[Grid], None], nodes: Sequence[Node], mods: Sequence[Any], at_once: int = 1) -> None:
    """In this process. A fault in a client is raised here, not turned into a reply that FedAvg would skip."""
    claim_identity()
    first = SUPERLINK_NODE_ID + 1
    contexts = {first + n: Context(RUN_ID, first + n, {PARTITION: n}, RecordDict(), {}) for n in range(len(nodes))}
    client = client_app(lambda context: nodes[int(context.node_config[PARTITION])], [may_sit_out, *mods])

    def deliver(message: Message) -> Message:
        return client(copy.deepcopy(message), contexts[message.metadata.dst_node_id])

    def exchange(messages: list[Message]) -> list[Message]:
        """Flower shuffles them, and a client's place sets its number of threads, which changes float sums."""
        return side_by_side(deliver, sorted(messages, key=lambda message: message.metadata.dst_node_id), at_once)

    grid = OrderedGrid(lambda: contexts, exchange)
    with quiet_flower():
        server_app(main)(grid, Context(RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), {}))


def may_sit_out(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """A mod that sends the error reply that a SuperNode would send."""
    try:
        return call_next(message, context)
    except NothingLeftError:
        return error_reply(message, SITTING_OUT)
