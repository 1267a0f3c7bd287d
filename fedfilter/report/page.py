"""Self-contained HTML. Templates escape everything, so users' text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fedfilter.arrays import Pixels
from fedfilter.storage import write_text


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("fedfilter.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["percent"] = percent
    write_text(path, environment.get_template(template).render(**values))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def sheet(pixels: Pixels, columns: int, kind: str = "jpeg") -> str:
    """N×S×S×3 images as one picture, row by row."""
    side, rows = pixels.shape[1], -(-len(pixels) // columns)
    padded = np.pad(pixels, [(0, rows * columns - len(pixels)), (0, 0), (0, 0), (0, 0)], constant_values=255)
    tiled = padded.reshape(rows, columns, side, side, 3).swapaxes(1, 2).reshape(rows * side, columns * side, 3)
    Image.fromarray(tiled).save(file := io.BytesIO(), kind, quality=80)
    return data_uri(file.getvalue(), kind)
