"""The example clients and both mods, under Flower's own FedAvg."""

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import fitins_to_recorddict, recorddict_to_fitres
from flwr.serverapp.strategy import FedAvg
from torchvision.datasets import ImageFolder

import fedfilter
from clients import existing, with_dp_sgd, with_mod, with_numpy_client, with_subset
from fedfilter import FedFilterError, NothingLeftError
from fedfilter.flower import filter_mod, privacy_mod, require_flower
from fedfilter.flower.engines import claim_identity
from fedfilter.privacy import dp_sgd
from tests.helpers import NAMES, write_folder

START = {name: torch.zeros_like(value) for name, value in existing.make_model().state_dict().items()}


@pytest.fixture
def node(filter_file, folders, tmp_path):
    claim_identity()

    def make(data="mixed", **privacy):
        config = {"data-dir": str(folders.get(data, data)), "filter-file": str(filter_file)}
        if privacy:
            budget = {"epsilon": 4, "delta": 1e-5, "rounds": 2, "examples": 500, "ledger": str(tmp_path / "ledger")}
            config |= {f"privacy-{key.replace('_', '-')}": value for key, value in (budget | privacy).items()}
        return Context(1, 5, config, RecordDict(), {})

    return make


def request(kind="train", **config):
    return Message(RecordDict({"arrays": ArrayRecord(START), "config": ConfigRecord(config)}), 5, kind)


def legacy_request():
    instruction = FitIns(ndarrays_to_parameters([value.numpy() for value in START.values()]), {})
    return Message(fitins_to_recorddict(instruction, keep_input=True), 5, "train")


def with_mods(handler, *mods):
    app = ClientApp(mods=list(mods))
    app.train()(handler)
    app.evaluate()(handler)
    return app


def plain(message, context):
    model, data = existing.received_model(message), existing.load_data(context)
    return existing.reply(message, model, len(data), existing.train(model, data))


def weights(reply):
    return np.concatenate([array.ravel() for array in reply.content["arrays"].to_numpy_ndarrays()])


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


def test_the_mod_keeps_class_numbers_when_a_class_is_emptied(node, digits, tmp_path):
    images, labels = digits.mixed
    rows = (np.arange(500) >= 300) == (labels == 3)
    folder, seen = write_folder(tmp_path / "data", images[rows], labels[rows]), []
    with_mods(lambda message, context: seen.append(ImageFolder(context.node_config["data-dir"])), filter_mod)(
        request(), node(folder)
    )
    assert seen[0].classes == NAMES
    assert [path.rpartition("/")[2] for path, label in seen[0].samples if label == 3] == ["fedfilter-blank.png"]
    assert len(ImageFolder(folder)) == rows.sum()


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
    trained, evaluated = (app(request(kind), node(rounds=1)).content for kind in ("train", "evaluate"))
    assert (set(trained), list(trained["arrays"])) == ({"arrays", "metrics"}, list(START))
    assert {name: dict(record) for name, record in evaluated.items()} == {
        "metrics": {"num-examples": 500, "train_loss": 0.0}
    }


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


def test_dp_sgd_example(node, digits):
    budget = {"mode": "sample", "epsilon": 200, "batch_size": 8, "clip": 10}
    learned, empty = (with_dp_sgd.app(request(), node(data, **budget)) for data in ("mixed", "junk"))
    assert accuracy(learned, digits) > 0.4
    assert dict(empty.content["metrics"]) == dict(learned.content["metrics"])
    assert weights(empty).std() > 0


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
    monkeypatch.setattr("fedfilter.flower.version", lambda name: "1.18.0")
    with pytest.raises(FedFilterError, match=r"needs Flower 1\.42"):
        require_flower("privacy_mod")
