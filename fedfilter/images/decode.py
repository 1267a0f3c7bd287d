"""One image, however it is held, as 8-bit RGB."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fedfilter.arrays import Pixels
from fedfilter.errors import FedFilterError

MAX_PIXELS = 120_000_000
SENSOR_MAXIMA = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
ROUNDING = 1e-3
MAX_NORMALISED = 16  # no mean-and-deviation normalisation gives values above this


def is_file(raw: object) -> bool:
    return isinstance(raw, str | os.PathLike)


def to_rgb(raw: Any, side: int | None = None) -> Image.Image | None:
    """A path, encoded bytes, PIL image, array or tensor as an upright RGB image; None if unreadable.

    With `side`, the image is squeezed into that square, and a JPEG is decoded at a reduced size.
    """
    try:
        if is_file(raw) or isinstance(raw, bytes):
            with Image.open(io.BytesIO(raw) if isinstance(raw, bytes) else raw) as file:
                if file.width * file.height > MAX_PIXELS:
                    return None
                if side:
                    file.draft(None, (2 * side, 2 * side))
                ImageOps.exif_transpose(file, in_place=True)
                return _finish(file, side)
        if isinstance(raw, Image.Image):
            return _finish(ImageOps.exif_transpose(raw), side)
        return None if raw is None else _finish(Image.fromarray(_to_bytes(_channels_last(raw))), side)
    except FedFilterError:
        raise
    except Exception:  # Pillow's decoders raise many kinds of error on damaged files
        return None


def to_pixels(raw: Any, side: int) -> Pixels | None:
    """`to_rgb` as a side×side×3 array."""
    if isinstance(raw, np.ndarray) and raw.dtype == np.uint8 and raw.shape == (side, side, 3):
        return raw
    image = to_rgb(raw, side)
    return None if image is None else np.asarray(image)


def _finish(image: Image.Image, side: int | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_from_sensor(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if side is None or image.size == (side, side):
        return image.convert("RGB")
    if image.mode not in ("RGB", "L"):
        image = image.convert("RGB")
    return image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3).convert("RGB")


def _channels_last(raw: Any) -> np.ndarray:
    array = np.asarray(raw.detach().cpu().float() if _is_float_tensor(raw) else raw)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "buif" or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise FedFilterError(
            f"an item of shape {array.shape} and type {array.dtype} is not an image. "
            "Pass H×W, H×W×3 or 3×H×W arrays, or say where the image is with image=."
        )
    return array


def _is_float_tensor(raw: Any) -> bool:
    return hasattr(raw, "is_floating_point") and bool(raw.is_floating_point())


def _to_bytes(array: np.ndarray) -> Pixels:
    """Pixel values from an array that may have been through a training pipeline."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "f" and np.isfinite(array).all():
        low, high = array.min(), array.max()
        if low < -ROUNDING or (1 + ROUNDING < high < MAX_NORMALISED and (array % 1).any()):
            raise FedFilterError(
                "these images are normalised, so their pixels cannot be judged. Pass the images from before "
                "normalisation as image= (a column's name, a callable or a list), or normalise after the filter."
            )
    return _from_sensor(array)


def _from_sensor(array: np.ndarray) -> Pixels:
    """Scale by the smallest usual range that holds the values, so that 12 bits stored in 16 do not turn black."""
    if not np.isfinite(array).all():
        raise ValueError("NaN or infinite pixels")
    values = array.astype(np.float32)
    values -= min(values.min(), 0)
    ranges = [1, *SENSOR_MAXIMA] if array.dtype.kind in "bf" else SENSOR_MAXIMA
    top = next((limit for limit in ranges if values.max() <= limit + ROUNDING), values.max())
    return np.asarray(np.rint(values * (255 / top)).clip(0, 255), np.uint8)
