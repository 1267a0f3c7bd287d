"""Work is filed under a hash of the settings that it depends on, so that the points of a sweep can share it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Place = Callable[[str, str], Path]
"""The file for a piece of work, from its name and a hash of the settings that it depends on."""


@dataclass
class Recent:
    """The latest result of each kind, which the next point of a sweep can often use again."""

    results: dict[str, tuple[str, Any]] = field(default_factory=dict)

    def get(self, kind: str, key: str, make: Callable[[], T]) -> T:
        if self.results.get(kind, ("", None))[0] != key:
            self.results.pop(kind, None)
            self.results[kind] = key, make()
        result: T = self.results[kind][1]
        return result


def digest(*settings: Any) -> str:
    plain = [part.model_dump(mode="json") if hasattr(part, "model_dump") else part for part in settings]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]
