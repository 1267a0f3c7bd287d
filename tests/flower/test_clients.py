"""The example clients and both mods, under Flower's own FedAvg."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from flwr.app import Array, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import recorddict_to_fitres
from flwr.serverapp.strategy import FedAvg
from torchvision.datasets import ImageFolder

import fedfilter
from clients import existing, with_dp_sgd, with_mod, with_numpy_client, with_subset
from fedfilter import FedFilterError, NothingLeftError
from fedfilter.flower import filter_mod, privacy_mod, require_flower
from fedfilter.privacy import dp_sgd
from tests.flower.messages import START, legacy_request, plain, request, weights, with_mods


def accuracy(reply, digits):
    logits = existing.received_model(reply)(torch.tensor(digits.test[0]).permute(0, 3, 1, 2) / 127.5 - 1)
    return (logits.argmax(1).numpy() == digits.test[1]).mean()


@pytest.mark.parametrize("app", [with_subset.app, with_mod.app])
def test_message_api_examples(app, node, fast, digits):
    context = node()
    reply = app(request(), context)
    assert reply.content["metrics"]["num-examples"] == fast.screen(digits.mixed).keep.sum()
    assert accuracy(reply, digits) > 0.6
    assert context.node_config == node().node_config
    with pytest.raises(NothingLeftError):
        app(request(), node("junk"))


def test_numpy_client_example(node, fast, digits):
    result = recorddict_to_fitres(with_numpy_client.app(legacy_request(), node()).content, keep_input=True)
    assert result.num_examples == fast.screen(digits.mixed).keep.sum()


@pytest.mark.parametrize("app", [with_subset.app, with_mod.app])
def test_errors_stay_on_the_node(app, node, caplog):
    context = node()
    context.node_config["filter-file"] = "/patients/secret.filter"
    with pytest.raises(FedFilterError, match=r"^this client failed; the cause is in its own log$"):
        app(request(), context)
    assert "/patients/secret.filter" in caplog.text


def crash(message, context):
    raise OSError("/patients/secret.png")


def test_private_replies_look_alike_whatever_happened_and_mix_with_plain_ones(node):
    apps = [(with_mods(with_subset.train, privacy_mod), data) for data in ("junk", "mixed")]
    apps += [(with_mods(plain, privacy_mod, filter_mod), "junk"), (with_mods(crash, privacy_mod), "mixed")]
    replies = [app(request(), node(data, rounds=4)) for app, data in apps]
    for reply in replies:
        assert dict(reply.content["metrics"]) == {"num-examples": 500, "train_loss": 0.0}
        assert list(reply.content) == list(replies[0].content)
        assert weights(reply).std() == pytest.approx(weights(replies[0]).std(), rel=0.15)
    assert weights(replies[0]).std() > 1
    assert FedAvg().aggregate_train(1, [*replies, with_mod.app(request(), node())])[0] is not None


def test_declared_metrics_cover_a_failure_in_the_first_round(node):
    reply = with_mods(crash, privacy_mod)(request(), node(metrics="loss, acc"))
    assert dict(reply.content["metrics"]) == {"num-examples": 500, "loss": 0.0, "acc": 0.0}


def test_extra_records_and_evaluation_metrics_do_not_leave(node):
    def chatty(message, context):
        reply = plain(message, context)
        reply.content["notes"] = ConfigRecord({"path": "/patients"})
        reply.content["arrays"]["images"] = Array(np.ones(3))
        return reply

    app = with_mods(chatty, privacy_mod)
    trained, evaluated = (app(request(kind), node(rounds=1)) for kind in ("train", "evaluate"))
    assert (set(trained.content), list(trained.content["arrays"])) == ({"arrays", "metrics"}, list(START))
    assert evaluated.error.reason == with_mods(crash, privacy_mod)(request("evaluate"), node(rounds=1)).error.reason
    ordinary = with_mods(plain)(request("evaluate"), node())
    mean = FedAvg().aggregate_evaluate(1, [evaluated, ordinary])["train_loss"]
    assert mean == ordinary.content["metrics"]["train_loss"]
    assert FedAvg().aggregate_evaluate(1, [evaluated]) is None


@pytest.mark.parametrize("mode", ["client", "sample"])
def test_a_replys_metrics_owe_nothing_to_the_handler(node, mode):
    def by_class(message, context):
        return Message(RecordDict({"seen": MetricRecord({"f1-rare": [0.5] * 3})}), reply_to=message)

    context = node(mode=mode, batch_size=500, rounds=3)
    for handler in (crash, by_class, lambda message, context: sys.exit("/patients")):
        metrics = with_mods(handler, privacy_mod)(request(), context).content.metric_records
        assert {name: dict(record) for name, record in metrics.items()} == {
            "metrics": {"train_loss": 0.0, "num-examples": 500}
        }


def test_errors_from_a_handlers_worker_thread_stay_on_the_node(node, caplog):
    def handler(message, context):
        with ThreadPoolExecutor() as pool:
            pool.submit(fedfilter.load, "/patients/secret.filter").result()

    with pytest.raises(FedFilterError, match=r"^this client failed; the cause is in its own log$"):
        with_mods(handler)(request(), node())
    assert "/patients/secret.filter" in caplog.text


def test_a_worker_thread_decides_per_image_in_sample_mode(node, fast):
    def handler(message, context):
        with ThreadPoolExecutor() as pool:
            rules.append(pool.submit(fast.rule, {}).result())

    rules = []
    with_mods(handler, privacy_mod)(request(), node(mode="sample", batch_size=500))
    assert rules[0].per_image


def test_the_server_cannot_weaken_or_outlast_the_budget(node):
    app, context = with_mods(plain, privacy_mod), node(rounds=1)
    context.run_config = {"privacy-epsilon": 1e9}
    assert weights(app(request(**{"privacy-epsilon": 1e9}), context)).std() > 1
    with pytest.raises(FedFilterError, match="this client failed"):
        app(request(), context)


def test_privacy_must_be_the_outer_mod(node, caplog):
    with pytest.raises(FedFilterError):
        with_mods(plain, filter_mod, privacy_mod)(request(), node(rounds=1))
    assert "Put privacy_mod first" in caplog.text


@pytest.mark.parametrize("data", ["mixed", "junk"])
def test_a_private_numpy_client(node, data):
    reply = ClientApp(with_numpy_client.client_fn, [privacy_mod])(legacy_request(), node(data, rounds=1))
    result = recorddict_to_fitres(reply.content, keep_input=True)
    assert (result.num_examples, result.metrics) == (500, {"train_loss": 0.0})
    assert parameters_to_ndarrays(result.parameters)[0].std() > 1


def test_a_numpy_client_trains_with_dp_sgd(node, monkeypatch):
    def train(model, data):
        optimizer, loader = dp_sgd(model, existing.make_optimizer(model), data)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        trained.append((existing.run_epoch(model, optimizer, loader), schedule.step(), model.state_dict()))
        return 0.0

    trained = []
    monkeypatch.setattr(existing, "train", train)
    reply = ClientApp(with_numpy_client.client_fn, [privacy_mod])(legacy_request(), node(mode="sample", batch_size=500))
    sent = parameters_to_ndarrays(recorddict_to_fitres(reply.content, keep_input=True).parameters)
    assert all(a.any() and (a == b.numpy()).all() for a, b in zip(sent, trained[0][2].values(), strict=True))


def test_dp_sgd_example(node, digits, tmp_path):
    def train(data):
        """One round alone gives any accuracy from 0.1 to 0.6."""
        context = node(data, mode="sample", epsilon=50, batch_size=16, rounds=4, ledger=str(tmp_path / data))
        reply = request()
        for _ in range(4):
            reply = with_dp_sgd.app(request(arrays=reply.content["arrays"].to_torch_state_dict()), context)
        return reply

    learned, empty = train("mixed"), train("junk")
    assert accuracy(learned, digits) > 0.4
    assert dict(empty.content["metrics"]) == dict(learned.content["metrics"])
    assert 0 < weights(empty).std() < weights(learned).std()


def test_in_sample_mode_one_empty_subset_does_not_sway_another(node, fast, folders):
    def handler(message, context):
        assert not len(fast.subset(ImageFolder(folders["junk"])))
        return with_dp_sgd.train(message, context)

    reply = with_mods(handler, privacy_mod)(request(), node(mode="sample", epsilon=1e4, rounds=1))
    assert (
        weights(reply).std() > 10 * weights(with_dp_sgd.app(request(), node("junk", mode="sample", epsilon=1e6))).std()
    )


def test_sample_mode_sends_nothing_that_dp_sgd_did_not_train(node, fast, folders, caplog):
    adaptive = fast.subset(ImageFolder(folders["mixed"]))
    handlers = {
        "no DP-SGD result": plain,
        "filtered adaptively": lambda message, context: dp_sgd(None, None, torch.utils.data.Subset(adaptive, [0])),
        "would void": lambda message, context: fedfilter.Filter.subset(fast, folders["mixed"], per_image=False),
    }
    for complaint, handler in handlers.items():
        assert not weights(with_mods(handler, privacy_mod)(request(), node(mode="sample", rounds=3))).any()
        assert complaint in caplog.text


def test_an_old_flower_is_named(monkeypatch):
    monkeypatch.setattr("fedfilter.flower.version", lambda name: "1.24.0")
    with pytest.raises(FedFilterError, match=r"needs Flower 1\.47"):
        require_flower("privacy_mod")
