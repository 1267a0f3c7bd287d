"""The client-side filtering paper's figures, and what the default filter reaches on its mixture."""

from experiments.common import WORK, main, save_plot, save_table, sweep
from fedfilter.config_files import load_config
from fedfilter.report import plots
from fedfilter.simulation.experiment import Experiment

FIGURES = ["accuracy", "kept", "removed", "train_seconds"]
THRESHOLDS = "filter.threshold=0.5,0.6,0.7,0.8,0.9,adaptive"
SMALLER = {"clients.good": 1800, "clients.junk": 2400, "train.epochs": 2, "arms": ["filter"]}


def _full_size(arm: str) -> None:
    [row] = sweep("paper", {"arms": [arm]})
    save_table(f"paper-{arm}", FIGURES, [row])
    save_table(f"paper-{arm}-rounds", ["round", "accuracy", "detection"], row["rounds"])


def filtered() -> None:
    _full_size("filter")


def unfiltered() -> None:
    _full_size("none")


def oracle() -> None:
    _full_size("oracle")


def pretraining() -> None:
    losses = Experiment(load_config("paper"), lambda name, key: WORK / f"{key}-{name}").filter.losses
    save_table("paper-pretraining", ["epoch", "loss"], [{"epoch": n, "loss": loss} for n, loss in enumerate(losses, 1)])
    axes = plots.new_axes("epoch", "training loss on the reference", shares=False)
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    save_plot("paper-pretraining", axes)


def retention() -> None:
    """What each threshold keeps of the full mixture, with nothing trained."""
    rows = sweep("paper", {}, [THRESHOLDS], train=False)
    save_table("paper-retention", ["filter.threshold", "kept", "removed", "auroc"], rows)
    save_table("paper-clients", ["good", "junk", "kept", "removed"], rows[2]["clients"])


def curves() -> None:
    arms = {row["arm"]: row for row in sweep("paper", {"arms": ["filter", "none", "oracle"]})}
    save_plot("paper-accuracy", plots.per_round(arms, "accuracy", "test accuracy"))
    save_plot("paper-detection", plots.per_round(arms, "detection", "MNIST with top softmax under 0.7"))


def thresholds() -> None:
    """A fifth of the images, and a fifth of the epochs."""
    rows = sweep("paper", SMALLER, [THRESHOLDS], seeds=2)
    save_table("paper-thresholds", ["filter.threshold", "seed", *FIGURES], rows)
    save_plot("paper-thresholds", plots.bands(rows, "filter.threshold", ["arm"], "accuracy"))


def longer() -> None:
    """The same smaller size for 50 rounds, screened once or every fifth round by the global model."""
    runs = {"once": {}, "every 5 rounds": {"filter.rescreen_every": 5}}
    arms = {name: sweep("paper", SMALLER | {"train.rounds": 50} | extra)[0] for name, extra in runs.items()}
    rows = [{"screened": name, **entry} for name, arm in arms.items() for entry in arm["rounds"][9::10]]
    save_table("paper-longer", ["screened", "round", "accuracy", "detection"], rows)
    save_plot("paper-longer", plots.per_round(arms, "accuracy", "test accuracy"))


def resnet() -> None:
    save_table("paper-resnet", FIGURES, sweep("paper-resnet", {"arms": ["filter"]}))


def probe() -> None:
    save_table("paper-probe", FIGURES, sweep("paper-probe", {"arms": ["filter"]}))


if __name__ == "__main__":
    main(pretraining, retention, filtered, unfiltered, oracle, curves, thresholds, longer, resnet, probe)
