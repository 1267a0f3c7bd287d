"""What the experiments share: resumable sweeps, and where results go."""

import json
import logging
import platform
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.axes import Axes

from fedfilter.config_files import load_config
from fedfilter.report.plots import png
from fedfilter.simulation.grid import grid
from fedfilter.simulation.sweep import run_sweep
from fedfilter.tables import write_csv

RESULTS = Path(__file__).parent / "results"
WORK = Path("runs/experiments")
Row = dict[str, Any]


def sweep(
    preset: str | None, settings: Mapping[str, Any], over: Sequence[str] = (), seeds: int = 1, train: bool = True
) -> list[Row]:
    """The rows of `fedfilter sweep`. All experiments share one work folder, so finished arms are never redone."""
    config = load_config(preset, [f"{key}={json.dumps(value)}" for key, value in settings.items()])
    return run_sweep(grid(config, over, seeds), WORK, train=train, warn=print)


def save_table(name: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
    rounded = [{key: round(v, 4) if isinstance(v, float) else v for key, v in row.items()} for row in rows]
    write_csv(RESULTS / f"{name}.csv", columns, rounded)
    print((RESULTS / f"{name}.csv").read_text())


def save_plot(name: str, axes: Axes) -> None:
    (RESULTS / f"{name}.png").write_bytes(png(axes))


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    gpu = f"{torch.cuda.get_device_name()}, " if torch.cuda.is_available() else ""
    return f"{gpu}{torch.get_num_threads()} threads of {names[0] if names else platform.processor()}"


def main(*parts: Callable[[], None]) -> None:
    """Run the parts named on the command line, or all, and record the hardware and time of each."""
    logging.getLogger("fedfilter").setLevel(logging.ERROR)
    known = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no part {unknown.pop()}. The parts are {', '.join(known)}.")
    script = Path(sys.argv[0].removesuffix("__main__.py")).stem
    for name in sys.argv[1:] or known:
        clock = time.perf_counter()
        known[name]()
        row = {"hardware": hardware(), "seconds": round(time.perf_counter() - clock)}
        write_csv(RESULTS / "times" / f"{script}.{name}.csv", list(row), [row])
