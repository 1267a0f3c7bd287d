"""Small pictures for a page. They are cached, so that a file is decoded only on the day that it arrives."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from fedfilter import cache as disk
from fedfilter.arrays import Pixels
from fedfilter.encoders.batch import Batch
from fedfilter.hardware import streamed, workers_within
from fedfilter.images.collection import MAX_DECODERS
from fedfilter.provenance import image_keys

CHUNK = 512
SMALL = 64  # pixels; on smaller images, threads only wait for each other
TINY = 16  # pixels; compression would smear so small an image


def thumbnails(batch: Batch, side: int) -> Iterator[bytes]:
    """Each image as a WebP file of `side` pixels."""
    for start in range(0, len(batch), CHUNK):
        keys = image_keys(f"thumbnail {side}", batch.digests[start : start + CHUNK])
        known = disk.fetch(keys)
        if missing := {key: start + row for row, key in enumerate(keys) if key not in known}:
            pixels = batch.images.take(np.array([*missing.values()])).pixels(side)[0]
            with streamed(as_webp, list(pixels), workers_within(MAX_DECODERS) if side > SMALL else 1) as pictures:
                disk.store(fresh := dict(zip(missing, pictures, strict=True)))
            known |= fresh
        yield from (known[key] for key in keys)


def as_webp(pixels: Pixels) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "webp", quality=75, method=0, lossless=len(pixels) <= TINY)
    return file.getvalue()
