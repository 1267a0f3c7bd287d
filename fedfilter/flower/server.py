"""The server's side: one of Flower's stock strategies, or a user's, which knows nothing of filters or privacy."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp import strategy as strategies

from fedfilter.config import Train
from fedfilter.config_files import import_named
from fedfilter.errors import FedFilterError, first_line

Weights = dict[str, torch.Tensor]
DEFAULT_OPTIONS = {"FedProx": {"proximal_mu": 0.01}}  # Flower's default, 0, would be FedAvg


@contextmanager
def quiet_flower() -> Iterator[None]:
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@quiet_flower()
def stock_strategy(train: Train, nodes: int) -> Any:
    options: dict[str, Any] = DEFAULT_OPTIONS.get(train.strategy, {}) | train.strategy_options
    kind = import_named(train.strategy) if ":" in train.strategy else getattr(strategies, train.strategy)
    if not (isinstance(kind, type) and issubclass(kind, strategies.FedAvg)):
        raise FedFilterError(f"{train.strategy} is not a strategy. Subclass flwr.serverapp.strategy.FedAvg.")
    try:
        return kind(fraction_evaluate=0.0, min_train_nodes=nodes, min_available_nodes=nodes, **options)
    except (TypeError, ValueError) as error:
        raise FedFilterError(
            f"{train.strategy} refuses train.strategy_options: {first_line(error)}. Correct them."
        ) from error


def federate(
    grid: Grid, strategy: Any, weights: Weights, rounds: range, on_round: Callable[[int, Weights], None]
) -> None:
    """Train the given rounds, which need not start at 1, and hand each round's model to `on_round`."""
    done = rounds.start - 1

    def after_round(number: int, arrays: ArrayRecord) -> None:
        if number:
            on_round(done + number, arrays.to_torch_state_dict())

    config = ConfigRecord({"rounds-done": done})
    strategy.start(grid, ArrayRecord(weights), len(rounds), train_config=config, evaluate_fn=after_round)


def round_of(message: Message) -> int:
    config: Any = message.content.config_records["config"]
    return int(config.get("rounds-done", 0) + config["server-round"])
