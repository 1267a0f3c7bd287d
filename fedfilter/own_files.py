"""Recognises the files that fedfilter wrote, since it replaces no others."""

import json
from collections.abc import Callable
from pathlib import Path

from fedfilter.errors import FedFilterError

MAX_HEADER = 100_000_000  # safetensors' own limit


def refuse_unless_filter(path: Path) -> None:
    _refuse(path, _is_filter, "a filter file", "Choose another name, such as task.filter.")


def refuse_unless_review(folder: Path, *, labels: bool = False) -> None:
    """`folder` is where `screen` is about to write, with `labels` also labels.csv."""
    marks = {"decisions.csv": b"index,path,label,keep,score,p_value,reason", "review.html": b"<title>fedfilter: "}
    marks["summary.json"] = b'{\n  "fedfilter": '
    marks |= {"labels.csv": b"index,path,label,given_label"} if labels else {}
    for name, mark in marks.items():
        _refuse(folder / name, _begins_with(mark), "from an earlier review", "Choose another --out.")


def _refuse(path: Path, is_own: Callable[[Path], bool], kind: str, fix: str) -> None:
    try:
        free = not path.exists() or (path.is_file() and (not path.stat().st_size or is_own(path)))
    except OSError, ValueError, KeyError, TypeError:
        free = False
    if not free:
        raise FedFilterError(f"{path} exists and is not {kind}. {fix}")


def _is_filter(path: Path) -> bool:
    """Other programs' weights are safetensors too. Only the header is read, so a filter that was cut short counts."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return length <= MAX_HEADER and "fedfilter" in json.loads(file.read(length))["__metadata__"]


def _begins_with(mark: bytes) -> Callable[[Path], bool]:
    def check(path: Path) -> bool:
        with path.open("rb") as file:
            return mark in file.read(256)

    return check
