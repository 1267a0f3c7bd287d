"""The baseline for `simulate`: the same model and data in a plain Flower and PyTorch app (Ray, DataLoader, float32).

Usage: python -m experiments.plain_flower DATA.npz CLIENTS ROUNDS. Prints the final accuracy.
"""

import os
import sys

os.environ.update(FLWR_TELEMETRY_ENABLED="0", RAY_USAGE_STATS_ENABLED="0")

import numpy as np
import torch
from flwr.app import ArrayRecord, MetricRecord
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

from clients.existing import reply, run_epoch
from fedfilter.training.networks import cnn


def loader(path: str, name: str, batch_size: int) -> DataLoader:
    with np.load(path) as file:
        pairs = list(zip(file[f"x{name}"], file[f"y{name}"], strict=True))
    return DataLoader(Pictures(pairs), batch_size, shuffle=True)


class Pictures(torch.utils.data.Dataset):
    def __init__(self, pairs: list) -> None:
        self.pairs = pairs

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple:
        return to_tensor(self.pairs[index][0]), self.pairs[index][1]


def model_with(arrays: ArrayRecord) -> torch.nn.Module:
    model = cnn(10, 32)
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


def run(path: str, clients: int, rounds: int) -> None:
    client, server = ClientApp(), ServerApp()

    @client.train()
    def train(message, context):
        model, batches = model_with(message.content["arrays"]), loader(path, context.node_config["partition-id"], 64)
        optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9, weight_decay=5e-4, nesterov=True)
        loss = run_epoch(model, optimizer, batches)
        return reply(message, model, len(batches.dataset), loss)

    @torch.no_grad()
    def evaluate(number, arrays):
        model = model_with(arrays).eval()
        right = torch.cat([model(images).argmax(1) == labels for images, labels in loader(path, "test", 128)])
        return MetricRecord({"accuracy": right.float().mean().item()})

    @server.main()
    def serve(grid, context):
        strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=clients, min_available_nodes=clients)
        result = strategy.start(grid, ArrayRecord(cnn(10, 32).state_dict()), rounds, evaluate_fn=evaluate)
        print(result.evaluate_metrics_serverapp[rounds]["accuracy"])

    run_simulation(server, client, clients, backend_config={"init_args": {"address": "local", "log_to_driver": False}})


if __name__ == "__main__":
    run(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
