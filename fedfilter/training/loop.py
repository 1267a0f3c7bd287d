"""The training loop, for the filter's small CNN and for every client."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import nn

from fedfilter.config import Recipe
from fedfilter.encoders.inputs import as_input
from fedfilter.hardware import device, mixed_precision
from fedfilter.training.augment import shift_and_flip
from fedfilter.training.losses import loss_of
from fedfilter.training.optimizers import optimizer_for
from fedfilter.training.streamed import Inputs

WARM_UP = 0.15
PREDICT_IMAGES, PREDICT_PIXELS = 128, 16 * 224**2  # at most, in a batch on a CPU
GPU_FACTOR = 16


class Epoch(Protocol):
    """Batches of row numbers."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[torch.Tensor]: ...


class Sampler(Protocol):
    """What differs between plain SGD and DP-SGD."""

    def batches(self, count: int) -> Epoch: ...

    def attach(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> tuple[nn.Module, torch.optim.Optimizer]: ...

    def precision(self) -> AbstractContextManager[object]: ...

    def flips(self, rows: torch.Tensor, epoch: int) -> torch.Tensor:
        """Which images of a batch to mirror."""


@dataclass(frozen=True)
class Shuffled:
    batch_size: int
    generator: torch.Generator

    def batches(self, count: int) -> list[torch.Tensor]:
        """Batches of near-equal size, since a last batch of one or two would be mostly noise."""
        order = torch.randperm(count, generator=self.generator, device=self.generator.device)
        return list(order.tensor_split(-(-count // self.batch_size)))

    def attach(self, model: nn.Module, optimizer: Any) -> tuple[nn.Module, Any]:
        return model, optimizer

    def precision(self) -> AbstractContextManager[object]:
        return mixed_precision()

    def flips(self, rows: torch.Tensor, epoch: int) -> torch.Tensor:
        """Each image in every second epoch, which shows both views sooner than chance would."""
        return (rows + epoch) % 2 == 1


@torch.enable_grad()
@torch.backends.cudnn.flags(enabled=True, deterministic=True)
def train(
    model: nn.Module,
    inputs: Inputs,
    labels: torch.Tensor,
    recipe: Recipe,
    *,
    seed: int,
    part: tuple[int, int] = (0, 1),
    sampler: Sampler | None = None,
    proximal: float = 0.0,
    on_epoch: Callable[[], None] = lambda: None,
) -> list[float]:
    """Train in place, and return each epoch's mean loss.

    `part` = (i, n) makes this call the i-th of n that share one learning-rate schedule.
    `proximal` is FedProx's μ: it adds μ/2 · ‖w − w₀‖² to the loss.
    """
    labels = labels.to(device())
    if isinstance(inputs, torch.Tensor):
        inputs = inputs.to(device())
    model.to(device(), memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    generator = torch.Generator(device()).manual_seed(seed)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    start = [weight.detach().clone() for weight in weights] if proximal else []
    inner, criterion = optimizer_for(model, recipe, wrapped=sampler is not None), loss_of(recipe)
    rates = [group["lr"] for group in inner.param_groups]
    if proximal:
        inner.register_step_post_hook(lambda *_: _pull(inner.param_groups, start, proximal))
    sampler = sampler or Shuffled(recipe.batch_size, generator)
    model, optimizer = sampler.attach(model, inner)

    losses = []
    for epoch in range(part[0] * recipe.epochs, (part[0] + 1) * recipe.epochs):
        batches, total, seen = sampler.batches(len(inputs)), torch.zeros((), device=device()), 0
        for step, rows in enumerate(batches):
            done = (epoch + (step + 0.5) / len(batches)) / (part[1] * recipe.epochs)
            for group, rate in zip(inner.param_groups, rates, strict=True):
                group["lr"] = rate * (_triangle(done) if recipe.schedule == "triangle" else 1)
            rows = rows.to(device())
            batch = inputs[rows].to(device())
            if batch.ndim == 4 and (recipe.shift or recipe.flip):
                batch = shift_and_flip(batch, recipe.shift, recipe.flip & sampler.flips(rows, epoch), generator)
            with sampler.precision():
                logits = model(as_input(batch))
            loss = criterion(logits.float(), labels[rows], done)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach().nan_to_num() * len(rows)
            seen += len(rows)
        losses.append(total.item() / max(1, seen))
        on_epoch()
    return losses


@torch.no_grad()  # not inference mode, in which moving the model would freeze its buffers
def predict(model: nn.Module, inputs: Inputs) -> torch.Tensor:
    """Logits, on the CPU."""
    model.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    pixels = inputs.shape[1] * inputs.shape[2] if len(inputs.shape) == 4 else 1
    size = max(1, min(PREDICT_IMAGES, PREDICT_PIXELS // pixels)) * (1 if device().type == "cpu" else GPU_FACTOR)
    with mixed_precision():
        return torch.cat([model(as_input(batch.to(device()))) for batch in inputs.split(size)]).float().cpu()


def _triangle(done: float) -> float:
    return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))


@torch.no_grad()
def _pull(groups: Iterable[dict[str, Any]], targets: Iterable[torch.Tensor], proximal: float) -> None:
    steps = ((weight, group["lr"] * proximal) for group in groups for weight in group["params"])
    for (weight, step), target in zip(steps, targets, strict=True):
        weight.lerp_(target, step / (1 + step))
