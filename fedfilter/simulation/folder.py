"""The folder of a run or a sweep. It says whose it is, so that nothing is resumed or replaced by mistake."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from fedfilter.errors import FedFilterError
from fedfilter.storage import make_folder, write_text

FORMAT = 1
MARKER, REPORT = "run.json", "report.html"
OUTPUTS = ("summary.json", "sweep.csv", "curves.csv", "decisions.csv", "split.json", "task.filter", "models", "work")


def free_folder(name: str, settings: Any) -> Path:
    """runs/NAME, or runs/NAME-2 and so on: the first that is new, or that holds this very run unfinished."""
    folders = (Path("runs") / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if _state(folder, settings) in ("new", "unfinished"))


@contextmanager
def claimed(folder: Path, settings: Any, *, overwrite: bool) -> Iterator[None]:
    """Hold `folder` for the run with these settings. Its report, written last, marks it as finished."""
    make_folder(folder)
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise FedFilterError(f"another run is using {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise FedFilterError(f"cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    with lock:
        state = _state(folder, settings)
        if state == "foreign":
            raise FedFilterError(
                f"{folder} holds files that a run would replace, and is no run's folder. Choose another --out."
            )
        if overwrite:
            for path in (folder / name for name in (REPORT, *OUTPUTS)):
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        elif state in ("finished", "other"):
            holds = "a finished run" if state == "finished" else "an unfinished run with other settings"
            raise FedFilterError(f"{folder} holds {holds}. Choose another --out, or pass --overwrite.")
        write_text(folder / MARKER, json.dumps({"format": FORMAT, "settings": settings}, indent=1))
        yield


def _state(folder: Path, settings: Any) -> Literal["new", "unfinished", "finished", "other", "foreign"]:
    try:
        marker = json.loads((folder / MARKER).read_bytes())
        same = marker["format"] == FORMAT and marker["settings"] == settings
    except (OSError, ValueError, KeyError, TypeError):
        return "foreign" if any((folder / name).exists() for name in (MARKER, REPORT, *OUTPUTS)) else "new"
    if (folder / REPORT).exists():
        return "finished"
    return "new" if not any((folder / name).exists() for name in OUTPUTS) else "unfinished" if same else "other"
