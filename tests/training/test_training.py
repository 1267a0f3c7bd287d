import numpy as np
import pytest
import torch

from fedfilter.config import Recipe, Train
from fedfilter.encoders.inputs import as_input
from fedfilter.images.sources import as_images
from fedfilter.training import networks
from fedfilter.training.augment import shift_and_flip
from fedfilter.training.loop import predict, train
from fedfilter.training.task import Task
from tests.helpers import needs_real_data, stripes


def test_cnn_learns_the_same_from_the_same_seed(digits):
    def logits():
        with networks.seeded(0):
            model = networks.cnn(10, 8)
        train(model, *map(torch.tensor, digits.reference), Recipe(epochs=4), seed=0)
        return predict(model, torch.tensor(digits.test[0]))

    assert (logits().argmax(1).numpy() == digits.test[1]).mean() > 0.9
    assert torch.equal(logits(), logits())


@pytest.mark.parametrize("side", [8, 28, 33, 64, 100])
def test_networks_take_any_size(side):
    for model in (networks.cnn(3, side), networks.resnet(3)):
        assert predict(model, torch.zeros(2, side, side, 3, dtype=torch.uint8)).shape == (2, 3)


def test_whitening_decorrelates():
    noise = torch.rand(200, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    batch, model = (noise + noise.roll(1, 1) + noise.roll(1, 2)) / 3, networks.resnet(10)
    networks.whiten(model, batch)
    outputs = model.features[:2](batch)[:, :12].transpose(0, 1).flatten(1)
    assert torch.allclose(outputs @ outputs.T / outputs.shape[1], torch.eye(12), atol=0.05)


def test_flips_mirror_only_the_chosen_images():
    batch = torch.arange(2 * 4 * 4 * 3, dtype=torch.uint8).view(2, 4, 4, 3)
    result = shift_and_flip(batch, 0, torch.tensor([True, False]), torch.Generator())
    assert torch.equal(result, torch.stack([batch[0].flip(1), batch[1]]))


def test_the_proximal_term_holds_weights_near_their_start(digits):
    def moved(proximal):
        model = networks.probe(10, 192)
        inputs = as_input(torch.tensor(digits.good[0])).flatten(1)
        train(model, inputs, torch.tensor(digits.good[1]), Recipe(), seed=0, proximal=proximal)
        return model.head.weight.norm()

    assert moved(100.0) < moved(0.0) / 3


@needs_real_data
def test_a_probe_embeds_only_the_images_that_it_trains_on(digits):
    task, images = Task(Train(model="probe"), 10, 8), as_images(digits.good[0][:4])
    needed = np.array([True, False, False, True])
    some, whole = task.inputs(images, needed), task.inputs(images)
    assert (some[needed] == whole[needed]).all()
    assert not some[~needed].any()
    assert not task.inputs(images, np.zeros(4, bool)).any()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_resnet_learns_in_either_precision(monkeypatch, precision):
    monkeypatch.setenv("FEDFILTER_PRECISION", precision)
    gray, labels = map(torch.from_numpy, stripes(32, 0))
    images, model = gray[..., None].repeat(1, 1, 1, 3), networks.resnet(2)
    train(model, images, labels, Recipe(epochs=6, batch_size=8), seed=0)
    assert torch.equal(predict(model, images).argmax(1), labels)
    assert model.features[3].entry[2].shift.any()
