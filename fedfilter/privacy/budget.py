"""A client's privacy budget. Every figure here is public, and none depends on the client's data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import platformdirs
from pydantic import model_validator

from fedfilter.config import Count, OpenShare, Positive, Section
from fedfilter.config_files import validated
from fedfilter.errors import FedFilterError
from fedfilter.node_keys import PRIVACY_PREFIX
from fedfilter.privacy.accounting import Spend, noise_for


class Budget(Section):
    mode: Literal["client", "sample"] = "client"
    epsilon: Positive
    delta: OpenShare
    rounds: Count
    examples: Count
    """Stands in for the number of images, in `num-examples` and in DP-SGD's sampling rate."""
    clip: Positive = 1.0
    batch_size: Count = 64
    epochs: Count = 1
    ledger: Path = platformdirs.user_state_path("fedfilter") / "ledger.json"
    metrics: str = "train_loss"
    """The training reply's metric keys, separated by commas."""
    fit_share: OpenShare | None = None
    """The share of ε at which the node releases its sums for a federated fit. The rounds get what that leaves."""
    health_share: OpenShare | None = None
    """The same for its health report."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.fit_share or 0) + (self.health_share or 0) >= 1:
            raise ValueError("privacy-fit-share and privacy-health-share add up to 1 or more. Lower one of them")
        return self

    @classmethod
    def of_node(cls, node_config: Mapping[str, Any]) -> Budget:
        key = f"{PRIVACY_PREFIX}examples"
        budget = validated(cls, {key: 1, **node_config}, PRIVACY_PREFIX)  # the other keys' mistakes come first
        if key not in node_config:
            raise FedFilterError(
                f"{key} is not set. It is this node's weight in the average: give a public estimate of its images."
            )
        return budget

    @property
    def metric_keys(self) -> list[str]:
        return sorted({key.strip() for key in self.metrics.split(",")} - {""})

    @property
    def rate(self) -> float:
        return min(1.0, self.batch_size / self.examples) if self.mode == "sample" else 1.0

    @property
    def steps_per_epoch(self) -> int:
        return max(1, round(1 / self.rate))

    @property
    def per_round(self) -> Spend:
        steps = self.steps_per_epoch * self.epochs if self.mode == "sample" else 1
        reserved = tuple(self.single(share) for share in (self.fit_share, self.health_share) if share)
        return Spend(noise_for(self.epsilon, self.delta, self.rate, steps * self.rounds, reserved), self.rate, steps)

    def single(self, share: float) -> Spend:
        """One release that, on its own, spends this share of ε."""
        return Spend(noise_for(share * self.epsilon, self.delta, 1.0, 1), 1.0, 1)
