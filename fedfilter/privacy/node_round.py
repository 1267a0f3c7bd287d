"""One message under `privacy_mod`, as the training code inside it sees it."""

from dataclasses import dataclass, field

from fedfilter.errors import FedFilterError
from fedfilter.filters.private_round import PrivateRound, current
from fedfilter.privacy.budget import Budget
from fedfilter.privacy.randomness import Randomness
from fedfilter.privacy.sample_level import PoissonSampler


@dataclass(kw_only=True)
class NodeRound(PrivateRound):
    budget: Budget
    randomness: Randomness = field(default_factory=Randomness)
    used_dp_sgd: bool = False


def take_sampler() -> PoissonSampler | None:
    """The round's DP-SGD sampler, if it is in `sample` mode. The budget pays for one."""
    private = current.get()
    if not isinstance(private, NodeRound) or private.budget.mode != "sample":
        return None
    if private.used_dp_sgd:
        raise FedFilterError("DP-SGD was set up twice in one round, and the budget pays for once. Call dp_sgd once.")
    private.used_dp_sgd = True
    return PoissonSampler(private.budget, private.randomness)
