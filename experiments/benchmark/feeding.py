"""How well the device is kept busy: embedding with an empty cache, against the bare network and decoding alone."""

import os
from functools import partial
from unittest import mock

import numpy as np
import torch

from experiments.benchmark.clients import CLEAN, draw_cifar, new_folder, photo_client
from experiments.benchmark.measuring import flavour, seconds
from experiments.common import save_table
from fedfilter.encoders.backbones import open_encoder
from fedfilter.encoders.encoder import Encoder
from fedfilter.encoders.feeding import batch_size
from fedfilter.filters.methods.auto import FULL_SIZE
from fedfilter.hardware import device, mixed_precision
from fedfilter.images.collection import Images
from fedfilter.images.sources import as_images

BATCHES = 20  # for the bare network


@torch.inference_mode()
def bare_rate(encoder: Encoder) -> float:
    """On a batch that is on the device already."""
    batch = torch.rand(batch_size(encoder.size), 3, encoder.size, encoder.size, device=device())

    def work() -> None:
        with mixed_precision():
            torch.cat([encoder.network(batch) for _ in range(BATCHES)]).cpu()

    return BATCHES * len(batch) / min(seconds(work) for _ in range(2))


def fed_rate(encoder: Encoder, images: Images, side: int) -> float:
    """From the images, whose hashes are known, to their embeddings in the cache."""
    work, times = partial(encoder.embed, images.lazy(), side, images.digests(side)), []
    for _ in range(2):
        with mock.patch.dict(os.environ, FEDFILTER_CACHE=str(new_folder())):
            times.append(seconds(work))
    return len(images) / min(times)


def cases(count: int) -> dict[str, tuple[Images, int]]:
    photos = as_images(photo_client("objects", CLEAN, min(count, 1900)).path)
    pixels = photos.pixels(FULL_SIZE)[0]
    moved = np.concatenate([np.roll(pixels, shift, 1) for shift in range(-(-count // len(pixels)))])
    return {
        "an array of 32 px": (as_images(draw_cifar("mnist", count)[0]), 32),
        "an array of 140 px": (as_images(moved), FULL_SIZE),
        "photo files": (photos, FULL_SIZE),
    }


def feeding() -> None:
    encoder, rows = open_encoder(size=FULL_SIZE), []
    bare = bare_rate(encoder)
    for what, (images, side) in cases(300 if device().type == "cpu" else 48_000).items():
        rate, decoding = fed_rate(encoder, images, side), len(images) / seconds(partial(images.slices, side))
        rows.append(
            {"what": what, "images": len(images), "images_a_second": rate, "bare": bare, "share": rate / bare}
            | {"decoding_alone": decoding}
        )
    save_table(f"speed-feeding-{flavour()}", list(rows[0]), rows)
