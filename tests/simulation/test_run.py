import csv
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fedfilter import FedFilterError, commands
from fedfilter.simulation.checkpoint import Checkpoint
from fedfilter.training import networks
from tests.helpers import tiny


def simulate(folder, *settings, overwrite=False):
    commands.simulate("demo", tiny(*settings), folder, overwrite=overwrite)
    return json.loads((folder / "summary.json").read_text())["arms"]


def figures(arms):
    return {
        name: [(r["accuracy"], r["detection"]) for r in arm["rounds"]] + [arm["kept"]] for name, arm in arms.items()
    }


@pytest.fixture
def interrupt(monkeypatch):
    """Stops the run at its n-th checkpoint, once. Returns the list of checkpoints written."""
    written, write = [], Checkpoint.write

    def at(number):
        def counting(self, path):
            write(self, path)
            written.append(path)
            if len(written) == number:
                raise KeyboardInterrupt

        monkeypatch.setattr(Checkpoint, "write", counting)
        return written

    return at


def test_the_demo_shows_the_filter_helping(tmp_path, capsys):
    commands.simulate("demo", [], tmp_path, overwrite=False)
    arms = json.loads((tmp_path / "summary.json").read_text())["arms"]
    assert arms["filter"]["accuracy"] > arms["none"]["accuracy"] + 0.03
    assert arms["filter"]["accuracy"] > arms["reference"]["accuracy"] + 0.03
    assert min(arms["filter"]["kept"], arms["filter"]["removed"]) > 0.95
    assert [(arms[name]["kept"], arms[name]["removed"]) for name in ("none", "oracle", "reference")] == [
        (1, 0),
        (1, 1),
        (None, None),
    ]
    assert arms["filter"]["epsilon"] is None
    assert f"{arms['filter']['accuracy']:.1%}" in capsys.readouterr().out
    assert (tmp_path / "report.html").read_text().count('src="data:image/png') >= 6
    assert len(list(csv.DictReader((tmp_path / "decisions.csv").open()))) == 5 * 440
    networks.cnn(10, 8).load_state_dict(load_file(tmp_path / "models/filter.safetensors"))


@pytest.mark.parametrize(
    "extra", [[], ["filter.method=msp", "filter.rescreen_every=2"], ["privacy.mode=sample", "clients.per_round=0.5"]]
)
def test_an_interrupted_run_resumes_to_the_same_figures(tmp_path, interrupt, extra):
    settings = ["arms=filter", "train.rounds=4", *extra]
    whole = simulate(tmp_path / "whole", *settings)
    written = interrupt(3)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "parts", *settings)
    with pytest.raises(FedFilterError, match="other settings"):
        simulate(tmp_path / "parts", *settings, "seed=1")
    assert figures(simulate(tmp_path / "parts", *settings)) == figures(whole)
    assert len(written) == 4


def assert_same_weights(*folders):
    torch.testing.assert_close(*(load_file(folder / "models/none.safetensors") for folder in folders), rtol=0, atol=0)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("extra", [[], ["privacy.mode=sample"], ["privacy.mode=client"]])
def test_clients_side_by_side_train_as_they_do_in_turn(tmp_path, threads, extra):
    for count in (1, 4):
        threads(count)
        state = torch.get_rng_state()
        simulate(tmp_path / str(count), "arms=none", "clients.count=8", "clients.good=40", *extra)
        assert torch.get_num_threads() == count
        assert torch.equal(torch.get_rng_state(), state)
    assert_same_weights(tmp_path / "1", tmp_path / "4")


def with_dropout(classes, side):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(), torch.nn.Linear(3 * side**2, classes))


@pytest.mark.parametrize("model", ["cnn", f"{__name__}:with_dropout"])
def test_the_seed_fixes_the_weights_exactly(tmp_path, threads, model):
    threads(2)
    for name in "ab":
        simulate(tmp_path / name, "arms=none", "clients.count=5", f"train.model={model}")
        torch.rand(1)
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_a_run_whose_model_has_changed_is_not_resumed(tmp_path, interrupt, monkeypatch):
    settings = ["arms=none", f"train.model={__name__}:with_dropout"]
    interrupt(1)
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, *settings)
    before = (tmp_path / "models/none.safetensors").read_bytes()
    monkeypatch.setattr(f"{__name__}.with_dropout", lambda *shape: networks.cnn(*shape))
    with pytest.raises(FedFilterError, match="do not fit the model"):
        simulate(tmp_path, *settings)
    assert (tmp_path / "models/none.safetensors").read_bytes() == before


def test_nothing_is_overwritten_silently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        commands.simulate("demo", tiny("arms=none"), None, overwrite=False)
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["demo", "demo-2"]
    with pytest.raises(FedFilterError, match="finished run"):
        simulate(tmp_path / "runs/demo", "arms=none")
    assert list(simulate(tmp_path / "runs/demo", "arms=oracle", overwrite=True)) == ["oracle"]
    (tmp_path / "summary.json").write_text("mine")
    with pytest.raises(FedFilterError, match=r"summary\.json, which no run wrote"):
        simulate(tmp_path, overwrite=True)


def test_a_client_with_nothing_left_sits_out(tmp_path):
    alone = simulate(tmp_path / "alone", "arms=oracle", "clients.good=[300,0]", "clients.junk=[0,50]", "train.epochs=3")
    assert alone["oracle"]["accuracy"] > 0.6
    nobody = simulate(tmp_path / "nobody", "arms=oracle", "clients.good=0")["oracle"]
    assert nobody["rounds"][0]["accuracy"] == nobody["accuracy"]


@pytest.mark.parametrize("strategy", ["FedProx", "FedMedian", "FedTrimmedAvg", "Krum"])
def test_stock_strategies(tmp_path, strategy):
    arms = simulate(tmp_path, "arms=oracle", "clients.count=5", "train.epochs=4", f"train.strategy={strategy}")
    assert arms["oracle"]["accuracy"] > 0.5


def test_the_random_arm_drops_as_many_and_warm_start_helps(tmp_path):
    cold = simulate(tmp_path / "cold", 'arms=["filter","random"]')
    counts = [[c["good"] * c["kept"] + c["junk"] * (1 - c["removed"]) for c in arm["clients"]] for arm in cold.values()]
    assert counts[0] == pytest.approx(counts[1])
    assert cold["random"]["removed"] < cold["filter"]["removed"]
    warm = simulate(tmp_path / "warm", "arms=filter", "train.warm_start=10")
    assert warm["filter"]["rounds"][0]["accuracy"] > cold["filter"]["rounds"][0]["accuracy"]


def test_a_model_and_data_of_ones_own(tmp_path, digits):
    np.savez(tmp_path / "good.npz", x=digits.good[0], y=digits.good[1])
    own = ["train.model=experiments.own_ideas:mlp", f"data.good={tmp_path}/good.npz", "train.epochs=10"]
    assert simulate(tmp_path / "run", "arms=oracle", *own)["oracle"]["accuracy"] > 0.6


def test_private_runs_report_epsilon_and_warn_of_drowning(tmp_path, capsys):
    arms = simulate(tmp_path, 'arms=["none","reference"]', "privacy.mode=client", "privacy.epsilon=2")
    assert 1.98 < arms["none"]["epsilon"] <= 2
    assert arms["reference"]["epsilon"] is None
    printed = capsys.readouterr()
    assert "drown the signal" in printed.err
    assert "whole data set" in printed.out
    assert "whole data set" in (tmp_path / "report.html").read_text()


def test_resnet_trains_with_dp_sgd(tmp_path):
    small = ["clients.count=1", "clients.good=12", "clients.junk=0", "train.batch_size=6", "train.rounds=1"]
    simulate(tmp_path, "arms=none", "train.model=resnet", "privacy.mode=sample", *small)
    weights = load_file(tmp_path / "models/none.safetensors")
    assert all(value.isfinite().all() for value in weights.values())
    assert not any("running" in name for name in weights)


def sweep(folder, over, *settings, train=True):
    commands.sweep("demo", tiny(*settings), over, 2, folder, train=train, overwrite=False)
    rows = csv.DictReader((folder / "sweep.csv").open())
    return [{key: value for key, value in row.items() if key != "train_seconds"} for row in rows]


def test_a_sweep_shares_work_and_resumes_to_the_same_table(tmp_path, interrupt):
    arguments = (["filter.threshold=0.9,adaptive"], 'arms=["filter","none"]')
    whole = sweep(tmp_path / "whole", *arguments)
    assert [(row["filter.threshold"], row["seed"], row["arm"]) for row in whole] == [
        (value, seed, arm) for seed in "01" for value in ("0.9", "adaptive") for arm in ("filter", "none")
    ]
    written = interrupt(5)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path / "parts", *arguments)
    assert sweep(tmp_path / "parts", *arguments) == whole
    assert len(written) == 2 * (2 + 1) * 2, "per seed: two filter arms, one shared none arm, two rounds each"
    assert len(list((tmp_path / "parts/work").glob("*.filter"))) == 2


def test_a_sweep_that_trains_nothing(tmp_path):
    rows = sweep(tmp_path, ["filter.method=fast,msp", "clients.junk=[0,50],80"], train=False)
    assert len(rows) == 8
    assert all(row["accuracy"] == "" and 0.5 < float(row["auroc"]) <= 1 for row in rows)
    assert "ROC" in (tmp_path / "report.html").read_text()
    assert not list(tmp_path.glob("work/*.safetensors"))


def test_arms_with_the_same_images_are_trained_once(tmp_path, interrupt):
    alone = simulate(tmp_path / "alone", "arms=oracle", "clients.junk=0", "clients.wrong_labels=0")
    written = interrupt(0)
    both = simulate(tmp_path / "both", 'arms=["none","oracle"]', "clients.junk=0", "clients.wrong_labels=0")
    assert figures(both)["oracle"] == figures(alone)["oracle"]
    assert [path.stem for path in written] == ["none", "none", "oracle"]
