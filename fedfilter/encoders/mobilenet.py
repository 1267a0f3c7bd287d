"""MobileNetV4-small's pooled features from timm's weights, with no import of timm and with BatchNorm folded in."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
BLOCKS = (2, 2, 6, 6, 1)
"""In each stage. A stage's first block changes the width, and halves the resolution unless it is the last."""
PARTS = {"conv": "bn1", **{f"{part}.conv": f"{part}.bn" for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj")}}
"""The convolutions that a block may have, in order, and their BatchNorms."""
HALVING = ("conv_stem", "blocks.0.0.conv", "blocks.1.0.conv", "blocks.2.0.dw_mid.conv", "blocks.3.0.dw_mid.conv")
LINEAR = ("dw_start.conv", "pw_proj.conv")
NORM_KEYS, EPSILON = ("running_mean", "running_var", "weight", "bias"), 1e-5


def adapted(published: Mapping[str, torch.Tensor], size: int) -> dict[str, torch.Tensor]:
    """timm's file as timm loads it with no classes. It serves every size."""
    return {name: value for name, value in published.items() if not name.startswith("classifier.")}


class Network(nn.Sequential):
    """Takes normalised images. Kernels are held as `dtype`."""

    def __init__(self, weights: Mapping[str, torch.Tensor], dtype: torch.dtype) -> None:
        def layer(name: str, norm: str) -> nn.Module:
            mean, variance, scale, shift = (weights[f"{norm}.{key}"] for key in NORM_KEYS)
            kernel = weights[f"{name}.weight"].float()
            kernel, bias = fuse_conv_bn_weights(kernel, None, mean, variance, EPSILON, scale, shift)
            return _Convolution(kernel.to(dtype), bias.to(dtype), 1 + (name in HALVING), not name.endswith(LINEAR))

        def block(name: str, *, first: bool) -> nn.Module:
            parts = [part for part in PARTS if f"{name}.{part}.weight" in weights]
            kind = nn.Sequential if first or len(parts) == 1 else _Residual
            return kind(*(layer(f"{name}.{part}", f"{name}.{PARTS[part]}") for part in parts))

        blocks = [block(f"blocks.{stage}.{n}", first=not n) for stage, count in enumerate(BLOCKS) for n in range(count)]
        super().__init__(layer("conv_stem", "bn1"), *blocks, nn.AdaptiveAvgPool2d(1), layer("conv_head", "norm_head"))


class _Convolution(nn.Module):
    kernel: torch.Tensor
    bias: torch.Tensor

    def __init__(self, kernel: torch.Tensor, bias: torch.Tensor, stride: int, relu: bool) -> None:
        super().__init__()
        self.register_buffer("kernel", kernel.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        self.stride, self.relu = stride, relu

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        _, inputs, size, _ = self.kernel.shape
        if size == 1:  # as a product of matrices it is quicker, and needs no kernel compiled for each size of batch
            batch = functional.linear(batch.permute(0, 2, 3, 1), self.kernel.flatten(1), self.bias).permute(0, 3, 1, 2)
        else:
            batch = functional.conv2d(
                batch, self.kernel, self.bias, self.stride, size // 2, groups=batch.shape[1] // inputs
            )
        return batch.relu_() if self.relu else batch


class _Residual(nn.Sequential):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return super().forward(batch).add_(batch)
