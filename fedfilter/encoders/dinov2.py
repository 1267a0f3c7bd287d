"""DINOv2-small's class token from timm's weights, with no import of timm."""

import math
from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

NAME = "vit_small_patch14_dinov2.lvd142m"
DEPTH, HEADS, PATCH, EPSILON = 12, 6, 14, 1e-6


def adapted(published: Mapping[str, torch.Tensor], size: int) -> dict[str, torch.Tensor]:
    """timm's file as timm loads it for images of `size` pixels: with the positions resampled."""
    first, grid = published["pos_embed"].tensor_split([1], 1)
    grid = grid.unflatten(1, (math.isqrt(grid.shape[1]), -1)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, max(size // PATCH, 1), mode="bicubic", antialias=True)
    return {**published, "pos_embed": torch.cat([first, grid.flatten(2).transpose(1, 2)], 1)}


class Network(nn.Module):
    """Takes normalised images of the size that the weights were `adapted` to. Matrices are held as `dtype`."""

    def __init__(self, weights: Mapping[str, torch.Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self._hold(weights, dtype)

    def _hold(self, weights: Mapping[str, torch.Tensor], dtype: torch.dtype) -> None:
        for name, value in weights.items():
            self.register_buffer(name.replace(".", "_"), value.to(dtype if value.ndim in (2, 4) else torch.float32))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        patches = functional.conv2d(batch, *self._of("patch_embed.proj"), stride=PATCH).flatten(2).transpose(1, 2)
        first = self.get_buffer("cls_token").expand(len(batch), -1, -1)
        tokens = torch.cat([first, patches.float()], 1) + self.get_buffer("pos_embed")
        return self._norm("norm", self._blocks(tokens))

    def _blocks(self, tokens: torch.Tensor) -> torch.Tensor:
        """The class token. The last block works out no other."""
        for number in range(DEPTH):
            name, wanted = f"blocks.{number}", 1 if number == DEPTH - 1 else None
            mixed = self._read(tokens, f"{name}.attn.qkv", f"{name}.norm1")
            queries, keys, values = mixed.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            heard = functional.scaled_dot_product_attention(queries[:, :, :wanted], keys, values)
            heard = heard.transpose(1, 2).flatten(2)
            tokens = self._write(tokens[:, :wanted], heard, f"{name}.attn.proj", f"{name}.ls1")
            hidden = self._read(tokens, f"{name}.mlp.fc1", f"{name}.norm2", gelu=True)
            tokens = self._write(tokens, hidden, f"{name}.mlp.fc2", f"{name}.ls2")
        return tokens[:, 0]

    def _read(self, tokens: torch.Tensor, layer: str, norm: str, *, gelu: bool = False) -> torch.Tensor:
        values = functional.linear(self._norm(norm, tokens), *self._of(layer))
        return functional.gelu(values) if gelu else values

    def _write(self, tokens: torch.Tensor, values: torch.Tensor, layer: str, scale: str) -> torch.Tensor:
        return tokens.addcmul(functional.linear(values, *self._of(layer)), self._weight(f"{scale}.gamma"))

    def _norm(self, name: str, tokens: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(tokens, tokens.shape[-1:], *self._affine(name), EPSILON)

    def _affine(self, norm: str) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        return self._of(norm)

    def _of(self, layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self._weight(f"{layer}.weight"), self._weight(f"{layer}.bias")

    def _weight(self, name: str) -> torch.Tensor:
        return self.get_buffer(name.replace(".", "_"))
