"""Runs and times jobs, and the peer that they are compared with."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from experiments.benchmark.clients import Client, new_folder, reference
from experiments.common import Row
from fedfilter.arrays import Mask
from fedfilter.config import DEFAULT_ENCODER
from fedfilter.hardware import device, precision
from fedfilter.simulation.scoring import share

RATES = ["what", "how", "images", "seconds", "images_a_second", "peer", "ratio", "kept", "removed"]
TIMES = ["what", "ours", "baseline", "unit", "ratio", "note"]


@dataclass(frozen=True)
class Run:
    file: Path
    cache: Path
    seconds: float
    megabytes: float
    """By how much the process's peak grew."""
    kept: list[int] | None
    peer: float
    """Its rate just before and after, since a shared machine's speed drifts."""


def seconds(work: Callable[[], object]) -> float:
    clock = time.perf_counter()
    work()
    return time.perf_counter() - clock


def python(*arguments: object, cache: Path | None = None, check: bool = True) -> str:
    """Bytecode is kept, as it is in an installed package."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | ({"FEDFILTER_CACHE": str(cache)} if cache else {})
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if check and done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def job(way: str, file: Path, *data: Path, cache: Path) -> dict[str, Any]:
    """What one of the ways of `job.py` prints."""
    return json.loads(python("-m", "experiments.benchmark.job", way, file, *data, cache=cache).splitlines()[-1])


def run(way: str, file: Path, *data: Path) -> Run:
    """With an empty cache, and beside the peer."""
    cache, before = new_folder(), peer_rate()
    return Run(file, cache, **job(way, file, *data, cache=cache), peer=(before + peer_rate()) / 2)


@cache
def fitted(task: str, method: str) -> Run:
    return run(method, new_folder() / "task.filter", reference(task)[0])


@cache
def screened(client: Client, method: str, way: str) -> Run:
    return run(way, fitted(client.task, method).file, client.path)


@cache
def _peer() -> tuple[torch.nn.Module, torch.Tensor]:
    """Warmed up on its batch."""
    import timm

    model = timm.create_model(DEFAULT_ENCODER, img_size=224).to(device()).eval()
    model((batch := torch.rand(8 if device().type == "cpu" else 256, 3, 224, 224)).to(device())).cpu()
    return model, batch


@torch.inference_mode()
def peer_rate() -> float:
    """DINOv2-small at 224 px in float32 through timm, in images a second, with nothing to decode."""
    model, batch = _peer()
    return len(batch) / median(seconds(lambda: model(batch.to(device())).cpu()) for _ in range(3))


def rate_row(what: str, how: str, count: int, done: Run, good: Mask | None = None) -> Row:
    row = [what, how, count, done.seconds, rate := count / done.seconds, done.peer, rate / done.peer]
    if good is not None:
        keep = np.isin(np.arange(count), done.kept)
        row += [share(keep[good]), share(~keep[~good])]
    return dict(zip(RATES, row, strict=False))


def screening_row(client: Client, method: str = "auto", way: str = "screen") -> Row:
    return rate_row(client.name, way, len(client.good), screened(client, method, way), client.good)


def time_row(what: str, took: float, baseline: float, note: str = "") -> Row:
    return dict(zip(TIMES, (what, took, baseline, "s", baseline / took, note), strict=True))


def flavour() -> str:
    return f"{device().type}-{precision()}"
