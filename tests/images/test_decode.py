import io

import numpy as np
import pytest
import torch
from PIL import Image

from fedfilter import FedFilterError
from fedfilter.images import decode
from fedfilter.images.decode import to_pixels

RAMP = np.add.outer(np.linspace(0, 170, 48), np.linspace(0, 85, 64)).astype(np.uint8)
PICTURE = Image.fromarray(np.dstack([RAMP, RAMP // 2, 255 - RAMP]))


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def difference(raw, clean):
    return np.abs(to_pixels(raw, 16).astype(int) - to_pixels(clean, 16)).mean()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *[("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")],
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("CMYK", "JPEG"),
    ],
)
def test_formats_and_modes_give_the_same_pixels(mode, kind):
    assert difference(encoded(PICTURE.convert(mode), kind), PICTURE) < 4


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert difference(encoded(PICTURE.rotate(90, expand=True), "JPEG", exif=exif), PICTURE) < 4


@pytest.mark.parametrize("top", [255, 1023, 4095, 65535])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_deep_grayscale_is_neither_clipped_nor_crushed(top, kind):
    assert difference(encoded(Image.fromarray((RAMP * (top / 255)).astype(np.uint16)), kind), RAMP) < 1


def test_transparency_shows_as_white():
    assert (to_pixels(Image.new("RGBA", (8, 8), (0, 0, 0, 0)), 8) == 255).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a.astype(float),
        lambda a: a.astype(int),
        lambda a: torch.tensor(a).permute(2, 0, 1) / 255,
        np.ndarray.tolist,
    ],
)
def test_arrays_of_any_type(convert):
    assert difference(convert(np.asarray(PICTURE)), PICTURE) == 0


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"text",
        encoded(PICTURE, "JPEG")[:700],
        encoded(PICTURE, "PNG")[:100],
        "absent.png",
        np.full((8, 8), np.nan),
    ],
)
def test_unreadable(raw):
    assert to_pixels(raw, 16) is None


def test_pixel_limit(monkeypatch):
    monkeypatch.setattr(decode, "MAX_PIXELS", 48 * 64 - 1)
    assert to_pixels(encoded(PICTURE, "PNG"), 16) is None


@pytest.mark.parametrize("values", [RAMP / 127.5 - 1, RAMP / 100])
def test_normalised_values_are_refused(values):
    with pytest.raises(FedFilterError, match="normalised"):
        to_pixels(values, 16)
