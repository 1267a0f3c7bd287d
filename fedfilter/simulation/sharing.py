"""Work is filed under a hash of the code, settings and images behind it, so that a sweep's points can share it."""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedfilter.config import TIMM
from fedfilter.config_files import import_named
from fedfilter.images.collection import Images
from fedfilter.provenance import code_key

Place = Callable[[str, str], Path]
"""The file for a piece of work, from its name and a hash of the settings that it depends on."""


@dataclass
class Recent:
    """The latest result of each kind, which the next point of a sweep can often use again."""

    results: dict[str, tuple[str, Any]] = field(default_factory=dict)

    def get[T](self, kind: str, key: str, make: Callable[[], T]) -> T:
        if self.results.get(kind, ("", None))[0] != key:
            self.results.pop(kind, None)
            self.results[kind] = key, make()
        result: T = self.results[kind][1]
        return result


def digest(*settings: Any) -> str:
    plain = [part.model_dump(mode="json") if hasattr(part, "model_dump") else part for part in settings]
    return hashlib.sha256(code_key() + json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def content(collections: Iterable[Images]) -> str:
    """A hash of decoded images, and of their labels."""
    found = hashlib.sha256()
    for images in collections:
        for pixels in [images.items] if isinstance(images.items, np.ndarray) else images.items:
            found.update(np.ravel(pixels).data)
        found.update(images.targets.tobytes())
    return found.hexdigest()


def own_code(name: str) -> str:
    """The source of `module` in `module:function`, and of the function's own. Empty for a built-in name."""
    if ":" in name and not name.startswith(TIMM):
        with suppress(OSError, TypeError):  # a module with no file
            parts = import_named(name), sys.modules[name.partition(":")[0]]
            return " ".join(Path(inspect.getfile(part)).read_bytes().hex() for part in parts)
    return ""


def file_stamp(path: Path | None) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path and path.is_file() else []
