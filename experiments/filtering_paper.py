"""The client-side filtering paper's figures, and what the default filter reaches on its mixture."""

from experiments.common import WORK, main, save_plot, save_table, sweep
from fedfilter.config_files import load_config
from fedfilter.report import plots
from fedfilter.simulation.experiment import Experiment

FIGURES = ["accuracy", "kept", "removed", "train_seconds"]
RETENTION = ["filter.threshold", "kept", "removed", "auroc"]
THRESHOLDS = "filter.threshold=0.5,0.6,0.7,0.8,0.9,adaptive"
SMALLER = {"clients.good": 900, "clients.junk": 1200, "train.epochs": 1, "train.batch_size": 32, "data.test": 3000}
"""A tenth of the images and epochs, with about as many steps in an epoch."""
FILTERED = {"arms": ["filter"]}


def _save_run(preset: str) -> None:
    [row] = sweep(preset, FILTERED)
    save_table(preset, FIGURES, [row])
    save_table(f"{preset}-rounds", ["round", "accuracy", "detection"], row["rounds"])
    axes = plots.per_round({"test accuracy": row}, "accuracy", "")
    rounds, detection = ([entry[key] for entry in row["rounds"]] for key in ("round", "detection"))
    axes.plot(rounds, detection, marker=".", label="MNIST with top softmax under 0.7")
    save_plot(f"{preset}-rounds", axes)


def pretraining() -> None:
    losses = Experiment(load_config("paper"), lambda name, key: WORK / f"{key}-{name}").filter.losses
    save_table("paper-pretraining", ["epoch", "loss"], [{"epoch": n, "loss": loss} for n, loss in enumerate(losses, 1)])
    axes = plots.new_axes("epoch", "training loss on the reference", shares=False)
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    save_plot("paper-pretraining", axes)


def retention() -> None:
    """What each threshold keeps of the full mixture, with nothing trained."""
    rows = sweep("paper", {}, [THRESHOLDS], train=False)
    save_table("paper-retention", RETENTION, rows)
    save_table("paper-clients", ["good", "junk", "kept", "removed"], rows[2]["clients"])


def shrunk() -> None:
    """The same with the default softmax."""
    rows = sweep("paper", {"filter.softmax": "shrunk"}, [THRESHOLDS], train=False)
    save_table("paper-shrunk", RETENTION, rows)


def full_size() -> None:
    _save_run("paper")


def unfiltered() -> None:
    rows = sweep("paper", SMALLER | {"arms": ["filter", "none", "oracle"]})
    save_table("paper-arms", ["arm", *FIGURES], rows)
    save_plot("paper-arms", plots.per_round({row["arm"]: row for row in rows}, "accuracy", "test accuracy"))


def thresholds() -> None:
    rows = sweep("paper", SMALLER | {"arms": ["filter", "none"]}, [THRESHOLDS])
    save_table("paper-thresholds", ["filter.threshold", "arm", *FIGURES], rows)
    save_plot("paper-thresholds", plots.bands(rows, "filter.threshold", ["arm"], "accuracy"))


def longer() -> None:
    """Fifty rounds, screened once or every fifth round by the global model."""
    runs = {"once": {}, "every 5 rounds": {"filter.rescreen_every": 5}}
    arms = {name: sweep("paper", SMALLER | FILTERED | {"train.rounds": 50} | extra)[0] for name, extra in runs.items()}
    rows = [{"screened": name, **entry} for name, arm in arms.items() for entry in arm["rounds"][9::10]]
    save_table("paper-longer", ["screened", "round", "accuracy", "detection"], rows)
    save_plot("paper-longer", plots.per_round(arms, "accuracy", "test accuracy"))


def resnet() -> None:
    _save_run("paper-resnet")


def probe() -> None:
    save_table("paper-probe", FIGURES, sweep("paper-probe", FILTERED))


if __name__ == "__main__":
    main(pretraining, retention, shrunk, full_size, unfiltered, thresholds, longer, resnet, probe)
