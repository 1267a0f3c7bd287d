"""Trains one arm, from its checkpoint to its last round."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fedfilter import progress
from fedfilter.arrays import Mask
from fedfilter.config import Config
from fedfilter.flower.client import Node
from fedfilter.flower.engines import run_locally
from fedfilter.flower.server import Weights, federate, stock_strategy
from fedfilter.flower.simulated import SeededPrivacy, TakeTurns
from fedfilter.simulation.checkpoint import Checkpoint
from fedfilter.simulation.scoring import Exam
from fedfilter.training.streamed import Inputs
from fedfilter.training.task import Task

if TYPE_CHECKING:
    from fedfilter.privacy.budget import Budget

TURNS_STREAM = 2


@dataclass(frozen=True)
class Federation:
    """All that an arm needs, with no reference to a file, so that it can be sent to another machine."""

    name: str
    config: Config
    task: Task
    clients: Sequence[Inputs]
    """Each client's inputs, before any filter."""
    start: Checkpoint
    exam: Exam
    rescreen: Callable[[torch.nn.Module], list[Mask]] | None = None

    def train(self, path: Path) -> Checkpoint:
        state, last = self.start, self.config.train.rounds
        every = self.config.filter.rescreen_every if self.rescreen else None
        with progress.bar(f"Training {self.name}", last) as advance:
            advance(len(state.rounds))
            while (done := len(state.rounds)) < last:
                if self.rescreen and every and done and done % every == 0:
                    state.keep = self.rescreen(self.task.model(state.weights))
                end = min(last, (done // every + 1) * every) if every else last
                self._train_rounds(state, range(done + 1, end + 1), path, advance)
        return state

    def _train_rounds(self, state: Checkpoint, rounds: range, path: Path, advance: Callable[[int], None]) -> None:
        nodes = [
            Node(self.task, inputs[torch.from_numpy(keep)], torch.from_numpy(labels[keep]), number)
            for number, (inputs, keep, labels) in enumerate(zip(self.clients, state.keep, state.labels, strict=True))
        ]
        mods: list[Any] = [TakeTurns(turns(self.config))]
        if budget := budget_of(self.config):
            mods.append(SeededPrivacy(budget, self.config.seed))

        def serve(grid: Any) -> None:
            clock = time.perf_counter()

            def on_round(number: int, weights: Weights) -> None:
                nonlocal clock
                seconds = time.perf_counter() - clock
                with self.task.borrowed(weights) as model:
                    state.weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
                    state.guesses, figures = self.exam.grade(model)
                state.rounds.append({"round": number, **figures, "seconds": seconds})
                state.write(path)
                advance(1)
                clock = time.perf_counter()

            federate(grid, stock_strategy(self.config.train, len(nodes)), state.weights, rounds, on_round)

        if self.config.engine == "ray":
            from fedfilter.flower.ray_engine import run_on_ray

            run_on_ray(serve, nodes, mods, self.config.ray)
        else:
            run_locally(serve, nodes, mods, self._at_once(nodes))

    def _at_once(self, nodes: Sequence[Node]) -> int:
        """How many clients can train side by side, with none waiting long for the largest."""
        sizes = [len(node.labels) for node in nodes]
        return 1 if self.task.may_draw else round(self.config.clients.per_round * sum(sizes) / max(1, *sizes))


def turns(config: Config) -> dict[int, set[int]]:
    """The clients that train in each round."""
    rng, count = np.random.default_rng([config.seed, TURNS_STREAM]), config.clients.count
    chosen = max(1, round(config.clients.per_round * count))
    return {number: set(rng.permutation(count)[:chosen].tolist()) for number in range(1, config.train.rounds + 1)}


def budget_of(config: Config) -> Budget | None:
    """Enough noise for the client chosen most often."""
    privacy, train = config.privacy, config.train
    if privacy.mode == "off":
        return None
    from fedfilter.privacy.budget import Budget  # Opacus takes seconds to import

    return Budget(
        **privacy.model_dump(),
        rounds=max(Counter(client for chosen in turns(config).values() for client in chosen).values()),
        batch_size=train.batch_size,
        epochs=train.epochs,
    )
