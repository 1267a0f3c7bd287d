"""A scoring method and a model of one's own, named in a config by import path:

fedfilter simulate demo --set filter.method=experiments.own_ideas:centroid --set train.model=experiments.own_ideas:mlp
"""

import numpy as np
from scipy.spatial.distance import cdist
from torch import nn


def centroid(anchors: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The distance from each query's embedding to the nearest class mean. Higher must mean more suspect."""
    means = np.stack([anchors[labels == label].mean(0) for label in np.unique(labels)])
    return cdist(queries, means).min(1)


def mlp(classes: int, side: int) -> nn.Module:
    """Takes N×3×side×side tensors in [0, 1], and returns logits."""
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, 64), nn.ReLU(), nn.Linear(64, classes))
