"""The peak memory of `simulate` at 224 px: four sites of JPEG files, a pretrained MobileNetV4, and one round."""

import os
import subprocess
import sys
from pathlib import Path

from experiments.common import WORK, Row, main, save_table
from fedfilter.images.named import open_data

SITES, SIDE, MODEL = 4, 224, "timm:mobilenetv4_conv_small.e2400_r224_in1k"


def _sites(count: int) -> list[Path]:
    """CIFAR-10's images, enlarged. Files that are there already are kept."""
    folder, images = WORK / f"sites-of-{count}", open_data("cifar10")[0]
    for row in range(count):
        image, label = images[row * (len(images) // count)]
        file = folder / f"site-{row % SITES}" / images.classes[label] / f"{row}.jpg"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            image.resize((SIDE, SIDE)).save(file)
    return sorted(folder.iterdir())


def _peak(count: int) -> Row:
    """The filter arm has a reference of 200, and `fast` as its method."""
    settings = [f"data.sites={[site.as_posix() for site in _sites(count)]}", f"train.model={MODEL}", "train.rounds=1"]
    settings += ["data.test=500", "data.reference=200", "filter.method=fast", "arms=filter"]
    options = [part for setting in settings for part in ("--set", setting)]
    command = [sys.executable, "-m", "fedfilter", "simulate", "--out", WORK / "memory", "--overwrite", *options]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("the simulation failed")
    return {"images": count, "side": SIDE, "peak_gigabytes": usage.ru_maxrss * 1024 / 1e9}


def large_images() -> None:
    save_table("simulation-memory", ["images", "side", "peak_gigabytes"], [_peak(2000), _peak(20_000)])


if __name__ == "__main__":
    main(large_images)
