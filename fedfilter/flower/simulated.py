"""Mods for simulated clients, whose every choice follows from the run's seed."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message

from fedfilter.errors import NothingLeftError
from fedfilter.flower.engines import PARTITION
from fedfilter.flower.server import round_of
from fedfilter.training.task import derived_seed

if TYPE_CHECKING:
    from fedfilter.privacy.budget import Budget

NOISE_STREAM = 1


@dataclass(frozen=True)
class TakeTurns:
    """Only the round's chosen clients train. Flower's own sampling cannot be seeded: its node IDs are random."""

    chosen: Mapping[int, Set[int]]

    def __call__(self, message: Message, context: Context, call_next: Any) -> Any:
        if context.node_config[PARTITION] not in self.chosen[round_of(message)]:
            raise NothingLeftError
        return call_next(message, context)


@dataclass(frozen=True)
class SeededPrivacy:
    """`privacy_mod` with reproducible noise and no ledger."""

    budget: Budget
    seed: int

    def __post_init__(self) -> None:
        _ = self.budget.per_round  # the search for the noise is slow, so no client's thread should repeat it

    def __call__(self, message: Message, context: Context, call_next: Any) -> Message:
        from fedfilter.flower.private import protect  # Opacus loads only in a private run
        from fedfilter.privacy.node_round import NodeRound
        from fedfilter.privacy.randomness import Randomness

        seed = derived_seed(self.seed, int(context.node_config[PARTITION]), round_of(message), NOISE_STREAM)
        private = NodeRound(self.budget.mode == "sample", budget=self.budget, randomness=Randomness.seeded(seed))
        return protect(message, context, call_next, private)
