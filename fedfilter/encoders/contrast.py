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
    found = [torch.zeros(0)]
    for part in torch.from_numpy(pixels).split(32) if len(pixels) else ():
        planes = part.permute(0, 3, 1, 2).contiguous().float()
        planes = planes - planes[..., :1, :1]  # one colour gives exactly 0
        blocks = torch.nn.functional.adaptive_avg_pool2d(planes, GRID)
        found.append(torch.maximum(_deviation(blocks), _deviation(planes) / GRAIN).amax(1))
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


def _deviation(planes: torch.Tensor) -> torch.Tensor:
    return (planes.square().mean((2, 3)) - planes.mean((2, 3)).square()).clamp(min=0).sqrt()


def _keys(digests: Sequence[bytes], side: int) -> list[bytes]:
    return image_keys(f"contrast {side}", digests)
