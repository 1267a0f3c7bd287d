"""What a stored result depends on beside its inputs: the code that made it, its libraries, and the precision."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from PIL import ImageFile

from fedfilter.hardware import device, precision

PACKAGE = Path(__file__).parent
EMBEDDING_CODE = (
    "images/*.py",
    "encoders/*.py",
    "hardware.py",
    "training/networks.py",
    "filters/methods/small_cnn.py",
    "filters/methods/layer_summary.py",
)
EMBEDDING_LIBRARIES = ("numpy", "pillow", "torch", "timm", "pydicom", "nibabel")


def embedding_key() -> bytes:
    """For what is computed from an image's pixels."""
    return _key(EMBEDDING_CODE, EMBEDDING_LIBRARIES)


def image_keys(what: str, digests: Iterable[bytes]) -> list[bytes]:
    """Where the cache holds `what` of each image."""
    prefix = embedding_key() + f"{what} ".encode()
    return [hashlib.sha256(prefix + digest).digest()[:20] for digest in digests]


def code_key() -> bytes:
    """For decisions and experiments: all of the package's code, and any model that it ships."""
    return _key(
        ("**/*.py", "**/*.safetensors", "**/*.npz", "**/*.json"), (*EMBEDDING_LIBRARIES, "scipy", "scikit-learn")
    )


def _key(patterns: tuple[str, ...], libraries: tuple[str, ...]) -> bytes:
    settings = f"{device().type} {precision()} {ImageFile.LOAD_TRUNCATED_IMAGES}"
    return hashlib.sha256(_code(patterns, libraries) + settings.encode()).digest()


@cache
def _code(patterns: tuple[str, ...], libraries: tuple[str, ...]) -> bytes:
    digest = hashlib.sha256(
        str([[found.version for found in distributions(name=name)][:1] for name in libraries]).encode()
    )
    for path in sorted(path for pattern in patterns for path in PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()
