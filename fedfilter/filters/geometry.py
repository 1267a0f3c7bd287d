"""Neighbours and kernel regression among embeddings."""

import faiss
import numpy as np
import torch

from fedfilter.arrays import Floats, Ints

JITTER = 1e-3


def unit(embeddings: Floats) -> Floats:
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12))


def nearest(queries: Floats, points: Floats, k: int, *, own: bool = False) -> tuple[Floats, Ints]:
    """Euclidean distances and rows of each query's k nearest points, or of all if there are fewer.

    With `own`, the queries are among the points, and the nearest, which is the query itself, is left out.
    """
    k = min(k + own, len(points))
    if not len(queries) or not k:
        return np.zeros((len(queries), max(k - own, 0)), np.float32), np.zeros((len(queries), max(k - own, 0)), int)
    squared, rows = faiss.knn(np.ascontiguousarray(queries, np.float32), np.ascontiguousarray(points, np.float32), k)
    return np.sqrt(squared.clip(0))[:, own:], rows[:, own:]


def tightness(reach: Floats, inside: Floats) -> Floats:
    """The log ratio of each image's distance to the reference, to its mean distance to its own neighbours."""
    return np.asarray(np.log((reach + 0.05) / (inside.mean(1) + 0.05))) if inside.size else np.zeros(len(reach))


def kernel(a: Floats, b: Floats) -> torch.Tensor:
    """exp(−‖a − b‖²) for every pair."""
    left, right = (torch.as_tensor(side, dtype=torch.float32) for side in (a, b))
    exponent = torch.addmm(-right.square().sum(1), left, right.T, alpha=2).sub_(left.square().sum(1, keepdim=True))
    return exponent.clamp_(-30, 0).exp_()  # the floor keeps clear of slow subnormal numbers


class KernelRidge:
    """Kernel ridge regression on `points`, through the rows of them that are `landmarks` (the Nyström method)."""

    def __init__(self, points: Floats, landmarks: Ints, ridge: float) -> None:
        identity, similarity = torch.eye(len(landmarks)), kernel(points[landmarks], points)
        root = torch.linalg.cholesky(similarity[:, landmarks].double() + JITTER * identity).float()
        features = torch.linalg.solve_triangular(root, similarity, upper=False)
        gram = torch.linalg.cholesky((features @ features.T).double() + ridge * identity).float()
        self._basis = torch.linalg.solve_triangular(gram, features, upper=False)
        self._unmix = torch.linalg.solve_triangular(root @ gram, identity, upper=False)
        # A point that is left out is no landmark either, or its own peak would make its prediction far too bold.
        own, peak = self._basis[:, landmarks], torch.nn.functional.normalize(self._unmix, dim=0)
        self._queries = self._basis.clone()
        self._queries[:, landmarks] = own - peak * (peak * own).sum(0)
        self._leverage = self._queries.square().sum(0)[:, None]

    def leave_one_out(self, targets: Floats) -> Floats:
        """At each point, the prediction of the fit to all other points: (Ht − h·t) / (1 − h)."""
        values = torch.as_tensor(targets, dtype=torch.float32)
        fitted = self._queries.T @ (self._basis @ values)
        return np.asarray((fitted - self._leverage * values) / (1 - self._leverage))

    def weights(self, targets: Floats) -> Floats:
        """W such that the prediction at x is kernel(x, landmarks) @ W."""
        return (self._unmix.T @ (self._basis @ torch.as_tensor(targets, dtype=torch.float32))).numpy()
