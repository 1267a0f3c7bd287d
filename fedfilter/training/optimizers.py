"""The optimizer for a recipe."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.sgd import sgd

from fedfilter.config import Recipe

MOMENTUM = 0.9
SMALLEST_SCALE = 0.01  # so that weights at zero can move
HEAD_SCALE = 2.0


def optimizer_for(model: nn.Module, recipe: Recipe, *, wrapped: bool) -> Any:
    """`wrapped`: whether Opacus will wrap it, which takes only torch's own classes."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if recipe.optimizer == "adam":
        groups = [{"params": [w], "lr": recipe.rate * s} for w, s in zip(weights, _scales(model, weights), strict=True)]
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=not wrapped)
    settings: Any = {"lr": recipe.rate, "momentum": MOMENTUM, "weight_decay": recipe.weight_decay, "nesterov": True}
    return torch.optim.SGD(weights, **settings) if wrapped else _Sgd(weights, settings)


def _scales(model: nn.Module, weights: list[nn.Parameter]) -> list[float]:
    """Adam's step is as large for any weight, and pretrained networks' weights differ tenfold in size.

    So each tensor's rate is relative to its root mean square. A pretrained network's new head has no size yet.
    """
    head = set(getattr(model, "new_weights", ()))
    sizes = torch.stack([weight.detach().square().mean().sqrt() for weight in weights]).tolist()
    return [HEAD_SCALE if w in head else max(size, SMALLEST_SCALE) for w, size in zip(weights, sizes, strict=True)]


class _Sgd:
    """torch's SGD step without its class, which imports the compiler: that takes longer than a small run's round."""

    def __init__(self, weights: list[nn.Parameter], settings: dict[str, Any]) -> None:
        self.param_groups = [{"params": weights, **settings}]
        self._velocities: dict[torch.Tensor, Any] = {}
        self._after_step: Callable[[], None] = lambda: None

    def register_step_post_hook(self, hook: Callable[[], None]) -> None:
        self._after_step = hook

    def zero_grad(self) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        settings = dict(self.param_groups[0])
        weights = [weight for weight in settings.pop("params") if weight.grad is not None]
        velocities = [self._velocities.get(weight) for weight in weights]
        sgd(weights, [weight.grad for weight in weights], velocities, dampening=0, maximize=False, **settings)
        self._velocities.update(zip(weights, velocities, strict=True))
        self._after_step()
