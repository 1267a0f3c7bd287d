"""A NumPyClient with one added line."""

from typing import Any

import torch
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp

import fedfilter
from clients import existing


class FlowerClient(NumPyClient):
    def __init__(self, trainset: Any) -> None:
        self.trainset = trainset

    def fit(self, parameters: Any, config: Any) -> tuple[Any, int, dict[str, Any]]:
        model = existing.make_model()
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, parameters), strict=True)))
        loss = existing.train(model, self.trainset)
        return [value.numpy() for value in model.state_dict().values()], len(self.trainset), {"train_loss": loss}


def client_fn(context: Context) -> Client:
    trainset = existing.load_data(context)
    trainset = fedfilter.load(str(context.node_config["filter-file"])).subset(trainset)  # the added line
    return FlowerClient(trainset).to_client()


app = ClientApp(client_fn)
