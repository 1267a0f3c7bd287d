"""`fit_filter`: the server's side of a federated fit."""

from collections.abc import Iterable, Sequence
from typing import Any

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedfilter.errors import FedFilterError, first_line
from fedfilter.filters.evidence.linear_probe import LinearProbe
from fedfilter.filters.evidence.sums import Sums
from fedfilter.filters.federated_fitting import open_federation
from fedfilter.filters.federation import ROUNDS, Federation
from fedfilter.flower.fit_messages import SUMS, Plan, Request, is_receipt, packed, unpacked
from fedfilter.flower.grids import TIMEOUT, OrderedGrid, RelayGrid, replies_to
from fedfilter.flower.protocol import FIT
from fedfilter.flower.server import quiet_flower


def fit_filter(
    grid: Grid,
    classes: Sequence[Any],
    *,
    reference: Any = None,
    encoder: str | Sequence[str] | None = None,
    min_nodes: int = 2,
    timeout: float = TIMEOUT,
) -> Grid:
    """Fit a filter to the nodes' sums, as `fit_federated` does, and give it to every node.

    It waits for `min_nodes` before the first round only. Train on the grid that it returns: that one gives the filter
    to a node that joins later, and sends nothing else to a node that does not have it.
    """
    federation = open_federation(classes, encoder, {})
    plan = Plan.of(federation)
    trusted = None if reference is None else federation.trusted(federation.site(reference))
    probe = federation.probe(trusted, screened=True) if trusted else None
    counted: list[int] = []
    for number in range(1, ROUNDS + 1):
        print(f"fit round {number}: asking {f'at least {min_nodes}' if number == 1 else 'the'} nodes for their sums")
        request = Request(plan=plan, screened=bool(probe and probe.screened), counted=counted)
        sums, counted = _sum_round(grid, federation, request, probe, min_nodes if number == 1 else 1, timeout)
        print(f"fit round {number}: {len(counted)} nodes sent sums")
        plain = bool(sums.gram.any())
        probe = federation.probe((trusted or federation.nothing) + sums, screened=probe is not None and plain)
        try:
            federation.check(probe)
        except FedFilterError as error:
            hint = " No node sent sums: set filter-share-sums=true in node_config, and see the nodes' logs."
            raise FedFilterError(f"{error}{hint * (not counted)}") from None
        if sums.noise.any() and not plain:  # private nodes would only repeat themselves
            break
    assert probe
    print(federation.filter(probe).quality)
    return _Delivering(grid, Request(plan=plan, screened=probe.screened, final=True), probe.sums, timeout)


def _sum_round(
    grid: Grid, federation: Federation, request: Request, probe: LinearProbe | None, nodes: int, timeout: float
) -> tuple[Sums, list[int]]:
    """One round of stock FedAvg. Returns the nodes' total, and who is in it."""
    counted: list[int] = []
    nothing = federation.nothing

    def exchange(messages: list[Message]) -> list[Message]:
        sound = [reply for reply in replies_to(grid, messages, timeout) if _is_sound(reply, request.plan, nothing)]
        counted.extend(sorted(map(_sender, sound)))
        return sound

    with quiet_flower():
        strategy = FedAvg(
            fraction_evaluate=0.0,
            min_train_nodes=nodes,
            min_available_nodes=nodes,
            arrayrecord_key=SUMS,
            configrecord_key=FIT,
        )
        arrays = packed(probe.sums) if probe else ArrayRecord()
        mean = strategy.start(OrderedGrid(grid.get_node_ids, exchange), arrays, 1, train_config=request.record).arrays
    return unpacked(mean, nothing, len(counted)) if counted else nothing, counted


def _is_sound(reply: Message, plan: Plan, like: Sums) -> bool:
    try:
        if reply.has_error():
            raise ValueError(reply.error.reason)
        if not is_receipt(reply.content, plan):
            raise ValueError("its reply is for another encoder, other classes, or no fit at all")
        unpacked(reply.content.array_records[SUMS], like)
    except (ValueError, TypeError, KeyError, EOFError) as error:
        print(f"node {_sender(reply)} is left out: {first_line(error)!r}")
        return False
    return True


class _Delivering(RelayGrid):
    """Gives the filter to each node before its first other message."""

    def __init__(self, grid: Grid, request: Request, totals: Sums, timeout: float) -> None:
        super().__init__(grid, timeout)
        self._content = RecordDict({SUMS: packed(totals), FIT: request.record})
        self._plan, self._timeout = request.plan, timeout
        self._served: set[int] = set()
        self._deliver(grid.get_node_ids())

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """As in Flower, a message that is not sent has an empty ID."""
        messages = list(messages)
        self._deliver(nodes := [message.metadata.dst_node_id for message in messages])
        ids = iter(super().push_messages([m for m in messages if m.metadata.dst_node_id in self._served]))
        return [next(ids, "") if node in self._served else "" for node in nodes]

    def _deliver(self, nodes: Iterable[int]) -> None:
        if wanting := set(nodes) - self._served:
            replies = replies_to(self._grid, [Message(self._content, node, "train") for node in wanting], self._timeout)
            self._served.update(_sender(r) for r in replies if r.has_content() and is_receipt(r.content, self._plan))
            print(f"{len(wanting & self._served)} of {len(wanting)} nodes took the filter")


def _sender(reply: Message) -> int:
    return reply.metadata.src_node_id
