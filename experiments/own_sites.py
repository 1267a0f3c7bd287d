"""Real sites with no trusted image, and a pretrained network at 96 px with its defaults, over three seeds.

FEDFILTER_DATA needs office_caltech/SITE/CLASS/, pacs_two/SITE/CLASS/, and caltech_clutter/ with pictures from the web.
"""

from typing import Any

from experiments.common import main, sweep
from experiments.gains import record, summarise
from fedfilter.storage import data_folder


def _paths(*names: str) -> list[str]:
    return [str(data_folder() / name) for name in names]


TASKS: dict[str, dict[str, Any]] = {
    "office": {
        "data.sites": _paths(*(f"office_caltech/{site}" for site in ("amazon", "Caltech", "dslr", "webcam"))),
        "clients.wrong_labels": 0.4,
        "train.model": "timm:resnet18.a1_in1k",
    },
    "pacs": {
        "data.sites": _paths("pacs_two/photo", "pacs_two/cartoon"),
        "data.junk": _paths("caltech_clutter"),
        "data.junk_labels": "random",
        "clients.junk": 230,
        "train.model": "timm:mobilenetv4_conv_small.e2400_r224_in1k",
    },
}


def _run(task: str, arms: list[str]) -> None:
    record(f"sites-{task}", sweep(None, TASKS[task] | {"data.size": 96, "arms": arms}, seeds=3))
    summarise(f"sites-{task}", ["filter", "oracle"])


def office_bounds() -> None:
    _run("office", ["none", "oracle"])


def office_filtered() -> None:
    _run("office", ["filter"])


def pacs_bounds() -> None:
    _run("pacs", ["none", "oracle"])


def pacs_filtered() -> None:
    _run("pacs", ["filter"])


if __name__ == "__main__":
    main(office_bounds, office_filtered, pacs_bounds, pacs_filtered)
