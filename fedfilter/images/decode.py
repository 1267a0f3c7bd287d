"""One image, however it is held, as 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError

from fedfilter.arrays import Pixels
from fedfilter.errors import FedFilterError
from fedfilter.images import reduced_copies
from fedfilter.images.depth import is_normalised, to_bytes
from fedfilter.images.faults import raise_unless_damage
from fedfilter.images.formats import DICOM, JPEG, NIFTI, is_file, suffix
from fedfilter.images.slices import SLICES, telling_slices

MAX_PIXELS = 120_000_000
SMALL, LARGE = 400, 1024  # pixels along the longer side
UPRIGHT = {
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}
SIDEWAYS = [UPRIGHT[orientation] for orientation in "5678"]
HEIF = "HEIC needs a decoder. Run pip install pillow-heif, and call pillow_heif.register_heif_opener()."
PLUG_INS = {".heic": HEIF, ".heif": HEIF, ".avif": "this Pillow lacks AVIF. Install its build from PyPI."}


def to_views(raw: Any, side: int | None = None, most: int = 1) -> list[Image.Image]:
    """A path, encoded bytes, PIL image, scan, array or tensor as upright RGB; nothing if it is damaged.

    A volume or a film gives up to `most` of its slices. With `side`, each is squeezed into that square, and a JPEG
    is decoded at a reduced size.
    """
    if not is_encoded(raw):
        array = None if raw is None else _checked(_channels_last(raw))
        return [] if array is None else [_finish(Image.fromarray(to_bytes(array)), side).convert("RGB")]
    try:
        return [_finish(image, side).convert("RGB") for image in _reduced(raw, side, most)]
    except Exception as error:
        raise_unless_damage(error, raw)
        return []


def to_rgb(raw: Any, side: int | None = None) -> Image.Image | None:
    """The image, or a volume's middle slice; None if it is damaged."""
    return next(iter(to_views(raw, side)), None)


def to_slices(raw: Any, side: int, most: int) -> list[Pixels]:
    """`to_views` as side×side×3 arrays."""
    return [raw] if is_ready(raw, side) else [np.asarray(image) for image in to_views(raw, side, most)]


def full_size(raw: Any) -> tuple[int, int] | None:
    """The width and height of `to_rgb`. A JPEG file's header tells them."""
    if is_file(raw) and suffix(raw) in JPEG:
        with suppress(Exception), Image.open(raw, formats=["JPEG"]) as file:  # `to_rgb` sorts out any error
            return (file.height, file.width) if _turn(file) in SIDEWAYS else file.size
    return image.size if (image := to_rgb(raw)) else None


def is_ready(raw: Any, side: int) -> bool:
    return isinstance(raw, np.ndarray) and raw.dtype == np.uint8 and raw.shape == (side, side, 3)


def to_pixels(raw: Any, side: int) -> Pixels | None:
    """`to_rgb` as a side×side×3 array."""
    return next(iter(to_slices(raw, side, 1)), None)


def is_encoded(raw: Any) -> bool:
    return is_file(raw) or isinstance(raw, bytes | Image.Image) or _package(raw) in ("pydicom", "nibabel")


def _package(raw: Any) -> str:
    return type(raw).__module__.partition(".")[0]


def _reduced(raw: Any, side: int | None, most: int) -> list[Image.Image]:
    """An image that is costly to decode reaches every small `side` by way of one copy, which can then be held."""
    if side is None or side > reduced_copies.SIDE:
        return [_finish(image, side) for image, _ in islice(_decoded(raw, side), most)]
    if copies := reduced_copies.held(raw, most):
        return copies
    found = [
        (_finish(image, reduced_copies.SIDE if costly else side), costly)
        for image, costly in islice(_decoded(raw, side), most)
    ]
    if most == SLICES and all(costly for _, costly in found):
        reduced_copies.hold(raw, [image for image, _ in found])
    return [image for image, _ in found]


def _decoded(raw: Any, side: int | None) -> Iterator[tuple[Image.Image, bool]]:
    """Each image, and whether it is costly to decode."""
    ending, source = suffix(raw) if is_file(raw) else "", io.BytesIO(raw) if isinstance(raw, bytes) else raw
    if isinstance(raw, Image.Image):
        yield _upright(raw), False
    elif ending in NIFTI or _package(raw) == "nibabel":
        from fedfilter.images import nifti

        yield from ((image, max(image.size) > SMALL) for image in nifti.slices(source))
    elif ending in DICOM or _package(raw) == "pydicom" or (not ending and _is_dicom(raw)):
        from fedfilter.images import dicom

        least = side and 2 * max(side, reduced_copies.SIDE)
        yield from ((image, max(image.size) > SMALL) for image in dicom.frames(source, least))
    else:
        try:
            with Image.open(source) as file:
                costly = max(file.size) > LARGE
                yield from ((image, costly) for image in _frames(file, side))
        except UnidentifiedImageError:
            if ending in PLUG_INS and ending not in Image.registered_extensions():
                raise FedFilterError(PLUG_INS[ending]) from None
            raise


def _is_dicom(raw: Any) -> bool:
    """Asked before Pillow is, since a DICOM file may begin with a TIFF header."""
    with io.BytesIO(raw) if isinstance(raw, bytes) else open(raw, "rb") as file:
        return file.read(132)[128:] == b"DICM"


def _frames(file: Any, side: int | None) -> Iterator[Image.Image]:
    if file.width * file.height > MAX_PIXELS:
        return
    if side and max(file.size) > LARGE and side <= reduced_copies.SIDE:
        file.draft(None, (side := reduced_copies.SIDE, side))
    elif side:  # a JPEG's own reduction is coarse, so some is left for the resize
        file.draft(None, (least := 2 * side if max(file.size) <= SMALL else 3 * side // 2, least))
    if file.format == "MPO" or not getattr(file, "is_animated", False):  # a camera's further pictures are previews
        yield _upright(file)
        return
    size = file.size

    def read(index: int) -> Image.Image:
        file.seek(index)
        if file.size != size:  # a thumbnail, or a level of a pyramid
            file.seek(0)
        return _finish(_upright(file), side)

    yield from telling_slices(file.n_frames, read)


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's own `exif_transpose` writes the other fields back, and fails on any of the wrong type."""
    image.load()
    return image if (turn := _turn(image)) is None else image.transpose(turn)


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(SyntaxError, ValueError, TypeError, OSError):
        return UPRIGHT.get(str(image.getexif().get(ExifTags.Base.Orientation)))
    return None


def _finish(image: Image.Image, side: int | None) -> Image.Image:
    """In 8 bits, at `side`, and no longer tied to its file. Grey stays grey, which is a third of the work."""
    if image.mode.startswith(("I", "F")):
        if not np.isfinite(values := np.asarray(image)).all():
            raise ValueError("NaN or infinite pixels")
        image = Image.fromarray(to_bytes(values))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("RGB", "L"):
        image = image.convert("RGB")
    if side is None or image.size == (side, side):
        return image.copy()
    if max(image.size) < side:  # encoders read small images better through Lanczos
        return image.resize((side, side), Image.Resampling.LANCZOS)
    return _shrunk(image, side)


def _shrunk(image: Image.Image, side: int) -> Image.Image:
    """Block means down to thrice the side, and then Pillow's bicubic filter, which torch runs in half the time."""
    factors = (max(1, image.width // (3 * side)), max(1, image.height // (3 * side)))
    pixels = torch.from_numpy(np.atleast_3d(np.array(image.reduce(factors))))[None].permute(0, 3, 1, 2)
    pixels = torch.nn.functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)
    return Image.fromarray(pixels[0].permute(1, 2, 0).squeeze(2).numpy())


def _channels_last(raw: Any) -> np.ndarray:
    if isinstance(raw, torch.Tensor):
        raw = raw.detach().cpu().float() if raw.is_floating_point() else raw.cpu()
    try:
        array = np.asarray(raw)
    except ValueError:  # parts of different shapes
        array = np.empty(len(raw), object)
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


def _checked(array: np.ndarray) -> np.ndarray | None:
    """An array that may have been through a training pipeline; None if it is empty or holds NaN."""
    if not array.size or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        return None
    if is_normalised(array):
        raise FedFilterError(
            "these images are normalised, so their pixels cannot be judged. Pass the images from before "
            "normalisation as image= (a column's name, a callable or a list), or normalise after the filter."
        )
    return array
