"""Tables of arms that were trained apart: one row for each arm and seed, and from those a summary with intervals."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from experiments.common import WORK, Row, save_table
from fedfilter.simulation.gain import ANSWERS, Answers, gain_over
from fedfilter.storage import write_text

FIGURES = ["accuracy", "kept", "removed", "trained_on", "right_labels"]


def record(table: str, rows: Sequence[Row]) -> None:
    """Note each arm's result, in place of any earlier one, so that a change to the filter repeats only its arms."""
    for row in rows:
        answers = {name: values.tolist() for name, values in asdict(row[ANSWERS]).items()}
        entry = {key: row[key] for key in ("arm", "seed", *FIGURES)} | {ANSWERS: answers}
        write_text(WORK / table / f"{row['arm']}-{row['seed']}.json", json.dumps(entry))


def summarise(table: str, ours: Sequence[str]) -> None:
    """TABLE.csv, and in TABLE-gains.csv the gain of each of `ours` over each other arm."""
    rows = [json.loads(file.read_text()) for file in sorted((WORK / table).glob("*.json"))]
    save_table(table, ["arm", "seed", *FIGURES], rows)
    arms: dict[str, dict[int, Answers]] = {}
    for row in rows:
        arms.setdefault(row["arm"], {})[row["seed"]] = Answers(**{k: np.array(v) for k, v in row[ANSWERS].items()})
    compared = []
    for arm, other in ((arm, other) for arm in ours if arm in arms for other in arms if other != arm):
        seeds = sorted(arms[arm].keys() & arms[other].keys())
        gain = gain_over(*([arms[name][seed] for seed in seeds] for name in (arm, other)))
        compared.append({"arm": arm, "over": other, **asdict(gain)})
    save_table(f"{table}-gains", ["arm", "over", "gain", "low", "high", "seeds", "test_images"], compared)
