"""A lower bound on ε, from how well a server can tell whether a canary was in a client's data.

Each trial is one round of the real client under the real mod. The attacker knows all the other data, and
thresholds the reply along the canary's direction. With error rates FPR and FNR, bounded at 95% confidence by
Clopper and Pearson's method, ε ≥ log((1 − δ − FNR) / FPR). The threshold is chosen on other trials.

A crashing canary has a label that the model lacks. There the attacker has two tests: whether the other images'
signal is weaker, and whether the noise is smaller.
"""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import beta

from experiments.common import Row, main, save_table
from fedfilter.config import Train
from fedfilter.flower.client import Node
from fedfilter.flower.engines import run_locally
from fedfilter.flower.private import protect
from fedfilter.flower.server import federate, stock_strategy
from fedfilter.privacy.budget import Budget
from fedfilter.privacy.node_round import NodeRound
from fedfilter.privacy.randomness import Randomness
from fedfilter.training.task import Task

WIDTH, IMAGES, DELTA = 8, 32, 1e-5


@dataclass(frozen=True)
class Noiseless(Randomness):
    def normal(self, shape, device="cpu"):
        return torch.zeros(tuple(shape), dtype=torch.float64)


def observe(budget: Budget, randomness: Randomness, canary: bool, trials: int, crashing: bool) -> np.ndarray:
    """One row for each trial, with a figure for each test that is higher where the canary seems present.

    In `sample` mode the canary is one more image. In `client` mode it is a whole data set with other labels.
    """
    usual, odd = torch.tensor([[1.0, -1] + [0] * (WIDTH - 2), [0] * (WIDTH - 2) + [1, -1]])
    label = 2 if crashing else 1
    if budget.mode == "sample":
        inputs = torch.stack([usual] * IMAGES + [odd] * canary)
        labels = torch.tensor([0, 1 - crashing] * (IMAGES // 2) + [label] * canary)
    else:
        inputs, labels = (usual if crashing else odd).repeat(IMAGES, 1), torch.full((IMAGES,), label * canary)
    task = Task(Train(model="probe", rounds=1, lr=1.0, schedule="constant", weight_decay=0), 2, WIDTH)
    start, seen = {"head.weight": torch.zeros(2, WIDTH), "head.bias": torch.zeros(2)}, []

    def mod(message, context, call_next):
        return protect(
            message, context, call_next, NodeRound(budget.mode == "sample", budget=budget, randomness=randomness)
        )

    def look(number, weights):
        leaning = weights["head.weight"][1] - weights["head.weight"][0]
        tests = [leaning @ usual, -weights["head.weight"][:, 2:].norm()] if crashing else [leaning @ odd]
        seen.append([float(test) for test in tests])

    def attack(grid):
        for _ in range(trials):
            federate(grid, stock_strategy(task.train, 1), start, range(1, 2), look)

    logging.disable(logging.ERROR)  # each crash would be logged
    try:
        run_locally(attack, [Node(task, inputs, labels)], [mod])
    finally:
        logging.disable(logging.NOTSET)
    return np.array(seen)


def lower_bound(without: np.ndarray, within: np.ndarray) -> float:
    def bound(absent: np.ndarray, present: np.ndarray, threshold: float) -> float:
        errors = (absent >= threshold).sum(), (present < threshold).sum()
        fpr, fnr = (1.0 if n == len(absent) else beta.ppf(0.975, n + 1, len(absent) - n) for n in errors)
        return float(np.log(max(1 - DELTA - fnr, 1e-12) / fpr))

    best = max(np.quantile(within[::2], np.linspace(0, 1, 50)), key=lambda t: bound(without[::2], within[::2], t))
    return max(0.0, bound(without[1::2], within[1::2], best))


def audit(mode: str, epsilon: float, *, noise: bool, trials: int, crashing: bool = False, seed: int = 0) -> Row:
    budget = Budget(mode=mode, epsilon=epsilon, delta=DELTA, rounds=1, examples=IMAGES, batch_size=IMAGES // 2)
    randomness = (Randomness if noise else Noiseless).seeded(seed)
    without, within = (observe(budget, randomness, canary, trials, crashing).T for canary in (False, True))
    return {
        "mode": mode,
        "canary": "crashing" if crashing else "ordinary",
        "claimed": epsilon,
        "noise": "on" if noise else "removed",
        "lower_bound": max(map(lower_bound, without, within, strict=True)),
    }


def canaries() -> None:
    cases = [(3.0, True, False), (8.0, True, False), (3.0, False, False), (3.0, True, True)]
    rows = [
        audit(mode, epsilon, noise=noise, trials=1000, crashing=crashing)
        for mode in ("client", "sample")
        for epsilon, noise, crashing in cases
    ]
    save_table("privacy-audit", list(rows[0]), rows)


if __name__ == "__main__":
    main(canaries)
