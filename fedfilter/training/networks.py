"""The trainable networks. Those for images take N×3×H×W in [0, 1]; all have `features` and a `head`."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import torch
from torch import nn

GROUPS = 8
NORM_MOMENTUM = 0.2
CHANNELS, HIDDEN = 32, 128
_global_generator = threading.RLock()


class Classifier(nn.Module):
    def __init__(self, features: nn.Sequential, width: int, classes: int, scale: float = 1.0) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)
        self.scale = scale

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.features(batch))
        return logits * self.scale


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from `seed`, one thread at a time, and leave the caller's random state alone."""
    with _global_generator, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def cnn(
    classes: int, side: int, *, group_norm: bool = False, channels: int = CHANNELS, kind: type[nn.Conv2d] = nn.Conv2d
) -> Classifier:
    """Three convolutions and two linear layers. DP-SGD needs `group_norm`: BatchNorm mixes images."""
    layers = [_stage(*widths, group_norm, kind) for widths in pairwise((3, channels, 2 * channels, 4 * channels))]
    cells = -(-side // 8)
    if cells > 4:
        layers.append(nn.AvgPool2d(cells // 4))
        cells //= cells // 4
    hidden = nn.Linear(4 * channels * cells**2, HIDDEN)
    return Classifier(nn.Sequential(_Centre(), *layers, nn.Flatten(), hidden, nn.ReLU()), HIDDEN, classes)


def resnet(classes: int, *, group_norm: bool = False) -> Classifier:
    """A residual network that starts near the identity, narrow enough for a CPU. Call `whiten` before training."""
    stem = nn.Conv2d(3, 24, 2, bias=False).requires_grad_(False)
    norm = partial(nn.GroupNorm, GROUPS) if group_norm else _QuickShiftNorm
    blocks = [_Block(24, 32, norm), _Block(32, 96, norm), _Block(96, 192, norm, ceil_mode=True)]
    network = Classifier(nn.Sequential(_Centre(), stem, nn.GELU(), *blocks, _GlobalMax()), 192, classes, 1 / 8)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer is not stem:
            nn.init.dirac_(layer.weight.data[: layer.in_channels])
    return network


def probe(classes: int, width: int) -> Classifier:
    """A linear head on frozen embeddings, starting from zero."""
    network = Classifier(nn.Sequential(nn.LayerNorm(width, elementwise_affine=False)), width, classes)
    for parameter in network.parameters():
        nn.init.zeros_(parameter)
    return network


@torch.no_grad()
def whiten(network: Classifier, batch: torch.Tensor) -> None:
    """Set a `resnet`'s frozen first layer to decorrelate the 2×2 patches of `batch`, with both signs."""
    patches = nn.functional.unfold(_Centre()(batch), 2).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.view(12, 3, 2, 2)
    network.get_parameter("features.1.weight").copy_(torch.cat([filters, -filters]))


def _stage(inputs: int, outputs: int, group_norm: bool, kind: type[nn.Conv2d]) -> nn.Module:
    """Pooling comes first, which spares the other layers three quarters of their work."""
    convolution = kind(inputs, outputs, 3, padding=1, bias=False)
    norm = nn.GroupNorm(GROUPS, outputs) if group_norm else nn.BatchNorm2d(outputs, momentum=NORM_MOMENTUM)
    return nn.Sequential(convolution, nn.MaxPool2d(2, ceil_mode=True), norm, nn.ReLU())


class _Centre(nn.Module):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return batch * 4 - 2


class _GlobalMax(nn.Module):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return batch.amax((2, 3))


class _QuickShiftNorm(nn.BatchNorm2d):
    """BatchNorm with no scale, whose shift learns 64 times as fast as the weights, since it enters eightfold."""

    def __init__(self, width: int) -> None:
        super().__init__(width, affine=False)
        self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(batch, *statistics, None, 8 * self.shift, self.training, NORM_MOMENTUM)


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, norm: Callable[[int], nn.Module], ceil_mode: bool = False) -> None:
        super().__init__()
        pool = nn.MaxPool2d(2, ceil_mode=ceil_mode)
        self.entry = nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1, bias=False), pool, norm(width), nn.GELU())
        self.branch = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), norm(width), nn.GELU())

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        entered: torch.Tensor = self.entry(batch)
        return entered + self.branch(entered)
