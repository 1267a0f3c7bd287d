"""`relabel` beside its rivals, on the `cifar` preset with CIFAR-10N's `worst` labels, over three seeds.

FEDFILTER_DATA needs cifar10n.npz, with those labels as `worst`, in the row order of its CIFAR-10.
"""

from typing import Any

from experiments.common import main, sweep
from experiments.gains import record, summarise
from fedfilter.config import DEFAULT_ENCODER
from fedfilter.filters.methods.auto import FULL_SIZE

TABLE = "people-labels"
RIVALS = ["none", "gce", "sce", "small-loss", "cleanlab"]
SETTINGS = {"data.labels": "cifar10n.npz:worst", "train.encoder": f"{DEFAULT_ENCODER}@{FULL_SIZE}"}
"""cleanlab gets the DINOv2 that the filter has."""


def _run(arms: list[str], changes: dict[str, Any], note: str = "") -> None:
    for seed in range(3):
        for arm in arms:
            rows = sweep("cifar", SETTINGS | changes | {"arms": arm, "seed": seed})
            record(TABLE, [row | {"arm": arm + note} for row in rows])
    summarise(TABLE, ["relabel"])


def filtered() -> None:
    _run(["relabel"], {})


def oracle() -> None:
    _run(["oracle"], {})


def rivals() -> None:
    _run(RIVALS, {})


def rivals_without_junk() -> None:
    """The rivals are made for wrong labels, so here they are spared the preset's MNIST. The rest is the same."""
    _run(RIVALS, {"clients.junk": 0}, " without MNIST")


if __name__ == "__main__":
    main(filtered, oracle, rivals, rivals_without_junk)
