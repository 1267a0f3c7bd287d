"""The deployable app's two ends: a node from its `node_config`, and a task from the run's config."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from flwr.app import Context, Message
from flwr.serverapp import Grid
from safetensors.torch import save

from fedfilter.confidential import confidential, log
from fedfilter.config import Count, Positive, Section, Train
from fedfilter.config_files import load_config, validated
from fedfilter.errors import FedFilterError
from fedfilter.filters.file import load
from fedfilter.filters.filter import Filter
from fedfilter.filters.fitting import fit
from fedfilter.flower.client import Node
from fedfilter.flower.engines import PARTITION
from fedfilter.flower.node_config import NodeFilter, is_private
from fedfilter.flower.server import Weights, federate, stock_strategy
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.mixture import mix
from fedfilter.images.sources import as_images
from fedfilter.storage import replacing
from fedfilter.training.loop import predict
from fedfilter.training.task import Task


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

    @classmethod
    def of(cls, context: Context) -> "RunConfig":
        return validated(cls, {key.replace("-", "_"): value for key, value in context.run_config.items()})

    @property
    def task(self) -> Task:
        train = Train(**self.model_dump(include=set(Train.model_fields)))
        return Task(train, self.classes, self.size, self.group_norm)


def guard_mod(message: Message, context: Context, call_next: Any) -> Any:
    """Keeps every error on the node, and applies `privacy_mod` where the node has a budget."""
    with confidential():
        if not is_private(context.node_config):
            return call_next(message, context)
        from fedfilter.flower.private import privacy_mod  # Opacus loads only on a private node

        return privacy_mod(message, context, call_next)


def open_node(context: Context) -> Node:
    """Screen the node's folder. Each message starts a new process, so later rounds rest on the embedding cache."""
    task, node_config = RunConfig.of(context).task, context.node_config
    if set(node_config) == {PARTITION, "num-partitions"}:
        fitted, images = _demo_node(int(node_config[PARTITION]), int(node_config["num-partitions"]))
        options = {}
    else:
        settings = NodeFilter.of_node(node_config)
        fitted, images, options = load(settings.file), as_images(settings.folder(node_config)), settings.options
    if len(fitted.classes) != task.classes:
        raise FedFilterError(
            f"the run has {task.classes} classes and the filter {len(fitted.classes)}. Set classes in the run's config."
        )
    labels = fitted.labelling.match(images)
    rows = np.flatnonzero(fitted.screen(images, **options).keep & (labels != NO_LABEL))
    return Node(task, task.inputs(images.take(rows)), torch.from_numpy(labels[rows]), context.node_id)


def serve(grid: Grid, context: Context) -> None:
    """Stock FedAvg, with the accuracy on `test-data` logged and the model saved after each round."""
    settings = RunConfig.of(context)
    task = settings.task
    test = as_images(settings.test_data) if settings.test_data else None
    inputs = task.inputs(test) if test else None

    def on_round(number: int, weights: Weights) -> None:
        model = task.model(weights)
        if test and inputs is not None:
            print(f"round {number}: accuracy {(predict(model, inputs).argmax(1).numpy() == test.targets).mean():.1%}")
        if settings.model_file:
            with replacing(Path(settings.model_file).expanduser()) as draft:
                draft.write_bytes(save({name: value.contiguous() for name, value in model.state_dict().items()}))

    strategy = stock_strategy(task.train, settings.min_nodes)
    federate(grid, strategy, task.model().state_dict(), range(1, settings.rounds + 1), on_round)


def _demo_node(number: int, count: int) -> tuple[Filter, Images]:
    """Flower's simulation runtime gives a node nothing but its number, so it gets a share of the demo's data."""
    log.warning("fedfilter: this node has no data-dir, so it trains on the demo's digits.")
    demo = load_config("demo")
    shares = {key: (getattr(demo.clients, key)[0] * demo.clients.count // count,) for key in ("good", "junk")}
    mixture = mix(demo.data, demo.clients.model_copy(update={"count": count, **shares}), demo.seed)
    return fit(mixture.reference, demo.filter.method), mixture.clients[number]
