"""Speed, as ratios to baselines in the same run. Every cold figure has a new process and an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import fedfilter
from experiments.common import Row, main, save_table
from fedfilter.config import DEFAULT_ENCODER, Recipe
from fedfilter.config_files import load_config
from fedfilter.hardware import device, mixed_precision
from fedfilter.images.mixture import mix

COLUMNS = ["what", "ours", "baseline", "unit", "ratio", "target", "note"]
SCREEN = """
import resource, sys, time
import timm, fedfilter.filters.file
clock = time.perf_counter()
fedfilter.load(sys.argv[1]).screen(sys.argv[2])
print(time.perf_counter() - clock, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def seconds(work: Callable[[], object]) -> float:
    clock = time.perf_counter()
    work()
    return time.perf_counter() - clock


def python(*arguments: object, cache: Path | None = None, check: bool = True) -> str:
    environment = os.environ | ({"FEDFILTER_CACHE": str(cache)} if cache else {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=check).stdout


def screen(file: Path, data: Path, cache: Path) -> tuple[float, float]:
    """Seconds, without the imports, and peak gigabytes."""
    took, memory = python("-c", SCREEN, file, data, cache=cache).split()
    return float(took), float(memory)


def rate_row(what: str, rate: float, baseline: float, target: float) -> Row:
    return dict(zip(COLUMNS, (what, rate, baseline, "images/s", rate / baseline, target), strict=False))


def time_row(what: str, took: float, baseline: float, target: float, note: str = "") -> Row:
    return dict(zip(COLUMNS, (what, took, baseline, "s", baseline / took, target, note), strict=True))


def flavour() -> str:
    return f"{device().type}-{'bfloat16' if mixed_precision()._enabled else 'float32'}"


def mixture(*settings: str):
    config = load_config("cifar", ["seed=7", *settings])
    return mix(config.data, config.clients, config.seed)


@torch.inference_mode()
def peer_rate() -> float:
    import timm

    model = timm.create_model(DEFAULT_ENCODER, img_size=224).to(device()).eval()
    batch = torch.rand(32 if device().type == "cpu" else 256, 3, 224, 224)
    model(batch.to(device())).cpu()
    return 3 * len(batch) / seconds(lambda: [model(batch.to(device())).cpu() for _ in range(3)])


def _screening(method: str, targets: dict[str, int]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, peer, rows = Path(name), peer_rate(), []
        for junk in ("cifar100", "mnist"):
            data = mixture(
                "data.reference=5000", "clients.count=1", "clients.good=2000", "clients.junk=2400", f"data.junk={junk}"
            )
            np.savez(folder / f"{junk}.npz", x=data.clients[0].items, y=data.clients[0].targets)
        for number, (image, label) in enumerate(
            zip(data.clients[0].items[:3000], data.clients[0].label_names(), strict=False)
        ):
            (folder / "files" / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / "files" / label / f"{number}.png")
        with mock.patch.dict(os.environ, FEDFILTER_CACHE=str(folder / "fitting")):
            took = seconds(lambda: fedfilter.fit(data.reference, method).save(folder / method))
        if method == "auto":
            rows.append(rate_row("fit auto, 5,000 images", 5000 / took, peer, 8))
        for source, target in targets.items():
            run = partial(screen, folder / method, folder / source, folder / f"cache-{source}")
            cold = run()[0]
            rows.append(rate_row(f"{method}, {source}", (3000 if source == "files" else 4400) / cold, peer, target))
            if method == "auto":
                rows.append(time_row(f"{method}, {source}, again", run()[0], cold, 20))
    save_table(f"speed-{method}-{flavour()}", COLUMNS, rows)


def auto() -> None:
    _screening("auto", {"mnist.npz": 30, "cifar100.npz": 15, "files": 30})


def fast() -> None:
    _screening("fast", {"mnist.npz": 300, "files": 300})


def scaling() -> None:
    """`fast`, whose embedding is so cheap that any growth in the decision step shows. Images are shifted copies."""
    with tempfile.TemporaryDirectory() as name:
        folder, figures = Path(name), []
        data = mixture("clients.count=1", "clients.good=25000", "clients.junk=30000")
        fedfilter.fit(data.reference, "fast").save(folder / "fast")
        pixels, labels = data.clients[0].items, data.clients[0].targets
        views = np.concatenate([pixels, pixels[:, :, ::-1], np.roll(pixels, 1, 1), np.roll(pixels[:, :, ::-1], 1, 1)])
        for count in (22_000, 220_000):
            np.savez(folder / "data.npz", x=views[:count], y=np.tile(labels, 4)[:count])
            figures.append(screen(folder / "fast", folder / "data.npz", folder / f"cache-{count}"))
    row = time_row("22,000 images against 220,000", figures[0][0], figures[1][0], 12, f"peak {figures[1][1]:.1f} GB")
    save_table("speed-scaling", COLUMNS, [row])


def agreement() -> None:
    """The share of decisions that stay the same when a filter fitted in float32 screens in bfloat16."""
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, FEDFILTER_PRECISION="float32"):
        rows, settings = [], ["clients.count=1", "clients.good=300", "clients.junk=300", "data.junk_labels=random"]
        data = {junk: mixture(*settings, f"data.junk={junk}") for junk in ("mnist", "cifar100")}
        filters = {method: fedfilter.fit(data["mnist"].reference, method) for method in ("auto", "fast")}
        for method, junk in product(filters, data):
            keeps = []
            for precision in ("float32", "bfloat16"):
                os.environ.update(FEDFILTER_PRECISION=precision, FEDFILTER_CACHE=f"{name}/{precision}")
                keeps.append(filters[method].screen(data[junk].clients[0]).keep)
            rows.append({"method": method, "junk": junk, "alike": np.mean(keeps[0] == keeps[1])})
    save_table("precision-agreement", ["method", "junk", "alike"], rows)


def simulation() -> None:
    rows = []
    for clients, size, target in ((5, 2000, 2), (100, 100, 5)):
        settings = [
            f"clients.count={clients}",
            f"clients.good={size}",
            "clients.junk=0",
            "data.test=2000",
            "train.rounds=5",
        ]
        settings += ["train.epochs=1", "train.lr=0.02", "train.schedule=constant", "arms=none", "seed=7"]
        with tempfile.TemporaryDirectory() as name:
            folder, data = Path(name), mixture(*settings)
            parts = dict(enumerate(data.clients)) | {"test": data.test}
            np.savez(
                folder / "data.npz",
                **{f"x{n}": p.items for n, p in parts.items()},
                **{f"y{n}": p.targets for n, p in parts.items()},
            )
            options = [part for setting in settings for part in ("--set", setting)]
            ours = seconds(partial(python, "-m", "fedfilter", "simulate", "cifar", "--out", folder / "run", *options))
            clock = time.perf_counter()
            printed = python("-m", "experiments.plain_flower", folder / "data.npz", clients, 5)
            plain = time.perf_counter() - clock
            accuracy = json.loads((folder / "run/summary.json").read_text())["arms"]["none"]["accuracy"]
        note = f"accuracy {accuracy:.1%} against {float(printed.split()[-1]):.1%}"
        rows.append(time_row(f"simulate, {clients} clients of {size:,}", ours, plain, target, note))
    save_table(f"speed-simulation-{flavour()}", COLUMNS, rows)


def start_up() -> None:
    def best(*arguments: str) -> float:
        return min(seconds(partial(python, *arguments, check=False)) for _ in range(3))

    baseline = best("-c", "import torch")
    commands = {"--help": ["--help"], "a config error": ["simulate", "--set", "train.round=1"]}
    save_table(
        "speed-start",
        COLUMNS,
        [time_row(what, best("-m", "fedfilter", *c), baseline, 3) for what, c in commands.items()],
    )


def dp_sgd() -> None:
    from opacus import PrivacyEngine

    from clients.existing import run_epoch
    from fedfilter.privacy.budget import Budget
    from fedfilter.privacy.randomness import Randomness
    from fedfilter.privacy.sample_level import PoissonSampler
    from fedfilter.training import networks
    from fedfilter.training.augment import as_input
    from fedfilter.training.loop import train

    budget = Budget(mode="sample", epsilon=3, delta=1e-5, rounds=1, examples=2048, batch_size=64)
    labels, noise, rows = torch.randint(10, (2048,)), budget.per_round.noise, []
    cases = {
        "cnn": (
            partial(networks.cnn, 10, 32, group_norm=True),
            torch.randint(256, (2048, 32, 32, 3), dtype=torch.uint8),
        ),
        "probe": (partial(networks.probe, 10, 384), torch.randn(2048, 384)),
    }

    def ours(build, inputs) -> None:
        train(build(), inputs, labels, Recipe(), seed=0, sampler=PoissonSampler(budget, Randomness()))

    def plain(build, inputs) -> None:
        model = build().to(device())
        dataset = torch.utils.data.TensorDataset(as_input(inputs).contiguous().to(device()), labels.to(device()))
        model, optimizer, loader = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), 0.05, 0.9, weight_decay=5e-4, nesterov=True),
            data_loader=torch.utils.data.DataLoader(dataset, 64),
            noise_multiplier=noise,
            max_grad_norm=1.0,
        )
        run_epoch(model, optimizer, loader)

    for name, case in cases.items():
        times = [[seconds(partial(epoch, *case)) for epoch in (ours, plain)] for _ in range(3 if name == "cnn" else 30)]
        rows.append(time_row(f"DP-SGD epoch, {name}", *np.min(times, axis=0).tolist(), 1))
    save_table(f"speed-dp-sgd-{device().type}", COLUMNS, rows)


if __name__ == "__main__":
    main(auto, fast, scaling, agreement, simulation, start_up, dp_sgd)
