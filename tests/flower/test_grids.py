"""Stock strategies work through fedfilter's grids, also where a node does not answer."""

import csv
from types import SimpleNamespace
from unittest import mock

import pytest
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fedfilter.flower import log_health
from fedfilter.flower.engines import claim_identity
from fedfilter.flower.grids import OrderedGrid, replies_to
from tests.flower.messages import request


def echo(message):
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1, "loss": 0.0})}
    return Message(RecordDict(content), reply_to=message)


class Silent(OrderedGrid):
    """As a SuperLink, it takes node 3's messages too, which never answers. With `leaves`, that node then goes."""

    def __init__(self, leaves):
        claim_identity()
        self.online, self.leaves = [2, 3], leaves
        super().__init__(lambda: self.online, lambda sent: [echo(m) for m in sent if m.metadata.dst_node_id == 2])

    def push_messages(self, messages):
        super().push_messages(messages := list(messages))
        self.online = [2] if self.leaves else self.online
        return [message.metadata.message_id for message in messages]


def statuses(file):
    with file.open() as table:
        return [(row["node"], row["status"]) for row in csv.DictReader(table)]


@pytest.mark.parametrize(("leaves", "timeout"), [(True, 3600), (False, 0.05)])
def test_a_round_ends_when_a_node_has_left_or_the_strategys_own_time_is_up(leaves, timeout, tmp_path):
    grid = log_health(Silent(leaves), tmp_path / "health.csv")
    assert FedAvg(fraction_evaluate=0).start(grid, request().content["arrays"], 1, timeout).train_metrics_clientapp
    assert statuses(tmp_path / "health.csv") == [("2", "replied"), ("3", "absent")]


def test_send_and_receive_does_not_wait_for_a_node_that_has_left(tmp_path):
    grid = log_health(Silent(leaves=True), tmp_path / "health.csv")
    replies = grid.send_and_receive([Message(request().content, node, "train") for node in (2, 3)])
    assert [reply.has_error() for reply in replies] == [False, True]
    assert statuses(tmp_path / "health.csv") == [("2", "replied"), ("3", "absent")]


def test_a_grid_that_can_only_send_and_receive_serves_too(tmp_path):
    claim_identity()
    own = SimpleNamespace(get_node_ids=lambda: [2, 3], send_and_receive=lambda sent, timeout: map(echo, sent))
    FedAvg(fraction_evaluate=0).start(log_health(own, tmp_path / "health.csv"), request().content["arrays"], 1)
    assert statuses(tmp_path / "health.csv") == [("2", "replied"), ("3", "replied")]


def test_such_a_grid_waits_as_long_as_the_caller_asks():
    claim_identity()
    exchange = mock.Mock(side_effect=lambda sent, timeout: map(echo, sent))
    own = SimpleNamespace(get_node_ids=lambda: [2], send_and_receive=exchange)
    assert len(replies_to(own, [Message(request().content, 2, "train")], 7)) == 1
    assert exchange.call_args.kwargs == {"timeout": 7}
