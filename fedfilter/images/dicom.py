"""DICOM, as a viewer shows it. Nothing of the header leaves this module."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import pixels, uid
from pydicom.filereader import read_file_meta_info
from pydicom.misc import is_dicom

from fedfilter.errors import FedFilterError
from fedfilter.images.depth import to_bytes, usual_range
from fedfilter.images.slices import telling_slices

NO_IMAGE = re.compile(
    r"\bSR\b|Report|State|Structure Set|Plan|Waveform|Directory|Encapsulated|Document|Record|Raw Data"
)
BEYOND = re.compile("does not support|cannot decode|are supported")  # what Pillow and GDCM say of a sound file
DECODERS = "pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg"


def holds_image(path: str, *, named_dicom: bool) -> bool:
    """Whether this is DICOM, and no report, plan or index. A damaged file counts, so that it is reported."""
    try:
        if not is_dicom(path):
            return named_dicom
        return not NO_IMAGE.search(read_file_meta_info(path).MediaStorageSOPClassUID.name)
    except MemoryError:
        raise
    except Exception:
        return True


def frames(source: Any, least: int | None = None) -> Iterator[Image.Image]:
    """With `least`, rows and columns are skipped evenly while that many of each remain."""
    scan = source if isinstance(source, pydicom.Dataset) else pydicom.dcmread(source, force=True)
    if "TransferSyntaxUID" not in scan.file_meta:  # an old file, with no preamble
        implicit, little = scan.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        scan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return telling_slices(int(scan.get("NumberOfFrames") or 1), lambda index: _shown(scan, index, least))


def _shown(scan: Any, index: int, least: int | None) -> Image.Image:
    values, colours = _decoded(scan, index), scan.PhotometricInterpretation
    if least and (step := min(values.shape[:2]) // least) > 1:
        values = np.ascontiguousarray(values[step // 2 :: step, step // 2 :: step])
    if colours == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)[..., :3]
        return Image.fromarray(to_bytes(values))
    if values.ndim == 3:
        return Image.fromarray(to_bytes(values, (0, 2**scan.BitsStored - 1)))
    rescale, window = (
        _group(scan, index, name) for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence")
    )
    grey = to_bytes(*_windowed(pixels.apply_modality_lut(values, rescale), values, scan, window))
    return Image.fromarray(255 - grey if colours == "MONOCHROME1" else grey)


def _windowed(values: np.ndarray, stored: np.ndarray, scan: Any, view: Any) -> tuple[Any, tuple[float, float] | None]:
    """The values to show, and those of black and white where the file gives them."""
    centre, width = (np.ravel(view.get(name) or 0)[0] for name in ("WindowCenter", "WindowWidth"))
    if width > 0:
        return values, (float(centre - width / 2), float(centre + width / 2 - (width > 2)))
    if tables := view.get("VOILUTSequence"):
        return pixels.apply_voi(np.rint(values).astype(int), view), (0, 2 ** tables[0].LUTDescriptor[2] - 1)
    if stored.dtype.kind == "u" and scan.BitsStored < 16 and np.array_equal(values, stored):
        top = 2**scan.BitsStored - 1  # few scanners use all their bits, but where 0 is white, only the top is black
        return values, (0, top if scan.PhotometricInterpretation == "MONOCHROME1" else min(top, usual_range(values)[1]))
    return np.nan_to_num(values, posinf=0, neginf=0), None


def _group(scan: Any, index: int, name: str) -> Any:
    """An enhanced file keeps a setting for each frame, or for all of them, where others keep it at the top."""
    groups = [*scan.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]]
    groups += scan.get("SharedFunctionalGroupsSequence", [])
    return next((group.get(name)[0] for group in groups if group.get(name)), scan)


def _decoded(scan: Any, index: int) -> np.ndarray:
    syntax = scan.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise FedFilterError("pydicom has no decoder for its compression. Convert it, or move it away.") from None
    try:
        return pixels.pixel_array(scan, index=index)
    except RuntimeError as error:
        if not decoder.is_available or ("pylibjpeg" not in decoder.available_plugins and BEYOND.search(str(error))):
            raise FedFilterError(f"its compression needs a decoder. Run: pip install {DECODERS}") from error
        raise
