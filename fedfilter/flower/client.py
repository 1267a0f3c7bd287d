"""The ClientApp that both simulations and deployments run."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedfilter.errors import NothingLeftError
from fedfilter.filters.private_round import before_any_image, current
from fedfilter.flower.replies import WEIGHT
from fedfilter.flower.server import round_of
from fedfilter.training.loop import train
from fedfilter.training.networks import seeded
from fedfilter.training.streamed import Inputs
from fedfilter.training.task import Task, derived_seed

if TYPE_CHECKING:
    from fedfilter.privacy.attempt import Attempt


@dataclass(frozen=True)
class Node:
    """A client's training data, after its filter."""

    task: Task
    inputs: Inputs
    labels: torch.Tensor
    number: int = 0

    def train(self, weights: dict[str, torch.Tensor], server_round: int, proximal: float) -> tuple[ArrayRecord, float]:
        """The new weights and the last epoch's loss."""
        if current.get() is None:
            if not len(self.labels):
                raise NothingLeftError
            with self.task.borrowed(weights) as model:
                loss = self._fit(model, server_round, proximal, None)
                return ArrayRecord(model.state_dict()), loss
        with before_any_image():
            model = self.task.model(weights)
        from fedfilter.privacy.node_round import take_attempt  # Opacus loads only on a private node

        sampler = take_attempt()
        if sampler is None and not len(self.labels):
            return ArrayRecord(weights), 0.0
        loss = self._fit(model, server_round, proximal, sampler)
        return ArrayRecord(model.state_dict()), loss

    def _fit(self, model: torch.nn.Module, server_round: int, proximal: float, sampler: Attempt | None) -> float:
        seed = derived_seed(self.task.seed, self.number, server_round)
        part = (server_round - 1, max(self.task.train.rounds, server_round))
        recipe = self.task.train
        if sampler:  # the node's budget says how long to train, whatever the server asks
            recipe = recipe.for_dp_sgd(sampler.budget.epochs, sampler.budget.batch_size)
        with seeded(seed) if self.task.may_draw else nullcontext():
            return train(
                model, self.inputs, self.labels, recipe, seed=seed, part=part, sampler=sampler, proximal=proximal
            )[-1]


def client_app(open_node: Callable[[Context], Node], mods: Sequence[Any] = ()) -> ClientApp:
    app = ClientApp(mods=list(mods))

    @app.train()
    def handle(message: Message, context: Context) -> Message:
        node = open_node(context)
        weights = message.content.array_records["arrays"].to_torch_state_dict()
        proximal: Any = message.content.config_records["config"].get("proximal-mu", 0.0)
        arrays, loss = node.train(weights, round_of(message), proximal)
        metrics = MetricRecord({WEIGHT: len(node.labels), "train_loss": loss})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return app
