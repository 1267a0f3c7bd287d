import json

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file

from fedfilter import FedFilterError, commands
from fedfilter.simulation.confident_learning import cleanlab_keeps
from tests.helpers import blobs, tiny


def simulate(folder, *settings):
    commands.simulate("demo", tiny(*settings), folder, overwrite=False)
    return json.loads((folder / "summary.json").read_text())["arms"]


def head(folder, arm):
    return load_file(folder / f"models/{arm}.safetensors")["head.weight"]


def test_relabel_trains_on_more_right_labels_than_the_oracle(tmp_path):
    arms = simulate(tmp_path, 'arms=["filter","relabel","oracle"]', "clients.wrong_labels=0.4", "data.reference=400")
    relabel = arms["relabel"]
    assert relabel["trained_on"] == arms["filter"]["trained_on"] + relabel["corrected"]
    assert relabel["right_labels"] > 0.95
    assert relabel["right_labels"] * relabel["trained_on"] > 1.3 * arms["oracle"]["trained_on"]


def test_each_loss_is_an_arm_of_its_own(tmp_path):
    names = ["none", "gce", "sce", "small-loss"]
    arms = simulate(tmp_path / "arms", f"arms={json.dumps(names)}")
    assert {arm["trained_on"] for arm in arms.values()} == {320}
    assert len({head(tmp_path / "arms", name).norm().item() for name in names}) == 4
    simulate(tmp_path / "key", "arms=none", "train.loss=gce")
    assert torch.equal(head(tmp_path / "key", "none"), head(tmp_path / "arms", "gce"))


def no_loss(logits, labels):
    return 0 * logits.sum(1)


class Stubborn(FedAvg):
    def __init__(self, keeps, **options):
        super().__init__(**options)
        self.keeps = keeps

    def aggregate_train(self, server_round, replies):
        return (None, None) if self.keeps else super().aggregate_train(server_round, replies)


def test_a_loss_and_a_strategy_of_ones_own(tmp_path):
    simulate(tmp_path / "loss", "arms=none", f"train.loss={__name__}:no_loss", "train.weight_decay=0")
    simulate(
        tmp_path / "server", "arms=none", f"train.strategy={__name__}:Stubborn", "train.strategy_options.keeps=true"
    )
    torch.testing.assert_close(head(tmp_path / "loss", "none"), head(tmp_path / "server", "none"))
    with pytest.raises(FedFilterError, match="not a strategy"):
        simulate(tmp_path / "other", f"train.strategy={__name__}:no_loss")


def test_cleanlab_finds_wrong_labels_and_leaves_tiny_clients_alone():
    pytest.importorskip("cleanlab")
    points, labels = blobs(np.random.default_rng(0), 300, gap=6)
    wrong = np.arange(300) < 60
    keep = cleanlab_keeps(points - 3, 2 * ((labels + wrong) % 3))
    assert keep[wrong].mean() < 0.2 and keep[~wrong].mean() > 0.95
    assert cleanlab_keeps(points[:4], labels[:4]).all()
    assert not len(cleanlab_keeps(points[:0], labels[:0]))


def test_the_examples_of_a_loss_and_a_strategy_learn(tmp_path):
    own = ["train.loss=experiments.own_ideas:brier", "train.strategy=experiments.own_ideas:Equal"]
    assert simulate(tmp_path, "arms=oracle", "train.epochs=6", *own)["oracle"]["accuracy"] > 0.6
