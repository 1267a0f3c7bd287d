"""Fitting with a cold cache, against the peer."""

import numpy as np

from experiments.benchmark.clients import NEAR, WRONG, draw, new_folder, reference, write_folder
from experiments.benchmark.measuring import RATES, fitted, flavour, rate_row, run
from experiments.common import save_table

FEDERATIONS = [("leaves", WRONG, 3, 300), ("waste", NEAR, 4, 250)]
"""The task, what is wrong with the images, the number of sites, and the images of each."""


def fit() -> None:
    tasks = ("CIFAR-10", "objects", "leaves")
    rows = [rate_row(task, "fit", reference(task)[1], fitted(task, "auto")) for task in tasks]
    save_table(f"speed-fit-{flavour()}", RATES, rows)


def federated() -> None:
    """`fit_federated`, and then screening every site. Each image counts once."""
    rows = []
    for task, kind, count, size in FEDERATIONS:
        files, labels, good = draw(task, kind, count * size)
        starts = np.arange(count) * size
        sites = [write_folder(files[at : at + size], labels[at : at + size], first=at) for at in starts]
        done = run("federated", new_folder() / "task.filter", *sites)
        rows.append(rate_row(f"{task}, {kind}, {count} sites", "fit_federated and screen", len(good), done, good))
    save_table(f"speed-federated-{flavour()}", RATES, rows)
