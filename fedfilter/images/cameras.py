"""Poor cameras, for simulated clients whose good images only look different."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from fedfilter.arrays import Pixels
from fedfilter.config import Camera


def photograph(pixels: Pixels, camera: Camera, rng: np.random.Generator) -> Pixels:
    """One H×W×3 image as `camera` would have taken it."""
    image = Image.fromarray(pixels)
    match camera:
        case "dark":
            image = ImageEnhance.Brightness(image).enhance(0.35)
        case "blur":
            image = image.filter(ImageFilter.GaussianBlur(image.width / 40))
        case "gray":
            image = image.convert("L").convert("RGB")
        case "jpeg":
            image.save(file := io.BytesIO(), "JPEG", quality=40)
            image = Image.open(file)
        case "noise":
            return np.asarray(rng.normal(pixels, 10).clip(0, 255), np.uint8)
    return np.asarray(image)
