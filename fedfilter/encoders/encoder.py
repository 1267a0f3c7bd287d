"""A frozen network, and the work of running images through it."""

import hashlib
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from fedfilter import cache as disk
from fedfilter import progress
from fedfilter.arrays import Floats, Ints, Mask, Pixels
from fedfilter.encoders import contrast
from fedfilter.hardware import device, mixed_precision, on_device, precision, streamed, workers_within
from fedfilter.images.collection import Images
from fedfilter.provenance import image_keys

CPU_BATCH, GPU_BATCH = (64, 32 * 112**2), (512, 128 * 112**2)  # at most so many images, and pixels
MAX_WORKERS = 16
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

        def fill(entries: Mapping[bytes, bytes]) -> None:
            rows = [row_of[key] for key in entries]
            vectors[rows] = np.frombuffer(b"".join(entries.values()), np.float16).reshape(-1, self.width)
            readable[rows] = True

        def compute(rows: Ints) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
            pixels, owners = images.take(rows).slices(side)
            decoded, first = np.unique(rows[owners], return_index=True)
            means = _means(self._run(pixels), owners)
            fresh = {keys[row]: bytes(mean) for row, mean in zip(decoded.tolist(), means, strict=True)}
            return fresh, contrast.entries([contents[row] for row in decoded], pixels[first])

        for start in range(0, len(keys), disk.CHUNK):
            fill(disk.fetch(keys[start : start + disk.CHUNK]))
        distinct = np.array(sorted(row_of.values()), int)
        batches = self._batches(missing := distinct[~readable[distinct]])
        with (
            progress.bar("Embedding", len(missing)) as advance,
            disk.storing() as store,
            streamed(compute, batches, self._workers) as results,
        ):
            for rows, (fresh, contrasts) in zip(batches, results, strict=True):
                fill(fresh)
                store(fresh | contrasts)
                advance(len(rows))
        if computed := int(readable[missing].sum()):
            log.info("fedfilter: embedded %d new images", computed)
        for row, key in enumerate(keys):
            if (source := row_of.get(key, row)) != row:
                vectors[row], readable[row] = vectors[source], readable[source]
        return vectors, readable

    @property
    def _workers(self) -> int:
        """Each decodes a batch and runs it. On a GPU, the others decode and queue theirs while one waits.

        A user's own module need not be safe for threads.
        """
        return 1 if self.spec["kind"] == "own" else max(workers_within(MAX_WORKERS), 1 + (device().type != "cpu"))

    @property
    def _batch_size(self) -> int:
        most_images, most_pixels = CPU_BATCH if device().type == "cpu" else GPU_BATCH
        return max(1, min(most_images, most_pixels // self.size**2))

    def _batches(self, rows: Ints) -> list[Ints]:
        """As many for each worker, so that all finish together."""
        turns = -(-len(rows) // (self._workers * self._batch_size))
        return np.array_split(rows, min(turns * self._workers, len(rows))) if turns else []

    def _run(self, pixels: Pixels) -> Floats:
        return self._queued(pixels).cpu().numpy() if len(pixels) else np.zeros((0, self.width), np.float16)

    @torch.inference_mode()
    def _queued(self, pixels: Pixels) -> torch.Tensor:
        """The embeddings on the device. Nothing in here waits for a GPU."""
        outputs, network = [], self.network
        for batch in torch.from_numpy(pixels).split(self._batch_size):
            scaled = enlarge(on_device(batch).permute(0, 3, 1, 2) / 255, self.size)
            with mixed_precision():
                outputs.append(network(scaled).flatten(1))
        limit = torch.finfo(torch.float16).max
        return torch.cat(outputs).float().nan_to_num().clamp(-limit, limit).half()


def _means(vectors: Floats, owners: Ints) -> Floats:
    """One vector for each run of equal `owners`."""
    _, first, counts = np.unique(owners, return_index=True, return_counts=True)
    if len(first) == len(owners):
        return vectors
    return np.asarray(np.add.reduceat(vectors.astype(np.float32), first) / counts[:, None], np.float16)


def enlarge(batch: torch.Tensor, size: int) -> torch.Tensor:
    """Resize with Lanczos, which torch lacks. Encoders read small images better that way than with bicubic."""
    if batch.shape[-1] == size:
        return batch
    weights = _lanczos(batch.shape[-1], size, batch.device)
    return (weights.T @ batch @ weights).clamp(0, 1)


@cache
def _lanczos(side: int, size: int, place: torch.device) -> torch.Tensor:
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((size, side), Image.Resampling.LANCZOS))).to(place)


def fingerprint(description: str, weights: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(weights):
        if (value := weights[name]).numel():  # torch cannot view every empty tensor as bytes
            digest.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
