"""An operator's list of images to keep or drop regardless: a CSV with `keep`, and `path` or `index`."""

import csv
import io
import logging
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fedfilter.errors import FedFilterError
from fedfilter.images.collection import Images
from fedfilter.storage import StrPath, read_text

WORDS = dict.fromkeys(("1", "1.0", "true", "yes", "keep"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "drop"), False
)
log = logging.getLogger("fedfilter")


def read_overrides(file: StrPath, images: Images, *, by_index: bool) -> dict[int, bool]:
    """Row → keep. A path matches exactly, or else as the end of a longer one, so the folder may move."""
    rows_of: dict[str, list[int]] = {}
    for row, path in enumerate(images.paths or ()):
        parts = _plain(path).split("/")
        for start in range(len(parts)):
            rows_of.setdefault("/".join(parts[start:]), []).append(row)
    exact = {_plain(path): row for row, path in enumerate(images.paths or ())}

    forced: dict[int, bool] = {}
    missing = 0
    for where, entry in _entries(Path(file).expanduser()):
        if (keep := WORDS.get(entry.get("keep", "").lower())) is None:
            raise FedFilterError(f"{where}: keep is {entry.get('keep', '')!r}. Write 1 or 0.")
        if entry.get("path"):
            names = [
                name for name in (_plain(entry["path"]), _plain(entry["path"]).removeprefix("'")) if name in rows_of
            ]
            rows = [] if not names else [exact[names[0]]] if names[0] in exact else rows_of[names[0]]
        elif by_index and entry.get("index", "").isdecimal():
            rows = [row for row in [int(entry["index"])] if row < len(images)]
        else:
            raise FedFilterError(f"{where} names no image. Give its path{', or its index' * by_index}.")
        if len(rows) > 1:
            raise FedFilterError(f"{where}: {entry['path']} matches {len(rows)} images. Give more of the path.")
        if rows and forced.setdefault(rows[0], keep) != keep:
            raise FedFilterError(f"{where} contradicts an earlier line about the same image. Remove one of them.")
        missing += not rows
    if missing:
        log.warning("fedfilter: %d of the images in %s are not in this data.", missing, file)
    return forced


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _entries(file: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """The rows below the header, whichever separator a spreadsheet has saved them with."""
    text = read_text(file)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            header = [cell.strip().lower() for cell in cells]
            if "keep" in header and {"path", "index"} & set(header):
                for row in reader:
                    if any(values := [cell.strip() for cell in row]):
                        yield f"{file}, line {reader.line_num}", dict(zip(header, values, strict=False))
                return
    raise FedFilterError(f"{file} has no header with the columns keep, and path or index. Export it from review.html.")
