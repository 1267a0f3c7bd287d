"""One timed job in a process of its own: `python -m experiments.benchmark.job WAY FILTER DATA...` prints JSON.

Each way first does what a client would do without a filter, such as importing Flower, and returns the work to time.
That includes importing fedfilter. The work returns the numbers of the kept images, where they are scored.
"""

import csv
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch  # noqa: F401

import fedfilter

Work = Callable[[], list[int] | None]


def numbers(paths: Iterable[str]) -> list[int]:
    """A client's files are named by their number."""
    return [int(stem) for path in paths if (stem := os.path.basename(path).partition(".")[0]).isdecimal()]


def kept(fitted, data: str) -> list[int]:
    result = fitted.screen(data)
    rows = np.flatnonzero(result.keep).tolist()
    return numbers(result.paths[row] for row in rows) if result.paths else rows


def screen(file: str, data: str) -> Work:
    return lambda: kept(fedfilter.load(file), data)


def subset(file: str, data) -> Work:
    def work() -> None:
        fedfilter.load(file).subset(data)

    return work


def image_folder(file: str, data: str) -> Work:
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    return subset(file, ImageFolder(data, ToTensor()))


def arrays(file: str, data: str) -> Work:
    with np.load(data) as stored:
        return subset(file, (stored["x"], stored["y"]))


def cli(file: str, data: str) -> Work:
    """With its review page."""

    def work() -> list[int]:
        from fedfilter.cli import app

        with tempfile.TemporaryDirectory() as out:
            app(["screen", file, data, "--out", out], standalone_mode=False)
            with open(f"{out}/decisions.csv") as table:
                return numbers(row["path"] for row in csv.DictReader(table) if row["keep"] == "1")

    return work


def filter_mod(file: str, data: str) -> Work:
    """Around a handler that only lists its files."""
    from flwr.app import Context, RecordDict

    message = SimpleNamespace(content=RecordDict(), metadata=SimpleNamespace(message_type="train"))
    context = Context(1, 1, {"data-dir": data, "filter-file": file}, RecordDict(), {})

    def handler(_, context) -> list[int]:
        return numbers(name for _, _, names in os.walk(context.node_config["data-dir"]) for name in names)

    return lambda: fedfilter.flower.filter_mod(message, context, handler)


def fit(method: str, file: str, reference: str) -> Work:
    return lambda: fedfilter.fit(reference, method).save(file)


def federated(file: str, *sites: str) -> Work:
    """The fit, and then each site's screening."""

    def work() -> list[int]:
        fedfilter.fit_federated(sites).save(file)
        return [number for site in sites for number in kept(fedfilter.load(file), site)]

    return work


def peak_megabytes() -> float:
    """On Linux `ru_maxrss` starts from the parent's."""
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


WAYS = {"screen": screen, "subset": subset, "ImageFolder": image_folder, "arrays": arrays, "CLI": cli}
WAYS |= {"filter_mod": filter_mod, "auto": partial(fit, "auto"), "fast": partial(fit, "fast"), "federated": federated}

if __name__ == "__main__":
    work = WAYS[sys.argv[1]](*sys.argv[2:])
    before, clock = peak_megabytes(), time.perf_counter()
    found = work()
    print(json.dumps({"seconds": time.perf_counter() - clock, "megabytes": peak_megabytes() - before, "kept": found}))
