"""Values of any depth or sign as 8 bits.

The scale is the smallest usual range that holds all but the most extreme pixels, so that 12 bits stored in 16 do
not turn black, and a hot or dead pixel changes nothing.
"""

import numpy as np

from fedfilter.arrays import Pixels

SENSOR_MAXIMA = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
EXTREME = 1e-3  # the share of pixels, at each end, that has no say in the scale
UNDERSHOOT, OVERSHOOT = 0.35, 1.4  # how far bicubic and Lanczos resizing push floats past their range
MAX_NORMALISED = 16  # no mean-and-deviation normalisation gives values above this
MAX_CENTRED = 155  # nor does taking the mean from 8-bit values
NOISE = 64
AIR, PADDING, BONE, METAL = -1024, -3100, 1023, 3071  # Hounsfield units


def to_bytes(array: np.ndarray, scale: tuple[float, float] | None = None) -> Pixels:
    """`scale` is the values that show as black and as white, where a header says so."""
    if array.dtype == np.uint8 and scale is None:
        return array
    black, white = scale or usual_range(array)
    values = array.astype(np.float32)
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def is_normalised(array: np.ndarray) -> bool:
    """Whether these are floats from which a training pipeline has taken the mean."""
    if array.dtype.kind != "f":
        return False
    low, high = _extremes(array)
    if _fits(low, high, 1) or (high >= MAX_NORMALISED and _fits(low, high, 255)):
        return False
    if max(-low, high) < MAX_NORMALISED:
        return bool(low < 0 or (array % 1).any())
    return bool(max(-low, high) < MAX_CENTRED and (array % 1).any())


def usual_range(array: np.ndarray) -> tuple[float, float]:
    """The values that show as black and as white."""
    if array.dtype.kind == "b":
        return 0, 1
    if array.dtype == np.int8:
        return -128, 127
    low, high = _extremes(array)
    if array.dtype.kind == "f":
        if _fits(low, high, 1):
            return 0, 1
        if max(-low, high) < MAX_NORMALISED and (array % 1).any():  # a map of ratios or z-scores
            return min(low, 0), max(high, 0)
        if _fits(low, high, 255):
            return 0, 255
    if low >= -max(high / 16, min(high, NOISE)):  # noise around a background of 0 is no sign
        return 0, next((top for top in SENSOR_MAXIMA if high <= top), high)
    if low >= PADDING and high <= METAL:
        return AIR, BONE if high <= BONE else METAL
    reach = 2.0 ** np.ceil(np.log2(max(-low, high)))
    return -reach, reach - 1


def _fits(low: float, high: float, top: int) -> bool:
    return low >= -UNDERSHOOT * top and high <= OVERSHOOT * top


def _extremes(array: np.ndarray) -> tuple[float, float]:
    channels = array.shape[2] if array.ndim == 3 else 1
    spared = min(max(channels, int(EXTREME * array.size)), (array.size - 1) // 2)
    ordered = np.partition(array, (spared, array.size - 1 - spared), axis=None)
    return float(ordered[spared]), float(ordered[-1 - spared])
