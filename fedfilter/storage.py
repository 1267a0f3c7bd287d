"""Where files live, and how they are written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from fedfilter.errors import FedFilterError

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("FEDFILTER_CACHE") or platformdirs.user_cache_dir("fedfilter")).expanduser()


def data_folder() -> Path:
    return Path(os.environ.get("FEDFILTER_DATA") or platformdirs.user_data_dir("fedfilter")).expanduser()


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedFilterError(f"cannot create the folder {folder}: {error.strerror}. Choose another place.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write to, which then takes the place of `path` whole or not at all."""
    make_folder(path.parent)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
        if os.name == "posix":  # the new name is durable only once its folder is
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    except OSError as error:
        raise FedFilterError(f"cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        if draft.exists():
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FedFilterError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from error
    except OSError as error:
        raise FedFilterError(f"cannot read {path}: {error.strerror}. Check the path.") from error
