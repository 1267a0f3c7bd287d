"""What a new process costs when there is nothing new to compute."""

from functools import partial

from experiments.benchmark.clients import CLEAN, WRONG, Client, cifar_client, photo_client, write_arrays
from experiments.benchmark.large_files import large_photos
from experiments.benchmark.measuring import TIMES, job, python, screened, seconds, time_row
from experiments.common import save_table
from fedfilter.images.sources import as_images


def again() -> None:
    """`load` and `subset` on unchanged data: the time and memory beyond importing torch, and what else a way needs."""
    small, leaves = photo_client("leaves", WRONG, 120), photo_client("leaves", CLEAN, 1000)
    images = as_images(photo_client("leaves", CLEAN, 300).path)
    array = Client("leaves", "leaves", write_arrays(images.pixels(224)[0], images.targets), images.targets >= 0)
    cases = {
        "a few photos": (small, ["subset", "ImageFolder", "filter_mod"]),
        "photos": (leaves, ["subset", "CLI"]),
        "photos of 101 classes": (photo_client("objects", CLEAN, 1900), ["subset", "ImageFolder", "filter_mod"]),
        "12-megapixel JPEGs": (large_photos(), ["subset"]),
        "photos of 224 px": (array, ["arrays"]),
        "PNG files of 32 px": (cifar_client("mnist", 3000, True), ["subset", "filter_mod"]),
        "images of 32 px": (cifar_client("mnist", 4400), ["arrays"]),
    }
    columns, rows = ["what", "how", "images", "filter_megabytes", "seconds", "megabytes"], []
    for what, (client, ways) in cases.items():
        for way in ways:
            cold = screened(client, "auto", "CLI" if way == "CLI" else "screen")
            warm = job(way, cold.file, client.path, cache=cold.cache)
            row = what, way, len(client.good), cold.file.stat().st_size / 1e6, warm["seconds"], warm["megabytes"]
            rows.append(dict(zip(columns, row, strict=True)))
    save_table("speed-again", columns, rows)


def start_up() -> None:
    def best(*arguments: str) -> float:
        return min(seconds(partial(python, *arguments, check=False)) for _ in range(3))

    baseline = best("-c", "import torch")
    commands = {"--help": ["--help"], "a config error": ["simulate", "--set", "train.round=1"]}
    save_table(
        "speed-start",
        TIMES,
        [time_row(what, best("-m", "fedfilter", *c), baseline) for what, c in commands.items()],
    )
