"""A frozen network, and the work of running images through it."""

import hashlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from fedfilter import cache as disk
from fedfilter import progress
from fedfilter.arrays import Floats, Ints, Mask, Pixels
from fedfilter.encoders import contrast
from fedfilter.encoders.feeding import batch_size, fed
from fedfilter.encoders.inputs import as_input, enlarge
from fedfilter.hardware import device, mixed_precision, precision
from fedfilter.images.collection import Images
from fedfilter.provenance import image_keys

log = logging.getLogger("fedfilter")
_building = threading.Lock()


@dataclass(frozen=True)
class Encoder:
    """Maps N×3×size×size tensors in [0, 1] to N×width."""

    spec: Mapping[str, Any]
    """JSON: `kind`, `size`, `width`, `fingerprint`, and whatever else rebuilds the network."""
    weights: Mapping[str, torch.Tensor]
    build: Callable[[], torch.nn.Module]
    """Called only if an image is missing from the cache."""

    @property
    def size(self) -> int:
        return int(self.spec["size"])

    @property
    def width(self) -> int:
        return int(self.spec["width"])

    def reads(self, side: int) -> int:
        """The size to decode at, for a task whose images are compared at `side` pixels."""
        return min(side, int(self.spec.get("reads", self.size)))

    @property
    def network(self) -> torch.nn.Module:
        with _building:
            if (key := precision()) not in self._networks:
                self._networks[key] = self.build().to(device()).eval()
            return self._networks[key]

    @cached_property
    def _networks(self) -> dict[str, torch.nn.Module]:
        return {}

    def embed(self, images: Images, side: int, digests: Sequence[bytes] | None = None) -> tuple[Floats, Mask]:
        """Embeddings of the images as seen at `side` pixels, and which could be read.

        They are rounded as the cache stores them, so that it never changes a result. A volume's is the mean over
        a few of its slices.
        """
        contents = images.digests(side) if digests is None else digests
        keys = image_keys(f"{self.spec['fingerprint']} {side}", contents)
        row_of = {key: row for row, key in enumerate(keys) if contents[row]}
        vectors, readable = np.zeros((len(images), self.width), np.float32), np.zeros(len(images), bool)

        def decode(rows: Ints) -> tuple[Pixels, tuple[int, Ints, dict[bytes, bytes]]]:
            pixels, owners = images.take(rows).slices(side)
            decoded, first = np.unique(rows[owners], return_index=True)
            shown = pixels if len(first) == len(pixels) else pixels[first]
            return pixels, (
                len(rows),
                rows[owners],
                contrast.entries([contents[row] for row in decoded.tolist()], shown),
            )

        for start in range(0, len(keys), disk.CHUNK):
            known = disk.fetch(keys[start : start + disk.CHUNK])
            cached = [row_of[key] for key in known]
            vectors[cached] = np.frombuffer(b"".join(known.values()), np.float16).reshape(-1, self.width)
            readable[cached] = True
        distinct = np.array(sorted(row_of.values()), int)
        if len(missing := distinct[~readable[distinct]]):
            run = partial(self._run, self.network)  # built here, on all threads
            shared = self.spec["kind"] != "own"  # a user's module need not be safe for threads
            with (
                progress.bar("Embedding", len(missing)) as advance,
                disk.storing() as store,
                fed(decode, run, missing, batch_size(self.size), thread_safe=shared) as results,
            ):
                for found, (count, owners, contrasts) in results:
                    rows, means = _means(found, owners)
                    vectors[rows], readable[rows] = means, True
                    store(
                        {keys[row]: mean.tobytes() for row, mean in zip(rows.tolist(), means, strict=True)} | contrasts
                    )
                    advance(count)
        if computed := int(readable[missing].sum()):
            log.info("fedfilter: embedded %d new images", computed)
        for row, key in enumerate(keys):
            if (source := row_of.get(key, row)) != row:
                vectors[row], readable[row] = vectors[source], readable[source]
        return vectors, readable

    @torch.inference_mode()
    def _run(self, network: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
        """The embeddings on the device. Nothing in here waits for a GPU."""
        outputs = [torch.zeros(0, self.width, device=device())]
        for batch in pixels.split(batch_size(self.size)) if len(pixels) else ():
            scaled = enlarge(as_input(batch.to(device(), non_blocking=True)), self.size)
            with mixed_precision():
                outputs.append(network(scaled).flatten(1).float())
        limit = torch.finfo(torch.float16).max
        return torch.cat(outputs).nan_to_num().clamp(-limit, limit).half()


def _means(vectors: Floats, owners: Ints) -> tuple[Ints, Floats]:
    """The distinct `owners`, which are sorted, and the mean vector of each."""
    distinct, first, counts = np.unique(owners, return_index=True, return_counts=True)
    if len(first) == len(owners):
        return distinct, vectors
    return distinct, np.asarray(np.add.reduceat(vectors.astype(np.float32), first) / counts[:, None], np.float16)


def fingerprint(description: str, weights: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(weights):
        if (value := weights[name]).numel():  # torch cannot view every empty tensor as bytes
            digest.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
