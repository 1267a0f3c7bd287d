"""DINOv2-small with its matrices rounded to 8 bits, so that an x86 CPU without bfloat16 can multiply integers.

Rounding moves all embeddings alike, which a filter takes for another site. So other hardware rounds them too.

A few channels are far larger than the others, and would leave those only a step or two. So the tokens are rotated,
which spreads each channel over all (QuaRot; Ashkboos et al., 2024). The rotation is folded into the weights.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from fedfilter.encoders import dinov2

STEPS = 110  # to each side. Without VNNI a sum of two products saturates at 16 bits, which 127 would reach often
REACH = 3.8  # standard deviations, beyond which a normalised token's entries are cut
PARTS = {"attn.qkv": "norm1", "mlp.fc1": "norm2", "attn.proj": "ls1", "mlp.fc2": "ls2"}
"""A block's linear layers, each with the norm before it or the scale after it."""
LAYERS = [(f"blocks.{n}.{name}", f"blocks.{n}.{beside}") for n in range(dinov2.DEPTH) for name, beside in PARTS.items()]


def rounded(weights: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
    """The weights for rotated tokens. Each linear layer is `whole` numbers, a step for each row, and a bias.

    Its norm's or its scale's weights are folded in. Weights that are rounded already stay as they are.
    """
    if "rotation" in weights:
        return weights
    turn = rotation(len(weights["norm.weight"]))
    found = _outside_blocks(weights) | {"rotation": turn}
    for name, beside in LAYERS:
        weight, bias = (weights[f"{name}.{key}"].float() for key in ("weight", "bias"))
        if (gamma := weights.get(f"{beside}.gamma")) is None:
            scale, shift = (weights[f"{beside}.{key}"] for key in ("weight", "bias"))
            weight, bias = weight @ (scale[:, None] * turn), bias + weight @ shift
        else:
            weight, bias = (scaled := turn * gamma) @ weight, scaled @ bias
        steps = torch.maximum(weight.amax(1), -weight.amin(1)).clamp_(min=1e-12) / STEPS
        whole = weight.div_(steps[:, None]).round_().to(torch.int8)
        found |= {f"{name}.whole": whole, f"{name}.steps": steps, f"{name}.bias": bias}
    return found


class Network(dinov2.Network):
    """Takes `rounded` weights, and works in floating point."""

    def __init__(self, weights: Mapping[str, torch.Tensor], dtype: torch.dtype) -> None:
        super().__init__(_outside_blocks(weights), dtype)
        for name, _ in LAYERS:
            self._take(name, *(weights[f"{name}.{key}"] for key in ("whole", "steps", "bias")), dtype=dtype)

    def _take(self, name: str, *layer: torch.Tensor, dtype: torch.dtype) -> None:
        whole, steps, bias = layer
        self._hold({f"{name}.weight": whole * steps[:, None], f"{name}.bias": bias}, dtype)

    def _blocks(self, tokens: torch.Tensor) -> torch.Tensor:
        turn = self._weight("rotation")
        return super()._blocks((tokens @ turn).float()) @ turn

    def _affine(self, norm: str) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        return (None, None) if norm.startswith("blocks.") else super()._affine(norm)

    def _write(self, tokens: torch.Tensor, values: torch.Tensor, layer: str, scale: str) -> torch.Tensor:
        return tokens + functional.linear(values, *self._of(layer))


class Int8Network(Network):
    """Each layer's input is rounded too. No range is shared between tokens, so no image sways another."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        self._products: dict[str, _Product] = {}
        super().__init__(weights, torch.float32)
        self._to_steps = [torch.full_like(weights["norm.weight"], value) for value in (STEPS / REACH, STEPS + 0.5)]

    def _take(self, name: str, *layer: torch.Tensor, dtype: torch.dtype) -> None:
        self._products[name] = _Product(*layer)

    def _read(self, tokens: torch.Tensor, layer: str, norm: str, *, gelu: bool = False) -> torch.Tensor:
        product, (scale, shift) = self._products[layer], self._to_steps
        steps = functional.layer_norm(tokens, tokens.shape[-1:], scale, shift, dinov2.EPSILON).clamp_(0, 255)
        return product(steps, REACH / STEPS, STEPS, product.bias, gelu=gelu)

    def _write(self, tokens: torch.Tensor, values: torch.Tensor, layer: str, scale: str) -> torch.Tensor:
        product, lowest = self._products[layer], values.amin(-1, keepdim=True)
        step = (values.amax(-1, keepdim=True) - lowest).clamp_(min=1e-12) / (2 * STEPS)
        found = product(values.mul_(1 / step).add_(0.5 - lowest / step))
        return found.mul_(step).addcmul_(lowest, product.row_sums).add_(product.bias).add_(tokens)


class _Product:
    """A layer as oneDNN's kernel, which torch's compiler uses for quantised layers."""

    def __init__(self, whole: torch.Tensor, steps: torch.Tensor, bias: torch.Tensor) -> None:
        self._weights = torch.ops.onednn.qlinear_prepack(whole, None), steps, torch.zeros(len(steps), dtype=torch.long)
        self.bias, self.row_sums = bias, whole.sum(1, dtype=torch.float32) * steps

    def __call__(
        self,
        steps: torch.Tensor,
        step: float = 1.0,
        zero: int = 0,
        bias: torch.Tensor | None = None,
        *,
        gelu: bool = False,
    ) -> torch.Tensor:
        """With the input step · (⌊steps⌋ − zero). torch turns floats into bytes sooner by way of 16 bits."""
        inputs, output = (steps.short().byte(), step, zero), (1.0, 0, torch.float32)
        after = ("gelu", (), "none") if gelu else ("none", (), "")
        return torch.ops.onednn.qlinear_pointwise(*inputs, *self._weights, bias, *output, *after)


def _outside_blocks(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: value for name, value in weights.items() if not name.startswith("blocks.")}


def rotation(width: int) -> torch.Tensor:
    """A random orthogonal matrix that is its own inverse. It keeps (1, …, 1), so it commutes with layer norm."""
    mirrored = np.random.default_rng(0).standard_normal((width, width // 2), np.float32)
    basis = torch.linalg.qr(torch.from_numpy(mirrored - mirrored.mean(0)))[0]
    return torch.eye(width) - 2 * basis @ basis.T
