"""How much there is to see in an image. Cached beside its embedding, so that no file is decoded for this alone."""

from collections.abc import Sequence

import numpy as np
import torch

from fedfilter import cache as disk
from fedfilter.arrays import Floats, Pixels
from fedfilter.images.collection import Images
from fedfilter.provenance import image_keys

GRID = 4
GRAIN = 4  # detail from pixel to pixel counts this many times less, since a covered sensor has that too


def contrast(pixels: Pixels) -> Floats:
    """In grey levels, for the liveliest colour: max(deviation of 4×4 block means, deviation of pixels / 4)."""
    found, (height, width) = [torch.zeros(0)], pixels.shape[1:3]
    down, across = (torch.nn.functional.adaptive_avg_pool1d(torch.eye(side), GRID).T for side in (height, width))
    for part in torch.from_numpy(pixels).flatten(2).split(16) if len(pixels) else ():
        rows = part.float()  # whole rows of pixels, as torch is slow along an axis of three
        rows -= rows[:, :1, :3].repeat(1, 1, width)  # one colour gives exactly 0
        blocks = (across @ (down @ rows).unflatten(2, (width, 3))).flatten(1, 2)
        columns = [values.unflatten(1, (width, 3)) for values in (rows.mean(1), rows.square_().mean(1))]
        found.append(torch.maximum(_deviation(blocks, blocks.square()), _deviation(*columns) / GRAIN).amax(1))
    return torch.cat(found).numpy()


def entries(digests: Sequence[bytes], pixels: Pixels) -> dict[bytes, bytes]:
    """What the cache holds for these images."""
    return dict(zip(_keys(digests, pixels.shape[1]), (value.tobytes() for value in contrast(pixels)), strict=True))


def contrasts(images: Images, side: int, digests: Sequence[bytes]) -> Floats:
    """The `contrast` of each image as seen at `side` pixels."""
    values = []
    for start in range(0, len(images), disk.CHUNK):
        known = disk.fetch(keys := _keys(digests[start : start + disk.CHUNK], side))
        if missing := [start + row for row, key in enumerate(keys) if key not in known]:
            disk.store(
                fresh := entries([digests[row] for row in missing], images.take(np.array(missing)).pixels(side)[0])
            )
            known |= fresh
        values += [known[key] for key in keys]
    return np.frombuffer(b"".join(values), np.float32)


def _deviation(values: torch.Tensor, squares: torch.Tensor) -> torch.Tensor:
    return (squares.mean(1) - values.mean(1).square()).clamp(min=0).sqrt()


def _keys(digests: Sequence[bytes], side: int) -> list[bytes]:
    return image_keys(f"contrast {side}", digests)
