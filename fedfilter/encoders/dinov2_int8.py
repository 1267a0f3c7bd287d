"""DINOv2-small with its matrix products in 8-bit integers, for an x86 CPU without bfloat16.

A few of its channels are far larger than the others, and would leave those only a step or two. So the tokens are
rotated, which spreads each channel over all (QuaRot; Ashkboos et al., 2024). The rotation is folded into the weights.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from fedfilter.encoders import dinov2

STEPS = 110  # to each side. Not 127: without VNNI, two products must add up within 16 bits
REACH = 3.8  # standard deviations, beyond which a normalised token's entries are cut
PARTS = {"attn.qkv": "norm1", "mlp.fc1": "norm2", "attn.proj": "ls1", "mlp.fc2": "ls2"}


class Network(dinov2.Network):
    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        outer = {name: value for name, value in weights.items() if not name.startswith("blocks.")}
        super().__init__(outer, torch.float32)
        self._rotation = turn = rotation(width := len(weights["norm.weight"]))
        self._to_steps = torch.full([width], STEPS / REACH), torch.full([width], STEPS + 0.5)
        self._layers = {}
        for block in (f"blocks.{number}" for number in range(dinov2.DEPTH)):
            for layer, beside in PARTS.items():
                weight, bias = (weights[f"{block}.{layer}.{key}"].float() for key in ("weight", "bias"))
                if beside.startswith("norm"):
                    scale, shift = (weights[f"{block}.{beside}.{key}"] for key in ("weight", "bias"))
                    folded = weight @ (scale[:, None] * turn), bias + weight @ shift
                else:
                    scaled = turn * weights[f"{block}.{beside}.gamma"]
                    folded = scaled @ weight, scaled @ bias
                self._layers[f"{block}.{layer}"] = _Linear(*folded)

    def _blocks(self, tokens: torch.Tensor) -> torch.Tensor:
        return super()._blocks(tokens @ self._rotation) @ self._rotation

    def _read(self, tokens: torch.Tensor, layer: str, norm: str, *, gelu: bool = False) -> torch.Tensor:
        steps = functional.layer_norm(tokens, tokens.shape[-1:], *self._to_steps, dinov2.EPSILON).clamp_(0, 255)
        linear = self._layers[layer]
        return linear.product(steps, REACH / STEPS, STEPS, linear.bias, gelu=gelu)

    def _write(self, tokens: torch.Tensor, values: torch.Tensor, layer: str, scale: str) -> torch.Tensor:
        """Each token has its own range, so no image sways another."""
        lowest = values.amin(-1, keepdim=True)
        step = (values.amax(-1, keepdim=True) - lowest).clamp_(min=1e-12) / (2 * STEPS)
        linear = self._layers[layer]
        product = linear.product(values.mul_(1 / step).add_(0.5 - lowest / step))
        return product.mul_(step).addcmul_(lowest, linear.row_sums).add_(linear.bias).add_(tokens)


class _Linear:
    """Each row of the weights has its own step."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self._steps = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_(min=1e-12) / STEPS
        rounded = weight.div_(self._steps[:, None]).round_()
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias, self.row_sums = bias, rounded.sum(1) * self._steps

    def product(
        self,
        steps: torch.Tensor,
        step: float = 1.0,
        zero: int = 0,
        bias: torch.Tensor | None = None,
        *,
        gelu: bool = False,
    ) -> torch.Tensor:
        """With the input step · (⌊steps⌋ − zero). This is the kernel that torch's compiler uses for such a layer."""
        inputs, weights = (steps.to(torch.uint8), step, zero), (self._packed, self._steps, self._zeros, bias)
        after = ("gelu", (), "none") if gelu else ("none", (), "")
        return torch.ops.onednn.qlinear_pointwise(*inputs, *weights, 1.0, 0, torch.float32, *after)


def rotation(width: int) -> torch.Tensor:
    """A random orthogonal matrix that is its own inverse. It keeps (1, …, 1), so it commutes with layer norm."""
    mirrored = np.random.default_rng(0).standard_normal((width, width // 2), np.float32)
    basis = torch.linalg.qr(torch.from_numpy(mirrored - mirrored.mean(0)))[0]
    return torch.eye(width) - 2 * basis @ basis.T
