"""Cross-entropy, and the losses that are meant to withstand wrong labels."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import cross_entropy

from fedfilter.config import Recipe
from fedfilter.config_files import import_named

Loss = Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]
"""From logits, labels and the share of the training that is done, to one number."""
GCE_POWER = 0.7
SCE_WEIGHT, SCE_LOG_ZERO = 0.1, -4.0
FORGET_RAMP = 0.2  # of the training; at first, a loss says nothing about a label


def loss_of(recipe: Recipe) -> Loss:
    entropy = partial(cross_entropy, label_smoothing=recipe.label_smoothing)
    match recipe.loss:
        case "ce":
            return lambda logits, labels, done: entropy(logits, labels)
        case "gce":
            return lambda logits, labels, done: generalised(logits, labels)
        case "sce":
            return lambda logits, labels, done: SCE_WEIGHT * entropy(logits, labels) + reverse(logits, labels)
        case "small-loss":
            return lambda logits, labels, done: smallest(
                entropy(logits, labels, reduction="none"), recipe.forget * min(1, done / FORGET_RAMP)
            )
    own = import_named(recipe.loss)
    return lambda logits, labels, done: own(logits, labels).mean()


def generalised(logits: torch.Tensor, labels: torch.Tensor, power: float = GCE_POWER) -> torch.Tensor:
    """(1 − p^q) / q, for the label's chance p (Zhang and Sabuncu, 2018)."""
    return -torch.expm1(-power * cross_entropy(logits, labels, reduction="none")).mean() / power


def reverse(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """−Σ p·log(one-hot label) with log 0 = A, which is −A·(1 − p): the second term of SCE (Wang et al., 2019)."""
    return -SCE_LOG_ZERO * generalised(logits, labels, 1)


def smallest(losses: torch.Tensor, forget: float) -> torch.Tensor:
    """The mean without the largest share `forget`, as Co-teaching selects (Han et al., 2018), with one network."""
    return losses.topk(len(losses) - int(forget * len(losses)), largest=False).values.mean()
