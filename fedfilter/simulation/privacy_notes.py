"""What a run's privacy amounts to, in figures and in words."""

from typing import Any

from fedfilter.config import Config
from fedfilter.simulation.federation import budget_of, turns

PROTECTS = {"client": "each client's whole data set", "sample": "any one image of any client"}


def privacy_figures(config: Config) -> dict[str, Any]:
    """The ε of the client that trained most often."""
    if (budget := budget_of(config)) is None:
        return {"epsilon": None}
    from fedfilter.privacy.accounting import epsilon_of

    epsilon = epsilon_of([budget.per_round] * budget.rounds, budget.delta)
    return {
        "epsilon": epsilon,
        "delta": budget.delta,
        "noise": budget.per_round.noise,
        "protects": PROTECTS[budget.mode],
    }


def drowning_warning(config: Config, weights: int) -> str | None:
    """Said before training, if the noise in the run's average update outweighs the largest possible signal."""
    if (budget := budget_of(config)) is None or budget.mode != "client":
        return None
    from fedfilter.privacy.client_level import noise_to_signal

    ratio = noise_to_signal(budget.per_round.noise, weights, sum(map(len, turns(config).values())))
    if ratio < 1:
        return None
    return (
        f"The noise will drown the signal: it is at least {ratio:,.0f} times as large, "
        f"with {config.clients.count} clients and {weights:,} weights. "
        "Use privacy.mode = sample, a smaller model, or far more clients."
    )
