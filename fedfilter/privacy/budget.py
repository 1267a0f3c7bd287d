"""A client's privacy budget. Every figure here is public, and none depends on the client's data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import platformdirs
from pydantic import model_validator

from fedfilter.config import Count, OpenShare, Positive, Section
from fedfilter.config_files import validated
from fedfilter.privacy.accounting import Spend, noise_for

PREFIX = "privacy-"


class Budget(Section):
    mode: Literal["client", "sample"] = "client"
    epsilon: Positive
    delta: OpenShare
    rounds: Count
    examples: Count = 1
    """Stands in for the number of images, in `num-examples` and in DP-SGD's sampling rate."""
    clip: Positive = 1.0
    batch_size: Count = 64
    epochs: Count = 1
    ledger: Path = platformdirs.user_state_path("fedfilter") / "ledger.json"
    metrics: str | None = None
    """The training reply's metric keys, separated by commas."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mode == "sample" and "examples" not in self.model_fields_set:
            raise ValueError("sample mode needs privacy-examples. Set it to a public estimate of the number of images")
        return self

    @classmethod
    def of_node(cls, node_config: Mapping[str, Any]) -> "Budget":
        return validated(cls, node_config, PREFIX)

    @property
    def rate(self) -> float:
        return min(1.0, self.batch_size / self.examples) if self.mode == "sample" else 1.0

    @property
    def steps_per_epoch(self) -> int:
        return max(1, round(1 / self.rate))

    @property
    def per_round(self) -> Spend:
        steps = self.steps_per_epoch * self.epochs if self.mode == "sample" else 1
        return Spend(noise_for(self.epsilon, self.delta, self.rate, steps * self.rounds), self.rate, steps)
