"""The embedding that `fast` and `msp` take from the small CNN."""

import torch
from torch import nn

from fedfilter.training.networks import Classifier

EDGE_SCALES = (0.004, 0.016, 0.064, 0.25)
TONES = 11
WEIGHTS = (2, 1, 1, 1, 2)
OFFSET = 10.0


class Exposure(nn.Module):
    """Gives every image the same brightness and contrast, so that a dim camera looks like any other."""

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        centred = batch - batch.mean((1, 2, 3), keepdim=True)
        return 0.5 + centred / (4 * centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02)


class LayerSummary(nn.Module):
    """Statistics of the pixels and of each convolution, which notice another kind of image, then the hidden layer.

    A constant coordinate carries the distance from the reference's mean through the probe's normalisation.
    With `logits`, those come last.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, classifier: Classifier, *, logits: bool = False) -> None:
        super().__init__()
        self.classifier, self.logits, self.exposure = classifier, logits, Exposure()
        channels = [layer.out_channels for layer in classifier.modules() if isinstance(layer, nn.Conv2d)]
        self.widths = [4 * len(EDGE_SCALES) + TONES, *channels, classifier.head.in_features]
        self.register_buffer("mean", torch.zeros(sum(self.widths)))
        self.register_buffer("scale", torch.ones(sum(self.widths)))

    def standardise(self, outputs: torch.Tensor) -> None:
        """Centre each part on these outputs, and give it its weight."""
        outputs = outputs[:, : sum(self.widths)]
        spreads = [part.var(0).sum().sqrt().expand(part.shape[1]) + 1e-6 for part in outputs.split(self.widths, 1)]
        self.mean.copy_(outputs.mean(0))
        self.scale.copy_(torch.cat([weight / spread for weight, spread in zip(WEIGHTS, spreads, strict=True)]))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        parts = [pixel_statistics(exposed := self.exposure(batch))]
        for layer in self.classifier.features.children():
            batch = exposed if isinstance(layer, Exposure) else layer(batch)
            if isinstance(layer, nn.Sequential):
                parts.append(batch.mean((2, 3)).float().sqrt())
        summary = (torch.cat([*parts, batch.float()], 1) - self.mean) * self.scale
        summary = nn.functional.pad(summary, (0, 1), value=OFFSET)
        return torch.cat([summary, self.classifier.head(batch).float()], 1) if self.logits else summary


def pixel_statistics(batch: torch.Tensor) -> torch.Tensor:
    """Soft histograms of edge strength, at two distances and in both directions, and of standardised brightness."""
    gray = batch.sum(1) / 3
    scales = gray.new_tensor(EDGE_SCALES)[:, None]
    steps = [view[:, gap:] - view[:, :-gap] for gap in (1, 4) for view in (gray, gray.transpose(1, 2))]
    edges = [(size / (size + scales)).mean(2) for size in (step.abs().flatten(1)[:, None] for step in steps)]
    values = gray.flatten(1)[:, None]
    tones = (values - values.mean(2, keepdim=True)) / (values.std(2, keepdim=True) + 0.01)
    centres = torch.linspace(-2.5, 2.5, TONES, device=batch.device)[:, None]
    return torch.cat([*edges, (tones - centres).square_().clamp_(max=10).mul_(-4).exp_().mean(2)], 1)
