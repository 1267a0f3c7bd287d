"""How the decisions on some data differ from earlier ones, after images have arrived or the filter has changed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedfilter.storage import StrPath
from fedfilter.tables import as_text, read_csv

SHOWN = 10
Row = Mapping[str, Any]
"""A row of `decisions.csv`."""


@dataclass(frozen=True)
class Change:
    index: int
    path: str
    before: str
    """In words: "kept as cat", or "dropped as off-topic"."""
    after: str


@dataclass(frozen=True)
class Changes:
    new: Sequence[int]
    """The images that have arrived, by index."""
    gone: int
    changed: Sequence[Change]
    """The earlier images that are now kept, dropped or labelled otherwise."""

    @classmethod
    def between(cls, earlier: Iterable[Row], rows: Iterable[Row]) -> Changes:
        """Images match by path, and without paths by position."""
        before, new, changed = _by_image(earlier), [], []
        for key, row in _by_image(rows).items():
            if (old := before.pop(key, None)) is None:
                new.append(row["index"])
            elif (was := _words(old)) != (now := _words(row)) and "1" in (str(old["keep"]), str(row["keep"])):
                changed.append(Change(row["index"], row["path"], was, now))
        return cls(new, len(before), changed)

    def __str__(self) -> str:
        lines = [
            f"Since the last screening: {len(self.new):,} new, {self.gone:,} gone. "
            f"Earlier decisions that changed: {len(self.changed):,}."
        ]
        for change in self.changed[:SHOWN]:
            lines.append(f"  {change.path or f'image {change.index}'}: was {change.before}, now {change.after}")
        return "\n".join(lines + [f"  and {len(self.changed) - SHOWN:,} more"] * (len(self.changed) > SHOWN))


def read_decisions(file: StrPath) -> list[Row]:
    wanted = ("path", "label", "keep", "reason")
    rows = read_csv(Path(file).expanduser(), set(wanted).issubset, f"the columns {', '.join(wanted)}")
    return [cells for _, cells in rows]


def _by_image(rows: Iterable[Row]) -> dict[tuple[str, int], Row]:
    """By path, and by how often that has come before."""
    seen: Counter[str] = Counter()
    found = {}
    for row in rows:
        seen[path := _as_read(row["path"])] += 1
        found[path, seen[path]] = row
    return found


def _words(row: Row) -> str:
    if str(row["keep"]) != "1":
        return f"dropped as {row['reason']}"
    return f"kept as {_as_read(row['label'])}" if row["label"] else "kept"


def _as_read(text: str) -> str:
    """What `text` comes back as from a CSV file."""
    return str(as_text(text)).encode(errors="backslashreplace").decode().strip()
