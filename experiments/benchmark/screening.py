"""Screening with a cold cache, against the peer."""

import os
import tempfile
from itertools import product
from unittest import mock

import numpy as np

import fedfilter
from experiments.benchmark.clients import (
    CLEAN,
    NEAR,
    WRONG,
    Client,
    cifar_client,
    draw_cifar,
    mixture,
    photo_client,
    save_png,
    write_folder,
)
from experiments.benchmark.measuring import RATES, flavour, screened, screening_row
from experiments.common import save_table

CLIENTS = {
    CLEAN: [("leaves", 300), ("leaves", 1000), ("waste", 700), ("objects", 1900)],
    WRONG: [("leaves", 300), ("leaves", 1000), ("objects", 1500)],
    NEAR: [("objects", 300), ("waste", 700), ("objects", 1500)],
}


def photos() -> None:
    rows = [screening_row(photo_client(task, kind, count)) for kind, sizes in CLIENTS.items() for task, count in sizes]
    for kind, way in product((CLEAN, WRONG), ("CLI", "filter_mod")):
        rows.append(screening_row(photo_client("leaves", kind, 1000), way=way))
    save_table(f"speed-photos-{flavour()}", RATES, rows)


def cifar() -> None:
    clients = cifar_client("mnist", 4400), cifar_client("mnist", 3000, True), cifar_client("cifar100", 4400)
    save_table(f"speed-cifar-{flavour()}", RATES, [screening_row(client) for client in clients])


def fast() -> None:
    clients = cifar_client("mnist", 4400), cifar_client("mnist", 3000, True)
    save_table(f"speed-fast-{flavour()}", RATES, [screening_row(client, "fast") for client in clients])


def scaling() -> None:
    """`fast`, whose embedding is so cheap that any growth in time or memory around it shows."""
    drawn, rows = draw_cifar("mnist", 48_000), []
    for count in (16_000, 48_000):
        pixels, labels, good = (part[:count] for part in drawn)
        folder = write_folder(pixels, labels.astype(str), save_png)
        client = Client("CIFAR-10", "CIFAR-10 with mnist, PNG files", folder, good)
        rows.append(screening_row(client, "fast") | {"megabytes": screened(client, "fast", "screen").megabytes})
    save_table(f"speed-scaling-{flavour()}", [*RATES, "megabytes"], rows)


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
