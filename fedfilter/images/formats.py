"""Which files are images."""

import os
from collections import Counter
from collections.abc import Mapping

JPEG = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
PICTURES = JPEG | {
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
    ".jp2",
    ".ppm",
    ".pgm",
    ".pbm",
    ".heic",
    ".heif",
}
DICOM = frozenset({".dcm", ".dicom", ".dic", ".ima"})
NIFTI = frozenset({".nii", ".nii.gz"})
SHOWN_TYPES = 12


def is_file(raw: object) -> bool:
    return isinstance(raw, str | os.PathLike)


def suffix(path: str | os.PathLike[str]) -> str:
    """In lower case. Empty also where a name only ends in a number, as scanners' names do."""
    stem, ending = os.path.splitext(os.fspath(path).lower())
    if ending == ".gz" and stem.endswith(".nii"):
        return ".nii.gz"
    return ending if ending[1:].isalnum() and not ending[1:].isdecimal() and len(ending) <= 12 else ""


def is_image(path: str | os.PathLike[str]) -> bool:
    """By its name. DICOM often has no extension, and need not hold an image, so there the header decides."""
    if (ending := suffix(path)) in PICTURES or ending in NIFTI:
        return True
    if ending and ending not in DICOM:
        return False
    if not os.path.isfile(path):
        return bool(ending)
    from fedfilter.images import dicom

    return dicom.holds_image(os.fspath(path), named_dicom=bool(ending))


def skipped_note(skipped: Mapping[str, int]) -> list[str]:
    """A line that counts the other files by type, if there are any."""
    kinds = [f"{count:,} {kind}" for kind, count in Counter(skipped).most_common()]
    listed = ", ".join(kinds[:SHOWN_TYPES]) + " and others" * (len(kinds) > SHOWN_TYPES)
    return [f"Other files, skipped: {listed}."] if skipped else []
