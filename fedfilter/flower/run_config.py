"""The ready-made app's settings for one run, which the server chooses."""

from typing import Literal, Self

from flwr.app import Context
from pydantic import model_validator

from fedfilter.config import Count, Positive, Section, Train
from fedfilter.config_files import validated
from fedfilter.node_keys import listed
from fedfilter.training.task import Task

CLASSES = "classes"
"""The record in which a node names its filter's classes, if the server has `test-data` to number."""


class RunConfig(Section):
    """`[tool.flwr.app.config]` in pyproject.toml."""

    model: Literal["cnn", "resnet", "probe"]
    """Never an import path: the server must not choose what a node imports."""
    classes: Count
    size: Count
    group_norm: bool
    rounds: Count
    epochs: Count
    batch_size: Count
    lr: Positive
    min_nodes: Count
    test_data: str
    model_file: str
    health_file: str = ""
    fit_classes: str = ""
    fit_encoder: str = ""
    fit_reference: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.fit_encoder or self.fit_reference) and not self.fit_classes:
            raise ValueError("fit-encoder and fit-reference are for a federated fit. Name its classes in fit-classes")
        return self

    @classmethod
    def of(cls, context: Context) -> RunConfig:
        return validated(cls, {key.replace("-", "_"): value for key, value in context.run_config.items()})

    @property
    def task(self) -> Task:
        train = Train(**self.model_dump(include=set(Train.model_fields)))
        return Task(train, len(listed(self.fit_classes)) or self.classes, self.size, self.group_norm)
