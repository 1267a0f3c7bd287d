"""A scoring method, a model, a loss and a strategy of one's own, named in a config by import path:

fedfilter simulate demo --set filter.method=experiments.own_ideas:centroid --set train.model=experiments.own_ideas:mlp
fedfilter simulate demo --set train.loss=experiments.own_ideas:brier --set train.strategy=experiments.own_ideas:Equal
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from flwr.app import Message
from flwr.serverapp.strategy import FedAvg
from scipy.spatial.distance import cdist
from torch import nn


def centroid(anchors: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The distance from each query's embedding to the nearest class mean. Higher must mean more suspect."""
    means = np.stack([anchors[labels == label].mean(0) for label in np.unique(labels)])
    return cdist(queries, means).min(1)


def mlp(classes: int, side: int) -> nn.Module:
    """Takes N×3×side×side tensors in [0, 1], and returns logits."""
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, 64), nn.ReLU(), nn.Linear(64, classes))


def brier(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The squared error of the chances, which no wrong label can make large."""
    return (logits.softmax(1) - nn.functional.one_hot(labels, logits.shape[1])).square().sum(1)


class Equal(FedAvg):
    """Every client counts alike, whatever its size."""

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Any:
        replies = list(replies)
        for reply in (reply for reply in replies if reply.has_content()):
            reply.content["metrics"][self.weighted_by_key] = 1
        return super().aggregate_train(server_round, replies)
