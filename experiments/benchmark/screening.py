"""Screening with a cold cache, against the peer."""

import os
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import fedfilter
from experiments.benchmark.clients import (
    CLEAN,
    NEAR,
    WRONG,
    Client,
    cifar_client,
    draw,
    new_folder,
    photo_client,
    reference,
    write_folder,
)
from experiments.benchmark.measuring import RATES, flavour, screened, screening_row
from experiments.common import save_table
from fedfilter.hardware import precision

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
    """Time and memory as a client grows. Its photos are random crops of the leaves, as JPEG files."""
    files, labels, _ = draw("leaves", CLEAN, 1000)
    photos, rows = [Image.open(file).convert("RGB") for file in files], []

    def save_crop(number: int, place: Path) -> None:
        photo = photos[number % len(photos)]
        left, top, right, bottom = np.random.default_rng(number).integers(24, size=4).tolist()
        photo.crop((left, top, photo.width - right, photo.height - bottom)).save(place.with_suffix(".jpg"), quality=80)

    for count in (20_000, 200_000):
        folder = write_folder(range(count), np.resize(labels, count).tolist(), save_crop)
        client = Client("leaves", "leaves, clean", folder, np.ones(count, bool))
        rows.append(screening_row(client) | {"megabytes": screened(client, "auto", "screen").megabytes})
    save_table(f"speed-scaling-{flavour()}", [*RATES, "megabytes"], rows)


def agreement() -> None:
    """The share of decisions that stay the same when a filter fitted in float32 screens in the default precision."""
    clients = [photo_client("chest", kind, 800) for kind in (CLEAN, WRONG)] + [photo_client("objects", NEAR, 300)]
    rows, precisions, cache = [], ("float32", precision()), str(new_folder())
    for client in clients:
        with mock.patch.dict(os.environ, FEDFILTER_PRECISION="float32", FEDFILTER_CACHE=cache):
            fitted = fedfilter.fit(reference(client.task)[0])
            for per_image in (False, True):
                results = []
                for name in precisions:
                    os.environ["FEDFILTER_PRECISION"] = name
                    results.append(fitted.screen(client.path, per_image=per_image))
                exact, quick = results
                drift = quick.summary.drift_score - exact.summary.drift_score
                rows.append(
                    (
                        client.name,
                        per_image,
                        np.mean(exact.keep == quick.keep),
                        exact.keep.mean(),
                        quick.keep.mean(),
                        drift,
                    )
                )
    columns = ["what", "per_image", "alike", "kept_in_float32", "kept", "more_drift"]
    save_table(f"precision-agreement-{flavour()}", columns, [dict(zip(columns, row, strict=True)) for row in rows])
