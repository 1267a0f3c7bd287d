"""timm's smallest architectures, with weights from a local file in place of the download."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from fedfilter import FedFilterError, commands
from fedfilter.config import Train
from fedfilter.config_files import load_config
from fedfilter.training.loop import predict
from fedfilter.training.task import Task
from tests.helpers import tiny

RESNET, VIT = "test_resnet.r160_in1k", "test_vit.r160_in1k"


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDFILTER_DATA", str(tmp_path))
    found = {name: timm.create_model(name).state_dict() for name in (RESNET, VIT)}
    for name, state in found.items():
        save_file(state, tmp_path / f"{name}.safetensors")
    return found


@pytest.mark.parametrize("name", [RESNET, VIT])
def test_fine_tuning_changes_the_later_layers_and_timm_loads_the_result(tmp_path, weights, name):
    settings = tiny("arms=oracle", f"train.model=timm:{name}", "data.size=80", "train.rounds=1")
    commands.simulate("demo", settings, tmp_path / "run", overwrite=False)
    trained = load_file(tmp_path / "run/models/oracle.safetensors")
    plain = timm.create_model(name, num_classes=10, **({"img_size": 80} if name == VIT else {}))
    plain.load_state_dict(trained)
    shared = [key for key, value in weights[name].items() if value.shape == trained[key].shape]
    changed = [key for key in shared if not torch.allclose(weights[name][key], trained[key])]
    assert changed and not set(changed) & set(shared[:5])
    assert not any("running" in key for key in changed)

    images, settings = torch.randint(256, (2, 80, 80, 3), dtype=torch.uint8), plain.pretrained_cfg
    normalised = ((images / 255 - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])).permute(0, 3, 1, 2)
    ours = predict(Task(Train(model=f"timm:{name}"), 10, 80).model(trained), images)
    torch.testing.assert_close(ours, plain.eval()(normalised), atol=0.05, rtol=0.05)
    assert json.loads((tmp_path / "run/summary.json").read_text())["config"]["train"]["optimizer"] == "adam"


def test_its_defaults_give_way_to_keys_that_are_set():
    train = load_config(None, [f"train.model=timm:{RESNET}", "train.batch_size=64"]).train
    assert (train.optimizer, train.flip, train.batch_size) == ("adam", True, 64)


@pytest.mark.parametrize(
    ("name", "side", "message"),
    [("resnet_18", 64, "no pretrained model"), ("resnet18.x", 64, "no pretrained model"), (VIT, 8, "data.size")],
)
def test_a_model_that_cannot_be_had(name, side, message):
    with pytest.raises(FedFilterError, match=message):
        Task(Train(model=f"timm:{name}"), 2, side).model()
