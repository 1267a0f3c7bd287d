"""How much of the accuracy between `none` and `oracle` the filter recovers, on the `cifar` preset over three seeds."""

from typing import Any

from experiments.common import main, save_plot, save_table, sweep
from fedfilter.report import plots


def _recovery(name: str, arms: list[str], settings: dict[str, Any]) -> None:
    rows = sweep("cifar", settings | {"arms": arms}, seeds=3)
    save_table(f"recovery-{name}", ["seed", "arm", "accuracy", "kept", "removed"], rows)
    first = {row["arm"]: row for row in rows if row["seed"] == 0}
    save_plot(f"recovery-{name}", plots.per_round(first, "accuracy", "test accuracy"))


def mnist() -> None:
    _recovery("mnist", ["filter", "none", "oracle"], {})


def cifar100() -> None:
    """The oracle is that of `mnist`: the kind of junk changes neither the good images nor their order."""
    _recovery("cifar100", ["filter", "none"], {"data.junk": "cifar100"})


def clean() -> None:
    _recovery("clean", ["filter", "none"], {"clients.junk": 0})


if __name__ == "__main__":
    main(mnist, cifar100, clean)
