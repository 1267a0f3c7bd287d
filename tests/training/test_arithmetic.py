import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fedfilter.config import LOSSES, Recipe, Train
from fedfilter.training import losses, networks
from fedfilter.training.loop import predict, train
from fedfilter.training.optimizers import optimizer_for
from fedfilter.training.task import Task
from fedfilter.training.winograd import convolve


def batch(seed):
    generator = torch.Generator().manual_seed(seed)
    return 3 * torch.randn(20, 5, generator=generator), torch.randint(5, (20,), generator=generator)


@given(st.integers(0, 99))
def test_the_robust_losses_follow_their_formulas(seed):
    logits, labels = batch(seed)
    chances, hot = logits.softmax(1), torch.eye(5)[labels]
    own = chances[hot.bool()]
    torch.testing.assert_close(losses.loss_of(Recipe(loss="gce"))(logits, labels, 0), ((1 - own**0.7) / 0.7).mean())
    symmetric = -0.1 * own.log() - (chances * hot.log().clamp(min=-4)).sum(1)
    torch.testing.assert_close(losses.loss_of(Recipe(loss="sce"))(logits, labels, 0), symmetric.mean())


@given(st.integers(0, 99), st.sampled_from([(0, 0), (0.1, 4), (0.2, 8), (1, 8)]))
def test_small_loss_selection_comes_to_ignore_the_largest_losses(seed, stage):
    (logits, labels), (done, ignored) = batch(seed), stage
    losses.loss_of(Recipe(loss="small-loss", forget=0.4))(logits.requires_grad_(), labels, done).backward()
    ranks = torch.nn.functional.cross_entropy(logits, labels, reduction="none").argsort(descending=True).argsort()
    assert torch.equal(logits.grad.any(1), ranks >= ignored)


@given(st.integers(1, 17), st.integers(1, 3), st.integers(1, 5))
def test_winograd_is_a_convolution(side, count, channels):
    inputs = (
        torch.randn(count, channels, side, side, requires_grad=True),
        torch.randn(4, channels, 3, 3).requires_grad_(),
    )
    weighing = torch.randn(count, 4, side, side)
    results = convolve(*inputs), torch.nn.functional.conv2d(*inputs, padding=1)
    ours, theirs = ([result, *torch.autograd.grad(result, inputs, weighing)] for result in results)
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-4)


def test_the_light_sgd_steps_as_torchs_does():
    def trained(wrapped):
        model, (inputs, labels) = networks.probe(5, 5), batch(0)
        optimizer = optimizer_for(model, Recipe(), wrapped=wrapped)
        for _ in range(3):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        return model.head.weight

    assert torch.equal(trained(True), trained(False))


class NoDoubles(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        assert all(getattr(part, "dtype", None) != torch.float64 for part in tree_leaves((args, result))), operation
        return result


@pytest.mark.parametrize("settings", [*({"loss": loss} for loss in LOSSES), {"model": "resnet", "optimizer": "adam"}])
def test_training_makes_no_tensor_off_the_device_and_none_in_float64(settings):
    """With `meta` as the default, a tensor that is made without naming the device holds no values, and fails."""
    recipe = Train(shift=1, flip=True, **settings)
    model, images = Task(recipe, 2, 16).model(), torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8)
    labels = torch.arange(6) % 2
    with torch.device("meta"), NoDoubles():
        train(model, images, labels, recipe, seed=0, proximal=0.1)
        logits = predict(model, images)
    assert logits.isfinite().all()
