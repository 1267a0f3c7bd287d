"""3×3 convolutions by Winograd's F(4×4, 3×3), in which a tile takes 36 products and not 144 (Lavin and Gray, 2016).

torch has no such kernel for training on a CPU. Here each step is one matrix product, so autograd does the rest.
"""

from functools import cache

import numpy as np
import torch
from torch import nn

TILE, SPAN = 4, 6
POINTS = (0, 1, -1, 2, -2)  # and infinity
FEWEST_CHANNELS, LARGEST_SIDE = 32, 16  # beyond these, the transforms cost more than they save


class WinogradConv2d(nn.Conv2d):
    """For a 3×3 kernel with padding 1 and no bias. The same weights and results as its parent, but for rounding."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        _, channels, height, width = input.shape
        pays = channels >= FEWEST_CHANNELS and height == width and 2 * TILE <= width <= LARGEST_SIDE
        if pays and input.is_cpu and not torch.is_autocast_enabled("cpu"):
            return convolve(input, self.weight)
        return super().forward(input)


def convolve(batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A for each tile d, summed over the input channels."""
    (count, inputs, side, _), outputs = batch.shape, len(weight)
    of_image, of_kernel, back = _transforms(side)
    tiles = len(of_image) // SPAN
    rows = of_image @ batch.permute(2, 3, 0, 1).reshape(side, -1)
    images = of_image @ rows.view(SPAN * tiles, side, count * inputs)
    kernels = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(SPAN, 1, SPAN, inputs, outputs)
    products = images.view(SPAN, tiles, SPAN, tiles * count, inputs) @ kernels
    columns = back @ products.view(SPAN * tiles, -1)
    result = back @ columns.view(side, SPAN * tiles, count * outputs)
    return result.view(side, side, count, outputs).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


@cache
@torch.inference_mode(False)
def _transforms(side: int) -> list[torch.Tensor]:
    """Bᵀ and Aᵀ for all the tiles along one side at once, with the padding; and G ⊗ G. By Toom-Cook interpolation."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    tiles = -(-side // TILE)
    of_image, back = np.zeros((SPAN, tiles, TILE * tiles + 2)), np.zeros((TILE * tiles, SPAN, tiles))
    for tile in range(tiles):
        of_image[:, tile, TILE * tile :][:, :SPAN] = np.linalg.inv(values(SPAN)).T
        back[TILE * tile :][:TILE, :, tile] = values(TILE).T
    matrices = (
        of_image[..., 1 : side + 1].reshape(-1, side),
        np.kron(values(3), values(3)),
        back[:side].reshape(side, -1),
    )
    return [torch.from_numpy(np.ascontiguousarray(matrix, np.float32)) for matrix in matrices]
