"""The ready-made app's server."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from flwr.app import Context, Message
from flwr.serverapp import Grid
from safetensors.torch import save

from fedfilter.errors import FedFilterError
from fedfilter.flower.fit_server import fit_filter
from fedfilter.flower.grids import TIMEOUT, OrderedGrid, replies_to
from fedfilter.flower.health_table import log_health
from fedfilter.flower.run_config import CLASSES, RunConfig
from fedfilter.flower.server import Weights, federate, stock_strategy
from fedfilter.images.collection import NO_LABEL, Images
from fedfilter.images.labels import Classes
from fedfilter.images.sources import as_images
from fedfilter.node_keys import listed
from fedfilter.storage import replacing
from fedfilter.training.loop import predict


def serve(grid: Grid, context: Context) -> None:
    """Stock FedAvg. After each round in which a node trained, log the accuracy on `test-data` and save the model."""
    settings = RunConfig.of(context)
    task = settings.task
    test = as_images(settings.test_data) if settings.test_data else None
    inputs = task.inputs(test) if test else None
    if settings.fit_classes:
        grid = fit_filter(
            grid,
            listed(settings.fit_classes),
            reference=settings.fit_reference or None,
            encoder=listed(settings.fit_encoder) or None,
            min_nodes=settings.min_nodes,
        )
    grid = log_health(grid, settings.health_file or None)
    trained: list[Message] = []
    good_rounds = []

    def exchange(messages: list[Message]) -> Iterable[Message]:
        replies = replies_to(grid, messages, TIMEOUT)
        if messages:  # there are none to evaluate
            sent = messages[0].content["arrays"]
            trained[:] = [reply for reply in replies if reply.has_content() and _differ(reply.content["arrays"], sent)]
        return replies

    def on_round(number: int, weights: Weights) -> None:
        if not trained:
            print(f"round {number}: no node trained")
            return
        good_rounds.append(number)
        model = task.model(weights)
        if settings.model_file:
            with replacing(Path(settings.model_file).expanduser()) as draft:
                draft.write_bytes(save({name: value.contiguous() for name, value in model.state_dict().items()}))
        if test and inputs is not None:
            print(f"round {number}: {_grade(predict(model, inputs), test, _classes_of(trained))}")

    strategy, rounds = stock_strategy(task.train, settings.min_nodes), range(1, settings.rounds + 1)
    federate(OrderedGrid(grid.get_node_ids, exchange), strategy, task.model().state_dict(), rounds, on_round)
    if not good_rounds:
        raise FedFilterError("no node trained in any round, so no model was saved. The causes are in the nodes' logs.")


def _differ(returned: Any, sent: Any) -> bool:
    """A private node that cannot train sends the model back as it came."""
    return any(key not in sent or (array.numpy() != sent[key].numpy()).any() for key, array in returned.items())


def _classes_of(replies: list[Message]) -> Classes:
    first, *others = (dict(reply.content[CLASSES]) for reply in replies)
    if any(other != first for other in others):
        raise FedFilterError("the nodes' filters have different classes. Give every node the same filter file.")
    named: Any = first
    return Classes(**named)


def _grade(logits: torch.Tensor, test: Images, classes: Classes) -> str:
    labels = classes.match(test)
    if not (known := labels != NO_LABEL).any():
        raise FedFilterError(
            f"test-data has none of the filter's classes, such as {classes.names[0]}. Name them alike."
        )
    accuracy = (logits.argmax(1).numpy() == labels)[known].mean()
    return f"accuracy {accuracy:.1%}" + f", without {(~known).sum()} test images of other classes" * (not known.all())
