"""A hash of each image's content, and the cheaper stamp by which an unchanged image's hash is found again."""

import hashlib
import os
import time
from typing import Any

import numpy as np
import torch

from fedfilter.images.decode import is_ready, to_slices
from fedfilter.images.faults import raise_unless_damage
from fedfilter.images.formats import is_file
from fedfilter.images.slices import SLICES

SETTLED_NS = 2 * 10**9  # a file that changed more recently could change again within one tick of its clock
COARSE_NS = 10**7  # FAT and many network drives count in such steps, and keep no true time of change
READ = 2**18


def digest(raw: Any, side: int) -> bytes:
    """Of a file's bytes, or else of the pixels at `side`. Empty if it is unreadable."""
    if is_file(raw):
        try:
            with open(raw, "rb", buffering=0) as file:
                found = hashlib.sha256()
                while part := file.read(READ):
                    found.update(part)
                return found.digest()
        except (OSError, ValueError) as error:
            raise_unless_damage(error, raw)
            return b""
    if isinstance(raw, bytes):
        return hashlib.sha256(raw).digest()
    content = b"".join(pixels.tobytes() for pixels in to_slices(raw, side, SLICES))
    return content and hashlib.sha256(content).digest()


def stamp(raw: Any, side: int) -> bytes:
    """Changes whenever `digest` would. Empty where that is not sure, or where the digest costs no more."""
    if is_file(raw):
        return _file_stamp(raw)
    if isinstance(raw, torch.Tensor) and raw.is_cpu and raw.dtype in (torch.uint8, torch.float32):
        raw = raw.detach().numpy()
    if not isinstance(raw, np.ndarray) or raw.dtype.kind not in "buif" or is_ready(raw, side):
        return b""
    found = hashlib.sha256(f"{raw.dtype.str} {raw.shape} {side} ".encode())
    found.update(np.ascontiguousarray(raw).data)
    return found.digest()


def _file_stamp(path: Any) -> bytes:
    """No program can set a POSIX file's time of change. Windows reports its time of creation in that place."""
    if os.name != "posix":
        return b""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # unlike stat, this makes NFS ask its server
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError, ValueError:
        return b""
    changed = status.st_ctime_ns
    if not changed % COARSE_NS or changed > time.time_ns() - SETTLED_NS:
        return b""
    return b"%d %d %d %d %d " % (
        status.st_dev,
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        changed,
    ) + os.fsencode(path)
