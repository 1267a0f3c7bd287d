"""12-megapixel JPEGs and DICOM files, against the cost of only decoding them at a reduced size on all cores.

They are the data sets' images, enlarged and given a sensor's grain, so that they take as long to decode as real ones.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pydicom
import torch
from PIL import Image, ImageChops

from experiments.benchmark.clients import CLEAN, Client, photo_client
from experiments.benchmark.measuring import RATES, flavour, screening_row, seconds
from experiments.common import save_table

PHOTO, REDUCED, GRAIN = (4000, 3000), (140, 140), 12


@cache
def _grain(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(7).integers(GRAIN, size=shape, dtype=np.uint8)


def _save_photo(file, place: Path) -> None:
    grain = Image.fromarray(_grain(PHOTO[::-1])).convert("RGB")
    enlarged = Image.open(file).convert("RGB").resize((1000, 750)).resize(PHOTO, Image.Resampling.NEAREST)
    ImageChops.add(enlarged, grain, offset=-GRAIN // 2).save(place.with_suffix(".jpg"), quality=90)


def _save_scan(side: int, file, place: Path) -> None:
    grey = np.asarray(Image.open(file).convert("L").resize((side, side)), np.uint16)
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.WindowCenter, scan.WindowWidth = pydicom.uid.ComputedRadiographyImageStorage, 2048, 4096
    scan.set_pixel_data(16 * grey + _grain(grey.shape), "MONOCHROME2", 12)
    scan.save_as(place.with_suffix(".dcm"), enforce_file_format=True)


def _read_photo(path: Path) -> None:
    with Image.open(path) as image:
        image.draft(None, REDUCED)
        image.resize(REDUCED)


def _read_scan(path: Path) -> None:
    Image.fromarray(pydicom.dcmread(path).pixel_array).convert("I").resize(REDUCED, reducing_gap=3)


def _decode_all(read: Callable[[Path], None], folder: Path) -> None:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(read, folder.glob("*/*")))


def large_photos() -> Client:
    return photo_client("leaves", CLEAN, 400, _save_photo)


def large() -> None:
    cases = {
        "12-megapixel JPEGs": (large_photos(), _read_photo),
        "DICOM, 2048 px": (photo_client("chest", CLEAN, 400, partial(_save_scan, 2048)), _read_scan),
        "DICOM, 512 px": (photo_client("chest", CLEAN, 800, partial(_save_scan, 512)), _read_scan),
    }
    rows = []
    for what, (client, read) in cases.items():
        decoding, row = seconds(partial(_decode_all, read, client.path)), screening_row(client)
        rows.append(row | {"what": what, "decoding_seconds": decoding, "times_the_decoding": row["seconds"] / decoding})
    save_table(f"speed-large-{flavour()}", [*RATES, "decoding_seconds", "times_the_decoding"], rows)
