"""`simulate` against plain Flower and PyTorch, and DP-SGD against plain Opacus."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from experiments.benchmark.clients import mixture
from experiments.benchmark.measuring import TIMES, flavour, python, seconds, time_row
from experiments.common import save_table
from fedfilter.config import Recipe
from fedfilter.hardware import device


def simulation() -> None:
    rows = []
    for clients, size in ((5, 2000), (100, 100)):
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
        rows.append(time_row(f"simulate, {clients} clients of {size:,}", ours, plain, note))
    save_table(f"speed-simulation-{flavour()}", TIMES, rows)


def dp_sgd() -> None:
    from opacus import PrivacyEngine

    from clients.existing import run_epoch
    from fedfilter.encoders.inputs import as_input
    from fedfilter.privacy.budget import Budget
    from fedfilter.privacy.randomness import Randomness
    from fedfilter.privacy.sample_level import PoissonSampler
    from fedfilter.training import networks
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
        rows.append(time_row(f"DP-SGD epoch, {name}", *np.min(times, axis=0).tolist()))
    save_table(f"speed-dp-sgd-{device().type}", TIMES, rows)
