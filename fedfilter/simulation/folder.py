"""The folder of a run or a sweep. It says whose it is, so that nothing is resumed or replaced by mistake."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from fedfilter.config import SCREENED_ARMS
from fedfilter.errors import FedFilterError
from fedfilter.storage import make_folder, write_text

FORMAT = 1
MARKER, REPORT = "run.json", "report.html"
MAKER = ".maker"
WORK = re.compile(r"[0-9a-f]{16}-(task\.filter|[a-z-]+\.safetensors)")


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
            names = ", ".join(path.relative_to(folder).as_posix() for path in _in_the_way(folder, settings))
            raise FedFilterError(
                f"{folder} holds {names}, which no run wrote and this one would replace. Choose another --out."
            )
        if overwrite:
            for path in (*_written(folder, _settings(folder)), folder / MAKER):
                path.unlink(missing_ok=True)
            for name in ("models", "work"):
                with suppress(OSError):  # it holds files of the user's
                    (folder / name).rmdir()
        elif state in ("finished", "other"):
            holds = "a finished run" if state == "finished" else "an unfinished run with other settings"
            raise FedFilterError(f"{folder} holds {holds}. Choose another --out, or pass --overwrite.")
        write_text(folder / MARKER, json.dumps({"format": FORMAT, "settings": settings}, indent=1))
        yield


def refuse_other_maker(folder: Path, maker: str) -> None:
    """An unfinished run goes on only with the code, precision and images that began it."""
    file = folder / MAKER
    if _written(folder, _settings(folder)) and not (file.exists() and file.read_bytes() == maker.encode()):
        raise FedFilterError(
            f"{folder} holds an unfinished run that other code, data or precision began. "
            "Choose another --out, or pass --overwrite."
        )
    write_text(file, maker)


def _state(folder: Path, settings: Any) -> Literal["new", "unfinished", "finished", "other", "foreign"]:
    if _in_the_way(folder, settings):
        return "foreign"
    written = _written(folder, before := _settings(folder))
    if folder / REPORT in written:
        return "finished"
    return "new" if not written else "unfinished" if before == settings else "other"


def _settings(folder: Path) -> Any:
    """Those of the run that the folder holds; None if it holds none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        marker = json.loads((folder / MARKER).read_bytes())
        if marker["format"] == FORMAT and {"arms", "over"} & set(marker["settings"]):
            return marker["settings"]
    return None


def _written(folder: Path, settings: Any) -> list[Path]:
    """The files in `folder` that a run with these settings writes."""
    if settings is None:
        return []
    if "over" in settings:
        work = [f"work/{path.name}" for path in folder.glob("work/*") if WORK.fullmatch(path.name)]
        names = ["sweep.csv", *["curves.csv"] * (not settings["train"]), *work]
    else:
        screened = ["decisions.csv", "task.filter"] if set(SCREENED_ARMS) & set(settings["arms"]) else []
        names = [
            "summary.json",
            "split.json",
            *screened,
            *(f"models/{Path(arm).name}.safetensors" for arm in settings["arms"]),
        ]
    return [folder / name for name in (REPORT, *names) if (folder / name).is_file()]


def _in_the_way(folder: Path, settings: Any) -> list[Path]:
    """The files that this run would replace, and that the folder's own run did not write."""
    before = _settings(folder)
    marker = [folder / MARKER] if before is None and (folder / MARKER).exists() else []
    own = set(_written(folder, before))
    return marker + [path for path in _written(folder, settings) if path not in own and not WORK.fullmatch(path.name)]
