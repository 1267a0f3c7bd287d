"""The training code that the examples share. It stands for yours, and knows nothing of fedfilter."""

from collections.abc import Iterable
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

TRANSFORM = transforms.Compose(
    [transforms.RandomResizedCrop(8, (0.9, 1)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
)


def make_model() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 10))


def received_model(message: Message) -> nn.Module:
    model = make_model()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


def load_data(context: Context) -> Any:
    return datasets.ImageFolder(str(context.node_config["data-dir"]), TRANSFORM)


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.1)


def run_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, loader: Iterable[Any]) -> float:
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    return loss.item()


def train(model: nn.Module, trainset: Any) -> float:
    return run_epoch(model, make_optimizer(model), DataLoader(trainset, batch_size=16, shuffle=True))


def reply(message: Message, model: nn.Module, examples: int, loss: float) -> Message:
    metrics = MetricRecord({"num-examples": examples, "train_loss": loss})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)
