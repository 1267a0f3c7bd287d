"""Accuracy against ε for a linear probe that never saw the reference: both modes, with and without the filter."""

from experiments.common import main, save_plot, save_table, sweep
from fedfilter.report import plots


def utility() -> None:
    rows = []
    for mode, epsilons in {"sample": "0.3,1,3,8", "client": "1,8,100,10000"}.items():
        rows += sweep("private", {"arms": ["filter", "none"]}, [f"privacy.epsilon={epsilons}", f"privacy.mode={mode}"])
    save_table(
        "privacy-utility", ["privacy.mode", "privacy.epsilon", "arm", "epsilon", "accuracy", "kept", "removed"], rows
    )
    save_plot("privacy-utility", plots.bands(rows, "privacy.epsilon", ["privacy.mode", "arm"], "accuracy"))


if __name__ == "__main__":
    main(utility)
